"""How time and memory follow a fit's size, and reads the number of jobs stored."""

import asyncio
import random
import re
import time
from contextlib import ExitStack
from pathlib import Path

import workloads
from comparisons import wide_fit
from harness import COIN, Service
from timing import figure, heading, line, spread, timed

_FORMATS = ("json", "csv", "parquet", "netcdf")
_CONNECTIONS = 16


def peak_megabytes(processes):
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in processes)
    return round(max(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses) * 1024 / 1e6)


def _download(api, path, format):
    with api.stream("GET", path, params={"format": format}, timeout=600) as reply:
        assert sum(map(len, reply.raise_for_status().iter_raw()))


def sizes(bench):
    heading(
        *("columns", "draws", "last draw to `succeeded` (s)", "times the smallest", "worker (MB)"),
        *(*(f"{format} (s)" for format in _FORMATS), "API (MB)"),
    )
    base = bench.size(10_000, 2000)
    for columns, draws in ((base, 1000), (10 * base, 1000), (base, 10_000)):
        with Service(bench.folder / f"sizes-{columns}-{draws}", slots=bench.cores) as service:
            # The smallest runs just before and after, since a shared machine's speed drifts.
            _, before = wide_fit(service, workloads.wide(base), 1)
            job, seconds = wide_fit(service, workloads.wide(columns), 2, draws)
            _, after = wide_fit(service, workloads.wide(base), 3)
            downloads = [timed(_download, service.api, job["links"]["draws"], format)[0] for format in _FORMATS]
            for format in ("json", "csv", "text"):
                _download(service.api, job["links"]["summary"], format)
            worker, api = (peak_megabytes(service.processes(kind)) for kind in ("consumer", "api"))
            times = figure(2 * seconds / (before + after))
            line(f"{columns:,}", f"{4 * draws:,}", figure(seconds), times, worker, *map(figure, downloads), api)
            service.api.delete(job["links"]["self"])


async def _read_rate(port, ids, seconds):
    """A client library would take more of the two cores than the API does."""

    async def read_until(deadline):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        count = 0
        while time.perf_counter() < deadline:
            id = random.choice(ids)
            writer.write(f"GET /v1/jobs/{id} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            assert head.startswith(b"HTTP/1.1 200") and id.encode() in body
            count += 1
        writer.close()
        return count

    started = time.perf_counter()
    counts = await asyncio.gather(*(read_until(started + seconds) for _ in range(_CONNECTIONS)))
    return sum(counts) / (time.perf_counter() - started)


def _fill(service, count):
    """With canceled jobs, since running so many would take an hour. Gives the ids of all."""
    for first in range(0, count, 10_000):
        service.api.cancel(service.api.create("batches", COIN | {"items": [{}] * min(10_000, count - first)}))
    ids, query = [], {}
    while True:
        page = service.api.read("/v1/jobs", limit=1000, **query)
        ids += (job["id"] for job in page["jobs"])
        if page["next"] is None:
            return ids
        query["cursor"] = page["next"]


def reads(bench):
    with ExitStack() as stack:
        counts = (100, bench.size(100_000))
        services = [stack.enter_context(Service(bench.folder / f"reads-{count}")) for count in counts]
        stored = list(map(_fill, services, counts))
        rates = [[], []]
        for _ in range(bench.rounds(7)):
            for service, ids, own in zip(services, stored, rates, strict=True):
                own.append(asyncio.run(_read_rate(service.settings["port"], ids, 2)))
    heading("jobs stored", "runs", "reads of a job a second")
    for ids, own in zip(stored, rates, strict=True):
        line(f"{len(ids):,}", len(own), spread(own))
