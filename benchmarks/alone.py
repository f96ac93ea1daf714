"""What no peer does: control of jobs, large requests, prediction, and what a job costs to keep."""

import threading
import time

import numpy as np
import redis

from harness import ENDLESS, Api, Service, eventually, is_gone
from scale import peak_megabytes
from timing import figure, heading, line, spread, timed
from workloads import BERNOULLI, SCHOOLS


def control(bench):
    service, api = bench.service, bench.service.api
    heading("Control", "result")

    def cancel(job, chains):
        api.cancel(job)
        eventually(lambda: all(map(is_gone, chains)))

    seconds = [
        timed(cancel, api.submit(**ENDLESS), eventually(lambda: service.processes("chain")))[0] for _ in range(5)
    ]
    line("From cancel to no chain running", f"{spread(seconds)} s")

    job = api.submit(**ENDLESS)
    eventually(lambda: service.processes("chain"))[0].parent().kill()
    seconds, _ = timed(eventually, lambda: api.now(job)["attempt"] == 2)
    api.cancel(job)
    line("From a killed worker to its job running again", f"{figure(seconds)} s")

    items = [{"data": {"x": BERNOULLI.data["x"]}, "labels": {"shop": str(n)}} for n in range(10_000)]
    seconds, made = timed(api.create, "batches", {"model": "bernoulli", "data": {"n": 100}, "items": items})
    api.delete(made["links"]["self"])
    line("Accepting a batch of 10,000 items of 100 values", f"{figure(seconds)} s")

    count = bench.size(12_000_000)
    body = b'{"model": "normal", "data": {"n": %d, "x": [%s0]}}' % (count + 1, b"0.12345678901234567," * count)
    uploads, reads = [], []
    sender = threading.Thread(target=lambda: uploads.append(timed(api.create, "jobs", body)))
    sender.start()
    with Api(service.url) as other:
        while sender.is_alive():
            reads.append(1000 * timed(other.now, job)[0])
            time.sleep(0.02)
    ((seconds, made),) = uploads
    api.delete(made["links"]["self"])
    line(
        f"Accepting a body of {len(body) // 2**20} MiB",
        f"{figure(seconds)} s; meanwhile a read takes {spread(reads)} ms",
    )


def _night(seed):
    """The same 300 groups, with a tenth of their estimates changed."""
    y = np.random.default_rng(0).normal(2, 5, 300)
    y[:30] += np.random.default_rng(seed).normal(0, 1, 30)
    return {"model": "hierarchical_normal", "data": {"J": 300, "y": y.tolist(), "sigma": [4] * 300}, "seed": seed}


def prediction(bench):
    heading("Prediction", "result")
    with Service(bench.folder / "prediction", slots=bench.cores) as service:
        api, x = service.api, np.random.default_rng(1).normal(size=bench.size(50_000)).round(3).tolist()
        fit = api.run(model="normal", data={"n": len(x), "x": x}, seed=1)
        seconds, _ = timed(api.run, method="evaluate", fit=fit["id"])
        peak = peak_megabytes(service.processes("consumer"))
        line(
            f"Evaluating {len(x):,} observations by 4,000 draws", f"{figure(seconds)} s; the worker peaks at {peak} MB"
        )

        first = api.run(**_night(0))["id"]
        for name, options in (("cold", {}), ("warm", {"warm_start": first})):
            runs = [timed(api.run, **_night(seed), options=options, variables=["mu", "tau"]) for seed in range(1, 6)]
            seconds, jobs = zip(*runs, strict=True)
            ess = np.median([api.summary(job)["diagnostics"]["min_ess_bulk"] for job in jobs])
            verdict = f"least bulk ESS {ess:.0f}; {sum(job['converged'] for job in jobs)} of 5 converged"
            line(f"Refitting 300 groups after a tenth of the data changed, {name}", f"{spread(seconds)} s; {verdict}")


def footprint(bench):
    heading("A finished job costs", "Redis memory (B)", "Redis processor time (ms)", "storage (B)")
    count = bench.size(200, 20)
    with (
        Service(bench.folder / "footprint", slots=bench.cores) as service,
        redis.Redis(unix_socket_path=str(service.data / "redis/redis.sock")) as client,
    ):

        def sizes():
            used = client.info()
            memory = sum(client.memory_usage(key, samples=0) or 0 for key in client.scan_iter(count=10_000))
            stored = sum(path.stat().st_size for path in service.stored())
            return np.array([memory, 1000 * (used["used_cpu_user"] + used["used_cpu_sys"]), stored])

        request = {
            "model": "hierarchical_normal",
            "data": SCHOOLS.data,
            "items": [{"labels": {"n": n}} for n in range(count)],
        }
        service.api.run(model="hierarchical_normal", data=SCHOOLS.data)
        for name, keep in (("with draws", True), ("summary only", False)):
            before = sizes()
            service.api.wait(service.api.create("batches", request | {"keep_draws": keep}))
            line(name, *map(figure, (sizes() - before) / count))
