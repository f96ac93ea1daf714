"""The whole Stan language, through submitted programs."""

import io
import itertools
import json

import h5netcdf
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness import SHORT, codes, program

OLD = {"program": program("old"), "includes": {"lib/old.stanfunctions": "real main(real x) {\n  return fabs(x);\n}"}}
OLD_DATA = {"EOF": 4, "log_prob": [1, 0, 0, 0], "size_t": 0, "errno": 7}
ODD = ["NaN", "Inf", "-Inf", 5e-324, 1.7976931348623157e308, 0.1 + 0.2]


def moody(mood, **more):
    return {"program": program("moody"), "data": {"mood": mood}, "options": SHORT, "seed": 1} | more


def shaped_data(a, b, c):
    """A different value in every cell, so that none can pass in another's place."""
    numbers = itertools.count(123456700)

    def real():
        number = next(numbers)
        return ODD[number // 7 % len(ODD)] if number % 7 == 0 else number + 0.5

    def pair():
        return [real(), real()]

    def array(sizes, make):
        return [array(sizes[1:], make) for _ in range(sizes[0])] if sizes else make()

    def slots(*values):
        return {str(number): value for number, value in enumerate(values, 1)}

    whole = numbers.__next__
    return {
        "ints": array([a, b, c], whole),
        "matrices": array([a, b, c], real),
        "rows_of": array([a, b, c], real),
        "scalar": pair(),
        "waves": array([a, b, c], pair),
        "grid": array([a, b], lambda: slots(whole(), array([c], real), pair())),
        "deep": array([a], lambda: slots(array([b], pair), array([b], lambda: slots(whole(), array([c], real))))),
        "plain": slots(array([a, b], real), slots(real(), array([c], whole))),
    }


def cells(value, name, leaf, index=(), path=()):
    """Each number's column name, its NetCDF variable and position there, and its value."""
    closed = f"{name}[{','.join(index)}]" if index else name
    if isinstance(value, dict):
        for slot, inner in value.items():
            yield from cells(inner, f"{closed}.{slot}", f"{leaf}.{slot}", (), path)
    elif isinstance(value, list):
        is_complex = leaf in ("scalar_out", "waves_out", "grid_out.3", "deep_out.1")
        last = is_complex and value and not isinstance(value[0], list)
        for position, inner in enumerate(value):
            step = ("real", "imag")[position] if last else str(position + 1)
            yield from cells(inner, name, leaf, (*index, step), (*path, position))
    else:
        yield closed, leaf, path, float(value)


@settings(max_examples=4)
@given(st.permutations([1, 7, 60]) | st.permutations([3, 11, 13]), st.sampled_from([0.5, 5e-324, -1.8e307, 3e9, "Inf"]))
def test_long_arrays_arrive_exactly(api, sizes, odd_one):
    """They have a reader of their own, which leaves any that holds text to Stan's."""
    rng, data = np.random.default_rng(1), shaped_data(*sizes)
    data["ints"] = rng.integers(-(2**31), 2**31, sizes).tolist()
    data["matrices"] = (rng.normal(size=sizes) * 10.0 ** rng.integers(-300, 300, sizes)).tolist()
    data["rows_of"] = rng.integers(100, 999, sizes).tolist()
    data["rows_of"][-1][-1][-1] = odd_one
    options = {"chains": 1, "iter_sampling": 1}
    job = api.run(program=program("shapes"), data=dict(zip("abc", sizes, strict=True)) | data, options=options)
    found = api.draws(job)
    for name in ("ints", "matrices", "rows_of", "waves"):
        assert np.array_equal(np.array(found[f"{name}_out"][0][0], float), np.array(data[name], float), True), name


@settings(max_examples=12)
@given(*[st.integers(0, 3)] * 3)
@example(1, 1, 1)
@example(2, 3, 4)
@example(2, 0, 3)
@example(3, 2, 0)
def test_every_value_lands_in_the_right_cell_in_every_format(api, a, b, c):
    data = shaped_data(a, b, c)
    job = api.run(
        program=program("shapes"), data={"a": a, "b": b, "c": c, **data}, options={"chains": 2, "iter_sampling": 2}
    )
    expected = {f"{name}_out": [[value] * 2] * 2 for name, value in data.items()}
    assert json.dumps(api.draws(job)) == json.dumps(expected)

    csv = pd.read_csv(io.BytesIO(api.download(job, "draws", format="csv")))
    parquet = pd.read_parquet(io.BytesIO(api.download(job, "draws", format="parquet")))
    rows = api.rows(job)
    every = [cell for name, value in data.items() for cell in cells(value, f"{name}_out", f"{name}_out")]
    assert {column for column, *_ in every} == rows.keys() - {"lp__"}
    with h5netcdf.File(io.BytesIO(api.download(job, "draws", format="netcdf")), "r") as netcdf:
        leaves = {name: variable[...] for name, variable in netcdf["posterior"].variables.items()}
    for column, leaf, path, value in every:
        np.testing.assert_array_equal([csv[column][3], parquet[column][3], leaves[leaf][1, 1, *path]], value)
        assert rows[column]["mean"] == (value if np.isfinite(value) else None)
    assert all(parquet[column].dtype == np.int32 for column in parquet if column.startswith("ints"))


@pytest.fixture(scope="module")
def language(api):
    return api.run(program=program("language"), data={"rate": 2}, seed=1, options={"adapt_delta": 0.95})


def test_solvers_and_constrained_types_match_their_closed_forms(api, language):
    rows = api.rows(language)
    solved = [rows[f"solved[{i}]"]["mean"] for i in (1, 2, 3)]
    assert solved == pytest.approx([np.exp(-2), np.exp(-2), np.sqrt(2)], rel=1e-4)
    means = {"shares[3]": 4 / 9, "doubled": 4 / 9, "covariance[1,1]": 3.5, "factor[2,1]": 0}
    means |= {"pairs[1,2].1": 12, "pairs[2,1].2[real]": 2, "pairs[1,2].2[imag]": -2, "blocks[2,1,3]": 213}
    for name, mean in means.items():
        assert abs(rows[name]["mean"] - mean) < 5 * rows[name]["mcse_mean"], name


def test_no_optimisation_changes_an_answer(api, language):
    found = api.draws(language, variables="counted,undefined")
    assert (found["counted"][0][0], found["undefined"][0][0]) == (3, "NaN")
    assert api.draws(api.run(**moody(0)))["roots"][0][0] == ["Inf"] * 8


def test_cells_that_cannot_move_do_not_count_against_the_verdict(api, language):
    assert api.rows(language)["factor[1,2]"]["sd"] == api.rows(language)["whole[1]"]["sd"] == 0
    assert language["converged"], language["warnings"]


def test_inits_of_any_type_land_in_the_right_cell(api, language):
    inits = {name: chains[0][0] for name, chains in api.draws(language, variables="pairs,blocks").items()}
    options = {"algorithm": "fixed_param", "chains": 1, "iter_sampling": 1, "inits": inits}
    job = api.run(model=language["model_id"], data={"rate": 2}, options=options)
    assert api.draws(job, variables="pairs,blocks") == {name: [[value]] for name, value in inits.items()}


def test_odd_columns_affect_only_their_own_rows(api):
    job = api.run(**moody(0, options={}))
    rows = api.rows(job)
    assert rows["tiny"]["sd"] * 1e200 == pytest.approx(rows["q"]["sd"]) == rows["huge"]["sd"] / 1e200
    assert rows["tiny"]["ess_bulk"] == pytest.approx(rows["q"]["ess_bulk"])
    assert rows["half_defined"]["mean"] is rows["unbounded"]["mean"] is rows["same"]["r_hat"] is None
    assert job["converged"] and not job["warnings"]
    found = api.draws(job)
    assert found["same"][0] == found["same"][1] and found["fresh"][0] != found["fresh"][1]


def test_failed_generated_quantities_keep_their_rows_and_are_counted(api):
    job = api.run(**moody(10, options=SHORT | {"save_warmup": True}))
    found = api.draws(job)
    failed = np.array(found["q"]) < 0
    assert (np.array(found["count"], dtype=object) == "NaN").tolist() == failed.tolist()
    (warning,) = (w for w in job["warnings"] if w["code"] == "generated_quantities_failed")
    assert f"in {failed.sum()} draws" in warning["message"] and "poisson_rng" in warning["message"]
    parquet = pd.read_parquet(io.BytesIO(api.download(job, "draws", format="parquet")))
    assert parquet["count"].isna().tolist() == failed.ravel().tolist()


def test_a_flood_of_prints_is_capped_with_both_ends_kept(api):
    logs = api.logs(api.run(**moody(3, options={"chains": 1})))
    assert len(logs) < 2**20 + 200
    assert "print: chatter 50\n" in logs and "bytes left out]" in logs
    assert logs.startswith("=== chain 1 ===\nprint: chatter 1\n") and logs.endswith("(sampling)\n")


def test_prints_cannot_pass_for_the_samplers_messages(api):
    job = api.run(**moody(4))
    assert "generated_quantities_failed" not in codes(job)
    assert {line for line in api.logs(job).splitlines() if "all is lost" in line} == {"print: Exception: all is lost"}


@pytest.mark.parametrize(
    ("mood", "code", "said", "line"),
    [
        (1, "invalid_data", "mood 1 is not allowed", 12),
        (2, "initialization_failed", "nowhere is good enough", 20),
        (6, "sampler_failed", "calls itself", None),
        (7, "sampler_failed", "q went too far", 28),
        (8, "initialization_failed", "log(0)", None),
    ],
)
def test_a_failure_gives_the_models_own_reason_and_is_not_retried(api, mood, code, said, line):
    job = api.wait(api.submit(**moody(mood, options={"inits": 0.5})))
    error = job["error"]
    assert (error["code"], error.get("line"), job["attempt"]) == (code, line, 1), error
    assert said in error["detail"]
    assert "=== chain" in api.logs(job)


def test_an_old_program_with_awkward_names_runs_as_typed(api):
    job = api.run(**OLD, data=OLD_DATA, seed=1)
    rows = api.rows(job)
    assert abs(rows["M_PI"]["mean"] - 2 / 6) < 5 * rows["M_PI"]["mcse_mean"]
    assert [rows[name]["mean"] for name in ("class", "NULL", "chain", "model_name")] == [7, 2, 3, 4]
    with h5netcdf.File(io.BytesIO(api.download(job, "draws", format="netcdf")), "r") as file:
        assert file["posterior"]["chain__"][0, 0] == 3

    model = api.read(f"/v1/models/{job['model_id']}")
    assert "old_syntax" in codes(model) and "old_syntax" in codes(job)
    assert model["program"] == OLD["program"]
    assert "target += beta_lpdf" in model["upgraded_program"]


def test_an_old_program_fails_at_the_line_that_the_user_wrote(api):
    problem = api.failure(**OLD, data=OLD_DATA | {"size_t": 1})
    assert (problem["line"], "size_t is 1" in problem["detail"]) == (16, True)


def test_functions_of_any_name_and_kind_link_and_threading_constructs_run_on_one_core(api):
    rows = api.rows(api.run(program=program("linking"), seed=1))
    assert rows["mu"]["mean"] == pytest.approx(2.5, abs=4 * rows["mu"]["mcse_mean"])
    assert rows["mu"]["sd"] == pytest.approx(12**-0.5, rel=0.06)
    assert rows["total"]["mean"] == 15
