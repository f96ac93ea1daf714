"""Each family and kind of term, against an independent fit in R."""

import json
import subprocess

import numpy as np
import pandas as pd
import pytest

from environments import r_models
from harness import labelled
from outcomes import CASES, WEIGHTED

EVERY = CASES | {"bernoulli, weighted, cloglog": WEIGHTED}
ROWS = 500
PRELUDE = """for (name in c("glmmTMB", "survival", "ordinal", "nlme", "mgcv")) library(name, character.only = TRUE)
first <- function(fit, which) structure(fit, which = which)
estimates <- function(fit) {
  if (inherits(fit, "glmmTMB")) return(do.call(rbind, coef(summary(fit)))[, 1:2])
  if (inherits(fit, "multinom")) return(cbind(c(t(coef(fit))), sqrt(diag(vcov(fit)))))
  if (inherits(fit, "survreg")) summary(fit)$table[1:2, 1:2] else coef(summary(fit))[, 1:2]
}
say <- function(...) cat(jsonlite::toJSON(list(...), digits = NA, auto_unbox = TRUE, null = "null"), "\\n")
"""


def ask_r(folder, script):
    (folder / "fit.R").write_text(PRELUDE + script)
    done = subprocess.run(["Rscript", "fit.R"], cwd=folder, env=r_models(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return list(map(json.loads, done.stdout.splitlines()))


def table_of(name):
    return EVERY[name].table(np.random.default_rng(1), ROWS)


@pytest.fixture(scope="module")
def in_r(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("outcomes"), ""
    for number, (name, case) in enumerate(EVERY.items()):
        pd.DataFrame(table_of(name)).to_csv(folder / f"{number}.csv", index=False)
        script += f"""d <- read.csv("{number}.csv"); if (is.character(d$c)) d$c <- d$c == "True"
        fit <- {case.r}; rows <- estimates(fit)
        if (!is.null(attr(fit, "which"))) rows <- rows[attr(fit, "which"), , drop = FALSE]
        say(rows = unname(rows), log_lik = c(logLik(fit)), mean = c({case.r_mean or "NULL"}))\n"""
    return dict(zip(EVERY, ask_r(folder, script), strict=True))


def means(api, job, name):
    return np.array([row["mean"] for row in api.read(job["links"]["summary"], variables=name)["variables"]])


@pytest.mark.parametrize("name", EVERY)
def test_a_fit_and_its_outputs_agree_with_r(api, in_r, name):
    case, theirs, table = EVERY[name], in_r[name], table_of(name)
    job = api.run(**case.request, table=table)
    assert job["converged"], job["warnings"]
    rows = labelled(api, job)
    for label, (estimate, error) in zip(case.truth, theirs["rows"], strict=False):
        assert rows[label]["mean"] == pytest.approx(estimate, abs=0.35 * error), label
        assert 0.88 < rows[label]["sd"] / error < 1.25, label
    for label, truth in case.truth.items():
        assert rows[label]["mean"] == pytest.approx(truth, abs=3.5 * rows[label]["sd"]), label

    outputs = api.run(method="generate", fit=job["id"], variables=["y_mean", "y_rep", "log_lik"], keep_draws=False)
    expected = means(api, outputs, "y_mean")
    if case.r_mean:
        assert np.median(np.abs(expected / theirs["mean"] - 1)) < 0.025
    if len(expected) > ROWS:
        expected = np.arange(1, len(expected) // ROWS + 1) @ expected.reshape(-1, ROWS)
    assert means(api, outputs, "y_rep").mean() == pytest.approx(expected.mean(), rel=0.01, abs=0.003)
    if case.is_same_likelihood:  # Over the draws, it is below its maximum by a half for each parameter.
        assert means(api, outputs, "log_lik").sum() == pytest.approx(theirs["log_lik"] - len(case.truth) / 2, abs=0.3)


def test_smooths_agree_with_mgcv(api, tmp_path):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"x": rng.lognormal(0, 0.5, 600), "month": rng.integers(1, 13, 600), "f": rng.choice(["a", "b"], 600)}
    )
    table["y"] = rng.normal(np.sin(2 * table.x) * (table.f == "a") + np.cos(table.month * np.pi / 6), 0.5)
    table.to_csv(tmp_path / "d.csv", index=False)
    (theirs,) = ask_r(
        tmp_path,
        """d <- read.csv("d.csv", stringsAsFactors = TRUE)
        fit <- gam(y ~ f + s(x, by = f) + s(month, bs = "cc"), data = d, method = "REML",
                   knots = list(month = c(1, 13)))
        do.call(say, lapply(predict(fit, se.fit = TRUE, unconditional = TRUE), as.vector))""",
    )
    job = api.run(formula='y ~ f + s(x, by = f) + s(month, bs = "cc")', table=table.to_dict("list"))
    assert job["converged"], job["warnings"]
    rows = pd.DataFrame(api.summary(api.run(method="generate", fit=job["id"], variables=["y_mean"]))["variables"])
    assert np.quantile(np.abs(rows["mean"] - theirs["fit"]) / theirs["se.fit"], 0.95) < 0.4
    assert np.median(rows.sd / theirs["se.fit"]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("family", ["gamma", "weibull", "lognormal", "cumulative"])
def test_a_density_that_is_written_as_a_glm_is_the_sum_of_log_lik(api, family):
    """Stan's side is rearranged for speed, and log_lik is SciPy's. One row lies very far out."""
    rng = np.random.default_rng(1)
    x, is_ordered = rng.normal(size=80), family == "cumulative"
    y = np.digitize(x + rng.logistic(size=80), [-1, 0, 1]) if is_ordered else np.exp(x) * rng.gamma(3, 1, 80)
    x[y.argmin()] = -500 if is_ordered else -6
    own = {"cumulative": "threshold", "lognormal": "sigma"}.get(family, "shape")
    priors = {"x": "normal(0, 3)", "Intercept": "normal(0, 3)"} | ({} if is_ordered else {own: "lognormal(0, 1)"})
    request = {"formula": "y ~ x", "family": family, "table": {"x": x.tolist(), "y": y.tolist()}, "priors": priors}
    job = api.run(**request, variables=["b", "log_lik", own], options={"iter_sampling": 50, "effort": 1})
    draws = {name: np.concatenate(chains) for name, chains in api.draws(job).items()}
    total = draws["log_lik"].sum(axis=1) - np.square(draws["b"]).sum(axis=1) / 18
    if is_ordered:  # Each with the Jacobian of its bounds.
        total += np.log(np.diff(draws[own])).sum(axis=1) - np.square(draws[own]).sum(axis=1) / 18
    else:
        total -= np.log(draws[own][:, 0]) ** 2 / 2
    assert np.ptp(np.concatenate(api.stats(job)["lp__"]) - total) < 1e-6
