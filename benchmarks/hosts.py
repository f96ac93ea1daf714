"""How throughput follows the number of worker hosts, and what each job costs Redis."""

import os
import time
from contextlib import ExitStack

import numpy as np

from harness import COIN, ENDLESS, Redis, Service, eventually
from stanserve_core.settings import Settings
from stanserve_core.toolchain.paths import Toolchain
from timing import figure, heading, line, spread, timed
from workloads import SCHOOLS

_HOSTS = (1, 2, 4)
_WATCHED_SECONDS = 6
_FIT = {"model": "hierarchical_normal", "data": SCHOOLS.data}
_TINY = COIN | {"keep_draws": False, "options": {"chains": 1, "iter_warmup": 50, "iter_sampling": 50, "effort": 1}}


def _effort(client):
    """Redis's milliseconds of processor, its bytes on the network, and those appended to its log."""
    info = client.info()
    traffic = info["total_net_input_bytes"] + info["total_net_output_bytes"]
    return np.array([1000 * (info["used_cpu_user"] + info["used_cpu_sys"]), traffic, info["aof_current_size"]])


def _memory(client):
    return sum(client.memory_usage(key, samples=0) or 0 for key in client.scan_iter(count=10_000))


def _run_batch(api, request, count):
    batch = api.wait(api.create("batches", request | {"items": [{}] * count}))
    assert batch["status"] == "succeeded"


def _standing_costs(api, client, count):
    """What Redis does each second for hosts that are idle, and then for jobs that only go on running."""

    def each_second():
        before, (seconds, _) = _effort(client), timed(time.sleep, _WATCHED_SECONDS)
        return (_effort(client) - before) / seconds

    idle = each_second()
    batch = api.create("batches", ENDLESS | {"items": [{}] * count})
    eventually(lambda: api.now(batch)["counts"]["running"] == count)
    busy = each_second()
    api.cancel(batch)
    heading("each second", "Redis processor (ms)", "network (B)", "log (B)")
    line("an idle host or API", *map(figure, idle / (count + 1)))
    line("a running job", *map(figure, (busy - idle) / count))


def hosts(bench):
    """A host is a `stanserve worker` with one slot, pinned to a core. Those beyond the cores have to share one."""
    heading(
        *("jobs", "hosts", "cores", "jobs a second"),
        *("Redis processor a job (ms)", "network (B)", "log (B)", "memory (B)"),
    )
    (folder := bench.folder / "hosts").mkdir()
    cores = sorted(os.sched_getaffinity(0))[: bench.cores]
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(folder, Toolchain.locate(Settings()).redis_server))
        redis.client.config_set("auto-aof-rewrite-percentage", 0)
        shared = {"redis_url": redis.url, "store_url": folder / "store", "slots": 1}
        api = stack.enter_context(Service(folder / "api", "api", **shared)).api
        for count in range(1, max(_HOSTS) + 1):
            pinned = ("taskset", "--cpu-list", str(cores[(count - 1) % len(cores)]))
            stack.enter_context(Service(folder / f"worker{count}", "worker", pinned, **shared))
            if count not in _HOSTS:
                continue
            eventually(lambda count=count: len(api.read("/v1/workers")["workers"]) == count)
            for name, request, jobs in (("eight schools", _FIT, bench.size(30)), ("tiny", _TINY, bench.size(200))):
                _run_batch(api, request, 2 * count)
                rounds, memory, effort = bench.rounds(3), _memory(redis.client), _effort(redis.client)
                rates = [jobs / timed(_run_batch, api, request, jobs)[0] for _ in range(rounds)]
                costs = np.append(_effort(redis.client) - effort, _memory(redis.client) - memory) / (rounds * jobs)
                line(name, count, min(count, len(cores)), spread(rates), *map(figure, costs))
        _standing_costs(api, redis.client, max(_HOSTS))
