"""Formulas for outcomes that are not normal, beside brms, on public data."""

import hashlib
import json
import re
import statistics
import subprocess

import cmdstanpy
import numpy as np

from environments import r_models
from formulas import summary_of
from stanserve_core.settings import Settings
from stanserve_modelling.diagnostics.statistics import describe
from timing import figure, heading, line, spread, timed

# Each is a formula, its family, and R's table.
MODELS = {
    "ratings": (
        "rating ~ temp + contact + (1 | judge)",
        "cumulative",
        "transform(ordinal::wine, rating = as.integer(rating))",
    ),
    "extra zeros": ("count ~ mined + (1 | site); zi ~ mined", "zero_inflated_poisson", "glmmTMB::Salamanders"),
    "a hurdle": ("count ~ spp + mined", "hurdle_negbinomial", "glmmTMB::Salamanders"),
    "survival": ("time | cens(alive) ~ age + sex", "weibull", "transform(survival::lung, alive = 2 - status)"),
    "survival, by patient": ("time | cens(censored) ~ age + sex + (1 | patient)", "lognormal", "brms::kidney"),
    "volumes": ("Volume ~ log(Girth) + log(Height)", "gamma", "trees"),
    "shares": ("share ~ Education + Catholic", "beta", "transform(swiss, share = Agriculture / 100)"),
    "categories": ("Sat | weights(Freq) ~ Infl + Type", "categorical", "transform(MASS::housing, Sat = paste(Sat))"),
    "a curve": ("accel ~ s(times); sigma ~ s(times)", "gaussian", "MASS::mcycle"),
    "a series": ("level ~ year + ar(year)", "gaussian", "data.frame(level = c(LakeHuron), year = 1875:1972)"),
}
_WRITE = """d <- {table}; write.csv(d, "{number}.csv", row.names = FALSE); f <- brms::bf({formulas}); family <- {family}
writeLines(brms::stancode(f, d, family), "{number}.stan")
writeLines(jsonlite::toJSON(lapply(brms::standata(f, d, family), function(x) if (is.null(dim(x)) && length(x) == 1)
  jsonlite::unbox(c(x)) else unclass(x)), digits = NA), "{number}.json")
"""
# What brms's own summary shows, with the groups' effects.
_REPORTED = re.compile(r"b(s|_.*)?|b?s_.*|sds?_.*|cor_.*|r_\d.*|sigma|shape|phi|zi|hu|ar")


def _built(program):
    """brms's program for stock CmdStan, as its backend cmdstanr would run it. Builds are kept, since they are slow."""
    path = Settings().cache_dir / "brms-builds" / f"brms_{hashlib.sha256(program.encode()).hexdigest()[:16]}.stan"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.write_text(program)
    return cmdstanpy.CmdStanModel(stan_file=path)


def programs(folder):
    script = ""
    for number, (formula, family, table) in enumerate(MODELS.values()):
        r_family = 'Gamma("log")' if family == "gamma" else f'brms::brmsfamily("{family}")'
        script += _WRITE.format(number=number, table=table, formulas=formula.replace(";", ","), family=r_family)
    (folder / "write.R").write_text(script)
    subprocess.run(["Rscript", "write.R"], cwd=folder, env=r_models(), check=True, capture_output=True)
    return [_built((folder / f"{number}.stan").read_text()) for number in range(len(MODELS))]


def _least_ess(fit):
    draws = [
        own.reshape(fit.chains, 1000, -1) for name, own in fit.stan_variables().items() if _REPORTED.fullmatch(name)
    ]
    return np.nanmin(describe(np.ascontiguousarray(np.concatenate(draws, axis=2).transpose(2, 0, 1)))["ess_bulk"])


def brms(bench):
    built, ratios = programs(bench.folder), []
    heading("Least bulk ESS a second", "family", "stanserve", "its seconds", "passed", "brms", "its seconds", "ratio")
    for number, (name, (formula, family, _)) in enumerate(MODELS.items()):
        request = {"formula": formula, "family": family, "table": (bench.folder / f"{number}.csv").read_text()}
        summary_of(bench.service.api, **request, seed=0)  # Neither side's build is timed.
        data, ours, theirs, passed = json.loads((bench.folder / f"{number}.json").read_text()), [], [], 0
        for seed in range(1, 1 + bench.rounds(3)):
            seconds, found = timed(summary_of, bench.service.api, **request, seed=seed)
            ours.append((seconds, min(row["ess_bulk"] for row in found["variables"][:-1]) / seconds))
            passed += found["diagnostics"]["converged"]
            options = {"chains": 4, "parallel_chains": bench.cores, "seed": seed, "show_progress": False}
            seconds, fit = timed(built[number].sample, data, **options)
            theirs.append((seconds, _least_ess(fit) / seconds))
        (our_seconds, our_rates), (their_seconds, their_rates) = zip(*ours, strict=True), zip(*theirs, strict=True)
        ratios.append(statistics.median(our_rates) / statistics.median(their_rates))
        cells = spread(our_rates), figure(statistics.median(our_seconds)), f"{passed} of {len(ours)}"
        line(
            name,
            f"`{family}`",
            *cells,
            spread(their_rates),
            figure(statistics.median(their_seconds)),
            f"**{figure(ratios[-1])}**",
        )
    line("geometric mean", *[""] * 6, f"**{figure(statistics.geometric_mean(ratios))}**")
