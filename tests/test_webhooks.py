"""Calls to a listener of the tests' own, checked with the Standard Webhooks library."""

import base64
import json
import signal
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest
from standardwebhooks import Webhook

from harness import COIN, ENDLESS, Api, Redis, Service, eventually, free_port, stanserve
from stanserve_service.http.webhooks import requested_pause

SECRET = "whsec_" + "c3RhbnNlcnZl" * 3


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.calls.append((self.path, body, dict(self.headers)))
        self.send_response(self.server.answers.get(self.path.partition("?")[0], 204))
        self.send_header("Location", "/elsewhere")
        self.send_header("Set-Cookie", "session=1")
        if retry_after := unquote(self.path.partition("?")[2]):
            self.send_header("Retry-After", retry_after)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def listener():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.calls, server.answers, server.host = [], {}, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def hooked(tmp_path_factory, executables, listener):
    folder = tmp_path_factory.mktemp("hooked")
    (folder / "accounts.toml").write_text(f'[team]\nkeys = ["member"]\nwebhook_secret = "{SECRET}"')
    settings = {"accounts": folder / "accounts.toml", "api_keys": "member,loose", "webhook_hosts": listener.host}
    with Service(folder, **settings) as service:
        yield service


def delivery(api, work, **wanted):
    return eventually(lambda: (found := api.now(work)["webhook"]).items() >= wanted.items() and found)


def received(listener, path):
    return [(body, headers) for called, body, headers in listener.calls if called == path]


def test_a_job_and_a_batch_each_call_once_with_ids_and_status_alone(hooked, listener):
    api, url = hooked.api, f"http://{listener.host}/done"
    job = api.submit(**ENDLESS, webhook=url, labels={"client": "private"})
    assert job["webhook"] == {"url": url, "status": "waiting", "attempts": 0, "error": None}
    api.cancel(job)
    delivery(api, job, status="delivered", attempts=1)
    batch = api.create("batches", COIN | {"items": [{}] * 3, "webhook": url})
    delivery(api, batch, status="delivered")
    events = [Webhook(SECRET).verify(*call) for call in received(listener, "/done")]
    assert [(event["type"], event["data"], sorted(event)) for event in events] == [
        ("job.canceled", {"id": job["id"], "status": "canceled"}, ["data", "timestamp", "type"]),
        ("batch.succeeded", {"id": batch["id"], "status": "succeeded"}, ["data", "timestamp", "type"]),
    ]
    assert not any("Cookie" in headers for _, headers in received(listener, "/done"))


def test_a_redirect_is_a_failure_and_the_call_is_repeated_after_a_restart(hooked, listener):
    listener.answers["/moody"] = 307
    with Api(hooked.url, "loose") as api:
        job = api.run(**COIN, webhook=f"http://{listener.host}/moody")
        assert delivery(api, job, attempts=2)["error"] == "The receiver answered 307."
        hooked.stop(signal.SIGKILL)
        del listener.answers["/moody"]
        hooked.start()
        assert delivery(api, job, status="delivered")["attempts"] >= 3
        secret = api.read("/v1/usage")["webhook_secret"]
    calls = received(listener, "/moody")
    assert {Webhook(secret).verify(*call)["type"] for call in calls} == {"job.succeeded"} and secret != SECRET
    assert len({headers["webhook-id"] for _, headers in calls}) == 1 and not received(listener, "/elsewhere")


def ended_with_a_call_to(api, url):
    return api.cancel(api.submit(**ENDLESS, webhook=url))


def next_call(hooked, job):
    """When it is due, in seconds since 1970."""
    with hooked.ledger() as redis:
        due = redis.zscore("stanserve:webhooks:@team", f"job:{job['id']}")
    return due and due / 1000


def test_a_receiver_that_is_gone_is_not_called_again(hooked, listener):
    listener.answers["/gone"] = 410
    job = ended_with_a_call_to(hooked.api, f"http://{listener.host}/gone")
    found = eventually(lambda: (found := hooked.api.now(job)["webhook"])["attempts"] and found)
    assert (found["status"], found["attempts"], found["error"]) == ("failed", 1, "The receiver answered 410.")
    assert next_call(hooked, job) is None


def test_retry_after_is_obeyed_up_to_an_hour_and_repeated_calls_are_spread(hooked, listener):
    listener.answers["/busy"], before = 503, time.time()
    asked = [("3000", 3000)] * 8 + [(formatdate(before + 901, usegmt=True), 900), ("86400", 3600), ("9" * 400, 3600)]
    jobs = [ended_with_a_call_to(hooked.api, f"http://{listener.host}/busy?{quote(text)}") for text, _ in asked]
    for job in jobs:
        eventually(lambda job=job: hooked.api.now(job)["webhook"]["attempts"])
    due, after = [next_call(hooked, job) for job in jobs], time.time()
    for when, (_, seconds) in zip(due, asked, strict=True):
        assert before + seconds <= when <= after + 1.2 * (seconds + 1)
    assert max(due[:8]) > after + 3000, "all were put off by just the time asked"


@pytest.mark.parametrize(
    "text", ["soon", "-5", "nan", "Fri, 31 Dec 1999 23:59:59 GMT", "Fri, 31 Dec 99999 23:59:59 GMT"]
)
def test_a_retry_after_that_is_senseless_or_past_changes_nothing(text):
    assert requested_pause(text) == 0


def test_a_short_secret_is_refused_at_the_start(tmp_path, stan):
    secret = "whsec_" + base64.b64encode(b"s" * 23).decode()
    (file := tmp_path / "accounts.toml").write_text(f'[team]\nkeys = ["member"]\nwebhook_secret = "{secret}"')
    # The copy that an API falls back on may be from a release that allowed it.
    (tmp_path / "accounts.json").write_text(json.dumps({"team": {"keys": ["member"], "webhook_secret": secret}}))
    with Redis(tmp_path, stan.confinement.toolchain.redis_server) as redis:
        for role in ("serve", "api"):
            refused = stanserve(role, accounts=file, data_dir=tmp_path, port=free_port(), redis_url=redis.url)
            assert refused.returncode == 1 and "team.webhook_secret" in refused.stderr, refused.stderr
            assert "at least 24 bytes" in refused.stderr and secret[6:20] not in refused.stderr
            assert "Traceback" not in refused.stderr


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1/x",
        "http://{host}@receiver.invalid/",
        "http://receiver.invalid#{host}",
        "ftp://{host}",
        "{host}",
        "",
    ],
)
def test_a_host_or_port_that_is_not_listed_is_refused(hooked, listener, url):
    assert "webhook" in hooked.api.refusal(COIN | {"webhook": url.format(host=listener.host)})["detail"]
