"""What follows a fit: how its time grows with the fit's size, and what each client adds."""

import dataclasses
import functools
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import stanserve
from environments import r_with_effects
from harness import Service
from harness import stanserve as command
from scale import peak_megabytes
from timing import figure, heading, line, timed


@dataclasses.dataclass(frozen=True)
class Size:
    """A rare outcome, in groups of very unequal sizes."""

    rows: int = 2000
    groups: int = 100
    columns: int = 4
    draws: int = 1000

    @functools.cached_property
    def table(self):
        random = np.random.default_rng(1)
        table = pd.DataFrame(random.normal(size=(self.rows, self.columns)).round(3)).add_prefix("x")
        group = np.append(np.arange(self.groups), random.zipf(1.5, self.rows - self.groups) % self.groups)
        table["arm"], table["g"] = random.choice([*"abc"], self.rows, p=[0.8, 0.15, 0.05]), [f"g{n}" for n in group]
        eta = table["x0"] / 2 + (table["arm"] == "b") + random.normal(size=self.groups)[group] - 3.5
        return table.assign(y=random.binomial(1, expit(eta)))

    def fit(self, client, *, without=0):
        formula = f"y ~ {' + '.join(f'x{n}' for n in range(without, self.columns))} + arm + (1 | g)"
        options = {"iter_sampling": self.draws // 4, "iter_warmup": 150, "effort": 1}
        return client.sample(formula, self.table, family="bernoulli", seed=1, **options)


BASE = Size()
SIZES = {
    "a tenth": Size(rows=200, groups=10),
    "base": BASE,
    "10 x rows": Size(rows=20_000),
    "10 x groups": Size(groups=1000),
    "10 x columns": Size(columns=40),
    "10 x draws": Size(draws=10_000),
}


def _get(api, path, **query):
    with api.stream("GET", path, params=query, timeout=600) as reply:
        assert sum(map(len, reply.raise_for_status().iter_raw()))


def _job(api, **request):
    _get(api, api.run(**request)["links"]["summary"])


def _over_http(api, fit, other, table):
    """Return each feature as a function. `other` is a rival fit that has been evaluated."""
    get, job = functools.partial(_get, api), functools.partial(_job, api, fit=fit.id)
    home, few = f"/v1/jobs/{fit.id}", {"table": table.head(10).to_dict("list")}
    plots = ("trace", "ppc", "residuals", "effect", "groups")
    return {
        "summary, with quantiles": lambda: get(f"{home}/summary", quantiles=0.1),
        "derive": lambda: get(f"{home}/summary", derive="exp(x0 - x1)", variables="b"),
        "predict 10 rows": lambda: api.post(f"{home}/predictions", json=few).raise_for_status(),
        "predict every row": lambda: job(method="generate", keep_draws=False, variables=[], options={"level": 0.9}),
        "draws of every row": lambda: job(method="generate", variables=["y_rep"]),
        "effects": lambda: job(method="effects"),
        "effects by group": lambda: job(method="effects", options={"of": ["x0"], "by": ["g"]}),
        "LOO": lambda: job(method="evaluate"),
        "compare": lambda: get("/v1/compare", jobs=f"{fit.id},{other.id}"),
        "checks": lambda: get(f"{home}/checks"),
        "report": lambda: get(f"{home}/report"),
        **{f"{kind} plot": functools.partial(get, f"{home}/plots/{kind}") for kind in plots},
        **{f"draws as {kind}": functools.partial(get, f"{home}/draws", format=kind) for kind in ("csv", "parquet")},
        "draws as netcdf": lambda: get(f"{home}/draws", format="netcdf"),
    }


def _of_batch(client, parts, rows):
    """Return the features of a batch of so many parts, with so many rows to forecast in each."""
    random, made = np.random.default_rng(1), []
    shop = np.repeat(np.arange(parts), random.integers(12, 100, parts))
    history = pd.DataFrame({"shop": shop, "x": random.normal(size=len(shop)), "y": random.poisson(3, len(shop))})
    future = pd.DataFrame({"shop": np.tile(np.arange(parts), rows), "x": random.normal(size=parts * rows)})
    return {
        "fit": lambda: made.append(client.submit_batch("y ~ x", history, by="shop", family="poisson", seed=1).wait()),
        "summary, with quantiles": lambda: made[0].summary(quantiles=[0.1]),
        "forecast": lambda: made[0].predict(future),
        "effects": lambda: made[0].effects(),
        "LOO": lambda: made[0].evaluate(),
    }


def _print_growth(service, title, cases):
    """`cases` has a function for each column that gives its features."""
    seconds, peaks = {}, {"worker": [], "API, or a helper of it": []}
    for features in (make() for make in cases.values()):
        api = [*(own := service.processes("api")), *(child for each in own for child in each.children())]
        for process in [*api, *(workers := service.processes("consumer"))]:
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")
        for name, work in features.items():
            seconds.setdefault(name, []).append(timed(work)[0])
        for found, processes in zip(peaks.values(), (workers, api), strict=True):
            found.append(peak_megabytes(processes))
    heading(title, *cases)
    for name, own in seconds.items():
        line(name, *map(figure, own))
    for name, own in peaks.items():
        line(f"{name} (MB)", *own)


# Each feature in Python, in R, and as a command.
_BY_CLIENT = {
    "summary": (lambda fit, _: fit.summary(), "summary(fit)", "show {id}"),
    "predict every row": (lambda fit, d: fit.predict(d, level=0.9), "predict(fit, d)", "predict {id} --data d.csv"),
    "draws of every row": (
        lambda fit, d: fit.generate(d, variables=["y_rep"]).stan_variable("y_rep"),
        "posterior_predict(fit, d)",
        "predict {id} --data d.csv --variables y_rep --draws rows.parquet",
    ),
    "effects": (lambda fit, _: fit.effects(), "summary(stanserve_effects(fit))", "effects {id}"),
    "LOO": (lambda fit, _: fit.evaluate(), "loo(fit)", None),
    "checks": (lambda fit, _: fit.checks(), "stanserve_checks(fit)", "check {id}"),
    "draws": (lambda fit, _: fit.draws_pd(), "as_draws(fit)", "show {id} --draws draws.parquet"),
}


def _in_r(service, folder, fit):
    variables = r_with_effects() | {"STANSERVE_URL": service.url, "R_LIBS": str(folder)}
    run = functools.partial(subprocess.run, cwd=folder, env=variables, capture_output=True, check=True, text=True)
    run(["R", "CMD", "INSTALL", "--no-test-load", Path(__file__).parents[1] / "r"])
    timings = (f"cat(system.time({call})[['elapsed']], '')" for _, call, _ in _BY_CLIENT.values())
    script = ["library(stanserve)", "d <- read.csv('d.csv')", f"fit <- stanserve_job('{fit.id}')", *timings]
    return list(map(float, run(["Rscript", "-e", "; ".join(script)]).stdout.split()))


def _print_clients(service, folder, fit, table):
    def as_command(words):
        done = command(*words.format(id=fit.id).split(), "--url", service.url, cwd=folder)
        assert done.returncode in (0, 3, 5), done.stderr  # A fit may fail its verdict or its checks.

    table.to_csv(folder / "d.csv", index=False)
    heading(f"{len(table):,} rows, by client (s)", "Python", "R", "the command, with its start")
    for (name, (python, _, words)), r in zip(_BY_CLIENT.items(), _in_r(service, folder, fit), strict=True):
        line(
            name, figure(timed(python, fit, table)[0]), figure(r), figure(timed(as_command, words)[0]) if words else ""
        )


def afterwards(bench):
    folder, fits = bench.folder / "afterwards", {}
    with Service(folder, slots=bench.cores) as service, warnings.catch_warnings(action="ignore"):
        client = stanserve.Client(service.url)

        def features(size):
            fits[size], other = size.fit(client), dataclasses.replace(size, draws=400).fit(client, without=1)
            other.evaluate()
            return _over_http(service.api, fits[size], other, size.table)

        for work in features(SIZES["a tenth"]).values():  # The helpers' start is not timed.
            work()
        print(f"\nThe base is {BASE}.")
        _print_growth(service, "over HTTP (s)", {n: functools.partial(features, size) for n, size in SIZES.items()})
        _print_clients(service, folder, fits[size := SIZES["10 x rows"]], size.table)
        batches = {"30 parts of 50 new rows": (30, 50), "10 x parts": (300, 50), "10 x new rows": (30, 500)}
        cases = {name: functools.partial(_of_batch, client, *sizes) for name, sizes in batches.items()}
        _print_growth(service, "a batch, from Python (s)", cases)
