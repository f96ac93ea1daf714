"""One account cannot take from another its turn, its disk or the API."""

import shutil
from contextlib import ExitStack

import pytest

from harness import COIN, ENDLESS, LONG, SHORT, Api, Redis, Service, eventually, figures, program, stalled


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory, executables):
    with Service(tmp_path_factory.mktemp("shared"), api_keys="greedy,modest", idle_timeout=5) as service:
        yield service
        assert '"level": "error"' not in service.log()


@pytest.fixture
def modest(shared_service):
    with Api(shared_service.url, "modest") as api:
        yield api


def test_long_jobs_make_room_and_pausing_changes_nothing(shared_service, modest):
    greedy = shared_service.api
    request = LONG | {"options": LONG["options"] | {"iter_sampling": 6_000_000}}
    expected = greedy.draws(greedy.run(**request))
    job = greedy.submit(**request)
    eventually(lambda: len(shared_service.processes("chain")) == 2)
    rivals = [modest.submit(**ENDLESS) for _ in range(2)]
    paused = eventually(lambda: (now := greedy.now(job))["paused"] and now)
    assert (paused["status"], paused["progress"]["fraction"] > 0) == ("queued", True)
    modest.run(**COIN)
    for rival in rivals:
        modest.cancel(rival)
    job = greedy.wait(job)
    assert (job["attempt"], job["warnings"], greedy.draws(job)) == (1, [], expected)


def test_stalled_downloads_hold_few_places_and_lose_them(shared_service, modest):
    greedy = shared_service.api
    request = COIN | {"options": {"iter_sampling": 100_000, "effort": 1}}
    large, theirs, small = greedy.run(**request), modest.run(**request), greedy.run(**COIN)
    with ExitStack() as stack:
        heads = [f"GET {large['links']['draws']}?format={format}" for format in ("csv", "netcdf", "json")] * 10
        connections = [stack.enter_context(stalled(shared_service, head, "greedy")) for head in heads]
        assert sorted(connection.recv(12)[-3:] for connection in connections) == [b"200"] * 2 + [b"429"] * 28
        assert greedy.draws(small) and len(modest.download(theirs, "draws", format="csv").splitlines()) == 400_001
        eventually(lambda: figures(greedy)["transfers", "large_downloads"] == 0)
    assert greedy.download(large, "draws", format="netcdf").startswith(b"\x89HDF")


def test_stalled_uploads_hold_few_places_and_are_ended(shared_service, modest):
    head = "POST /v1/jobs\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{{"
    with ExitStack() as stack:
        sizes = [100, *[10**8] * 6]
        connections = [stack.enter_context(stalled(shared_service, head.format(size), "greedy")) for size in sizes]
        modest.run(model="bernoulli", data={"n": 200_000, "x": [0, 1] * 100_000}, options=SHORT)
        assert sorted(connection.recv(12)[-3:] for connection in connections) == [b"408"] * 4 + [b"429"] * 3


def test_a_filling_disk_stops_the_largest_writer_alone(tmp_path, stan, api):
    moody = {"program": program("moody"), "data": {"mood": 0}}
    api.run(**moody, options=SHORT)
    with (
        Redis(tmp_path, stan.confinement.toolchain.redis_server) as redis,
        Service(tmp_path, "api", redis_url=redis.url) as front,
    ):
        runaway = front.api.submit(**moody, options={"chains": 1, "algorithm": "fixed_param", "iter_sampling": 10**7})
        innocent = front.api.submit(**ENDLESS)
        # Jobs are stopped at a quarter of the reserve, which is here twice what is free. So the disk stays short
        # whatever else writes to it, as it does while a stopped job's space has yet to come back.
        reserve = 8 * shutil.disk_usage(tmp_path).free
        with Service(tmp_path / "back", "worker", redis_url=redis.url, data_dir=front.data, min_free_disk=reserve):
            assert front.api.wait(runaway)["error"]["code"] == "storage_full"
            eventually(lambda: len(front.temporary()) <= 1)

            def iterations():
                job = front.api.now(innocent)
                assert job["status"] in ("queued", "running"), job["error"]
                return sum(chain["iteration"] for chain in job["progress"]["chains"]) if job["progress"] else 0

            for _ in range(3):
                before = iterations()
                eventually(lambda before=before: iterations() > before)
