"""Formulas and labels, over HTTP and in the client. tests/peers compares them with R."""

import io
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from harness import COIN, SHORT, codes, eventually, labelled, program, stanserve
from stanserve import Client, InvalidData, StanWarning

PLAIN = ("gaussian", "student", "bernoulli", "binomial", "poisson", "negbinomial")
RNG = np.random.default_rng(1)
SHOPS = pd.DataFrame(
    {"x": RNG.normal(size=60).round(2), "kind": ["b", "a", "c"] * 20, "town": np.repeat(list("uvwxyz"), 10)}
)
SHOPS["y"] = (3 + 2 * SHOPS.x + (SHOPS.kind == "c") + RNG.normal(size=6).repeat(10) + RNG.normal(size=60)).round(2)
TABLE = SHOPS.to_dict("list")


def assert_same_posterior(ours, theirs):
    assert abs(ours["mean"] - theirs["mean"]) < 4.5 * math.hypot(ours["mcse_mean"], theirs["mcse_mean"]), (ours, theirs)
    assert ours["q75"] - ours["q25"] == pytest.approx(theirs["q75"] - theirs["q25"], rel=0.15), (ours, theirs)


@pytest.fixture(scope="module")
def shops(api):
    return api.run(formula="y ~ scale(x) + kind + (1 | town)", table=TABLE, seed=1)


@pytest.mark.parametrize("family", PLAIN)
def test_each_family_gives_the_posterior_of_a_plain_program(api, family):
    rng, n, number = np.random.default_rng(2), 120, PLAIN.index(family) + 1
    g, x, shift = rng.integers(6, size=n), rng.integers(3, size=n), rng.integers(2, size=n) / 2
    eta, trials = shift + rng.normal(0.5, 0.5, 6)[g] + rng.normal(0, 0.4, 6)[g] * x, np.full(n, 5 if number == 4 else 1)
    y = (
        eta + rng.standard_t(5, n)
        if number < 3
        else rng.binomial(trials, special.expit(eta))
        if number < 5
        else rng.poisson(np.exp(eta))
    )
    table = {
        name: values.tolist() for name, values in {"x": x, "shift": shift, "y": y, "g": g + 1, "trials": trials}.items()
    }
    priors = {"Intercept": "student_t(4, 1, .5)", "x": "double_exponential(0,0.4)", "cor(Intercept, x | g)": "lkj(3)"}
    priors |= {"sd(Intercept|g)": "normal(0, 1)", "sd(x|g)": "inv_gamma(4, 2)"}
    scale = {"gaussian": "sigma", "student": "sigma", "negbinomial": "shape"}.get(family)
    priors |= {scale: "lognormal(0.5, 0.7)"} if scale else {}
    formula = f"y{' | trials(trials)' * (number == 4)} ~ x + offset(shift) + (x | g)"
    job = api.run(formula=formula, family=family, table=table, priors=priors, seed=1)
    plain = api.rows(
        api.run(program=program("plain_regression"), data=table | {"family": number, "n": n, "G": 6}, seed=1)
    )
    pairs = {"Intercept": "b[1]", "x": "b[2]", "sd(Intercept|g)": "tau[1]", "sd(x|g)": "tau[2]", "x|g[3]": "u[2,3]"}
    pairs |= {"cor(Intercept,x|g)": "rho", "Intercept|g[6]": "u[1,6]"} | ({scale: "scale"} if scale else {})
    ours = labelled(api, job)
    for label, name in (pairs | ({"nu": "nu"} if number == 2 else {})).items():
        assert_same_posterior(ours[label], plain[name])
    assert job["converged"] and job["priors"]["x"] == "double_exponential(0, 0.4)"

    generated = api.run(method="generate", fit=job["id"], variables=["y_mean", "y_rep", "log_lik"])
    draws, fitted = ({k: np.concatenate(v) for k, v in api.draws(each).items()} for each in (generated, job))
    eta = (
        shift
        + (fitted["b"][:, :1] + fitted["group_effect"][:, g])
        + (fitted["b"][:, 1:] + fitted["group_effect"][:, 6 + g]) * x
    )
    law = {
        "gaussian": lambda: stats.norm(eta, fitted["sigma"]),
        "student": lambda: stats.t(fitted["nu"], eta, fitted["sigma"]),
        "poisson": lambda: stats.poisson(np.exp(eta)),
        "negbinomial": lambda: stats.nbinom(fitted["shape"], fitted["shape"] / (fitted["shape"] + np.exp(eta))),
    }.get(family, lambda: stats.binom(trials, special.expit(eta)))()
    np.testing.assert_allclose(draws["log_lik"], (law.logpdf if number < 3 else law.logpmf)(y), atol=1e-8)
    np.testing.assert_allclose(draws["y_mean"], law.mean(), atol=1e-9)
    assert (draws["y_rep"] <= 1).mean() == pytest.approx(law.cdf(1).mean(), abs=0.005)


def test_a_prior_only_fit_draws_from_the_priors_that_it_shows(api):
    job = api.run(
        formula="y ~ x + (x + I(x^2) | town)", table=TABLE, priors={"x": "normal(1, 2)"}, prior_only=True, seed=1
    )
    rows, spread = labelled(api, job), SHOPS.y.std()
    assert job["priors"]["sigma"] == f"exponential({1 / spread:.3g})"
    # With three effects, each correlation under LKJ(1) is a Beta(1.5, 1.5) stretched from -1 to 1.
    laws = {"x": stats.norm(1, 2), "sigma": stats.expon(0, spread)}
    laws |= {label: stats.beta(1.5, 1.5, -1, 2) for label in rows if label.startswith("cor")}
    for label, law in laws.items():
        assert_same_posterior(
            rows[label], {"mean": law.mean(), "mcse_mean": 0, "q25": law.ppf(0.25), "q75": law.ppf(0.75)}
        )
    assert len(laws) == 5


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e7, 3e12)])
def test_units_change_only_the_units_of_the_answer(api, scale, shift):
    usual = labelled(api, api.run(formula="y ~ x + (1 | town)", table=TABLE, seed=1))
    job = api.run(
        formula="y ~ x + (1 | town)",
        table=SHOPS.assign(y=SHOPS.y * scale + shift, x=SHOPS.x * 1e3 + 2e9).to_dict("list"),
        seed=1,
    )
    for label, factor in (("x", scale / 1e3), ("sigma", scale), ("sd(Intercept|town)", scale)):
        row = labelled(api, job)[label]
        assert_same_posterior({name: row[name] / factor for name in ("mean", "mcse_mean", "q25", "q75")}, usual[label])
    assert job["converged"]


@pytest.mark.parametrize("terms", ["day", "day + I(day^2)"])
def test_effects_that_are_almost_perfectly_correlated_converge_at_the_first_try(api, terms):
    table = (Path(__file__).parents[1] / "docs/chicks.csv").read_text()
    job = api.run(formula=f"weight ~ {terms} + ({terms} | chick)", table=table, seed=1, options={"effort": 1})
    assert job["converged"], job["warnings"]


def test_prediction_reuses_levels_and_scales_and_draws_new_groups(api, shops):
    own = api.rows(api.run(method="generate", fit=shops["id"]))
    new = {"x": [TABLE["x"][2]] * 3, "kind": ["c"] * 3, "town": ["u", "new", "new"]}
    job = api.run(method="generate", fit=shops["id"], table=new)
    assert api.rows(job)["y_mean[1]"]["mean"] == pytest.approx(own["y_mean[3]"]["mean"], rel=1e-12)
    means = np.concatenate(api.draws(job)["y_mean"])
    assert means[:, 1] == pytest.approx(means[:, 2], abs=1e-12)
    assert means[:, 1].std() > 1.5 * means[:, 0].std()
    assert api.draws(api.run(**api.read(job["links"]["request"]))) == api.draws(job)
    assert (
        "row 2, kind is 'd'"
        in api.problem(method="generate", fit=shops["id"], table=new | {"kind": list("cdc")})["detail"]
    )
    assert "no column y" in api.refusal({"method": "evaluate", "fit": shops["id"], "table": new})["detail"]
    assert "`data`" in api.refusal({"method": "generate", "fit": shops["id"], "data": {"n": 1}})["detail"]


def test_a_fit_is_repeated_extended_and_asked_by_label(api, shops):
    assert api.draws(api.run(**api.read(shops["links"]["request"]))) == api.draws(shops)
    extending = {"formula": shops["formula"], "options": {"extend": shops["id"], "iter_sampling": 10}}
    longer = api.run(**extending)
    assert api.draws(api.run(**extending, family="gaussian", table=SHOPS.to_csv(index=False))) == api.draws(longer)
    assert "table differs" in api.refusal(extending | {"table": TABLE | {"y": TABLE["y"][::-1]}})["detail"]
    assert "family differs" in api.refusal(extending | {"family": "student"})["detail"]
    assert [chain[:1000] for chain in api.draws(longer)["b"]] == api.draws(shops)["b"] and longer["priors"] == shops[
        "priors"
    ]
    assert "z_b" not in api.draws(shops) and "z_b[1]" not in api.rows(shops)
    asked = labelled(api, shops, variables="kind[c], sd(Intercept | town)", quantiles="0.025,0.001,0.9", above=1)
    values = np.ravel(api.draws(shops, variables="kind[c]")["kind[c]"])
    assert list(asked) == ["kind[c]", "sd(Intercept|town)"] and asked["kind[c]"]["p_above"] == (values > 1).mean()
    assert [asked["kind[c]"][name] for name in ("q0.1", "q90")] == pytest.approx(np.quantile(values, [0.001, 0.9]))
    assert (
        "Intercept|town[u]" in api.download(shops, "summary", format="text", variables="group_effect", above=0).decode()
    )
    assert "Did you mean scale(x)?" in api.get(shops["links"]["draws"], params={"variables": "scale(z)"}).text


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::matplotlib.MatplotlibDeprecationWarning")
def test_arviz_plots_the_predictive_check_of_a_formula_and_of_a_program(api, shops, tmp_path):
    import arviz
    import matplotlib.pyplot

    coin = api.run(method="generate", fit=api.run(**COIN)["id"])
    for job, name, observed in ((shops, "y", TABLE["y"]), (coin, "x", COIN["data"]["x"])):
        (path := tmp_path / f"{name}.nc").write_bytes(api.download(job, "draws", format="netcdf"))
        data = arviz.from_netcdf(path)
        assert data.observed_data[name].values.tolist() == observed
        assert data.posterior_predictive[name].mean() == pytest.approx(np.mean(observed), abs=0.1)
        assert arviz.plot_ppc(data, num_pp_samples=5).get_lines()
        matplotlib.pyplot.close("all")
        assert api.get(f"{job['links']['self']}/plots/ppc").content.startswith(b"\x89PNG")
    posterior = arviz.from_netcdf(tmp_path / "y.nc").posterior
    assert posterior["b"].sel(coefficient="kind[c]").shape == posterior["sigma"].shape == (4, 1000)


def test_k_fold_is_the_refits_that_a_user_would_make(api):
    priors = {"Intercept": "normal(0, 10)", "x": "normal(0, 10)", "sigma": "exponential(0.2)"}
    fits = [api.run(formula=formula, table=TABLE, priors=own) for formula, own in (("y ~ x", priors), ("y ~ 1", {}))]
    jobs = [api.wait(api.submit(method="evaluate", fit=fit["id"], options={"folds": 3})) for fit in fits]
    found, out = api.summary(jobs[0])["evaluation"], np.random.RandomState(0).permutation(60) % 3 == 1
    refit = api.run(formula="y ~ x", table=SHOPS[~out].to_dict("list"), priors=priors)
    by_hand = api.summary(api.run(method="evaluate", fit=refit["id"], table=SHOPS[out].to_dict("list")))["evaluation"]
    assert np.array(found["pointwise_elpd_kfold"])[out] == pytest.approx(by_hand["log_predictive_density"], abs=0.1)
    best = api.read("/v1/compare", jobs=",".join(fit["id"] for fit in fits))["ranking"][0]
    assert (best["formula"], best["elpd"]) == ("y ~ x", pytest.approx(found["elpd_kfold"]))
    eventually(lambda: api.get(f"/v1/batches/{jobs[0]['refits']}").status_code == 404)

    failed = api.wait(api.submit(method="evaluate", fit=fits[0]["id"], options={"folds": 3}, timeout=1e-4))
    assert failed["error"]["code"] == "timeout"
    api.post(failed["links"]["retry"], params={"timeout": 60})
    assert api.summary(api.wait(failed))["evaluation"]["elpd_kfold"] == found["elpd_kfold"]
    canceled = api.cancel(api.submit(method="evaluate", fit=fits[0]["id"], options={"folds": 60}))
    eventually(lambda: api.get(f"/v1/batches/{canceled['refits']}").status_code == 404)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"formula": "y ~ x + I(2 * x) + kind"}, "I(2 * x) is collinear with x,"),
        ({"formula": "y ~ x + one"}, "one is the same in every row"),
        ({"formula": "y ~ factor(one)"}, "factor(one) has only one level"),
        ({"formula": "y ~ (1 | row)"}, "a row of its own"),
        ({"formula": "y ~ gap"}, "Row 3, column gap is missing"),
        ({"formula": "y ~ log(x)"}, "log(x) is nan"),
        ({"formula": "y ~ sqrt(kind)"}, "kind must hold numbers"),
        ({"formula": "y ~ factor(row) * factor(x)"}, "coefficients, but the limit is 1000"),
        ({"formula": "y ~ I(y / 2)"}, "exactly"),
        ({"formula": "one ~ x"}, "nothing to explain"),
        ({"formula": "kind ~ x"}, "holds labels"),
        ({"family": "poisson"}, "must be a count"),
        ({"formula": "row ~ x", "family": "binomial"}, "trials(n)"),
        ({"priors": {"xx": "normal(0, 1)"}}, "Did you mean x?"),
        ({"priors": {"x": "normal(0, -1)"}}, "positive"),
        ({"priors": {"x": "exponential(1)"}}, "normal(mu, sigma)"),
        ({"table": "y,x\n1,2\n2,4 kg\n4,5\n"}, "Row 3, column x holds '4 kg'"),
        ({"table": {"y": [1, 2, 4], "x": ["north", "North", "s"]}}, "differ only in case"),
        ({"table": {"y": [1, 2, 4], "x": [1, 2]}}, "x has 2 values"),
        ({"formula": None, "model": "normal"}, "only goes with a `formula`"),
    ],
)
def test_what_cannot_be_fitted_is_named(api, changes, said):
    table = TABLE | {"one": [1] * 60, "row": list(range(60)), "gap": [1, 2, None, *range(57)]}
    assert said in api.problem(**{"formula": "y ~ x", "table": table} | changes)["detail"]


def test_a_table_gives_the_same_fit_however_it_comes(service, api, tmp_path):
    frame = SHOPS.rename(columns={"x": "prix unitaire", "y": "vente.é"}).assign(unused=np.nan)
    formula, gap = "vente.é ~ `prix unitaire` + kind", frame.head(1).assign(kind=None)
    frame.to_csv(tmp_path / "de.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    frame.to_excel(tmp_path / "book.xlsx")
    expected = api.draws(api.run(formula=formula, table=frame.to_csv(), seed=1))["b"]
    with Client(service.url) as client:
        for data in (frame, tmp_path / "de.csv", tmp_path / "book.xlsx", frame.to_dict("series")):
            assert client.sample(formula, data, seed=1).stan_variable("b").tolist() == np.concatenate(expected).tolist()
        with pytest.raises(InvalidData, match="Row last, column kind"):
            client.sample(formula, pd.concat([frame, gap.set_axis(["last"])]))
        with pytest.warns(StanWarning, match="1 of 61 rows"):
            fit = client.sample(formula, pd.concat([gap, frame]), drop_missing=True, seed=1)
        assert fit.summary().loc["prix unitaire", "mean"] == pytest.approx(np.concatenate(expected)[:, 1].mean())
        assert fit.predict(frame.iloc[5:7].drop(columns="vente.é")).index.tolist() == [5, 6]
        ordered = frame.assign(kind=pd.Categorical(frame.kind, ["c", "a", "b"]))
        assert list(client.sample(formula, ordered).draws_pd(vars="b"))[2:] == ["kind[a]", "kind[b]"]


def test_a_batch_is_made_by_several_columns(service, api, tmp_path):
    SHOPS.assign(half=SHOPS.town < "x").to_csv(tmp_path / "shops.csv", index=False)
    done = stanserve(
        "batch", "y ~ x", "--data", "shops.csv", "--by", "kind,half", "--seed", 1, cwd=tmp_path, url=service.url
    )
    slopes = pd.read_csv(io.StringIO(done.stdout)).query("label == 'x'").set_index(["kind", "half"])
    for (kind, half), rows in SHOPS.groupby([SHOPS.kind, SHOPS.town < "x"]):
        assert slopes.loc[(kind, half), "mean"] == pytest.approx(np.polyfit(rows.x, rows.y, 1)[0], abs=0.15)


def test_dims_and_coords_label_any_output_and_stay_text(service, api):
    names = ["=A1", "$x^$", 'a}"b', "é,f"]
    request = {"model": "hierarchical_normal", "data": {"J": 4, "y": [1, 5, 3, 9], "sigma": [2] * 4}, "options": SHORT}
    job = api.run(**request, dims={"theta": ["school"], "y": ["school"]}, coords={"school": names})
    assert [row["label"] for row in api.summary(job)["variables"] if "label" in row] == [
        f"theta[{name}]" for name in names
    ]
    assert (
        "low_ess" in codes(job)
        and api.draws(job, variables="theta[é,f]")["theta[é,f]"][0][0] == api.draws(job)["theta"][0][0][3]
    )
    assert 'theta[a}"b]' in pd.read_csv(io.BytesIO(api.download(job, "summary", format="csv")))["label"].tolist()
    assert "$x^$" in api.get(f"{job['links']['self']}/plots/forest?format=svg&variables=theta").text
    assert api.rows(api.run(method="generate", fit=job["id"]))["y_rep[2]"]["label"] == "y_rep[$x^$]"
    assert "label" not in api.rows(api.run(method="generate", fit=job["id"], data={"y": [0] * 4}))["y_rep[2]"]
    assert api.read(job["links"]["request"])["coords"] == {"school": names}
    assert (
        "size 4 along school" in api.failure(**request, dims={"theta": ["school"]}, coords={"school": [1, 2]})["detail"]
    )
    assert "no entry of `dims`" in api.refusal(request | {"coords": {"school": [1]}})["detail"]
    with Client(service.url) as client:
        fit = client.sample("linear_regression", SHOPS.assign(z=SHOPS.x**2), columns={"x": ["x", "z"]})
        assert fit.summary().loc["A[2,1]", "label"] == "A[z,y]"
