"""stanserve beside its peers."""

import operator
import statistics
import time
from contextlib import suppress

import workloads
from sides import Served
from timing import US, Table, alternate, figure, heading, line, measured, ratio, spread

_SMALL = (workloads.BERNOULLI, workloads.SCHOOLS)


def _fits(sides, rounds, work, **options):
    return alternate(sides, rounds, lambda side, number: [side.fit(work, number + 1, **options)])


def _warm(sides, work):
    for side in sides:
        side.fit(work, 0)


def new_programs(bench):
    peers = [bench.stock, bench.httpstan, bench.stanli]
    _warm([bench.stock], workloads.BERNOULLI)  # Stock CmdStan's first build also makes its own objects.
    table = Table("A new program, to its first summary (s)", peers)
    for work in _SMALL:
        novel = [work.novel() for _ in range(bench.rounds(3))]
        runs = alternate([bench.served, *peers], len(novel), lambda side, n, novel=novel: [side.fit(novel[n], 0)])
        table.add(work.name, measured(runs))


def small_fits(bench):
    peers = [bench.stock, bench.httpstan, bench.stanli, bench.bare_stock, bench.bare_own]
    table = Table("One small fit (ms)", peers)
    for work in _SMALL:
        shipped = Served(bench.service.api, shipped=True, name="shipped")
        sides = [bench.served, shipped, *peers]
        _warm(sides, work)
        seconds = measured(_fits(sides, bench.rounds(28), work))
        table.add(work.name, seconds, 1000)
        table.add(f"{work.name}, as the shipped model", {US: seconds["shipped"]}, 1000)


def batches(bench):
    peers = [bench.stock, bench.stanli, bench.bare_stock, bench.bare_own]
    table = Table("A batch with summaries (fits a second)", peers)
    for work, items in (
        (workloads.BERNOULLI, workloads.coins(bench.size(1000))),
        (workloads.SCHOOLS, workloads.studies(bench.size(150))),
    ):
        sides = [bench.served, *peers]
        _warm(sides, work)
        runs = alternate(sides, bench.rounds(3), lambda side, n, w=work, i=items: side.fit_all(w, i, n))
        table.add(f"{len(items):,} of {work.name}", measured(runs, lambda seconds, fits: len(fits) / seconds))


def gradients(bench):
    sides, speeds, firsts = [bench.served, bench.stock, bench.stanli], [], []
    heading(
        "A submitted program",
        *("us a gradient", "stock", "speed-up"),
        *("first fit (s)", "cmdstanpy", "ratio"),
        *("later fits (s)", "cmdstanpy", "stanli"),
    )
    for work in workloads.VARIED[: bench.size(len(workloads.VARIED), 2)]:
        work = work.novel()
        first = measured(_fits(sides[:2], 1, work))
        whole = measured(_fits(sides, bench.rounds(3), work))
        # A shared machine's speed drifts by more than the difference sought, so many short fits are compared in pairs.
        # Stan times a chain to the millisecond, so the smallest model needs more draws.
        lengths = {"iter_warmup": 150, "iter_sampling": 10_000 if work.name == "eight_schools" else 300}
        runs = _fits(
            [Served(bench.service.api, metric="diag_e", effort=1), bench.stock], bench.rounds(15), work, **lengths
        )
        each = measured(runs, lambda _, fits: 1e6 * fits[0].gradient_seconds())
        speeds.append(statistics.median(map(operator.truediv, each["cmdstanpy"], each[US])))
        firsts.append(ratio(first, "cmdstanpy"))
        line(
            work.name,
            *(*map(spread, each.values()), f"**{speeds[-1]:.2f}**"),
            *(*map(spread, first.values()), f"**{firsts[-1]:.2f}**"),
            *(figure(statistics.median(seconds)) for seconds in whole.values()),
        )
    means = [f"**{statistics.geometric_mean(ratios):.2f}**" for ratios in (speeds, firsts)]
    line("geometric mean", "", "", means[0], "", "", means[1], "", "", "")


def shipped_models(bench):
    def rate(seconds, fits):
        return (
            min(each.ess for name, each in fits[0].posterior.items() if name not in ("lp__", "squared_error")) / seconds
        )

    peers = [bench.stock, bench.stanli]
    table = Table("A shipped model against the plain loop (least bulk ESS a second)", peers)
    for make, size in ((workloads.regression, 10_000), (workloads.mixture, 2000)):
        sides, work = [Served(bench.service.api, shipped=True), *peers], make(bench.size(size))
        _warm(sides, make(50))
        table.add(f"{work.name}, n = {work.data['n']:,}", measured(_fits(sides, bench.rounds(3), work), rate))


def wide_fit(service, work, seed, draws=1000):
    """The job, and the seconds from the last write of a draw until a client knows of its success."""
    job = service.api.submit(**Served(service.api).request(work, iter_sampling=draws), seed=seed)
    written = 0
    while service.api.get(job["links"]["self"], headers={"Prefer": "wait=0.1"}).json()["status"] != "succeeded":
        with suppress(FileNotFoundError):
            written = max(
                [written, *(path.stat().st_mtime for path in service.data.glob("scratch/tmp-*/chains/*.draws"))]
            )
        assert service.api.now(job)["status"] != "failed", service.api.now(job)["error"]
    assert written, "the fit was too quick to observe"
    return job, time.time() - written


def wide(bench):
    def fit(side, number):
        if side is not bench.served:
            return [side.fit(work, number)]
        job, seconds = wide_fit(bench.service, work, number)
        found = side.finished(job)
        found.after_sampling = seconds
        return [found]

    peers, work = [bench.stock, bench.stanli], workloads.wide(bench.size(10_000, 2000))
    _warm([bench.served, *peers], workloads.wide(2))
    runs = alternate([bench.served, *peers], bench.rounds(3), fit)
    table = Table(f"{work.data['columns']:,} columns by 4,000 draws (s)", peers)
    table.add("from the last draw to the summary", measured(runs, lambda _, fits: fits[0].after_sampling))
    table.add("the whole fit", measured(runs))
