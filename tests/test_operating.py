"""The OpenAPI document, metrics, logs and settings."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import COIN, ENDLESS, Service, eventually, stanserve


def figures(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {(s.name.removeprefix("stanserve_"), *s.labels.values()): s.value for f in families for s in f.samples}


def test_metrics_follow_the_queue_and_the_outcomes(service, api):
    before = figures(api)
    api.run(**COIN)
    api.failure(model="bernoulli", data={"n": 1, "x": []})
    blocker = api.submit(**ENDLESS)
    eventually(lambda: figures(api)["slots_in_use",] == 2)
    waiting = api.submit(**COIN)
    now = eventually(lambda: (found := figures(api))["oldest_wait_seconds",] > 0 and found)
    assert (now["queue_depth",], now["jobs_running",], now["slots",]) == (1, 1, 2)
    for name in (("jobs_total", "succeeded"), ("job_errors_total", "invalid_data"), ("run_seconds_bucket", "+Inf")):
        assert now[name] - before.get(name, 0) == 1
    api.cancel(waiting)
    api.cancel(blocker)


def test_logs_are_json_and_name_the_job(service, api):
    job = api.run(**COIN)
    eventually(lambda: service.log().count(job["id"]) == 2)
    lines = [json.loads(line) for line in service.log().splitlines() if job["id"] in line]
    assert [line["event"] for line in lines] == ["job.started", "job.ended"]


@pytest.mark.parametrize(("name", "value"), [("slots", "0"), ("retention", "soon"), ("max_body", "big")])
def test_a_bad_setting_is_named(name, value):
    done = stanserve("serve", **{name: value})
    assert (done.returncode, done.stderr.startswith(f"stanserve: STANSERVE_{name.upper()}: ")) == (2, True)


def test_a_port_in_use_is_explained(service, tmp_path):
    done = stanserve("serve", port=service.settings["port"], data_dir=tmp_path)
    assert (done.returncode, "Try another --port" in done.stderr) == (1, True)


def test_every_example_in_the_openapi_document_works(api):
    tried = 0
    for path, operations in api.read("/openapi.json")["paths"].items():
        content = operations.get("post", {}).get("requestBody", {}).get("content", {})
        for example in content.get("application/json", {}).get("examples", {}).values():
            reply = api.send_json(path, example["value"], Prefer="wait=60")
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
