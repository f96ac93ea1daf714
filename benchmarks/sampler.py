"""The sampler: how soon it gives an answer that can be trusted, beside Stan's warmup and nutpie's."""

import statistics

import numpy as np
from scipy import special

import hierarchies
import posteriors
from harness import program
from sides import Served
from timing import US, Table, alternate, assert_agree, figure, heading, line, measured, ratio, spread
from workloads import SCHOOLS, Work, make_work

_MOST_RUNS = 4
# The centred ones have little data for each group, and the non-centred ones much.
_AS_WRITTEN = {
    "centred means": hierarchies.data("centred"),
    "a variance, and a predictor of the groups": hierarchies.data("variance"),
    "a precision, with counts": hierarchies.data("precision"),
    "nested": hierarchies.data("nested"),
    "crossed": hierarchies.data("crossed"),
    "Student's t effects": hierarchies.data("student"),
    "non-centred, with much data": hierarchies.data("brms", rows=600, spread=2),
    "three correlated, centred": hierarchies.data("correlated", correlated=3),
    "three correlated, non-centred, with much data": hierarchies.data("brms_correlated", 30, 450, 1.5, correlated=3),
    "random walk": hierarchies.data("walk"),
    "second differences": hierarchies.data("smooth"),
    "latent Gaussian process": hierarchies.data("process"),
    "horseshoe": hierarchies.data("horseshoe"),
}


def _least_ess(fit):
    return min(each.ess for name, each in fit.posterior.items() if name != "lp__" and each.ess and each.ess > 0)


def _built(sides, work):
    for side in sides:
        side.fit(work, 0, iter_sampling=20, **({} if "nutpie" in side.name else {"iter_warmup": 20}))


def _until_trusted(side, work, seed):
    """Run a peer again as its user would: with smaller steps after divergences, and otherwise twice as long."""
    options = {"iter_sampling": 1000}
    for run in range(1 if side.name == US else _MOST_RUNS):
        fit = side.fit(work, seed + 1000 * run, **({} if side.name == US else options))
        if fit.converged:
            break
        if fit.divergences:
            options["adapt_delta"] = 0.99 if "adapt_delta" in options else 0.95
        else:
            options["iter_sampling"] *= 2
    return fit


def trustworthy(bench):
    peers = [bench.stock, *bench.nutpie]
    sides, table = [bench.served, *peers], Table("Seconds to a fit that passes the verdict", peers)
    ratios, failures = {peer.name: [] for peer in peers}, dict.fromkeys((side.name for side in sides), 0)
    hierarchical = [work for work in posteriors.HIERARCHICAL if work.name in ("eight_schools", "growth curves")]
    for work in [*posteriors.REGRESSIONS[:3], *hierarchical]:  # Stan takes minutes over the other regressions.
        _built(sides, work)
        runs = alternate(sides, bench.rounds(3), lambda side, n, work=work: [_until_trusted(side, work, n + 1)])
        table.add(work.name, seconds := measured(runs))
        for name, own in runs.items():
            failures[name] += sum(not fits[0].converged for _, fits in own)
            ratios.get(name, []).append(ratio(seconds, name))
    line("geometric mean", "", "", *(f"**{figure(statistics.geometric_mean(own))}**" for own in ratios.values()))
    line("fits that never passed", "", *failures.values())


def efficiency(bench):
    api = bench.service.api
    sides = [Served(api, effort=1), Served(api, name="diag_e", effort=1, metric="diag_e"), *bench.nutpie]
    against = ("times `diag_e`", "times nutpie", "times nutpie, a second")
    heading("One try", "ESS a second", "times `diag_e`", "ESS in 1,000 gradients", *against)
    groups = {
        "regressions": posteriors.REGRESSIONS,
        "hierarchical": posteriors.HIERARCHICAL,
        "others": posteriors.OTHERS,
    }
    for group, works in groups.items():
        rows = []
        for work in works:
            _built(sides[:1], work)
            runs = alternate(sides, bench.rounds(3), lambda side, n, work=work: [side.fit(work, n + 1)])
            rates = measured(runs, lambda seconds, fits: _least_ess(fits[0]) / seconds)
            yields = measured(runs, lambda _, fits: _yield(fits[0]))
            nutpies_better = [min(ratio(each, side.name) for side in bench.nutpie) for each in (yields, rates)]
            rows.append((ratio(rates, "diag_e"), ratio(yields, "diag_e"), *nutpies_better))
            ours = [figure(statistics.median(each[US])) for each in (rates, yields)]
            line(work.name, ours[0], figure(rows[-1][0]), ours[1], *map(figure, rows[-1][1:]))
        means = [f"**{figure(statistics.geometric_mean(column))}**" for column in zip(*rows, strict=True)]
        line(f"**{group}**, geometric mean", "", means[0], "", *means[1:])


def _yield(fit):
    return 1000 * _least_ess(fit) / fit.gradients


def rewriting(bench):
    api, seeds = bench.service.api, range(1, 1 + bench.rounds(3))
    ours, stans = Served(api, effort=1), Served(api, effort=1, metric="diag_e")
    columns = ("as written", "rewritten", "rewritten, `diag_e`", "as written, times that", "passes, of each")
    heading("Least ESS in 1,000 gradients", *columns)
    ratios = []
    for name, data in _AS_WRITTEN.items():
        written, rewritten = Work(name, program("hierarchies"), data), make_work("rewritten", **data)
        fits = [
            [side.fit(work, seed) for seed in seeds]
            for side, work in ((ours, written), (ours, rewritten), (stans, rewritten))
        ]
        for one, other in zip(fits[0], fits[1], strict=True):
            if one.converged and other.converged:
                assert_agree(one.posterior, {"tau[1]": other.posterior["tau[1]"]}, name)
        yields = [statistics.median(map(_yield, own)) for own in fits]
        ratios.append(yields[0] / yields[2])
        passes = ", ".join(str(sum(fit.converged for fit in own)) for own in fits)
        line(name, *map(figure, yields), figure(ratios[-1]), passes)
    line("geometric mean", "", "", "", f"**{figure(statistics.geometric_mean(ratios))}**", "")


def thousands(bench):
    api = bench.service.api
    sides = [Served(api, effort=1), Served(api, name="diag_e", effort=1, metric="diag_e")]
    heading("Thousands of parameters, one try", "ESS in 1,000 gradients", "times `diag_e`", "seconds, times `diag_e`")
    for work in posteriors.THOUSANDS:
        _built(sides[:1], work)
        runs = alternate(sides, bench.rounds(4), lambda side, n, work=work: [side.fit(work, n + 1)])
        yields = measured(runs, lambda _, fits: _yield(fits[0]))
        by_seed = [np.divide(each[US], each["diag_e"]) for each in (yields, measured(runs))]
        line(work.name, spread(yields[US]), *map(spread, by_seed))


def large(bench):
    api = bench.service.api
    sides = [Served(api, effort=1), Served(api, name="diag_e", effort=1, metric="diag_e")]
    table = Table("Many parameters, one try (s)", sides[1:])
    for work in posteriors.LARGE:
        _built(sides[:1], work)
        table.add(work.name, measured(alternate(sides, 1, lambda side, n, work=work: [side.fit(work, n + 1)])))


def threads(bench):
    rng, rows = np.random.default_rng(9), 100_000
    x = rng.normal(size=(rows, 5)).round(3)
    work = make_work("divided", n=rows, k=5, x=x, y=rng.binomial(1, special.expit(x @ rng.normal(0, 0.5, 5))))
    short = {"chains": 1, "iter_sampling": 400, "effort": 1}
    sides = [
        Served(bench.service.api, threads_per_chain=bench.cores, **short),
        Served(bench.service.api, name="one thread", **short),
    ]
    _built(sides, work)
    runs = alternate(sides, bench.rounds(5), lambda side, number: [side.fit(work, number + 1)])
    heading("reduce_sum over 100,000 rows", f"{bench.cores} threads", "one thread", "speed-up")
    for name, values in (
        ("the whole job (s)", measured(runs)),
        ("a gradient (ms)", measured(runs, lambda _, fits: 1000 * fits[0].gradient_seconds())),
    ):
        line(name, *map(spread, values.values()), f"**{1 / ratio(values, 'one thread'):.2f}**")


def verdicts(bench):
    api = bench.service.api
    heading("Default fits that pass their verdict", "of 20 seeds")
    requests = {
        m["name"]: {"model": m["name"], "data": m["example"]} for m in api.read("/v1/models")["models"] if m["example"]
    }
    for name, request in (requests | {"eight_schools, as a program": Served(api).request(SCHOOLS)}).items():
        batch = api.wait(api.create("batches", request | {"seed": 1, "items": [{}] * 20}))
        line(name, sum(bool(job["converged"]) for job in api.read(batch["links"]["jobs"])["jobs"]))
