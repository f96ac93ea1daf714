"""An acknowledged job ends, once, whichever processes die."""

import signal
import time

import pytest

import fault_run
from harness import COIN, Redis, Service, eventually, figures, free_port, is_gone, program, stanserve

# About a second's work.
SLOW = COIN | {"seed": 1, "options": {"chains": 2, "iter_sampling": 1_000_000, "thin": 10_000}}


@pytest.fixture(scope="module")
def undisturbed(api):
    return api.draws(api.run(**SLOW))


@pytest.fixture(scope="module")
def victim(tmp_path_factory, stan):
    with Service(tmp_path_factory.mktemp("victim")) as service:
        yield service


def start(service, request=SLOW):
    job = service.api.submit(**request)
    eventually(lambda: len(service.processes("chain")) == 2)
    return job, service.processes("chain")


def attempts_stored(service, job):
    return [path for path in (service.data / "store/jobs" / job["id"]).iterdir() if path.is_dir()]


@pytest.mark.parametrize(("kind", "attempt"), [("chain", 2), ("consumer", 2), ("api", 1), ("redis", 1)])
def test_a_job_survives_a_killed_process(victim, undisturbed, kind, attempt):
    job, chains = start(victim)
    {"chain": chains[0], "consumer": chains[0].parent()}.get(kind, victim.processes(kind)[0]).kill()
    job = victim.api.wait(job)
    assert (job["status"], job["attempt"]) == ("succeeded", attempt)
    assert victim.api.draws(job) == undisturbed
    assert all(map(is_gone, chains))
    eventually(lambda: len(attempts_stored(victim, job)) == 1 and not victim.temporary())


def test_a_job_fails_as_worker_lost_after_three_lost_attempts(victim):
    job = victim.api.submit(program=program("moody"), data={"mood": 12}, options={"chains": 1})
    for _ in range(3):
        (chain,) = eventually(lambda: victim.processes("chain"))
        chain.kill()
        eventually(lambda chain=chain: is_gone(chain))
    job = victim.api.wait(job)
    assert (job["error"]["code"], job["attempt"]) == ("worker_lost", 3)
    assert figures(victim.api)["job_errors_total", "worker_lost"] == 1


def test_a_hung_worker_is_reported_and_replaced(tmp_path, stan):
    with Service(tmp_path, slots=1) as service:
        hung = min(service.processes("consumer"), key=lambda process: process.pid)
        hung.suspend()
        job = service.api.submit(**COIN)
        eventually(lambda: "not responding" in service.api.get("/readyz").text)
        assert service.api.wait(job)["status"] == "succeeded" and is_gone(hung)


def test_a_store_that_goes_away_fails_nothing_and_takes_no_results(tmp_path, undisturbed):
    with Service(tmp_path) as service:
        api, store = service.api, service.data / "store"
        done = api.run(**COIN)
        jobs = [start(service)[0], api.submit(**SLOW), api.submit(**SLOW)]
        store.rename(tmp_path / "unmounted")
        store.mkdir()
        assert "not mounted" in api.get("/readyz").json()["detail"]
        assert api.refusal(COIN)["code"] == api.get(done["links"]["summary"]).json()["code"] == "unavailable"
        eventually(lambda: not service.processes("chain") and api.read("/v1/workers")["workers"][0]["problem"])
        assert list(store.iterdir()) == [] and {api.now(job)["status"] for job in jobs} <= {"queued", "running"}
        (tmp_path / "unmounted").replace(store)
        assert [api.draws(api.wait(job)) for job in jobs] == [undisturbed] * 3


def test_a_worker_with_the_wrong_store_takes_no_jobs(tmp_path, stan):
    with (
        Redis(tmp_path, stan.confinement.toolchain.redis_server) as redis,
        Service(tmp_path, "api", redis_url=redis.url) as front,
    ):
        job = front.api.submit(**COIN)
        with Service(tmp_path / "wrong", "worker", redis_url=redis.url):
            eventually(lambda: "STANSERVE_STORE_URL" in front.api.get("/readyz").text)
            assert front.api.now(job)["attempt"] == 0


def test_redis_may_forbid_publishing_or_turn_into_a_replica_and_back(tmp_path, stan):
    with Redis(tmp_path, stan.confinement.toolchain.redis_server) as redis:
        redis.client.execute_command("ACL", "SETUSER", "plain", "on", ">word", "~*", "+@all", "resetchannels")
        with Service(tmp_path, redis_url=redis.url.replace("//", "//plain:word@")) as service:
            assert service.api.send_json("/v1/jobs", COIN, Prefer="wait=60").json()["status"] == "succeeded"
            redis.client.replicaof("127.0.0.1", free_port())
            before = {client["id"] for client in redis.client.client_list()}
            assert service.api.refusal(COIN)["code"] == "unavailable"
            eventually(lambda: before - {client["id"] for client in redis.client.client_list()})
            redis.client.replicaof("no", "one")
            assert service.api.run(**COIN)["attempt"] == 1


def test_a_paused_worker_is_replaced_and_can_publish_nothing_when_it_wakes(victim, undisturbed):
    job, chains = start(victim)
    with victim.paused(chains[0].parent()):
        finished = victim.api.wait(job)
    assert (finished["status"], finished["attempt"]) == ("succeeded", 2)
    eventually(lambda: f'"job": "{job["id"]}", "status": null' in victim.log())
    assert victim.api.now(job) == finished
    assert victim.api.draws(job) == undisturbed
    assert len(attempts_stored(victim, job)) == 1


def test_everything_killed_together_comes_back_whole(tmp_path, undisturbed):
    with Service(tmp_path) as service:
        done = service.api.run(**SLOW)
        assert "Another `stanserve serve`" in stanserve("serve", data_dir=service.data).stderr
        running, _ = start(service)
        waiting = service.api.submit(**SLOW)
        service.stop(signal.SIGKILL)
        service.start()
        for job in (done, running, waiting):
            assert service.api.draws(service.api.wait(job)) == undisturbed
        assert not service.temporary()


@pytest.mark.parametrize(
    ("how", "grace", "starts"), [(signal.SIGTERM, 60, 0), (signal.SIGTERM, 0, 1), (signal.SIGINT, 60, 1)]
)
def test_stopping_lets_a_job_finish_or_hands_it_back_unspent(tmp_path, undisturbed, how, grace, starts):
    with Service(tmp_path, grace=grace) as service:
        job, _ = start(service)
        service.stop(how)
        assert service.process.returncode == 0
        job = service.start().api.wait(job)
        assert (job["attempt"], service.log().count("job.started")) == (1, starts)
        assert service.api.draws(job) == undisturbed


def test_a_job_that_finishes_during_a_long_outage_of_redis_keeps_its_result(tmp_path, stan, undisturbed):
    with (
        Redis(tmp_path, stan.confinement.toolchain.redis_server) as redis,
        Service(tmp_path, redis_url=redis.url) as service,
    ):
        api = service.api
        job, _ = start(service)
        lease = redis.client.zscore("stanserve:leases", job["id"])
        redis.kill()
        for reply in (api.get(job["links"]["self"]), api.send_json("/v1/jobs", COIN), api.get("/readyz")):
            assert (reply.status_code, reply.json()["code"], reply.headers["retry-after"]) == (503, "unavailable", "1")
        assert api.get("/healthz").status_code == 200
        eventually(lambda: any(path.name == "summary.json" for path in service.stored()))
        eventually(lambda: time.time() * 1000 > lease + 1000)
        redis.start()
        job = api.wait(job)
        assert (job["attempt"], api.draws(job)) == (1, undisturbed)
        api.run(**COIN)


def test_a_ticket_taken_by_a_worker_that_dies_is_queued_again(tmp_path, stan):
    with (
        Redis(tmp_path, stan.confinement.toolchain.redis_server) as redis,
        Service(tmp_path, "api", redis_url=redis.url) as front,
    ):
        job = front.api.submit(**COIN)
        assert front.api.get("/readyz").json()["detail"] == "No worker is running."
        assert redis.client.lmove("rq:queue:stanserve", "rq:queue:stanserve:intermediate") == job["id"].encode()
        with Service(tmp_path / "back", "worker", redis_url=redis.url, store_url=front.data / "store"):
            assert front.api.wait(job)["attempt"] == 1


def test_a_short_fault_run_loses_nothing(tmp_path, stan):
    report = fault_run.run(tmp_path, jobs=30, kills=len(fault_run.KINDS), seed=1)
    assert report.faults == []
    assert report.kills.keys() == set(fault_run.KINDS)
