"""Spreading a job's own work over spare slots."""

import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from harness import eventually
from stanserve_core.settings import Settings
from stanserve_worker.slots import Slots
from stanserve_worker.spare_slots import SpareSlots


@pytest.fixture
def job(tmp_path):
    """A job that holds one of a host's two slots, and another process's view of them."""
    own, other = (Slots(Settings(data_dir=tmp_path, slots=2), lambda _: None) for _ in range(2))
    own.take()
    with ExitStack() as resources:
        cores = SpareSlots(own, SimpleNamespace(check=lambda: None), resources)
        yield SimpleNamespace(cores=cores, resources=resources, own=own, other=other)
    own.release_down_to(0)
    other.release_down_to(0)


def test_a_spare_slot_is_used_and_given_back_and_results_keep_their_order(job):
    both = threading.Barrier(2, timeout=30)
    assert list(job.cores.map(lambda n: (both.wait(), n)[1], range(6))) == list(range(6))
    assert job.own.held == 1


def test_without_a_spare_slot_tasks_run_one_at_a_time(job):
    job.other.take()
    only = threading.Lock()

    def alone(_):
        taken = only.acquire(blocking=False)
        threading.Event().wait(0.01)
        only.release()
        return taken

    assert all(list(job.cores.map(alone, range(6))))


def test_a_failure_stops_the_other_tasks(job):
    def task(fails):
        if fails:
            raise ZeroDivisionError
        eventually(job.cores.tick)

    with pytest.raises(ZeroDivisionError):
        list(job.cores.map(task, [False, True]))
    assert job.own.held == 1


def test_results_left_unread_hold_no_slot_beyond_the_job(job):
    results = job.cores.map(lambda endless: endless and eventually(job.cores.tick), [False, True, True])
    next(results)
    assert job.own.held == 2
    job.resources.close()
    assert job.other.take()
