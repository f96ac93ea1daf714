"""With R from conda-forge: the package, the manual's R page, rstan's reader, and R's own regressions."""

import io
import json
import re
import subprocess
import zipfile
from pathlib import Path

import pytest

from environments import arviz_1, r_with_effects
from harness import COIN, free_port

ROOT = Path(__file__).parents[2]


@pytest.fixture
def r(service, tmp_path):
    variables = r_with_effects() | {"STANSERVE_URL": service.url, "R_LIBS": str(tmp_path)}
    variables["STANSERVE_CLOSED_URL"] = f"127.0.0.1:{free_port()}"
    # The check would otherwise ask the network about repositories and the time.
    (tmp_path / "profile").write_text("options(repos = character())")
    variables |= {"R_PROFILE_USER": str(tmp_path / "profile"), "_R_CHECK_SYSTEM_CLOCK_": "0"}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
        return done.stdout

    return run


def test_the_package_passes_its_check(r, tmp_path):
    r("R", "CMD", "build", ROOT / "r")
    assert "Status: OK" in (said := r("R", "CMD", "check", "--no-manual", *tmp_path.glob("*.tar.gz"))), said
    assert "FAIL 0 | WARN 0 | SKIP 0" in (tmp_path / "stanserve.Rcheck/tests/testthat.Rout").read_text()


def test_the_manuals_examples_run(r, tmp_path):
    r("R", "CMD", "INSTALL", ROOT / "r")
    (tmp_path / "page.R").write_text(
        "\n".join(re.findall(r"^```r\n(.*?)^```", (ROOT / "docs/r.md").read_text(), re.M | re.S))
    )
    assert "elpd_loo" in r("Rscript", "page.R")


def test_rstan_reads_cmdstans_files(r, api, tmp_path):
    kinds = [{}, {"thin": 3, "save_warmup": True}, {"metric": "dense_e", "save_warmup": True}, {"target_ess": 500}]
    jobs = [api.run(**COIN, options=options) for options in kinds]
    for number, job in enumerate(jobs):
        zipfile.ZipFile(io.BytesIO(api.download(job, "draws", format="cmdstan"))).extractall(tmp_path / str(number))
    script = """options(warn = 2); for (n in 0:3) {
      fit <- rstan::read_stan_csv(Sys.glob(file.path(n, "*.csv")))
      cat(format(mean(as.array(fit)[, , "theta"]), digits = 17), nrow(rstan::get_elapsed_time(fit)), "\n") }"""
    found = [line.split() for line in r("Rscript", "-e", script).splitlines()]
    assert [(float(mean), chains) for mean, chains in found] == [
        (pytest.approx(api.rows(job)["theta"]["mean"], rel=1e-12), "4") for job in jobs
    ]


# Each is a formula, a family, and R's call. Where R's formula differs, the call has it.
REGRESSIONS = [
    ("mpg ~ wt * hp + I(wt^2) + factor(gear)", "gaussian", "lm(f, d <- mtcars)"),
    ("Sepal.Length ~ Species / Petal.Width - 1", "gaussian", "lm(f, d <- iris)"),
    ("breaks ~ wool * tension", "poisson", "glm(f, poisson, d <- transform(warpbreaks, tension = paste(tension)))"),
    ("log(dist) ~ scale(speed) + offset(sqrt(speed))", "gaussian", "lm(f, d <- cars)"),
    ("case ~ (age + parity + spontaneous)^2", "bernoulli", "glm(f, binomial, d <- infert)"),
    ("Days ~ Eth + Sex + Age", "negbinomial", "MASS::glm.nb(f, d <- MASS::quine)"),
    ("Reaction ~ Days + (Days | Subject)", "gaussian", "lmer(f, d <- sleepstudy)"),
    ("diameter ~ 1 + (1 | plate) + (1 | sample)", "gaussian", "lmer(f, d <- Penicillin)"),
    ("strength ~ 1 + (1 | batch / cask)", "gaussian", "lmer(f, d <- Pastes)"),
    ("cbind(incidence, size - incidence) ~ period + (1 | herd)", "binomial", "glmer(f, d <- cbpp, binomial)"),
]


def test_formulas_agree_with_lm_glm_and_lme4(r, api):
    script = """suppressMessages(library(lme4))
      show <- function(fit, rows = coef(summary(fit))[, 1:2, drop = FALSE]) cat(jsonlite::toJSON(
        list(table = d[all.vars(f)], rows = rows, names = rownames(rows)), dataframe = "columns", digits = NA), "\n")"""
    script += "".join(f"\nf <- {formula}; fit <- {call}; show(fit)" for formula, _, call in REGRESSIONS)
    for (formula, family, _), line in zip(REGRESSIONS, r("Rscript", "-e", script).splitlines(), strict=True):
        theirs = json.loads(line)
        job = api.run(formula=formula, family=family, table=theirs["table"], seed=1)
        rows = api.read(job["links"]["summary"], variables="b")["variables"]
        assert [re.sub(r"[][]", "", row["label"]) for row in rows] == [
            name.replace("(Intercept)", "Intercept") for name in theirs["names"]
        ]
        for row, (estimate, error) in zip(rows, theirs["rows"], strict=True):
            assert abs(row["mean"] - estimate) < 0.4 * error and 0.85 < row["sd"] / error < 1.35, (
                formula,
                row,
                estimate,
                error,
            )
        assert job["converged"], (formula, job["warnings"])


def test_arviz_1_plots_the_predictive_check(api, tmp_path):
    job = api.run(
        formula="y ~ x", table={"x": list(range(8)), "y": [1, 3, 2, 5, 4, 7, 9, 8]}, variables=["b", "sigma", "log_lik"]
    )
    (tmp_path / "fit.nc").write_bytes(api.download(job, "draws", format="netcdf"))
    script = (
        "import arviz as az; t = az.from_netcdf('fit.nc'); az.plot_ppc_dist(t).savefig('p.png');"
        "az.loo(t); az.loo_pit(t); print(az.summary(t))"
    )
    done = subprocess.run(
        [arviz_1(), "-c", script], cwd=tmp_path, env={"MPLBACKEND": "agg"}, capture_output=True, text=True
    )
    assert "b[Intercept]" in done.stdout and (tmp_path / "p.png").exists(), done.stderr
