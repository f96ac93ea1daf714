"""A whole posterior from a stored data set, beside R's point estimate of the same model."""

import statistics
import subprocess
import threading
from contextlib import contextmanager, suppress

import psutil

from environments import r_models
from formulas import summary_of
from harness import Service
from scale import peak_megabytes
from timing import figure, heading, line, timed


def _simulated(rows, columns, outcome):
    """Return R's code for a table of standard normal columns and an outcome."""
    table = f"set.seed(1); n <- {rows}; d <- data.frame(matrix(round(rnorm(n * {columns}), 4), n))"
    return f"{{{table}; eta <- rowSums(d) / 4; d$y <- {outcome}; d}}"


def _line(columns):
    return "y ~ " + " + ".join(f"X{number + 1}" for number in range(columns))


_COIN, _CURVES = "rbinom(n, 1, plogis(eta))", "rnorm(n, sin(2 * d$X1) + d$X2^2 / 4)"
_COUNTS = "rnbinom(n, 2, mu = exp(1 + eta))"
# Each is a formula, its family, R's table, and R's fit of the formula f.
WORK = {
    "VerbAgg": (
        "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
        "bernoulli",
        "VerbAgg",
        "glmer(f, d, binomial)",
    ),
    "InstEval": ("y ~ service + (1 | s) + (1 | d) + (1 | dept)", "gaussian", "InstEval", "lmer(f, d)"),
    "logistic, 10 columns": (_line(10), "bernoulli", _simulated(10**5, 10, _COIN), "glm(f, binomial, d)"),
    "logistic, 5 columns": (_line(5), "bernoulli", _simulated(10**6, 5, _COIN), "glm(f, binomial, d)"),
    **{
        family: (_line(5), family, _simulated(10**5, 5, outcome), fit)
        for family, outcome, fit in (
            ("negbinomial", _COUNTS, "glmmTMB(f, d, nbinom2)"),
            ("gamma", "rgamma(n, 3, 3 / exp(eta))", "glmmTMB(f, d, Gamma('log'))"),
            ("student", "eta + rt(n, 4)", "glmmTMB(f, d, t_family)"),
            ("beta", "pmin(rbeta(n, 8 * plogis(eta), 8 * plogis(-eta)), 1 - 1e-6)", "glmmTMB(f, d, beta_family)"),
            ("zero_inflated_poisson", "rpois(n, exp(1 + eta)) * (runif(n) > 0.3)", "glmmTMB(f, d, poisson, ~1)"),
            ("hurdle_negbinomial", f"{_COUNTS} * (runif(n) > 0.3)", "glmmTMB(f, d, truncated_nbinom2, ~1)"),
            ("cumulative", "1 + findInterval(eta + rlogis(n), -1.5:1.5)", "gam(f, ocat(R = 5), d)"),
        )
    },
    "two smooths": (
        "y ~ s(X1) + s(X2)",
        "gaussian",
        _simulated(10**5, 2, _CURVES),
        "gam(f, data = d, method = 'REML')",
    ),
}
_SCRIPT = """suppressMessages({{library(lme4); library(glmmTMB); library(mgcv)}})
d <- {table}; f <- {formula}; write.csv(d[all.vars(f)], "table.csv", row.names = FALSE)
cat(replicate({rounds}, system.time(summary({fit}))[["elapsed"]]))"""


@contextmanager
def _watching_memory(service):
    """Give a list of the megabytes that the largest consumer and the chains hold together, five times a second."""
    seen, ended, consumers = [0], threading.Event(), service.processes("consumer")

    def watch():
        while not ended.wait(0.2):
            with suppress(psutil.Error):
                families = ([each, *each.children()] for each in consumers)
                seen.append(max(sum(each.memory_info().rss for each in family) for family in families) / 1e6)

    threading.Thread(target=watch).start()
    try:
        yield seen
    finally:
        ended.set()


def point_estimates(bench):
    heading("work", "rows", "stanserve (s)", "converged", "gradients", "memory (MB)", "R", "its seconds", "ratio")
    for number, (name, (formula, family, table, fit)) in enumerate(WORK.items()):
        script = _SCRIPT.format(table=table, formula=formula, fit=fit, rounds=bench.rounds(3))
        (bench.folder / "fit.R").write_text(script)
        said = subprocess.run(["Rscript", "fit.R"], cwd=bench.folder, env=r_models(), capture_output=True, check=True)
        theirs, content = statistics.median(map(float, said.stdout.split())), (bench.folder / "table.csv").read_bytes()
        with Service(bench.folder / f"large-{number}", slots=bench.cores) as service:
            stored = service.api.post("/v1/datasets", content=content, headers={"Content-Type": "text/csv"}).json()
            request = {"formula": formula, "family": family, "dataset": stored["id"]}
            summary_of(service.api, **request, method="optimize", options={"iter": 1}, seed=0)  # A build is not timed.
            with _watching_memory(service) as megabytes:
                runs = [timed(summary_of, service.api, **request, seed=seed) for seed in range(1, 1 + bench.rounds(3))]
            ours, found = statistics.median(seconds for seconds, _ in runs), [each["diagnostics"] for _, each in runs]
            line(
                name,
                f"{stored['rows']:,}",
                figure(ours),
                f"{sum(each['converged'] for each in found)} of {len(found)}",
                figure(statistics.median(each["gradients"] for each in found)),
                round(max(*megabytes, peak_megabytes(service.processes("consumer")))),
                f"`{fit.partition('(')[0]}`",
                figure(theirs),
                f"**{figure(ours / theirs)}**",
            )
