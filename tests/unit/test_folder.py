"""What a folder that serves as the store flushes, and so what survives a power cut."""

import pytest

from stanserve_core.store import backends


@pytest.fixture
def flushed(monkeypatch, tmp_path):
    paths, sync = [], backends.sync

    def recording(path):
        paths.append(str(path.relative_to(tmp_path)).partition("#")[0])
        sync(path)

    monkeypatch.setattr(backends, "sync", recording)
    return paths


def test_every_file_is_flushed_and_then_every_folder_that_may_have_changed(tmp_path, flushed):
    folder = backends.Folder(str(tmp_path))
    folder.put("jobs/a", {"input": b"1"})
    assert flushed == ["jobs/a/input", "jobs/a", "jobs", "."]
    flushed.clear()
    folder.put("jobs/a/token", {"summary": b"2", "logs": b""})
    assert flushed == ["jobs/a/token/summary", "jobs/a/token/logs", "jobs/a/token", "jobs/a"]


def test_results_that_come_before_their_input_flush_the_way_to_them(tmp_path, flushed):
    backends.Folder(str(tmp_path)).put("jobs/a/token", {"summary": b"2"})
    assert flushed == ["jobs/a/token/summary", "jobs/a/token", "jobs/a", "jobs", "."]
