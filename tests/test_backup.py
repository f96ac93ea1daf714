"""A backup of a busy service, restored elsewhere."""

import hashlib
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import COIN, SHORT, Redis, Service, eventually, free_port, program, stanserve

FROZEN = Path(__file__).with_name("formats") / "2"


def results(api, jobs):
    return [(api.draws(api.wait(job)), api.rows(job), api.read(job["links"]["request"])) for job in jobs]


def test_every_result_comes_back_and_waiting_work_goes_on(tmp_path, executables):
    copy, new = tmp_path / "copy", tmp_path / "new"
    with Service(tmp_path / "old") as service:
        api = service.api
        jobs = [api.run(**COIN), api.run(program=program("moody"), data={"mood": 0}, options=SHORT)]
        doomed = [api.run(**COIN, options=SHORT) for _ in range(20)]
        doomed_results = dict(zip((job["id"] for job in doomed), results(api, doomed), strict=True))
        batch = api.create("batches", COIN | {"items": [{}] * 30, "options": {"iter_sampling": 50_000, "thin": 500}})
        jobs += api.read(batch["links"]["jobs"])["jobs"]
        (stray := service.data / "store/jobs/nobodys/notes.txt").parent.mkdir()
        stray.write_text("keep me")
        with ThreadPoolExecutor(1) as thread, service.ledger() as redis:
            saving = thread.submit(stanserve, "backup", copy, data_dir=service.data)
            eventually(lambda: redis.exists("stanserve:backing_up") or saving.done())
            for job in doomed:
                api.delete(job["links"]["self"])
            assert saving.result().returncode == 0, saving.result().stderr
        expected = results(api, jobs)
        eventually(lambda: not any(job["id"] in str(service.stored()) for job in doomed))
        assert "Another `stanserve serve`" in stanserve("restore", copy, data_dir=service.data).stderr
    assert (copy / "unnamed-files.txt").read_text() == "jobs/nobodys/notes.txt\n" and stray.exists()
    assert "jobs of its own" in stanserve("restore", copy, data_dir=service.data).stderr
    assert stanserve("backup", tmp_path / "while-stopped", data_dir=service.data).returncode == 0

    assert stanserve("restore", copy, data_dir=new / "data").returncode == 0
    with Service(new) as restored:
        api = restored.api
        assert results(api, jobs) == expected
        kept = [job for job in doomed if api.get(job["links"]["self"]).is_success]
        assert results(api, kept) == [doomed_results[job["id"]] for job in kept]
        api.run(model=jobs[1]["model_id"], data={"mood": 0}, options=SHORT)

    next(copy.rglob("summary.json")).write_text("{}")
    refused = stanserve("restore", copy, data_dir=tmp_path / "third")
    assert "summary.json is damaged" in refused.stderr and not (tmp_path / "third").exists()


@pytest.fixture
def earlier_backup(tmp_path):
    """What an earlier release stored, laid out as its `backup` did."""
    folder = shutil.copytree(FROZEN, tmp_path / "earlier", ignore=shutil.ignore_patterns("expected.json", "probe"))
    files = filter(Path.is_file, folder.rglob("*"))
    sha256 = {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    (folder / "manifest.json").write_text(json.dumps({"format_version": 2, "sha256": sha256}))
    return folder


def test_a_backup_by_an_earlier_release_restores(tmp_path, executables, earlier_backup):
    expected = json.loads((FROZEN / "expected.json").read_text())
    assert stanserve("restore", earlier_backup, data_dir=tmp_path / "data").returncode == 0
    with Service(tmp_path) as restored:
        api = restored.api
        assert api.wait(api.read(f"/v1/jobs/{expected['queued']}"))["status"] == "succeeded"
        api.run(method="generate", fit=expected["fit"])


@pytest.mark.parametrize("kind", ["ordinary commands only", "client certificates"])
def test_any_redis_that_can_serve_can_be_backed_up(tmp_path, stan, earlier_backup, monkeypatch, kind):
    server = Redis(tmp_path, stan.confinement.toolchain.redis_server)
    url = server.url
    if kind == "ordinary commands only":  # So no SYNC, and no RDB payload, which only some versions can read.
        server.command += "--user default on nopass ~* &* +@all -@admin -@dangerous -dump".split()
    else:
        key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
        request = "req -x509 -newkey ed25519 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1".split()
        openssl = server.command[0].with_name("openssl")
        subprocess.run([openssl, *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
        server.command += ["--tls-port", str(port), "--tls-key-file", key]
        server.command += ["--tls-cert-file", certificate, "--tls-ca-cert-file", certificate]
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        url = f"rediss://127.0.0.1:{port}/3?ssl_certfile={certificate}&ssl_keyfile={key}"
    with server:
        for command, path in (("restore", earlier_backup), ("backup", copy := tmp_path / "copy")):
            done = stanserve(command, path, redis_url=url, data_dir=tmp_path / "data")
            assert done.returncode == 0, done.stderr

    def contents(backup):
        lines = (backup / "redis.jsonl").read_text().splitlines()
        records = {key: sorted(map(str, values)) for _, key, *values in map(json.loads, lines)}
        return records, json.loads((backup / "manifest.json").read_text())["sha256"].keys()

    assert contents(copy) == contents(earlier_backup)
