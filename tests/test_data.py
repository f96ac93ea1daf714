"""Data as users send it."""

import json
import math

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from harness import COIN, SHORT, codes
from stanserve_common.models import Type
from stanserve_common.parsing import parse
from stanserve_common.problems import StanserveError
from stanserve_modelling.programs.values import conform

PAIR = [Type(type="int", dimensions=0), Type(type="real", dimensions=1)]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["NaN", "NA", "", "1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("12x"), inner),
)


def checked(value, kind, dimensions):
    conformed = conform("x", value, Type(type=kind, dimensions=dimensions))
    return orjson.loads(orjson.dumps(conformed, option=orjson.OPT_SERIALIZE_NUMPY))


@pytest.mark.parametrize(
    ("sent", "kind", "dimensions", "expected"),
    [
        (6.0, "int", 0, 6),
        ([1e5, True, False], "int", 1, [100000, 1, 0]),
        (-(2**31), "int", 0, -(2**31)),
        (4_100_000_000, "real", 0, 4.1e9),
        (10**30, "real", 0, 1e30),
        (["NaN", "Inf", "-Infinity", math.nan, -math.inf], "real", 1, ["NaN", "Inf", "-Inf", "NaN", "-Inf"]),
        (0.25, "real", 1, [0.25]),
        (0.25, "real", 2, [[0.25]]),
        ([1], "int", 0, 1),
        ([[1], [2]], "int", 1, [1, 2]),
        ([], "real", 2, []),
        ([[], []], "real", 3, [[], []]),
        ([1, 2], "complex", 1, [[1.0, 2.0]]),
        ({"2": 3, "1": [1]}, PAIR, 1, [{"1": 1, "2": [3.0]}]),
    ],
)
def test_an_ordinary_spelling_is_accepted(sent, kind, dimensions, expected):
    assert json.dumps(checked(sent, kind, dimensions)) == json.dumps(expected)


@pytest.mark.parametrize(
    ("sent", "kind", "dimensions", "named"),
    [
        ([1, 6.9], "int", 1, "x[2] is 6.9"),
        ([[1, 2], [3, 2**31]], "int", 2, "x[2,2] is 2147483648"),
        (["NaN"], "int", 1, "x[1] is"),
        ([1, None], "real", 1, "x[2] is null"),
        ([[1, 2], ["NA", 4]], "real", 2, 'x[2,1] is "NA"'),
        ([1, "3"], "real", 1, 'x[2] is "3"'),
        (10**400, "real", 0, "x is too large"),
        ([[1, 2], [3]], "real", 2, "x[2] has length 1"),
        ([1, 2], "real", 2, "x[1] is 1"),
        ([1, 2], "real", 0, "x is a list of 2"),
        ([], "real", 0, "x is a list of 0"),
        (None, "real", 1, "x is null"),
        (3, "complex", 0, "x is 3"),
        ([{"1": 1}], PAIR, 1, "x[1] is a tuple"),
        ([{"1": 1, "2": [1]}, {"1": 1, "2": [1, None]}], PAIR, 1, "x[2].2[2] is null"),
        ([{"1": 1, "2": [1]}, {"1": 1, "2": [1, 2]}], PAIR, 1, "x[2] must have the sizes"),
    ],
)
def test_a_bad_value_is_refused_by_element(sent, kind, dimensions, named):
    with pytest.raises(StanserveError) as raised:
        checked(sent, kind, dimensions)
    assert named in str(raised.value)
    assert raised.value.problem.variable == "x"


@given(arrays.arrays(float, arrays.array_shapes(min_dims=0, max_side=3)))
def test_any_reals_arrive_exactly(array):
    body = json.dumps({"x": array.tolist()}).encode()
    arrived = np.array(checked(parse(body, 32)["x"], "real", array.ndim), dtype=object).astype(float)
    np.testing.assert_array_equal(arrived, array, strict=True)


@given(JSON, st.sampled_from(["int", "real", "complex", PAIR]), st.integers(0, 2))
def test_anything_is_either_refused_or_put_in_a_settled_form(value, kind, dimensions):
    try:
        once = checked(value, kind, dimensions)
    except StanserveError as error:
        assert error.problem.code == "invalid_data"
        assert str(error).startswith(("x", "The containers in x"))
    else:
        assert checked(once, kind, dimensions) == once


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        (b"", "invalid_request", "not JSON"),
        (b'{"model": "bernoulli",}', "invalid_request", "line 1, column"),
        (b'{"model": "caf\xe9"}', "invalid_request", "not UTF-8"),
        (b'{"model": "\\ud800"}', "invalid_request", "surrogate"),
        (b'{"seed": ' + b"9" * 5000 + b"}", "invalid_request", "digits"),
        (b"[" * 33 + b"]" * 33, "invalid_request", "32 levels"),
        (b"[" * 100_000, "invalid_request", "32 levels"),
        (b"[" * 32 + b"]" * 32, "invalid_request", "must be a JSON object"),
        (b'{"seed": 1, "seed": 2}', "invalid_request", "seed is given twice"),
        (b'{"data": {"t": [1, {"1": 1, "1": 2}]}}', "invalid_data", "data.t[1].1 is given twice"),
        (b'{"model": "bernoulli", "seed": NaN}', "invalid_request", "seed"),
        (b'{"model": "bernoulli", "seed": "3"}', "invalid_request", "seed"),
        (b'{"model": "bernoulli", "data": "data.json"}', "invalid_request", "data must be a JSON object"),
        (b'{"modle": "bernoulli"}', "invalid_request", "Did you mean model?"),
        (b'{"model": "bernoulli", "chains": 2}', "invalid_request", "inside `options`"),
        (b'{"model": "bernouli"}', "not_found", "Did you mean bernoulli?"),
        (b"{}", "invalid_request", "`model`"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_request_says_what_is_wrong(api, body, code, said):
    problem = api.refusal(body)
    assert (problem["code"], said in problem["detail"]) == (code, True), problem
    assert len(problem["detail"]) < 300


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_as_windows_saves_it_gives_the_same_draws(api, encoding):
    request = COIN | {"seed": 1, "options": SHORT}
    job = api.wait(api.create("jobs", json.dumps(request, indent=1).replace("\n", "\r\n").encode(encoding)))
    assert api.draws(job) == api.draws(api.run(**request))


def test_an_undeclared_key_is_dropped_with_a_warning(api):
    job = api.run(model="bernoulli", data=COIN["data"] | {"region": "north", "theta": None}, seed=1)
    assert codes(job) == codes(api.summary(job)) == {"unused_data"}
    assert "region" in job["warnings"][0]["message"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ({"n": 1}, "lacks x"),
        ({"N": 1, "x": [1]}, "Is N meant to be n?"),
        ({"n": 1, "x": [1], "alpah": 2}, "Did you mean alpha?"),
        ({"n": 1, "x": [1], "Beta": 2}, "Did you mean beta?"),
    ],
)
def test_a_missing_or_misspelt_input_is_refused(api, data, said):
    problem = api.refusal({"model": "bernoulli", "data": data})
    assert problem["code"] == "invalid_data"
    assert said in problem["detail"]


@pytest.mark.parametrize(
    ("model", "data", "variable", "said"),
    [
        ("bernoulli", {"n": 3, "x": [0, 1]}, "x", "x has size 2, but the model declares size 3"),
        ("bernoulli", {"n": 2, "x": [0, 2]}, "x", "x[2] is 2, but must be less than or equal to 1 ("),
        ("bernoulli", {"n": -1, "x": []}, "n", "n is -1, but must be greater than or equal to 0"),
        ("bernoulli", {"n": 0, "x": [], "alpha": 0}, "alpha", "alpha is 0, but must be positive"),
    ],
)
def test_stans_own_checks_come_back_in_plain_words(api, model, data, variable, said):
    problem = api.failure(model=model, data=data)
    assert (problem["code"], problem["variable"]) == ("invalid_data", variable)
    assert said in problem["detail"]
    assert "Exception" not in problem["detail"] and "::" not in problem["detail"]
