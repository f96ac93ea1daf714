"""Two APIs and two workers that share only Redis and an S3 server."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import uuid
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import obstore
import pytest
import rattler
from obstore.exceptions import BaseError
from obstore.store import S3Store

from harness import COIN, ENDLESS, Redis, Service, eventually, listens, stanserve

CREDENTIALS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "only-for-this-test"}
SLOW = COIN | {"seed": 1, "options": {"chains": 1, "iter_sampling": 300_000, "thin": 3000}}


def install_seaweedfs(cache):
    async def install():
        records = await rattler.solve(
            ["conda-forge"], ["seaweedfs 4.*"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(
            records, cache / "seaweedfs", cache_dir=cache / "seaweedfs-downloads", show_progress=False
        )

    if not (cache / "seaweedfs/bin/weed").exists():
        asyncio.run(install())
    return cache / "seaweedfs/bin/weed"


class S3:
    def __init__(self, folder, weed):
        with ExitStack() as held:
            ports = [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(8)]
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        self.port, self.folder = ports[0], folder
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
        self.command += [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
        self.command += "-master.telemetry=false -s3.port.iceberg=0 -master.volumeSizeLimitMB=64 -volume.max=30".split()
        self.command += "-master.raftHashicorp -master.electionTimeout=1s -volume.minFreeSpace=0".split()

    def __enter__(self):
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(self.command, cwd=self.folder, env=CREDENTIALS, stdout=quiet, stderr=quiet)
        return self

    def is_writable(self):
        with suppress(BaseError, FileNotFoundError):  # The first write makes the bucket.
            return listens(self.port) and obstore.put(S3Store("fits"), "probe", b"x")

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


def own_cache(folder, runtime):
    """A cache with the toolchain and the shipped models, as an image has, and no submitted program."""
    folder.mkdir()
    for shared in (runtime.toolchain.prefix, runtime.toolchain.launcher, runtime.folder):
        (folder / shared.name).symlink_to(shared)
    named = runtime.folder.with_suffix(".named")
    shutil.copytree(named, folder / named.name)
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory, stan, executables):
    root, toolchain = tmp_path_factory.mktemp("hosts"), stan.confinement.toolchain
    with ExitStack() as stack:
        s3 = stack.enter_context(S3(root, install_seaweedfs(stan.settings.cache_dir)))
        redis = stack.enter_context(Redis(root, toolchain.redis_server))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in (CREDENTIALS | {"AWS_ENDPOINT": s3.url, "AWS_ALLOW_HTTP": "true"}).items():
            patch.setenv(name, value)
        eventually(s3.is_writable, 60)
        # A new SeaweedFS makes one volume, then holds writes for 15 s before it makes the rest.
        eventually(lambda: len(list(root.glob("fits_*.dat"))) > 1, 60)

        def host(name, role):
            cache = own_cache(root / f"{name}-cache", executables.runtime)
            shared = {"redis_url": redis.url, "store_url": "s3://fits/site"}
            return stack.enter_context(Service(root / name, role, cache_dir=cache, slots=1, **shared))

        fronts, backs = [host(f"api{n}", "api") for n in (1, 2)], [host(f"worker{n}", "worker") for n in (1, 2)]
        eventually(lambda: len(fronts[0].api.read("/v1/workers")["workers"]) == 2)
        yield SimpleNamespace(s3=s3, redis=redis, one=fronts[0].api, other=fronts[1].api, workers=backs)


def test_a_program_sent_to_one_api_runs_on_either_worker_and_is_read_from_the_other(site):
    source = f"// {uuid.uuid4()}\ndata {{ int k; }} generated quantities {{ int twice = 2 * k; }}"
    batch = site.one.create("batches", {"program": source, "items": [{"data": {"k": k}} for k in range(6)]})
    assert site.other.wait(batch)["status"] == "succeeded"
    assert [row["mean"] for row in site.other.read(batch["links"]["summary"])["rows"][::2]] == [0, 2, 4, 6, 8, 10]
    assert [worker.log().count(batch["model_id"]) for worker in site.workers] == [1, 1]
    assert site.other.read(f"/v1/models/{batch['model_id']}")["program"] == source
    assert site.other.draws(site.other.read(batch["links"]["jobs"])["jobs"][0])["twice"][3][999] == 10
    assert {(w["slots"], w["stan_version"]) for w in site.other.read("/v1/workers")["workers"]} == {(1, "2.39.0")}

    def kept():
        return [entry["path"] for entry in obstore.list(S3Store("fits"), f"site/batches/{batch['id']}").collect()]

    assert kept()
    site.other.delete(batch["links"]["self"])
    assert kept() == []


def test_a_bucket_holds_only_the_latest_checkpoint_and_all_of_it_is_counted(site):
    before = site.one.read("/v1/usage")["storage"]
    job = site.one.wait(site.one.submit(**ENDLESS, timeout=0.5))
    site.one.post(job["links"]["retry"])
    assert site.one.wait(job)["attempt"] == 2
    kept = obstore.list(S3Store("fits"), f"site/jobs/{job['id']}").collect()
    assert sum("checkpoint" in each["path"] and each["path"].endswith(".json") for each in kept) == 1
    counted, home = site.one.read("/v1/usage")["storage"] - before, f"site/jobs/{job['id']}"
    eventually(lambda: sum(each["size"] for each in obstore.list(S3Store("fits"), home).collect()) == counted)


def test_a_job_waits_out_an_outage_of_the_store(site):
    expected = site.one.draws(site.one.run(**SLOW))
    before = sum(worker.log().count("store.unreachable") for worker in site.workers)
    job = site.one.submit(**SLOW)
    eventually(lambda: any(worker.processes("chain") for worker in site.workers))
    site.s3.process.send_signal(signal.SIGSTOP)
    try:
        assert site.one.refusal(COIN)["code"] == "unavailable"
        eventually(lambda: sum(worker.log().count("store.unreachable") for worker in site.workers) > before, 60)
        assert site.other.now(job)["status"] == "running"
    finally:
        site.s3.process.send_signal(signal.SIGCONT)
    job = site.other.wait(job)
    assert (job["attempt"], site.other.draws(job)) == (1, expected)


def test_a_worker_with_bad_credentials_takes_no_jobs_and_says_why(site, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with Service(tmp_path, "worker", redis_url=site.redis.url, store_url="s3://fits/site") as misled:
        eventually(lambda: any(worker["problem"] for worker in site.one.read("/v1/workers")["workers"]))
        assert site.one.wait(site.one.create("batches", COIN | {"items": [{}] * 6}))["status"] == "succeeded"
        assert "job.started" not in misled.log()


def test_a_backup_of_a_bucket_restores_into_a_folder(site, tmp_path):
    job = site.one.run(**COIN)
    saved = stanserve(
        "backup", tmp_path / "copy", redis_url=site.redis.url, store_url="s3://fits/site", data_dir=tmp_path
    )
    assert saved.returncode == 0, saved.stderr
    assert stanserve("restore", tmp_path / "copy", data_dir=tmp_path / "data").returncode == 0
    with Service(tmp_path) as restored:
        assert restored.api.draws(job) == site.one.draws(job)


def test_a_worker_lost_in_a_batch_costs_nothing(site):
    def means(batch):
        assert site.other.wait(batch)["status"] == "succeeded"
        return [row["mean"] for row in site.other.read(batch["links"]["summary"])["rows"]]

    request = SLOW | {"items": [{}] * 6}
    expected = means(site.one.create("batches", request))
    batch = site.one.create("batches", request)
    eventually(lambda: site.workers[0].processes("chain"))
    site.workers[0].stop(signal.SIGKILL)
    assert means(batch) == expected
    eventually(lambda: len(site.one.read("/v1/workers")["workers"]) == 1)
