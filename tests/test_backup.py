"""A backup of a busy service, restored elsewhere."""

from concurrent.futures import ThreadPoolExecutor

from harness import COIN, SHORT, Service, eventually, program, stanserve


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
