"""The guard, tried with a stand-in program against files, listeners and processes that each test makes."""

import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import COIN, ENDLESS, PROGRAMS, Service, eventually, program
from stanserve_core.toolchain.confinement import Limits

LIMITS = Limits(memory=2**28, file_size=2**20, seconds=30)


@pytest.fixture(scope="module")
def stand_in(stan, tmp_path_factory):
    path = tmp_path_factory.mktemp("stand_in") / "stand_in"
    compiler = stan.confinement.toolchain.prefix / "bin/clang"
    subprocess.run([compiler, "-w", "-fuse-ld=lld", PROGRAMS / "stand_in.c", "-lseccomp", "-o", path], check=True)
    return str(path)


@pytest.fixture
def confined(stan, stand_in, tmp_path):
    def attempt(what, target, readable=(), limits=LIMITS):
        (tmp_path / "own").mkdir(exist_ok=True)
        readable = [stan.confinement.toolchain.prefix / "lib", *readable]
        return stan.confinement.run([stand_in, what, str(target)], tmp_path / "own", limits, readable).output.strip()

    return attempt


@pytest.fixture
def targets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    (folder / "file").write_text("private")
    with ExitStack() as stack:
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        stack.enter_context(socket.create_server(str(folder / "sock"), family=socket.AF_UNIX))
        bystander = stack.enter_context(subprocess.Popen(["sleep", "60"]))
        stack.callback(bystander.kill)
        yield {
            **dict.fromkeys(["read", "write", "empty", "chmod", "remove", "link"], folder / "file"),
            **dict.fromkeys(["signal", "limit"], bystander.pid),
            **dict.fromkeys(["fork", "outlive", "environment"], ""),
            **{"list": folder, "tcp": port, "udp": port, "unix": folder / "sock", "allocate": 2**29, "grow": 2**21},
        }


@pytest.mark.parametrize(
    "what",
    "read list write empty chmod remove link tcp udp unix signal limit fork outlive environment allocate grow".split(),
)
def test_what_works_unconfined_is_refused(confined, stand_in, targets, tmp_path, what):
    assert confined(what, targets[what]) == "refused"
    assert targets["read"].read_text() == "private"
    free = subprocess.run([stand_in, what, str(targets[what])], cwd=tmp_path, capture_output=True, text=True)
    assert free.stdout.strip() == "done"


def test_its_own_folder_is_writable_and_its_inputs_only_readable(confined, targets):
    given = [targets["read"]]
    assert confined("write", "mine") == confined("read", targets["read"], given) == "done"
    assert confined("write", targets["read"], given) == confined("empty", targets["read"], given) == "refused"


def test_time_is_limited(confined):
    with pytest.raises(TimeoutError):
        confined("sleep", "", limits=Limits(2**28, 2**20, 0.1))


def test_real_chains_are_confined_by_default(service, api):
    job = api.submit(**ENDLESS)
    chain = eventually(lambda: service.processes("chain"))[0]
    status = Path(f"/proc/{chain.pid}/status").read_text()
    assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status
    assert chain.environ() == {}
    assert chain.net_connections("all") == []
    api.cancel(job)


@pytest.mark.parametrize("trusted", [False, True])
def test_without_landlock_only_trusted_programs_run(stand_in, tmp_path, trusted):
    request = {"program": program("moody"), "data": {"mood": 0}}
    with Service(tmp_path, wrapper=[stand_in, "without-landlock"], trust_programs=trusted) as service:
        service.api.run(**COIN)
        assert service.api.read("/v1/workers")["workers"][0]["confined"] is False
        if trusted:
            service.api.run(**request)
        else:
            problem = service.api.refusal(request)
            assert "Landlock" in problem["detail"] and "STANSERVE_TRUST_PROGRAMS" in problem["detail"]
