"""The OpenAPI document, metrics, logs and settings."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness import COIN, Service, eventually, figures, occupy, stanserve


def test_metrics_follow_the_queue_and_the_outcomes(service, api):
    before = figures(api)
    api.run(**COIN)
    api.failure(model="bernoulli", data={"n": 1, "x": []})
    occupy(service)
    eventually(lambda: figures(api)["slots_in_use",] == 2)
    waiting = api.submit(**COIN)
    now = eventually(lambda: (found := figures(api))["oldest_wait_seconds",] > 0 and found)
    assert (now["queue_depth",], now["jobs_running",], now["slots",]) == (1, 2, 2)
    for name in (("jobs_total", "succeeded"), ("job_errors_total", "invalid_data"), ("run_seconds_bucket", "+Inf")):
        assert now[name] - before.get(name, 0) == 1
    created = ("http_requests_total", "POST", "/v1/jobs", "201")
    assert now[created] - before.get(created, 0) == 5
    assert now["disk_free_bytes", "store"] > 0 < now["account_core_seconds_total", "local"]
    api.cancel(waiting)


def test_logs_are_json_and_name_the_job(service, api):
    reply = api.send_json("/v1/jobs", COIN, X_Request_ID="from-the-proxy", Prefer="wait=60")
    job = reply.json()
    eventually(lambda: service.log().count(job["id"]) == 3)
    lines = [json.loads(line) for line in service.log().splitlines() if job["id"] in line]
    assert {(line["event"], line.get("request")) for line in lines} == {
        ("job.accepted", "from-the-proxy"),
        ("job.started", None),
        ("job.ended", None),
    }
    assert reply.headers["x-request-id"] == "from-the-proxy"
    assert api.get("/nowhere", headers={"X-Request-ID": '"} not plain'}).headers["x-request-id"].isalnum()


def test_http_is_spoken_to_the_letter(api):
    job = api.submit(**COIN)
    waited = api.get(job["links"]["self"], headers=[("Prefer", "return=minimal"), ("Prefer", "wait=60")])
    assert waited.json()["status"] == "succeeded"
    assert api.put(job["links"]["self"]).headers["allow"] == "DELETE, GET"
    packed = api.send_json("/v1/jobs", gzip.compress(json.dumps(COIN).encode()), Content_Encoding="gzip")
    assert (packed.status_code, "Content-Encoding" in packed.json()["detail"]) == (415, True)


@pytest.mark.parametrize(("name", "value"), [("slots", "0"), ("retention", "soon"), ("max_body", "big")])
def test_a_bad_setting_is_named(name, value):
    done = stanserve("serve", **{name: value})
    assert (done.returncode, done.stderr.startswith(f"stanserve: STANSERVE_{name.upper()}: ")) == (2, True)


def test_a_port_in_use_is_explained(service, tmp_path):
    done = stanserve("serve", port=service.settings["port"], data_dir=tmp_path)
    assert (done.returncode, "Try another --port" in done.stderr) == (1, True)


def test_every_example_in_the_openapi_document_works(api):
    tried, fit = 0, api.run(formula="y ~ x", table={"x": [1, 2, 3, 4], "y": [2, 3, 7, 8]})
    for path, operations in api.read("/openapi.json")["paths"].items():
        content = operations.get("post", {}).get("requestBody", {}).get("content", {})
        for example in content.get("application/json", {}).get("examples", {}).values():
            id = fit["id"] if path.startswith("/v1/jobs") else "bernoulli"
            reply = api.send_json(path.format(id=id), example["value"], Prefer="wait=60")
            assert reply.is_success and reply.json().get("status", "ready") in ("succeeded", "ready")
            tried += 1
    assert tried >= 6


def test_generated_requests_get_no_fault_and_no_reply_outside_the_schema(tmp_path, stan):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    with Service(tmp_path, job_timeout=2, max_output="5MiB") as service:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
        options = ["--seed=1", "--max-examples=15", f"--checks={checks}", "--phases=examples,fuzzing,stateful"]
        done = subprocess.run(
            [*command, *options, "--generation-database=none"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-6000:]
        assert '"level": "error"' not in service.log()
