"""Calls to a listener of the tests' own, checked with the Standard Webhooks library."""

import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from harness import COIN, ENDLESS, Api, Service, eventually

SECRET = "whsec_" + "c3RhbnNlcnZl" * 3


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.calls.append((self.path, body, dict(self.headers)))
        self.send_response(self.server.answers.get(self.path, 204))
        self.send_header("Location", "/elsewhere")
        self.send_header("Set-Cookie", "session=1")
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
