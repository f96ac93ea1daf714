"""Statistical checks: the default priors' coverage, calibration, and fits that pass although wrong.

python tests/calibration.py --tables 200 --families 300 --fits 1000 --seeds 100
"""

import argparse
import io
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

from designs import DESIGNS
from harness import Service, labelled, program, target
from outcomes import CASES, PRECOMPILED

# One in so many draws is ranked against, so that they are nearly independent.
SPACING, BINS = 20, 10
# Each has the exact distribution of its first coordinate.
HARD = {
    "mild funnel": (target(3, np.eye(3), 1.5), stats.norm.cdf),
    "Neal's funnel": (target(3, np.eye(4), 3), stats.norm.cdf),
    "Cauchy": (target(2, np.eye(1), 1), stats.cauchy.cdf),
    "Student's t, 2 degrees": (target(2, np.eye(3), 2), stats.t(2).cdf),
    "Student's t, 5 degrees": (target(2, np.eye(3), 5), stats.t(5).cdf),
    "drifting funnel": (target(7, np.eye(4), 1), stats.norm.cdf),
    "two modes": (target(4, [[0.05]], 1), lambda x: stats.norm.cdf(x, [[-1], [1]], 0.05).mean(axis=0)),
}


def with_large_data(request):
    """Return the same posterior with so much data that the service offers it swings."""
    padded = request["program"].replace("real setting;", "real setting;\n  vector[20000] unused;")
    return request | {"program": padded, "data": request["data"] | {"unused": [0.5] * 20000}}


def hierarchical(rng):
    """Eight schools, written without the shipped model's help, so that some fits need a later try."""
    mu, tau, sigma = rng.normal(0, 5), abs(rng.normal(0, 5)), rng.uniform(1, 12, 8)
    theta = rng.normal(mu, tau, 8)
    data = {"k": 0, "J": 8, "sigma": sigma.tolist(), "x": [[]] * 8, "y": rng.normal(theta, sigma).tolist()}
    return "calibration", data | {"is_centred": 0}, {"mu": mu, "tau": tau, "theta": theta}


def centred_hierarchical(rng):
    name, data, truth = hierarchical(rng)
    return name, data | {"is_centred": 1}, truth


def correlated_regression(rng):
    x = 3 + rng.normal(size=(30, 1)) + 0.1 * rng.normal(size=(30, 4))
    mu, tau, slopes = rng.normal(0, 5), abs(rng.normal(0, 5)), rng.normal(0, 5, 4)
    data = {"k": 4, "J": 30, "sigma": [1] * 30, "x": x.tolist(), "y": rng.normal(mu + x @ slopes, tau).tolist()}
    return "calibration", data | {"is_centred": 0}, {"mu": mu, "tau": tau, "slopes": slopes}


def few_events(rng, rows=150):
    """A logistic regression whose posterior runs from nearly normal to plainly skewed."""
    x, a, b = rng.normal(size=(rows, 1)) + rng.normal(size=(rows, 3)), rng.normal(0, 2), rng.normal(0, 2, 3)
    y = rng.binomial(1, special.expit(a + x @ b / 2))
    return "logistic", {"N": rows, "K": 3, "X": (x / 2).tolist(), "y": y.tolist()}, {"a": a, "b": b}


def large_logistic(rng):
    return few_events(rng, 2000)


SWINGS = {"swings": True}
MODELS = (hierarchical, centred_hierarchical, correlated_regression)
RUNS = [(simulate, options) for simulate in MODELS for options in ({}, {"target_ess": 400}, SWINGS)]
RUNS += [(few_events, SWINGS), (large_logistic, {})]


@dataclass
class Calibration:
    least_p: float  # Of the tests that each quantity's ranks are uniform, adjusted for their number.
    converged: int
    tried_again: int
    swung: int  # The fits in which any chain took swings.


def run_batch(api, request, items):
    batch = api.create("batches", request | {"items": items})
    while api.get(batch["links"]["self"], headers={"Prefer": "wait=60"}).json()["status"] in ("queued", "running"):
        pass
    jobs, query = [], {"batch": batch["id"], "limit": 1000}
    while query.get("cursor", True):
        page = api.read("/v1/jobs", **query)
        jobs, query["cursor"] = jobs + page["jobs"], page["next"]
    return jobs[::-1]


def least_adjusted_p(ranks):
    tests = [stats.chisquare(np.histogram(each, BINS, (0, 1))[0]).pvalue for each in np.transpose(ranks)]
    return min(1, min(tests) * len(tests))


def calibrate(api, simulate, count, options):
    """Fit data drawn from the prior. Where the sampler is right, the truth has a uniform rank among the draws."""
    rng = np.random.default_rng(1)
    names, data, truths = zip(*(simulate(rng) for _ in range(count)), strict=True)
    request = {"program": program(names[0]), "seed": 1, "options": options}
    jobs, ranks = run_batch(api, request, [{"data": each} for each in data]), []
    for job, truth in zip(jobs, truths, strict=True):
        draws = api.draws(job, variables=",".join(truth))
        kept = np.column_stack([np.concatenate(draws[name])[::SPACING] for name in truth])
        below = (kept < np.hstack(list(truth.values()))).sum(axis=0)
        ranks.append((below + rng.random(len(below))) / (len(kept) + 1))
    later = sum(job["progress"]["try"] > 1 for job in jobs)
    swung = sum("swings" in api.summary(job)["diagnostics"] for job in jobs if job["options"]["swings"])
    return Calibration(least_adjusted_p(ranks), sum(job["converged"] for job in jobs), later, swung)


def false_passes(api, request, exact_cdf, count, options):
    """Return how many fits pass, and how many of those hold under a third of a 2.5% tail, or misplace the median."""
    passed = [job for job in run_batch(api, request | {"options": options}, [{}] * count) if job["converged"]]
    wrong = 0
    for job in passed:
        shares = exact_cdf(np.concatenate(api.draws(job, variables="x")["x"])[:, 0])
        wrong += (
            min(np.mean(shares < 0.025), np.mean(shares > 0.975)) < 0.025 / 3 or abs(np.mean(shares < 0.5) - 0.5) > 0.15
        )
    return len(passed), int(wrong)


def check_priors(api, tables):
    """Fit simulated tables with the default priors, and count the 95% intervals that hold the true value."""
    is_well = True
    print("| design | parameter | truth | median estimate | covered | converged |\n" + "|---" * 6 + "|")
    for name, (formula, family, truths, simulate) in DESIGNS.items():
        rng = np.random.default_rng(1)
        items = [{"table": {k: v.tolist() for k, v in simulate(rng).items()}} for _ in range(tables)]
        jobs = run_batch(api, {"formula": formula, "family": family, "seed": 1, "keep_draws": False}, items)
        fits = [labelled(api, job) for job in jobs]
        for label, truth in truths.items():
            covered = sum(fit[label]["q2.5"] < truth < fit[label]["q97.5"] for fit in fits)
            is_well &= stats.binom.cdf(covered, tables, 0.93) > 0.001
            estimate, converged = np.median([fit[label]["q50"] for fit in fits]), sum(job["converged"] for job in jobs)
            cells = (
                name,
                f"`{label}`".replace("|", "\\|"),
                truth,
                f"{estimate:.3g}",
                f"{covered / tables:.1%}",
                converged,
            )
            print("|", " | ".join(map(str, cells)), "|", flush=True)
    return is_well


def prior_around(label, value):
    """Return a prior's text, and the same distribution. It is wide enough that the data and the prior both count."""
    if label in ("zi", "hu"):
        return "beta(3, 6)", stats.beta(3, 6)
    if label == "ar[1]":
        return "normal(0.5, 0.3)", stats.truncnorm(-1.5 / 0.3, 0.5 / 0.3, 0.5, 0.3)
    if label == "nu":
        return "lognormal(2, 0.3)", stats.lognorm(0.3, scale=np.exp(2))
    if label in ("sigma", "shape", "phi", "sderr") or label.startswith("sd("):
        return f"lognormal({np.log(value)}, 0.4)", stats.lognorm(0.4, scale=value)
    return f"normal({value}, 0.3)", stats.norm(value, 0.3)


def check_families(api, fits):
    """Calibrate each family on tables of 50 rows, with parameters that are drawn from its stated priors."""
    is_well = True
    print("\n| family | fits | converged | least adjusted p |\n" + "|---" * 4 + "|")
    for name, case in (PRECOMPILED | CASES).items():
        rng, truths = np.random.default_rng(1), []
        priors = {label: prior_around(label, value) for label, value in case.truth.items()}
        while len(truths) < fits:
            truth = {label: law.rvs(random_state=rng) for label, (_, law) in priors.items()}
            cuts = [value for label, value in truth.items() if label.startswith("threshold")]
            truths += [truth] * (cuts == sorted(cuts))
        request = case.request | {"seed": 1, "priors": {label: text for label, (text, _) in priors.items()}}
        jobs, ranks = run_batch(api, request, [{"table": case.table(rng, 50, truth)} for truth in truths]), []
        for job, truth in zip(jobs, truths, strict=True):
            table = pd.read_parquet(io.BytesIO(api.download(job, "draws", format="parquet", labels=True)))
            kept = table[list(truth)].to_numpy()[::SPACING]
            ranks.append(((kept < list(truth.values())).sum(axis=0) + rng.random(len(truth))) / (len(kept) + 1))
        is_well &= (least_p := least_adjusted_p(ranks)) > 0.001
        print(f"| {name} | {fits} | {sum(job['converged'] for job in jobs)} | {least_p:.2f} |", flush=True)
    return is_well


def check_sampler(api, fits, seeds):
    """Print the tables, and return whether all is well."""
    is_well = True
    print(
        "\n| model | options | fits | with swings | converged | tried again | least adjusted p |\n" + "|---" * 7 + "|"
    )
    for simulate, options in RUNS:
        found = calibrate(api, simulate, fits, options)
        is_well &= found.least_p > 0.001
        counts = fits, found.swung, found.converged, found.tried_again
        cells = simulate.__name__, options or "default", *counts, f"{found.least_p:.2f}"
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    heading = f"| of {seeds} seeds | pass | falsely | with large data | falsely | Stan's defaults | falsely |"
    print(f"\n{heading}\n" + "|---" * 7 + "|")
    for name, (request, exact_cdf) in HARD.items():
        sides = (request, {}), (with_large_data(request), {}), (request, {"metric": "diag_e", "effort": 1})
        ours, swinging, stans = (false_passes(api, asked, exact_cdf, seeds, options) for asked, options in sides)
        is_well &= max(ours[1], swinging[1]) <= stans[1] + seeds // 100  # By chance, NUTS may pass a Cauchy too soon.
        print("|", " | ".join(map(str, (name, *ours, *swinging, *stans))), "|", flush=True)
    return is_well


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("tables", 200), ("families", 300), ("fits", 1000), ("seeds", 100)):
        parser.add_argument(f"--{flag}", type=int, default=default, help="0 skips that part")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Service(Path(scratch)) as service:
        priors_are_well = not asked.tables or check_priors(service.api, asked.tables)
        sampler_is_well = not asked.fits or check_sampler(service.api, asked.fits, asked.seeds)
        families_are_well = not asked.families or check_families(service.api, asked.families)
        sys.exit(not (priors_are_well and sampler_is_well and families_are_well))
