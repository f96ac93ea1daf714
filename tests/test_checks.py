"""Checks of a fit against its data, their plots, cross-validation by group and in time, and the report."""

import re

import numpy as np
import pytest
from scipy import signal, stats

import stanserve
from harness import stanserve as command
from test_plots import texts

X = np.random.default_rng(1).normal(size=300)


def fitted(api, formula, family="gaussian", **columns):
    table = {name: np.asarray(cells).tolist() for name, cells in columns.items()}
    return api.run(formula=formula, family=family, table=table, seed=1)


def failed(api, job):
    return {
        each["name"]: each["message"]
        for each in api.read(f"{job['links']['self']}/checks")["checks"]
        if not each["passed"]
    }


def evaluated(api, fit, **options):
    job = api.run(method="evaluate", fit=fit["id"], options=options)
    return job["id"], api.summary(job)["evaluation"]


@pytest.mark.parametrize(
    ("family", "outcome", "check", "words", "plot"),
    [
        ("gaussian", lambda r: r.normal(X), None, "", "LOO-PIT"),
        ("bernoulli", lambda r: r.random(300) < stats.logistic.cdf(X), None, "", "Calibration"),
        ("poisson", lambda r: r.poisson(4, 300) * (r.random(300) > 0.2), "zeros", "too many zeros", "observed"),
        ("poisson", lambda r: r.binomial(8, 0.6, 300), "spread", "too little spread", "observed"),
        ("gaussian", lambda r: r.gamma(2, size=300), "skew", "to the right", "Density"),
        ("gaussian", lambda r: r.normal(X**2), "predictors", "follow x", "Density"),
        ("gaussian", lambda r: signal.lfilter([1], [1, -0.5], r.normal(size=300)), "time", "order of", "Density"),
    ],
)
def test_a_misfit_is_named_and_a_sound_model_passes(api, family, outcome, check, words, plot):
    job = fitted(api, "y ~ x", family, y=outcome(np.random.default_rng(2)), x=X)
    found = failed(api, job)
    assert words in found[check] if check else not found
    assert job["converged"] and plot in texts(api, job, "ppc")


def test_a_shipped_model_is_checked_alone_and_by_its_own_replicates(api):
    job = api.run(model="normal", data={"n": 300, "x": np.exp(X).tolist()}, seed=1)
    assert "skew" in failed(api, job) and "skew" in failed(api, api.run(method="generate", fit=job["id"], seed=1))


@pytest.fixture(scope="module")
def shops(api):
    random, shop, week = np.random.default_rng(3), np.arange(96) % 12, np.arange(96) // 12
    table = {"y": random.normal(0, 3, 12)[shop] + week + random.normal(size=96), "week": week, "$x$": X[:96]}
    table["shop"] = np.array([f"<b>${each}$" for each in shop])
    return fitted(api, "y ~ week + `$x$` + (1 | shop)", **table), table


def test_a_formulas_plots_keep_labels_as_text(api, shops):
    fit, _ = shops
    assert {"week", "$x$"} <= texts(api, fit, "effect") & texts(api, fit, "residuals")
    assert "week" in (shown := texts(api, fit, "coefficients")) and "Intercept" not in shown
    assert "&lt;b&gt;$3$" in texts(api, fit, "groups")
    assert "no predictor weak" in api.get(f"{fit['links']['self']}/plots/effect?variables=weak").json()["detail"]


def test_r_squared_is_that_of_brms(api, shops):
    fit, table = shops
    expected = np.concatenate(api.draws(api.run(method="generate", fit=fit["id"]))["y_mean"])
    shares = expected.var(axis=1) / (expected.var(axis=1) + (table["y"] - expected).var(axis=1))
    assert evaluated(api, fit)[1]["r_squared"]["mean"] == pytest.approx(shares.mean())


def test_a_held_out_group_is_predicted_as_a_new_one(api, shops):
    fit, table = shops
    id, found = evaluated(api, fit, group="shop", folds=3)
    is_out = np.array(found["pointwise_fold"]) == 1
    assert not {*table["shop"][is_out]} & {*table["shop"][~is_out]}
    rest = fitted(api, fit["formula"], **{name: cells[~is_out] for name, cells in table.items()})
    new = api.run(
        method="evaluate", fit=rest["id"], table={name: cells[is_out].tolist() for name, cells in table.items()}
    )
    by_hand = api.summary(new)["evaluation"]["log_predictive_density"]
    assert np.array(found["pointwise_elpd_kfold"])[is_out].mean() == pytest.approx(np.mean(by_hand), abs=0.25)
    assert found["elpd_kfold"] < found["elpd_loo"] - 50

    plain = fitted(api, "y ~ week", **table)
    assert "values" in api.refusal({"method": "evaluate", "fit": plain["id"], "options": {"group": "shop"}})["detail"]
    other, _ = evaluated(api, plain, group=table["shop"].tolist(), folds=3)
    assert len(api.read("/v1/compare", jobs=f"{id},{other}")["ranking"]) == 2
    assert "unlike ways" in api.get("/v1/compare", params={"jobs": f"{id},{evaluated(api, plain, folds=3)[0]}"}).text


def test_forward_in_time_sees_only_the_past(api):
    day = np.random.default_rng(4).permutation(80)
    y = 0.1 * day + X[:80] + 3 * (day >= 60)
    _, found = evaluated(api, fitted(api, "y ~ day", y=y, day=day), time="day", folds=2)
    assert found["pointwise_fold"] == np.digitize(day, [40, 60]).tolist()
    terms, is_next = np.array(found["pointwise_elpd_kfold"], dtype=float), (day >= 40) & (day < 60)
    line = stats.linregress(day[day < 40], y[day < 40])
    sd = np.std(y[day < 40] - line.intercept - line.slope * day[day < 40], ddof=2)
    scale = sd * np.sqrt(1 + 1 / 40 + (day - 19.5) ** 2 / (40 * np.var(np.arange(40))))
    exact = stats.t.logpdf(y, 38, line.intercept + line.slope * day, scale)
    assert terms[is_next] == pytest.approx(exact[is_next], abs=0.15) and np.isnan(terms[day < 40]).all()


def test_the_report_stands_alone_and_the_clients_save_it(service, api, shops, tmp_path):
    fit, _ = shops
    with stanserve.Client(service.url) as client:
        client.fit(fit["id"]).report(tmp_path / "a.html")
        assert client.fit(fit["id"]).report.diagnostics.chains == 4
    page = (tmp_path / "a.html").read_text()
    assert "95% sure to be from" in page
    assert "week, per unit" in page and "sd(Intercept|shop)" in page and "Intercept|shop[" not in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"} and "<script" not in page

    counts = fitted(api, "y ~ g", "poisson", y=[1, 20, 2, 60] * 10, g=["<i>", "<i>", "<u>", "<u>"] * 10)
    assert command("check", counts["id"], url=service.url).returncode == 5
    assert command("report", counts["id"], "b.html", url=service.url, cwd=tmp_path).returncode == 0
    page = (tmp_path / "b.html").read_text()
    assert re.search(r"(?s)rate ratio.*g\[&lt;u&gt;\].*2\.9\d \(.*too much spread", page) and "<u>" not in page
