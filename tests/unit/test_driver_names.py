"""Two C++ types of one name in two translation units link without a word, and then share their inline members."""

import re
from collections import Counter

from stanserve_worker.building.runtime import SAMPLER_SOURCES


def test_no_two_files_of_the_driver_define_a_type_of_the_same_name():
    names = Counter(
        name
        for path in SAMPLER_SOURCES.rglob("*pp")
        for name in set(re.findall(r"^(?:struct|class|union|enum(?: class)?) (\w+)[^;\n]*\{", path.read_text(), re.M))
    )
    assert len(names) > 20 and [name for name, count in names.items() if count > 1] == []
