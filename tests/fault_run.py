"""Runs jobs while killing the service's processes at random, and compares with an undisturbed run.

python tests/fault_run.py --jobs 300 --kills 56 --seed 1
"""

import argparse
import hashlib
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import psutil

import stress_cases
from harness import COIN, Service, eventually, is_gone

KINDS = ("chain", "consumer", "pool", "api", "redis", "serve", "everything")


@dataclass
class Report:
    kills: Counter = field(default_factory=Counter)
    attempts: Counter = field(default_factory=Counter)
    retried: int = 0  # Jobs that three kills in a row hit all the same, and that were then retried.
    faults: list = field(default_factory=list)


def long_job(iterations):
    return COIN | {"seed": 1, "options": {"chains": 2, "iter_sampling": iterations, "thin": iterations // 500}}


def requests(count, rng):
    for number in range(count):
        if number % 100 == 99:
            yield long_job(5_000_000) | {"seed": number}
            continue
        x = [round(rng.gauss(rng.choice([0, 3]), 1), 3) for _ in range(rng.randrange(20, 300))]
        options = {"chains": rng.randrange(1, 5), "iter_warmup": rng.randrange(500, 8000), "iter_sampling": 200}
        model = rng.choice(["normal", "gaussian_mixture"])
        yield {"model": model, "data": {"n": len(x), "x": x}, "seed": rng.getrandbits(32), "options": options}


def patiently(send):
    """Retries as a client would, through restarts and outages."""

    def answered():
        with suppress(httpx.TransportError):
            reply = send()
            return reply.status_code != 503 and reply

    return eventually(answered, 60)


def fingerprint(api, job):
    draws = patiently(lambda: api.get(job["links"]["draws"])).content
    return hashlib.sha256(draws).hexdigest(), patiently(lambda: api.get(job["links"]["summary"])).json()["variables"]


def kill(service, kind, rng):
    """Whether there was such a process to kill."""
    # A third loss without progress fails a job by design, which has a test of its own. A job may still start
    # between this look and the kill.
    running = patiently(lambda: service.api.get("/v1/jobs?status=running")).json()["jobs"]
    with service.ledger() as redis:
        if any(redis.hget(f"stanserve:job:{job['id']}", "lost") == b"2" for job in running):
            return False
    if kind in ("serve", "everything"):
        for process in service.family() if kind == "everything" else ():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        service.stop(signal.SIGKILL)
        service.start()
        return True
    with suppress(IndexError, psutil.NoSuchProcess):
        rng.choice(service.processes(kind)).kill()
        return True
    return False


def run(folder, jobs, kills, seed):
    rng, report = random.Random(seed), Report()
    planned = list(requests(jobs, rng))
    with Service(folder / "calm") as calm:
        expected = [fingerprint(calm.api, calm.api.wait(job)) for job in [calm.api.submit(**r) for r in planned]]

    kinds = [KINDS[index % len(KINDS)] for index in range(kills)]
    rng.shuffle(kinds)
    with Service(folder / "storm") as service:
        api, submitted, seen = service.api, [], set()
        for index, kind in enumerate(kinds):
            for number in range(len(submitted), (index + 1) * jobs // kills):
                send = lambda n=number: api.send_json("/v1/jobs", planned[n], Idempotency_Key=str(n))  # noqa: E731
                submitted.append(patiently(send).json())
            time.sleep(rng.uniform(0, 0.4))
            seen.update(service.family())
            while not kill(service, kind, rng):
                if kind == "chain" and not service.processes("chain"):  # The queue ran dry; add work to hit.
                    patiently(lambda: api.send_json("/v1/jobs", planned[0] | {"labels": {"extra": 1}}))
                time.sleep(0.01)
            report.kills[kind] += 1

        for job, wanted in zip(submitted, expected, strict=True):
            job = api.wait(job)
            report.attempts[job["attempt"]] += 1
            if job["error"] and job["error"]["code"] == "worker_lost" and job["attempt"] >= 3:
                job, report.retried = api.wait(api.post(f"/v1/jobs/{job['id']}/retry").json()), report.retried + 1
            if job["status"] != "succeeded":
                report.faults.append(f"{job['id']} {job['status']}: {job['error']}")
            elif fingerprint(api, job) != wanted:
                report.faults.append(f"{job['id']} differs from the undisturbed run")
        listed, page = [], {"next": 2**53}
        while page["next"]:
            page = api.read("/v1/jobs", limit=1000, cursor=page["next"])
            listed += map(api.wait, page["jobs"])
        if sum(not job["labels"] for job in listed) != jobs:
            report.faults.append(f"{len(listed)} jobs exist")
        report.faults += [f"stray {process}" for process in seen - set(service.family()) if not is_gone(process)]
        report.faults += [f"stray {process}" for process in service.processes("chain")]
        eventually(lambda: not service.temporary())
    return report


def work_lost(folder, seed):
    """Kill each kind of process under a long job, and return by kind how many seconds of its work were repeated."""
    rng, lost = random.Random(seed), {}
    with Service(folder / "long") as service:
        job = service.api.submit(**long_job(10**9))

        def state():
            now = patiently(lambda: service.api.get(job["links"]["self"])).json()
            return now["attempt"], now["progress"]["fraction"]

        for kind in KINDS:
            began, first = time.monotonic(), eventually(lambda: state()[1])
            time.sleep(rng.uniform(3, 8))
            attempt, before = state()
            rate = (before - first) / (time.monotonic() - began)
            if kind == "consumer":  # Most are idle, and only this job's matters.
                next(each for each in service.processes(kind) if each.children()).kill()
            else:
                assert kill(service, kind, rng)
            if kind not in ("api", "redis"):
                eventually(lambda attempt=attempt: state()[0] > attempt)
            lost[kind] = round(max(0, before - eventually(lambda: state()[1])) / rate, 1)
    return lost


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("jobs", 300), ("kills", 56), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = parser.parse_args()
        cases_hold = stress_cases.all_hold(stress_cases.OF_FAULTS, Path(scratch))
        result = run(Path(scratch), **vars(arguments))
        print(f"kills: {dict(result.kills)}\njobs by attempt: {dict(result.attempts)}")
        print(f"retried after worker_lost: {result.retried}")
        print(f"faults: {result.faults or 'none'}", flush=True)
        print(f"seconds of a long job's work lost, by what was killed: {work_lost(Path(scratch), arguments.seed)}")
    sys.exit(bool(result.faults) or not cases_hold)
