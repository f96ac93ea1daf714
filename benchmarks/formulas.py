"""Formulas, from a table to a summary: beside rstanarm."""

import json
import statistics
import subprocess

from environments import r_environment
from timing import figure, heading, line, spread, timed

# Each is a formula, its family, R's table, and rstanarm's function.
_MODELS = {
    "linear": ("kid_score ~ mom_hs * mom_iq", "gaussian", "kidiq", "stan_glm"),
    "logistic": ("switch ~ dist + arsenic + educ", "bernoulli", "wells", "stan_glm"),
    "varying slopes": ("Reaction ~ Days + (Days | Subject)", "gaussian", "lme4::sleepstudy", "stan_glmer"),
    "varying intercepts": ("log_radon ~ floor + log_uranium + (1 | county)", "gaussian", "radon", "stan_glmer"),
}
_RSTANARM = """suppressMessages(library(rstanarm)); d <- {table}; write.csv(d, "table.csv", row.names = FALSE)
for (seed in 1:{rounds}) {{
  seconds <- system.time({{
    fit <- {function}({formula}, data = d, family = {family}, cores = {cores}, seed = seed, refresh = 0)
    summary(fit)
  }})[["elapsed"]]
  rows <- posterior::summarise_draws(as.array(fit), "mean", "sd", "ess_bulk")
  cat("\\nRESULT", jsonlite::toJSON(list(seconds = seconds, rows = rows), digits = NA), "\\n")
}}"""


def summary_of(api, **request):
    job = api.send_json("/v1/jobs", request, Prefer="wait=60").json()
    return api.summary(job if job["status"] == "succeeded" else api.wait(job))


def rstanarm(bench):
    variables, rounds, ratios = r_environment("r-rstanarm", "r-rstanarm"), bench.rounds(3), []
    heading("Least bulk ESS a second", "stanserve", "its seconds", "rstanarm", "its seconds", "ratio")
    for name, (formula, family, table, function) in _MODELS.items():
        r_family = {"bernoulli": "binomial"}.get(family, family)
        script = _RSTANARM.format(
            table=table, rounds=rounds, function=function, formula=formula, family=r_family, cores=bench.cores
        )
        said = subprocess.run(
            ["Rscript", "-e", script], cwd=bench.folder, env=variables, capture_output=True, text=True, check=True
        ).stdout
        theirs = [json.loads(each[6:]) for each in said.splitlines() if each.startswith("RESULT")]
        request = {"formula": formula, "family": family, "table": (bench.folder / "table.csv").read_text()}
        ours = [timed(summary_of, bench.service.api, **request, seed=seed) for seed in range(rounds)]
        # The priors differ a little, so the first slope need only agree roughly.
        slope, other = ours[0][1]["variables"][1], theirs[0]["rows"][1]
        assert abs(slope["mean"] - other["mean"]) < slope["sd"], (slope, other)
        rates = [found["diagnostics"]["min_ess_bulk"] / seconds for seconds, found in ours]
        their_rates = [min(row["ess_bulk"] for row in run["rows"]) / run["seconds"][0] for run in theirs]
        ratios.append(statistics.median(rates) / statistics.median(their_rates))
        seconds = (
            statistics.median(each) for each in ([run[0] for run in ours], [run["seconds"][0] for run in theirs])
        )
        line(
            name,
            spread(rates),
            figure(next(seconds)),
            spread(their_rates),
            figure(next(seconds)),
            f"**{figure(ratios[-1])}**",
        )
    line("geometric mean", "", "", "", "", f"**{figure(statistics.geometric_mean(ratios))}**")
