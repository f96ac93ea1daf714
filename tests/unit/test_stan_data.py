"""A job's data is copied in blocks, which may end anywhere in a line."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stanserve_core.jobs import inputs
from stanserve_modelling.regression.fitting.program import model_of
from stanserve_modelling.regression.shape import precompiled
from stanserve_service.results.exports import stan_data

TASK = inputs.Task(model=model_of(precompiled()[0]), options={})
NAMES = list(TASK.model.inputs)[:4]
DATA = st.dictionaries(
    st.sampled_from([*NAMES, ".table"]), st.lists(st.integers()) | st.dictionaries(st.just("1"), st.text())
)


def encoded(data):
    return {name: json.dumps(value).encode() for name, value in data.items()}


@given(DATA, DATA, st.integers(1, 40))
def test_an_items_inputs_are_laid_over_the_common_ones(common, own, block):
    item = inputs.encode_data(encoded(own))
    files = {"home/input.jsonl": inputs.encode(TASK, encoded(common)), "home/items.jsonl": b"before\n" + item * 2}
    store = SimpleNamespace(size=lambda key: len(files[key]), get=lambda key, span: files[key][slice(*span)])
    record = SimpleNamespace(job=SimpleNamespace(fit=None, variables=None), home="home", span=(7, 7 + len(item)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stan_data, "_BLOCK", block)
        found = json.loads(b"".join(stan_data.stream(store, record)), object_pairs_hook=list)
    expected = {name: value for name, value in (common | own).items() if name in NAMES}
    assert sorted(found) == sorted(json.loads(json.dumps(expected), object_pairs_hook=list))
