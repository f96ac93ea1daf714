"""A long job keeps its work through deaths and restarts, and ends with the draws of an undisturbed run."""

import json
import re
import signal
from contextlib import suppress

import numpy as np
import psutil
import pytest

from harness import LONG, Service, codes, eventually, is_gone, target


@pytest.fixture(scope="module")
def undisturbed(api):
    return api.draws(api.run(**LONG))


def iteration(service, job):
    return max((chain["iteration"] for chain in service.api.now(job)["progress"]["chains"]), default=0)


def advanced(service, job, beyond=1000):
    """Wait until the job has come further than some iteration, and return where it is."""
    eventually(lambda: iteration(service, job) > beyond and service.processes("chain"))
    return iteration(service, job)


def manifests(service):
    return [path for path in service.stored() if path.parent.name.startswith("checkpoint") and path.suffix == ".json"]


def assert_resumed(service, job, undisturbed):
    job = service.api.wait(job)
    assert service.api.draws(job) == undisturbed and "started_again" not in codes(job)
    assert service.api.logs(job).count("Iteration 75 (warmup)") == 2
    eventually(lambda: not manifests(service))
    return job


def test_killed_chains_cost_no_work_and_no_attempts_that_count(tmp_path, undisturbed):
    with Service(tmp_path) as service:
        job, reached = (
            service.api.submit(**LONG | {"options": LONG["options"] | {"iter_sampling": 10**9, "thin": 10**6}}),
            1000,
        )
        for attempt in range(2, 6):
            reached = advanced(service, job, reached)
            service.processes("chain")[0].kill()
            eventually(lambda attempt=attempt: service.api.now(job)["attempt"] == attempt)
        assert advanced(service, job, 0) >= reached
        service.api.cancel(job)
        eventually(lambda: not manifests(service) and not service.processes("chain"))

        job = service.api.submit(**LONG)
        advanced(service, job)
        service.processes("chain")[0].kill()
        assert assert_resumed(service, job, undisturbed)["attempt"] == 2


def test_a_running_job_saves_unasked_and_survives_the_death_of_everything(tmp_path, undisturbed):
    with Service(tmp_path) as service:
        job = service.api.submit(**LONG)
        advanced(service, job)
        with service.paused(*service.processes("chain")):
            eventually(lambda: manifests(service))
            eventually(
                lambda: b"saved_by" in b"".join(path.read_bytes() for path in service.data.glob("redis/*/*.aof"))
            )
            service.stop(signal.SIGKILL)
        service.start()
        assert eventually(lambda: service.api.now(job)["attempt"] == 2 and iteration(service, job)) > 1000
        assert_resumed(service, job, undisturbed)


def test_sigterm_to_every_process_spends_no_attempt(tmp_path, undisturbed):
    with Service(tmp_path, grace=20) as service:
        job = service.api.submit(**LONG)
        advanced(service, job)
        family = [*service.processes("chain"), service.process, *service.family()]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        eventually(lambda: all(map(is_gone, family)))
        assert service.process.wait() == 0 and manifests(service)
        assert assert_resumed(service.start(), job, undisturbed)["attempt"] == 1


@pytest.mark.parametrize("fault", ["another build", "another processor", "damaged"])
def test_an_unusable_checkpoint_starts_the_job_again_and_says_so(tmp_path, undisturbed, fault):
    with Service(tmp_path) as service:
        job = service.api.submit(**LONG)
        advanced(service, job)
        service.stop()
        (path,) = manifests(service)
        manifest = json.loads(path.read_text())
        if fault == "damaged":
            path.with_name(next(iter(manifest["files"].values()))["pieces"][0][0]).write_bytes(b"noise")
        elif fault == "another processor":
            path.write_text(json.dumps(manifest | {"build": re.sub(r"-\w+", "-0", manifest["build"])}))
        else:
            path.write_text(json.dumps(manifest | {"build": "runtime-0/0"}))
        job = service.start().api.wait(job)
        assert fault in job["warnings"][0]["message"] and service.api.draws(job) == undisturbed


def test_a_checkpoint_that_names_a_runtime_is_resumed(tmp_path, undisturbed):
    with Service(tmp_path) as service:
        job = service.api.submit(**LONG)
        advanced(service, job)
        service.stop()
        (path,) = manifests(service)
        path.write_text(re.sub(r'"build":"[^/]*', '"build":"runtime-f144a607f622', path.read_text()))
        assert_resumed(service.start(), job, undisturbed)


def test_a_later_try_starts_again_if_its_checkpoint_forgets_where_the_first_went(tmp_path, executables):
    with Service(tmp_path) as service:
        job = service.api.submit(**target(7, np.eye(5), 4), options={"thin": 1, "iter_warmup": 20_000, "effort": 3})
        eventually(lambda: service.api.now(job)["progress"]["try"] == 2, 120)
        service.stop()
        (path,) = manifests(service)
        manifest = json.loads(path.read_text())
        path.write_text(json.dumps(manifest | {"state": json.dumps(json.loads(manifest["state"]) | {"visits": []})}))
        assert "where its earlier tries went" in str(service.start().api.wait(job)["warnings"])
