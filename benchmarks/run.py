"""Times stanserve over HTTP beside cmdstanpy on stock conda-forge CmdStan, alternating the two.

python benchmarks/run.py [fits] [batch] [prediction] [control] [footprint]
"""

import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
import redis

from harness import ENDLESS, Api, Service, eventually, is_gone
from peers import PROGRAMS, Row, assert_agree, served_fit, stock_build, stock_fit, timed, use_stock_cmdstan
from stanserve_core.settings import Settings
from stanserve_core.stan.setup import set_up

COIN = {"n": 100, "x": [1] * 22 + [0] * 78}
SCHOOLS = {"J": 8, "y": [28, 8, -3, 7, -1, 1, 18, 12], "sigma": [15, 10, 16, 11, 9, 11, 10, 18]}
SMALL = {"bernoulli": ("bernoulli", COIN), "eight_schools": ("hierarchical_normal", SCHOOLS)}


def fits(service, folder):
    stock_build("bernoulli", folder / "warm")  # Stock CmdStan's first build also makes its own objects.
    for name, (shipped, data) in SMALL.items():
        build = Row(f"A new program ({name}), submit to ready", [], [])
        for _ in range(2):
            source = f"// {uuid.uuid4()}\n" + (PROGRAMS / f"{name}.stan").read_text()
            seconds, reply = timed(service.api.send_json, "/v1/models", {"program": source}, Prefer="wait=60")
            assert reply.json()["status"] == "ready"
            build.ours.append(seconds)
            seconds, stock = timed(stock_build, name, folder / str(uuid.uuid4()))
            build.theirs.append(seconds)
        yield build

        for kind, model in (("shipped model", shipped), ("same program", reply.json()["id"])):
            row = Row(f"One fit ({name}, {kind}), submit to summary", [], [])
            for seed in range(21):
                ours, theirs = (
                    timed(served_fit, service.api, model=model, data=data, seed=seed),
                    timed(stock_fit, stock, data, seed),
                )
                assert_agree(ours[1], theirs[1])
                if seed:  # The first of each warms caches.
                    row.ours.append(ours[0])
                    row.theirs.append(theirs[0])
            yield row


def batch(service, folder):
    count, api = 300, service.api
    stock = stock_build("bernoulli", folder / "warm")

    def served():
        made = api.wait(api.create("batches", {"model": "bernoulli", "data": COIN, "items": [{}] * count}))
        assert len(api.read(made["links"]["summary"])["rows"]) == 2 * count

    ours = timed(served)[0]
    with ProcessPoolExecutor(service.settings["slots"]) as pool:
        theirs = timed(lambda: list(pool.map(partial(stock_fit, stock, COIN, parallel_chains=1), range(count))))[0]
    yield Row(f"{count} Bernoulli fits with summaries, against a process pool", [ours], [theirs])

    items = [{"data": {"x": COIN["x"]}, "labels": {"shop": str(n)}} for n in range(10_000)]
    seconds, made = timed(api.create, "batches", {"model": "bernoulli", "data": {"n": 100}, "items": items})
    api.delete(made["links"]["self"])
    yield Row("Accepting a batch of 10,000", [seconds])


def control(service, folder):
    api = service.api
    cancel, notice = Row("From cancel to no chain running", []), Row("From a killed worker to the job queued again", [])
    for _ in range(5):
        job = api.submit(**ENDLESS)
        chains = eventually(lambda: service.processes("chain"))
        cancel.ours.append(
            timed(lambda job=job, chains=chains: (api.cancel(job), eventually(lambda: all(map(is_gone, chains)))))[0]
        )
    yield cancel

    job = api.submit(**ENDLESS)
    eventually(lambda: service.processes("chain"))[0].parent().kill()
    notice.ours.append(timed(eventually, lambda: api.now(job)["attempt"] == 2)[0])
    api.cancel(job)
    yield notice

    body = b'{"model": "normal", "data": {"n": 0, "x": [' + b"0.12345678901234567," * 12_000_000 + b"0]}}"
    upload = Row(f"Accepting a body of {len(body) // 2**20} MiB", [])
    sender = threading.Thread(target=lambda: upload.ours.append(timed(api.create, "jobs", body)[0]))
    sender.start()
    with Api(service.url) as other:
        reads = Row("Reading a job meanwhile", [])
        while sender.is_alive():
            reads.ours.append(timed(other.now, job)[0])
            time.sleep(0.02)
    yield from (upload, reads)


def footprint(service, folder):
    """Printed as text, since these are sizes."""
    count, api = 200, service.api
    with redis.Redis(unix_socket_path=str(service.data / "redis/redis.sock")) as client:

        def sizes():
            stored = sum(path.stat().st_size for path in service.stored())
            return (
                client.info("memory")["used_memory"],
                stored,
                client.info("cpu")["used_cpu_user"] + client.info("cpu")["used_cpu_sys"],
            )

        for keep in (True, False):
            before = sizes()
            request = {"model": "hierarchical_normal", "data": SCHOOLS, "keep_draws": keep}
            made = api.wait(api.create("batches", request | {"items": [{"labels": {"n": n}} for n in range(count)]}))
            memory, stored, cpu = ((after - first) / count for first, after in zip(before, sizes(), strict=True))
            seconds = (
                datetime.fromisoformat(made["ended_at"]) - datetime.fromisoformat(made["created_at"])
            ).total_seconds()
            in_redis = f"{memory:.0f} B and {cpu * 1000:.2f} ms of Redis"
            yield f"keep_draws={keep}, a job: {in_redis}, {stored:.0f} B stored, {seconds / count:.3f} s"


def prediction(service, folder):
    api, rng = service.api, np.random.default_rng(1)
    x = rng.normal(size=50_000).round(3).tolist()
    fit = api.run(model="normal", data={"n": len(x), "x": x}, seed=1)
    yield Row("Evaluating 50,000 observations by 4,000 draws", [timed(api.run, method="evaluate", fit=fit["id"])[0]])
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in service.processes("consumer"))
    peak = max(int(status.split("VmHWM:")[1].split()[0]) for status in statuses)
    yield f"The largest worker's peak memory since it started: {peak / 1024:.0f} MiB"

    def night(seed):
        """The same 300 groups, with a tenth of their estimates changed."""
        y = np.random.default_rng(0).normal(2, 5, 300)
        y[:30] += np.random.default_rng(seed).normal(0, 1, 30)
        return {"model": "hierarchical_normal", "data": {"J": 300, "y": y.tolist(), "sigma": [4] * 300}, "seed": seed}

    first = api.run(**night(0))["id"]
    for name, options in (("cold", {}), ("from the night before", {"warm_start": first})):
        runs = [timed(api.run, **night(seed), options=options, variables=["mu", "tau"]) for seed in range(1, 6)]
        yield Row(f"A nightly refit of 300 groups, {name}", [seconds for seconds, _ in runs])
        ess = np.median([api.summary(job)["diagnostics"]["min_ess_bulk"] for _, job in runs])
        yield f"{sum(job['converged'] for _, job in runs)} of 5 converged; median least bulk ESS {ess:.0f}"


def main():
    parts = {part.__name__: part for part in (fits, batch, prediction, control, footprint)}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        settings = Settings(data_dir=folder / "setup")
        prefix = set_up(settings, print).confinement.toolchain.prefix
        with Service(folder, slots=settings.slots) as service:
            use_stock_cmdstan(prefix)
            print("| work | stanserve: median (range) | cmdstanpy | ratio |\n|---|---|---|---|")
            for name in sys.argv[1:] or parts:
                for row in parts[name](service, folder):
                    print(row, flush=True)


if __name__ == "__main__":
    main()
