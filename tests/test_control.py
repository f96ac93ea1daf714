"""Cancelling, deleting, limits on a running job, idempotency and events."""

import asyncio
import json
import resource
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import COIN, ENDLESS, LONG, SHORT, Service, eventually, is_gone, occupy, program

ONCE = {"chains": 1, "iter_warmup": 0, "iter_sampling": 1}


@pytest.fixture(scope="module")
def strict_service(tmp_path_factory, stan):
    limits = {"chain_memory": "300MiB", "max_output": "1MiB", "max_waiting": 3, "max_body": "2MiB", "slots": 1}
    with Service(tmp_path_factory.mktemp("strict"), **limits, job_timeout="1h", max_batch_items=5) as service:
        yield service


def running(service, job):
    eventually(lambda: service.api.now(job)["status"] == "running")
    return eventually(lambda: service.processes("chain"))


def test_cancel_stops_a_running_job_and_keeps_its_logs(service, api):
    job = api.submit(**ENDLESS)
    chains = running(service, job)
    eventually(lambda: api.now(job)["progress"]["fraction"])
    assert api.cancel(job)["status"] == "canceled"
    eventually(lambda: all(map(is_gone, chains)) and not service.temporary())
    eventually(lambda: "(warmup)" in api.logs(job))
    assert api.now(job)["status"] == "canceled"
    assert api.cancel(api.run(**COIN))["status"] == "succeeded"


def test_a_job_stays_queued_while_no_slot_is_free_and_can_be_canceled_there(service, api):
    blocker, _ = occupy(service)
    jobs = [api.submit(**COIN) for _ in range(3)]
    assert api.get(jobs[0]["links"]["self"], headers={"Prefer": "wait=0.5"}).json()["status"] == "queued"
    api.cancel(jobs[0])
    api.cancel(blocker)
    assert [(job["status"], job["attempt"]) for job in map(api.wait, jobs)] == [
        ("canceled", 0),
        *[("succeeded", 1)] * 2,
    ]


def test_a_job_with_many_chains_yields_a_slot_to_the_next(service, api):
    many = api.submit(**COIN, options={"chains": 64, "iter_warmup": 100_000, "iter_sampling": 1})
    eventually(lambda: len(service.processes("chain")) == 2)
    api.run(**COIN)
    assert api.cancel(many)["status"] == "canceled"


@pytest.mark.parametrize("state", ["succeeded", "running"])
def test_delete_removes_everything(service, api, state):
    job = api.run(**COIN) if state == "succeeded" else api.submit(**ENDLESS)
    chains = [] if state == "succeeded" else running(service, job)
    assert api.delete(job["links"]["self"]).status_code == 204
    assert {api.get(link).status_code for name, link in job["links"].items() if name not in ("cancel", "retry")} == {
        404
    }
    eventually(lambda: all(map(is_gone, chains)) and f'"job": "{job["id"]}", "status"' in service.log())
    assert not list((service.data / "store").rglob(job["id"]))
    assert job["id"] not in json.dumps(api.read("/v1/jobs"))


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        (ENDLESS | {"timeout": 2}, "timeout"),
        ({"program": program("moody"), "data": {"mood": 5}}, "out_of_memory"),
        ({"program": program("moody"), "data": {"mood": 9}, "options": ONCE}, "out_of_memory"),
        ({"program": program("moody"), "data": {"mood": 0}, "options": {"chains": 10}}, "output_limit"),
    ],
)
def test_a_limit_ends_the_job_with_its_own_code_and_its_logs(strict_service, request_, code):
    api = strict_service.api
    job = api.wait(api.submit(**request_))
    assert (job["status"], job["error"]["code"], job["attempt"]) == ("failed", code, 1)
    assert "=== chain 1 ===" in api.logs(job) or request_["data"] == {"mood": 9}
    assert not strict_service.processes("chain") and not strict_service.temporary()


def test_a_request_past_a_limit_is_refused(strict_service):
    api = strict_service.api
    assert api.refusal(b" " * (2 * 2**20 + 1))["code"] == "too_large"
    chunked = api.post(
        "/v1/jobs", content=(b" " * 2**16 for _ in range(33)), headers={"Content-Type": "application/json"}
    )
    assert chunked.json()["code"] == "too_large"
    assert api.refusal({"program": "model {}", "includes": {"f": " " * 2**20}})["code"] == "too_large"
    assert api.refusal(COIN | {"items": [{}] * 6}, "batches")["code"] == "too_large"
    assert "3600" in api.refusal(COIN | {"timeout": 3601})["detail"]
    assert not strict_service.temporary()


def test_a_full_queue_refuses_more_and_keeps_nothing_of_them(strict_service):
    api = strict_service.api
    jobs = occupy(strict_service, 1)
    jobs += [api.submit(**COIN) for _ in range(3)]
    reply = api.send_json("/v1/jobs", COIN | {"data": {"n": 0, "x": [], "alpha": 54321}})
    assert (reply.status_code, reply.json()["code"], "retry-after" in reply.headers) == (429, "queue_full", True)
    for job in reversed(jobs):
        api.cancel(job)
    eventually(lambda: not any(b"54321" in content for content in strict_service.contents()))


def test_a_large_body_is_read_apart_and_within_a_memory_limit(tmp_path, stan):
    with Service(tmp_path, request_memory="600MiB") as service:
        x = [1] * 100_000 + [0] * 300_000
        job = service.api.run(model="bernoulli", data={"n": len(x), "x": x}, options=SHORT)
        assert service.api.rows(job)["theta"]["mean"] == pytest.approx(0.25, abs=0.005)
        problem = service.api.refusal({"model": "bernoulli", "data": {"n": 1, "x": [*x, None]}})
        assert (problem["variable"], "x[400001]" in problem["detail"]) == ("x", True)
        assert service.api.refusal(b'{"data": {"x": [' + b"[]," * 10**7 + b"[]]}}")["code"] == "too_large"
        assert not service.temporary()
        long_numbers = b'{"model": "normal", "data": {"n": 2, "x": [%s0]}}' % (b"0.12345678901234567," * 1_600_000)
        assert "has size 1600001" in service.api.wait(service.api.create("jobs", long_numbers))["error"]["detail"]

        # A small request that needs a large stored input is handled apart too.
        x = [round(value, 12) for value in np.random.default_rng(1).normal(size=400_000)]
        job = service.api.run(model="normal", data={"n": len(x), "x": x}, options=SHORT)
        for helper in service.processes("api")[0].children():
            helper.kill()
        eventually(lambda: service.api.get(f"/v1/jobs/{job['id']}/model").is_success)
        assert service.processes("api")[0].children()
        assert service.api.read(job["links"]["request"])["data"]["x"] == x
        predicted = service.api.run(method="generate", fit=job["id"], data={"n": 1, "x": [0]})
        assert "x_rep[1]" in service.api.rows(predicted)


def test_a_failed_job_is_retried_from_its_checkpoint(api):
    job = api.wait(api.submit(**LONG, timeout=1))
    assert job["error"]["code"] == "timeout"
    job = api.post(job["links"]["retry"], params={"timeout": 300}, headers={"Prefer": "wait=60"}).json()
    assert (job["status"], job["attempt"], job["timeout"]) == ("succeeded", 2, 300)
    assert api.logs(job).count("Iteration 75 (warmup)") == 2
    assert api.post(job["links"]["retry"]).json()["code"] == "conflict"


def test_a_queued_prediction_outlives_its_fit(service, api):
    fit = api.run(**COIN)
    with service.paused(*service.processes("consumer")):
        job = api.submit(method="generate", fit=fit["id"])
        assert api.delete(fit["links"]["self"]).status_code == 204
    assert api.wait(job)["status"] == "succeeded"
    eventually(lambda: not (service.data / "store/jobs" / fit["id"]).exists())


def test_retention_removes_ended_work_and_a_full_disk_only_refuses(tmp_path, stan):
    with Service(tmp_path) as service:
        job = service.api.run(**COIN)
        draws = service.api.draws(job)
        service.api.wait(service.api.create("batches", COIN | {"items": [{}]}))
    with Service(tmp_path, min_free_disk="1000TB", awaited="api.started") as service:
        eventually(lambda: "disk is nearly full" in service.log())
        assert service.api.refusal(COIN)["status"] == 507
        assert service.api.get("/readyz").status_code == 503
        assert service.api.draws(job) == draws
    with Service(tmp_path, retention="1s") as service:
        unfinished = service.api.submit(**ENDLESS)
        eventually(lambda: all(unfinished["id"] in str(path) for path in service.stored()))
        assert [listed["id"] for listed in service.api.read("/v1/jobs")["jobs"]] == [unfinished["id"]]
        assert service.api.read("/v1/batches")["batches"] == []


@pytest.mark.parametrize(("kind", "body"), [("jobs", COIN), ("batches", COIN | {"items": [{}, {}]})])
def test_concurrent_retries_with_one_key_make_one(api, kind, body):
    key = str(uuid.uuid4())
    body = body | {"labels": {"key": key}}

    def send(body):
        return api.send_json(f"/v1/{kind}", body, Idempotency_Key=key).json()

    with ThreadPoolExecutor(12) as clients:
        made = list(clients.map(send, [body, dict(reversed(body.items()))] * 6))
    assert len({each["id"] for each in made}) == 1
    assert len(api.read("/v1/jobs", label=f"key={key}")["jobs"]) == len(body.get("items", [1]))
    assert send(body | {"seed": 1})["code"] == "idempotency_conflict"
    api.delete(made[0]["links"]["self"])
    assert api.wait(send(body))["id"] != made[0]["id"]


def test_events_follow_progress_to_the_final_state(api):
    job, seen = api.submit(**ENDLESS), []
    with api.stream("GET", job["links"]["events"]) as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        for line in stream.iter_lines():
            if line.startswith("data: "):
                seen.append(json.loads(line[6:]))
                if len({state["progress"]["fraction"] for state in seen}) == 3:
                    api.cancel(job)
    assert seen[-1]["status"] == "canceled"


def test_a_thousand_long_polls_are_all_answered(service, api):
    job = api.submit(**ENDLESS)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**16), most))
    request = f"GET {job['links']['self']} HTTP/1.1\r\nHost: localhost\r\nPrefer: wait=60\r\nConnection: close\r\n\r\n"

    async def poll_all():
        connections = [await asyncio.open_connection("127.0.0.1", service.settings["port"]) for _ in range(1000)]
        for _, writer in connections:
            writer.write(request.encode())
        replies = [asyncio.create_task(reader.read()) for reader, _ in connections]
        assert not (await asyncio.wait(replies, timeout=1))[0]
        await asyncio.to_thread(api.cancel, job)
        answered = await asyncio.wait_for(asyncio.gather(*replies), 50)
        for _, writer in connections:
            writer.close()
        return answered

    assert sum(b"200 OK" in reply and b'"status":"canceled"' in reply for reply in asyncio.run(poll_all())) == 1000
