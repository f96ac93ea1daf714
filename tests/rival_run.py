"""Runs one account's jobs while another does its worst, and compares them with an undisturbed run.

python tests/rival_run.py --jobs 200
"""

import argparse
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import stress_cases
from fault_run import fingerprint, requests
from harness import COIN, ENDLESS, Api, Service, eventually, heavy_formula, program, stalled

LABELS = {f"{index:02}" + "n" * 62: "v" * 256 for index in range(32)}


def misbehave(service, large, done):
    """Do each harmful thing again and again until `done` is set, and return how many rounds that took."""
    api, rounds = service.api, 0
    for _ in range(4):
        api.submit(**ENDLESS)
    api.create(
        "batches", {"program": "parameters { real q; } model { while (1) print(q); }", "items": [{}] * 3, "timeout": 5}
    )
    upload = "POST /v1/jobs\r\nContent-Type: application/json\r\nContent-Length: 200000000\r\n\r\n{"
    downloads = [f"GET {large['links']['draws']}?format={format}" for format in ("csv", "netcdf")]
    plots = [f"GET {large['links']['self']}/plots/trace"]
    heavy = heavy_formula()
    while not done.is_set():
        with ExitStack() as stack:
            formulas = [api.submit(**heavy) for _ in range(3)]
            for head in [*downloads * 50, *[upload] * 20, *plots * 10]:
                stack.enter_context(stalled(service, head, "rival"))
            batch = api.create("batches", COIN | {"labels": LABELS, "items": [{}] * 10_000})
            runaway = {"chains": 1, "algorithm": "fixed_param", "iter_sampling": 3 * 10**6}
            job = api.submit(program=program("moody"), data={"mood": 0}, options=runaway)
            api.send_json("/v1/jobs", {"method": "generate", "fit": large["id"]})
            done.wait(8)
            for each in (batch, job, *formulas):
                api.delete(each["links"]["self"])
        rounds += 1
    return rounds


def run(folder, jobs):
    planned = list(requests(jobs, random.Random(1)))
    with Service(folder / "calm") as calm:
        expected = [fingerprint(calm.api, calm.api.wait(job)) for job in [calm.api.submit(**r) for r in planned]]
    (folder / "accounts.toml").write_text('[rival]\nkeys = ["rival"]\n[modest]\nkeys = ["modest"]')
    statuses, done = Counter(), threading.Event()
    with (
        Service(folder / "shared", accounts=folder / "accounts.toml", api_keys="rival") as service,
        Api(service.url, "modest") as modest,
        ThreadPoolExecutor(1) as thread,
    ):
        modest.event_hooks["response"] = [lambda reply: statuses.update([reply.status_code])]
        wide = {"program": program("targets"), "data": {"kind": 1, "n": 1, "root": [[1]], "setting": 0}}
        large = service.api.run(**wide, options={"iter_sampling": 500_000, "effort": 1})
        rival = thread.submit(misbehave, service, large, done)
        try:
            eventually(lambda: len(service.processes("chain")) == 2)
            time.sleep(5)
            began, submitted = time.monotonic(), [modest.submit(**planned[0])]
            eventually(lambda: modest.now(submitted[0])["status"] != "queued")
            waited = time.monotonic() - began
            submitted += [modest.submit(**request) for request in planned[1:]]
            same = sum(
                fingerprint(modest, modest.wait(job)) == own for job, own in zip(submitted, expected, strict=True)
            )
        finally:
            done.set()
        rounds, status = rival.result(), Path(f"/proc/{service.processes('api')[0].pid}/status").read_text()
        with service.ledger() as redis:
            memory, slowest = (
                redis.info()["used_memory_peak"],
                max([0, *(c["duration"] for c in redis.slowlog_get(128))]),
            )
    print(f"{same} of {jobs} jobs are identical, after {rounds} rounds of abuse. The replies were {dict(statuses)}.")
    peak = int(re.search(r"VmHWM:(.*)kB", status)[1]) * 1024 // 10**6
    print(f"The first job waited {waited:.1f} s. The API peaked at {peak} MB.")
    print(f"Redis peaked at {memory // 10**6} MB, and its slowest call took {slowest // 1000} ms.")
    return same == jobs and max(statuses) < 400


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    with tempfile.TemporaryDirectory() as scratch:
        count = parser.parse_args().jobs
        cases_hold = stress_cases.all_hold(stress_cases.OF_RIVALS, Path(scratch))
        sys.exit(not (run(Path(scratch), count) and cases_hold))
