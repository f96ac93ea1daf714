"""Starts real services, and talks to them as a client would."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import redis
from prometheus_client.parser import text_string_to_metric_families

PROGRAMS = Path(__file__).parent / "programs"
ENDED = {"succeeded", "failed", "canceled"}
COIN = {"model": "bernoulli", "data": {"n": 10, "x": [0, 1, 0, 0, 0, 0, 0, 0, 0, 1]}}
SHORT = {"chains": 2, "iter_warmup": 100, "iter_sampling": 50}
# A job that runs until it is stopped, and writes next to nothing.
ENDLESS = COIN | {"options": {"iter_warmup": 10**9, "metric": "diag_e"}}

# A few seconds' work, with draws from the start.
LONG = COIN | {"seed": 1, "options": {"chains": 2, "iter_sampling": 4_000_000, "thin": 4000}}


def program(name):
    return (PROGRAMS / f"{name}.stan").read_text()


def heavy_formula(rows=20_000):
    """A request of modest size that takes many seconds to prepare: 480 coefficients, with crossed groups."""
    rng, levels = np.random.default_rng(1), {"y": 2, "f": 480, "a": 2000, "b": 900}
    table = {name: rng.integers(count, size=rows).tolist() for name, count in levels.items()}
    return {"formula": "y ~ factor(f) + (1 | a) + (1 | b)", "family": "bernoulli", "table": table}


def occupy(service, slots=2):
    """Fill the slots with jobs that never get as far as a pause, and return them."""
    jobs = [
        service.api.submit(program=program("moody"), data={"mood": 12}, options={"chains": 1}) for _ in range(slots)
    ]
    eventually(lambda: len(service.processes("chain")) == slots, 120)
    return jobs


def eventually(probe, seconds=30):
    """The first true value of `probe`. The limit only keeps a broken run from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def strict(reply):
    def refuse(token):
        raise AssertionError(f"not strict JSON: {token}")

    return json.loads(reply.content, parse_constant=refuse)


class Api(httpx.Client):
    def __init__(self, url, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        super().__init__(base_url=url, headers=headers, timeout=90, trust_env=False)

    def send_json(self, path, body, **headers):
        content = body if isinstance(body, bytes) else json.dumps(body)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.post(path, content=content, headers={"Content-Type": "application/json", **headers})

    def read(self, path, **query):
        reply = self.get(path, params=query or None)
        assert reply.status_code == 200, reply.text
        return strict(reply)

    def create(self, kind, request):
        reply = self.send_json(f"/v1/{kind}", request)
        assert reply.status_code == 201, reply.text
        return strict(reply)

    def submit(self, **request):
        return self.create("jobs", request)

    def now(self, resource):
        return self.read(resource["links"]["self"])

    def wait(self, resource):
        def ended():
            with suppress(httpx.TransportError):
                reply = self.get(resource["links"]["self"], headers={"Prefer": "wait=10"})
                assert reply.status_code in (200, 503), reply.text
                return reply.json()["status"] in ENDED and strict(reply)

        return eventually(ended, 240)

    def run(self, **request):
        """Seeded, so that no test passes or fails by chance. An extension has its fit's seed."""
        if not request.get("options", {}).get("extend"):
            request.setdefault("seed", 1)
        job = self.wait(self.submit(**request))
        assert job["status"] == "succeeded", job["error"]
        return job

    def refusal(self, request, kind="jobs"):
        reply = self.send_json(f"/v1/{kind}", request)
        assert reply.headers["content-type"] == "application/problem+json", reply.text
        assert strict(reply)["status"] == reply.status_code
        return reply.json()

    def failure(self, **request):
        job = self.wait(self.submit(**request))
        assert job["status"] == "failed"
        return job["error"]

    def problem(self, **request):
        """What a request ends in, whether it is refused or its job fails."""
        reply = self.send_json("/v1/jobs", request)
        found = self.wait(reply.json())["error"] if reply.status_code == 201 else strict(reply)
        assert found and found["status"] < 500, found
        return found

    def cancel(self, resource):
        return self.post(resource["links"]["cancel"]).json()

    def summary(self, job):
        return self.read(job["links"]["summary"])

    def rows(self, job):
        return {row["name"]: row for row in self.summary(job)["variables"]}

    def draws(self, job, **query):
        return self.read(job["links"]["draws"], **query)["draws"]

    def stats(self, job, **query):
        return self.read(job["links"]["draws"], **query)["sample_stats"]

    def download(self, resource, part, **query):
        reply = self.get(resource["links"][part], params=query)
        assert reply.status_code == 200, reply.text
        return reply.content

    def logs(self, job):
        return self.download(job, "logs").decode()


def figures(api):
    """The metrics, by name and label values."""
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {(s.name.removeprefix("stanserve_"), *s.labels.values()): s.value for f in families for s in f.samples}


@contextmanager
def stalled(service, head, key=None):
    """A connection that has sent the start of a request, and neither sends nor reads any more."""
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", service.settings["port"]))
        line, _, rest = head.partition("\r\n")
        rest = rest or "\r\n"
        connection.sendall(f"{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n{rest}".encode())
        yield connection


def labelled(api, job, **query):
    return {row.get("label", row["name"]): row for row in api.read(job["links"]["summary"], **query)["variables"]}


def codes(document):
    return {warning["code"] for warning in document["warnings"]}


def environment(**settings):
    """Only the cache is shared with the developer's own settings."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("STANSERVE_") or k == "STANSERVE_CACHE_DIR"}
    return kept | {f"STANSERVE_{name.upper()}": str(value) for name, value in settings.items()}


def stanserve(*arguments, cwd=None, **settings):
    command = [sys.executable, "-m", "stanserve", *map(str, arguments)]
    return subprocess.run(command, env=environment(**settings), cwd=cwd, capture_output=True, text=True, timeout=240)


class Service:
    """One `stanserve` command, with everything that it starts."""

    def __init__(self, folder, role="serve", wrapper=(), awaited=None, **settings):
        self.folder = Path(folder)
        self.data = self.folder / "data"
        self.role = role
        self.wrapper = wrapper
        self.awaited = awaited or ("is ready" if role == "serve" else f"{role}.started")
        self.settings = {"data_dir": self.data, "port": free_port(), "slots": 2, "grace": 0, **settings}
        self.url = f"http://127.0.0.1:{self.settings['port']}"
        self.api = Api(self.url, str(settings.get("api_keys", "")).split(",")[0])
        self.folder.mkdir(parents=True, exist_ok=True)

    def start(self):
        with (self.folder / "log").open("w") as log:
            command = [*self.wrapper, sys.executable, "-m", "stanserve", self.role]
            self.process = psutil.Popen(command, env=environment(**self.settings), stdout=log, stderr=log)

        def ready():
            assert self.process.poll() is None, self.log()
            return self.awaited in self.log()

        eventually(ready, 60)
        return self

    def log(self):
        return (self.folder / "log").read_text()

    def stop(self, how=signal.SIGINT):
        family = self.family()
        if self.process.poll() is None:
            self.process.send_signal(how)
        self.process.wait(60)
        eventually(lambda: all(map(is_gone, family)))

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.api.close()
        self.stop()

    def family(self):
        with suppress(psutil.NoSuchProcess):
            return self.process.children(recursive=True)
        return []

    def processes(self, kind):
        """Those of a kind: redis, api, pool, consumer (the janitor is one too), chain or compiler."""
        return [process for process in self.family() if _kind(process) == kind]

    def stored(self):
        """Every file in the artifact store that belongs to some record."""
        walked = os.walk(store := self.data / "store")  # Unlike a glob, it allows for folders that go meanwhile.
        return sorted(Path(folder, name) for folder, _, names in walked for name in names if Path(folder) != store)

    def contents(self):
        for path in self.stored():
            with suppress(FileNotFoundError):
                yield path.read_bytes()

    def ledger(self):
        """A connection to its private Redis."""
        return redis.Redis(unix_socket_path=str(self.data / "redis/redis.sock"))

    def temporary(self):
        return list((self.data / "scratch").glob("tmp-*"))

    @contextmanager
    def paused(self, *processes):
        for process in processes:
            process.suspend()
        try:
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()


def _kind(process):
    with suppress(psutil.Error, IndexError):
        words = process.cmdline()
        if words[-1] == "worker":
            return "consumer" if process.parent().cmdline() == words else "pool"
        if words[-1] == "api":
            return "api"
        if "redis-server" in words[0]:
            return "redis"
        if "clang" in words[0]:
            return "compiler"
        if words[1].startswith(("id=", "method=chains")):
            return "chain"
    return None


class Redis:
    """A Redis of the test's own, for services that are given a URL."""

    def __init__(self, folder, executable):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--appendonly", "yes", "--appendfsync", "always"]
        self.client = redis.Redis.from_url(self.url)
        self.command = [executable, *options, "--dir", folder, "--locale-collate", "C"]

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)
        eventually(lambda: listens(self.port))
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.client.close()
        self.kill()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def target(kind, root, setting=0, **more):
    """A request for one of the posteriors of targets.stan. `root` is the Cholesky factor that shapes it."""
    rows = [[float(value) for value in row] for row in root]
    data = {"kind": kind, "n": len(rows), "root": rows, "setting": setting}
    return {"program": program("targets"), "data": data, "seed": 1} | more
