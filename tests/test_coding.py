"""A table means what it means in R, rows keep their places, and a label has one meaning."""

import io

import h5py
import numpy as np
import pandas as pd
import pytest

from harness import codes, labelled
from stanserve import Client, InvalidData, StanWarning

NOISE = np.random.default_rng(1).normal(0, 0.1, 60).round(3)


def table(**columns):
    return {name: np.asarray(cells).tolist() for name, cells in columns.items()}


def means(api, job, name="y_mean"):
    return [row["mean"] for row in api.summary(job)["variables"] if row["name"].startswith(f"{name}[")]


def predicted(api, fit, new, **more):
    return means(api, api.run(method="generate", fit=fit["id"], table=new, **more))


def message(job, code):
    return " ".join(each["message"] for each in job["warnings"] if each["code"] == code)


def test_a_logical_column_is_a_factor_but_a_number_in_arithmetic(api):
    fed, x = np.arange(60) % 2 == 0, np.arange(60) % 5
    rows = table(fed=fed, x=x, y=10 + np.where(fed, 3, 1) * x + NOISE)
    for sent in (rows, pd.DataFrame(rows).to_csv()):
        fit = api.run(formula="y ~ fed:x", table=sent)
        slopes = [labelled(api, fit)[f"fed[{level}]:x"]["mean"] for level in ("FALSE", "TRUE")]
        assert slopes == pytest.approx([1, 3], abs=0.05)
    for new in ({"fed": [True, False], "x": [1, 1]}, {"fed": [1, 0], "x": [1, 1]}, "fed,x\ntrue,1\nfalse,1\n"):
        assert predicted(api, fit, new) == pytest.approx([13, 11], abs=0.1)
    both = api.run(formula="y ~ fed + x + I(fed * x)", table=rows, coords={"fed": ["TRUE", "FALSE"]})
    assert labelled(api, both)["I(fed * x)"]["mean"] == pytest.approx(2, abs=0.05) and "fed[FALSE]" in both["priors"]
    assert predicted(api, both, {"fed": [True], "x": [2]}) == pytest.approx([16], abs=0.1)
    assert labelled(api, api.run(formula="fed ~ 1", table=rows))["Intercept"]["mean"] == pytest.approx(0.5, abs=0.02)


@pytest.fixture(scope="module")
def gappy(api):
    """y is x, but is missing in rows 1, 3 and 20."""
    y = [None if x in (0, 2, 19) else x + NOISE[x] for x in range(20)]
    request = {"formula": "y ~ scale(x)", "table": {"x": [*range(19), 100], "y": y}, "drop_missing": True}
    return request, api.run(**request)


def test_scale_counts_the_rows_that_are_dropped_and_the_request_repeats(api, gappy):
    request, fit = gappy
    assert labelled(api, fit)["scale(x)"]["mean"] == pytest.approx(np.std(request["table"]["x"], ddof=1), rel=0.02)
    assert api.draws(api.run(**api.read(fit["links"]["request"]))) == api.draws(fit)


def test_a_dropped_row_keeps_its_place_in_every_prediction(api, gappy):
    request, fit = gappy
    expected = pytest.approx([None if x in (0, 2, 19) else x for x in range(20)], abs=0.2)
    shown = api.run(**request, variables=["b", "sigma", "y_mean", "y_rep", "log_lik"])
    longer = api.run(formula=fit["formula"], options={"extend": shown["id"], "iter_sampling": 10})
    for job in (api.run(method="generate", fit=fit["id"]), shown, longer):
        assert means(api, job) == expected and means(api, job, "y_rep") == expected
        draws = pd.read_parquet(io.BytesIO(api.download(job, "draws", format="parquet")))
        assert draws["y_rep[3]"].isna().all() and draws["y_mean[4]"].mean() == pytest.approx(3, abs=0.2)
        assert api.get(f"{job['links']['self']}/plots/ppc").status_code == 200
    with h5py.File(io.BytesIO(api.download(shown, "draws", format="netcdf"))) as file:
        for group in ("observed_data", "posterior_predictive", "log_likelihood"):
            assert file[group]["row"].asstr()[:2].tolist() == ["row 2", "row 4"]
    both = pd.read_parquet(io.BytesIO(api.download(shown, "draws", format="parquet", variables="y_rep[2],y_rep")))
    assert list(both).count("y_rep[2]") == 1
    assert shown["converged"] and api.rows(shown)["log_lik[2]"]["label"] == "log_lik[row 4]"
    assert predicted(api, fit, {"x": [None, 5, None]}, drop_missing=True) == pytest.approx([None, 5, None], abs=0.2)
    assert predicted(api, fit, {"x": [4, 5]}) == pytest.approx([4, 5], abs=0.2)


@pytest.mark.parametrize("formula", ["y ~ a * b", "y ~ a:b", "y ~ 0 + a:b", "y ~ a / b"])
@pytest.mark.parametrize("empty", ["Au", "Bw"])
def test_an_empty_cell_is_fitted_around_and_never_predicted(api, formula, empty):
    cells = [cell for cell in ("Au", "Av", "Aw", "Bu", "Bv", "Bw") if cell != empty]
    a, b = ([cell[part] for cell in cells] for part in (0, 1))
    fit = api.run(formula=formula, table=table(a=a * 12, b=b * 12, y=(np.arange(60) % 5) ** 2 + NOISE))
    assert "cannot be estimated" in message(fit, "table_read")
    assert predicted(api, fit, {"a": a, "b": b}) == pytest.approx([0, 1, 4, 9, 16], abs=0.1)
    new = {"a": ["A", empty[0]], "b": ["v", empty[1]]}
    assert "Row 2 cannot be predicted" in api.problem(method="generate", fit=fit["id"], table=new)["detail"]


def test_a_cell_with_no_trials_is_empty(api):
    """The Titanic's crew had no children, but a table of counts has a row for them."""
    rows = table(role=["crew", "crew", "third", "third"], age=["adult", "child"] * 2, k=[212, 0, 151, 27])
    request = {"family": "binomial", "table": rows | {"n": [885, 0, 627, 79]}}
    fit = api.run(formula="k | trials(n) ~ role * age", **request)
    assert "cannot be estimated" in message(fit, "table_read")
    assert means(api, api.run(method="generate", fit=fit["id"])) == pytest.approx(rows["k"], abs=1.5)
    api.run(method="evaluate", fit=fit["id"], options={"folds": 2})
    new = {"role": ["crew"], "age": ["child"], "n": [10]}
    assert "cannot be predicted" in api.problem(method="generate", fit=fit["id"], table=new)["detail"]

    for trials in ([0, 10, 10], [10, 0, 10]):
        levels = {"g": ["a", "b", "c"], "k": [0, 0, 4], "n": trials}
        twice = {name: cells * 2 for name, cells in levels.items()}
        assert "no trials" in api.problem(formula="k | trials(n) ~ g", family="binomial", table=twice)["detail"]


@pytest.mark.parametrize("slip", ["Zug.", "\uff3aug", "Z\u00fcg"])
def test_labels_that_look_alike_are_fitted_apart_with_a_warning(api, slip):
    rows = table(town=[slip, *["Zug"] * 29, *["Bern"] * 30], y=NOISE)
    for formula in ("y ~ town", "y ~ (1 | town)"):
        assert f"{slip!r} and 'Zug'" in message(api.run(formula=formula, table=rows), "table_read")
    assert "table_read" not in codes(api.run(formula="y ~ factor(town)", table=rows))


def test_a_level_with_one_dose_has_no_slope(api):
    dose, drug = np.arange(60) % 3, np.where(np.arange(60) % 3, "new", "none")
    fit = api.run(formula="y ~ drug * dose", table=table(drug=drug, dose=dose, y=2 * dose + NOISE))
    assert predicted(api, fit, {"drug": ["none", "new"], "dose": [0, 1.5]}) == pytest.approx([0, 3], abs=0.1)
    assert (
        "drug[none]" in api.problem(method="generate", fit=fit["id"], table={"drug": ["none"], "dose": [1]})["detail"]
    )


def test_a_group_is_matched_refused_or_named_as_new(api):
    ids = ["007", "100000", "North", "S01", "03", "003"]
    fit = api.run(formula="y ~ (1 | id)", table=table(id=ids * 10, y=np.arange(60) % 6 * 10 + NOISE))
    job = api.run(method="generate", fit=fit["id"], table="id\n7.0\n1e+05\nS02\n")
    assert means(api, job)[:2] == pytest.approx([0, 10], abs=0.2) and "7.0 as 007" in message(job, "table_read")
    assert "id S02," in message(job, "new_groups")
    assert "new_groups" not in codes(api.run(method="generate", fit=fit["id"], table={"id": [7, "North"]}))
    for typed, known in (("north", "'North'"), ("S1", "'S01'"), (3, "'003', '03'")):
        assert known in api.problem(method="generate", fit=fit["id"], table={"id": [typed]})["detail"]


def test_no_two_parameters_share_a_label(api):
    rows = table(a=["p:q", "p", "r"] * 20, b=["r", "q:r", "s"] * 20, y=np.arange(60) % 3 + NOISE)
    found = labelled(api, api.run(formula="y ~ (1 | a:b)", table=rows))
    assert found["Intercept|a:b[p:`q:r`]"]["mean"] - found["Intercept|a:b[`p:q`:r]"]["mean"] == pytest.approx(
        1, abs=0.1
    )
    rows["a[r]"] = list(range(60))
    assert "both be labelled a[r]" in api.problem(formula="y ~ a + `a[r]`", table=rows)["detail"]


def test_cbind_needs_only_what_the_trials_come_to(api):
    rows = {"x": [-1, 0, 1], "n": [400] * 3, "k": [100, 200, 300]}
    for outcome in ("cbind(k, n - k)", "cbind(n - k, (k))"):
        fit = api.run(formula=f"{outcome} ~ x", family="binomial", table=rows)
        assert predicted(api, fit, {"x": [0], "n": [50]}) == pytest.approx([25], abs=0.3)


def test_independent_slopes_of_a_factor_say_how_they_differ_from_lme4(api):
    rows = table(f=["u", "v"] * 30, g=np.arange(60) // 6, y=NOISE)
    assert "(0 + f | g)" in message(api.run(formula="y ~ f + (f || g)", table=rows), "table_read")


def items(api, **request):
    batch = api.wait(api.create("batches", request | {"by": "site", "seed": 1}))
    return batch, {job["labels"]["site"]: job for job in api.read("/v1/jobs", batch=batch["id"])["jobs"]}


def test_parts_share_their_levels_and_fail_alone(api):
    parts = {"all": "clt", "no low": "ct", "no control": "lt", "flat": "clt", "gap": "clt", None: "c"}
    site, t = np.array([(site, level) for site, own in parts.items() for level in own * 4]).T
    y = [1 if s == "flat" else {"c": 0, "l": 5, "t": 6}[level] + e for s, level, e in zip(site, t, NOISE, strict=False)]
    y[list(site).index("gap")] = None
    rows = table(site=site, t=t, y=y)
    assert (
        "column site is missing" in api.refusal({"formula": "y ~ t", "table": rows, "by": "site"}, "batches")["detail"]
    )
    batch, jobs = items(api, formula="y ~ t", table=rows, drop_missing=True, priors={"t[l]": "normal(0, 50)"})
    assert (batch["counts"]["succeeded"], batch["counts"]["failed"]) == (3, 2)
    assert "For site=gap: 1 of 12 rows" in message(batch, "rows_dropped")
    for name in ("all", "no low", "gap"):
        assert labelled(api, jobs[name])["t[t]"]["mean"] == pytest.approx(6, abs=0.3)
    assert (
        "No row has t 'c'" in jobs["no control"]["error"]["detail"] and jobs["flat"]["error"]["code"] == "invalid_data"
    )
    _, jobs = items(api, formula="y ~ 0 + t", table={name: cells[:-4] for name, cells in rows.items()})
    assert jobs["no control"]["status"] == "succeeded" and "Row 41, column y" in jobs["gap"]["error"]["detail"]


def test_a_part_with_one_of_two_outcomes_keeps_the_whole_tables_meaning(api):
    rows = {"site": ["a"] * 20 + ["b"] * 20, "y": ["no", "yes"] * 10 + ["yes"] * 20}
    _, jobs = items(api, formula="y ~ 1", family="bernoulli", table=rows)
    assert labelled(api, jobs["b"])["Intercept"]["q2.5"] > 1
    assert api.draws(api.run(**api.read(jobs["b"]["links"]["request"]))) == api.draws(jobs["b"])
    rows["y"][-1] = None
    _, jobs = items(api, formula="y ~ 1", family="bernoulli", table=rows, drop_missing=True)
    assert "For site=b: 1 of 20 rows" in message(jobs["b"], "rows_dropped")


def test_na_is_a_label_where_it_is_known_to_be_text(service, api, tmp_path):
    zone, y = ["EU", "NA", None] * 20, np.arange(60) % 3 * 5 + NOISE
    text = "zone,y\n" + "".join(f"{'NA' if z is None else repr(z)},{v}\n" for z, v in zip(zone, y, strict=True))
    for sent in (text.replace("'", '"'), {"zone": [np.nan if z is None else z for z in zone], "y": y.tolist()}):
        fit = api.run(formula="y ~ zone", table=sent, drop_missing=True)
        assert labelled(api, fit)["zone[NA]"]["mean"] == pytest.approx(5, abs=0.1)
        assert "20 of 60" in message(fit, "rows_dropped")
    (path := tmp_path / "gap.csv").write_text("x,y,site\n1,2,a\n2,3,a\n3,NaN,a\n4,7,a\n")
    with Client(service.url) as client:
        with pytest.raises(InvalidData, match="Row 4, column y is missing"):
            client.sample("y ~ x", path)
        with pytest.warns(StanWarning, match="Row 4, column y is missing"):
            client.submit_batch("y ~ x", path, by="site")
        batch = client.submit_batch("normal", pd.DataFrame({"x": y, "zone": ["EU", "NA"] * 30}), by="zone")
        assert set(batch.summary().reset_index()["zone"]) == {"EU", "NA"}


def test_a_dot_is_spelled_out_once_and_new_rows_use_the_fits_basis_and_dates(api):
    x, day = np.arange(60) % 7, np.datetime64("2020-01-01") + np.arange(60)
    rows = table(y=x**2 + np.arange(60) / 10 + NOISE, id=[None] * 60, day=day.astype(str), x=x)
    for sent in (rows, pd.DataFrame(rows).to_csv()):
        fit = api.run(formula="y ~ . - id - x + poly(x, 2)", table=sent)
        assert fit["formula"] == "y ~ day + x - id - x + poly(x, 2)"
        assert "days since 1970" in message(fit, "table_read")
    assert predicted(api, fit, {"x": [10], "day": ["2020-04-10"]}) == pytest.approx([110], abs=0.5)


def test_the_client_sends_what_a_dot_needs_for_each_part(service, tmp_path):
    x = np.arange(60) % 7
    frame = pd.DataFrame({"shop": ["a", "b"] * 30, "x": x, "note": None, "kind": list("uvw") * 20, "y": x + NOISE})
    frame.to_csv(tmp_path / "rows.csv")
    formula = 'y ~ . - note - kind + relevel(kind, "v") + I(x > 3)'
    with Client(service.url) as client:
        for source in (frame, tmp_path / "rows.csv"):
            first, second = client.submit_batch(formula, source, by="shop").wait().fits()
            assert first.job.formula == formula.replace(".", "x + kind")
            assert {"I(x > 3)[TRUE]", 'relevel(kind, "v")[u]'} < set(second.summary().index)
