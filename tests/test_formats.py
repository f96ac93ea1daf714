"""What an earlier release stored, as frozen in formats/<version>/, still opens whole."""

import json
import shutil
from pathlib import Path

import pytest

from harness import Redis, Service


def holds(found, expected):
    """Whether a reply has all that it had then. It may have gained fields."""
    if isinstance(expected, dict):
        return all(holds(found[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


@pytest.mark.parametrize("frozen", sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda path: path.name)
def test_stored_work_reads_as_it_did_and_queued_work_runs(stan, tmp_path, frozen):
    expected = json.loads((frozen / "expected.json").read_text())
    shutil.copytree(frozen / "store", tmp_path / "data/store")
    with Redis(tmp_path, stan.confinement.toolchain.redis_server) as redis:
        for line in (frozen / "redis.jsonl").read_text().splitlines():
            redis.client.execute_command(*json.loads(line))
        with Service(tmp_path, redis_url=redis.url) as service:
            api = service.api
            for path, reply in expected["replies"].items():
                assert holds(api.read(path), reply), path
            assert api.wait(api.read(f"/v1/jobs/{expected['queued']}"))["status"] == "succeeded"
            api.run(method="generate", fit=expected["fit"])
            api.run(**api.read(f"/v1/jobs/{expected['fit']}/request") | {"options": {"warm_start": expected["fit"]}})
