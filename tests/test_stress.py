"""The cases that `make faults` and `make rivals` begin with."""

import pytest

from stress_cases import OF_FAULTS, OF_RIVALS


@pytest.mark.parametrize("case", [*OF_FAULTS, *OF_RIVALS])
def test_stress(case, tmp_path, executables):
    case(tmp_path)
