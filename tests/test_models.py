"""Submitting programs: errors, builds, and the cache of executables."""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from harness import SHORT, eventually, is_gone
from stanserve_common.problems import StanserveError
from stanserve_core.locks import Lock
from stanserve_core.programs.analysis import analyse
from stanserve_modelling.cores import OneCore
from stanserve_modelling.programs.models import Source
from stanserve_worker.building.executables import Executables
from stanserve_worker.building.setup import build_named_models, remove_superseded


def novel(value=1):
    """A program that no cache has seen."""
    return f"// {uuid.uuid4()}\ngenerated quantities {{ int k = {value}; }}"


@pytest.mark.parametrize(
    ("source", "line", "said"),
    [
        ("parameters { real q; }\nmodel {\n  q ~ nromal(0, 1);\n}", 3, "nromal"),
        ("parameters { real q }\nmodel {}", 1, '";"'),
        ("data { tuple(int, real) t; }\nmodel {\n  target += u;\n}", 3, '"u"'),
        ("data { real x[3]; }\nmodel {\n  real y;\n  y <- fabs(x[1]);\n  y <- missing;\n}", 5, "missing"),
        ("model {\n  real y = fabs(1);\n\n  y = missing;\n}", 4, "missing"),
        ("# old\ndata { real x[3]; }\nmodel {\n  real y\n  y <- 1;\n}", 5, ";"),
        ("data { real x[3]; }\n\n\n\nparameters { real q; real offset; }\nmodel { }", 5, "offset"),
        ("functions {\n#include absent.stan\n}", 2, "`includes`"),
    ],
)
def test_a_mistake_is_reported_at_the_line_that_the_user_wrote(api, source, line, said):
    problem = api.refusal({"program": source}, "models")
    assert (problem["code"], problem["line"]) == ("invalid_program", line), problem
    assert said in problem["detail"] and "column" in problem


def test_a_mistake_in_an_include_names_the_file(api):
    request = {"program": "functions {\n#include lib/f.stan\n}", "includes": {"lib/f.stan": "\nreal f() { return z; }"}}
    problem = api.refusal(request, "models")
    assert (problem["file"], problem["line"], problem["column"]) == ("lib/f.stan", 2, 18)


@pytest.mark.parametrize("name", ["../f.stan", "/f.stan", "a/../../f", "", "f\n", "$(x)", "a"])
def test_an_include_must_have_a_plain_relative_name(api, name):
    problem = api.refusal({"program": "model {}", "includes": {name: "", "a/b": ""}}, "models")
    assert "cannot name an include" in problem["detail"]


def test_an_include_resolves_only_among_the_files_sent(api, tmp_path):
    (tmp_path / "own.stan").write_text("generated quantities { real secret = 1; }")
    for path in (tmp_path / "own.stan", "../" * 20 + str(tmp_path / "own.stan")):
        problem = api.refusal({"program": f'#include "{path}"'}, "models")
        assert problem["code"] == "invalid_program" and "secret" not in problem["detail"]


def test_includes_that_multiply_are_refused_by_their_expanded_size(api):
    includes = {f"f{n}": f"#include f{n + 1}\n#include f{n + 1}\n" for n in range(255)} | {"f255": ""}
    assert api.refusal({"program": "#include f0", "includes": includes}, "models")["code"] == "too_large"
    assert (
        api.refusal({"program": "#include f", "includes": {"f": "#include f"}}, "models")["code"] == "invalid_program"
    )


def test_the_id_follows_the_includes_and_not_the_editor(stan):
    def identity(program, text):
        return analyse(stan.confinement, Source.as_saved(program, {"f": text})).id

    plain = identity("model {\n#include f\n}", "target += 1;")
    assert identity("\ufeffmodel {\r\n#include f\r\n}", "\ufefftarget += 1;") == plain
    assert identity("model {\n#include f\n}", "target += 2;") != plain


def test_a_model_is_built_listed_used_and_deleted(service, api):
    created = api.create("models", {"program": novel("7 / 2")})
    path = f"/v1/models/{created['id']}"
    assert (created["status"], created["outputs"]) == ("building", {"k": {"type": "int", "dimensions": 0}})
    assert "int division" in created["warnings"][0]["message"]
    assert api.get(path, headers={"Prefer": "wait=60"}).json()["status"] == "ready"
    assert api.read("/v1/models")["models"][6]["id"] == created["id"]
    assert api.read("/v1/jobs", model=created["id"])["jobs"] == []

    assert any(created["id"].encode() in content for content in service.contents())
    job = api.submit(model=created["id"], options=SHORT)
    assert api.delete(path).status_code == 204
    assert api.draws(api.wait(job))["k"][0][0] == 3
    assert api.get(path).status_code == 404
    api.delete(job["links"]["self"])
    assert not any(created["id"].encode() in content for content in service.contents())
    assert api.delete("/v1/models/bernoulli").json()["code"] == "conflict"


def test_simultaneous_submissions_cause_one_build(service, api):
    request = {"program": novel(), "options": SHORT}
    with ThreadPoolExecutor(8) as clients:
        jobs = list(clients.map(lambda _: api.submit(**request), range(8)))
    eventually(lambda: any(api.now(job)["phase"] == "building" for job in jobs))
    assert [api.wait(job)["status"] for job in jobs] == ["succeeded"] * 8
    assert service.log().count(jobs[0]["model_id"]) == 1


def test_a_canceled_or_killed_build_leaves_nothing_and_is_done_again(service, api, executables):
    request = {"program": novel(5), "options": SHORT}
    shelf = executables.runtime.folder.with_suffix(".submitted")
    job = api.submit(**request)
    compiler = eventually(lambda: service.processes("compiler"))[0]
    with service.paused(compiler):
        # Other services build on this shelf too, so only this build's folder and files are watched.
        (folder,) = (path for path in shelf.iterdir() if path.name == Path(compiler.cwd()).name)
        assert list(shelf.glob(f"{job['model_id']}*"))
        api.cancel(job)
        eventually(lambda: is_gone(compiler))
    eventually(lambda: not folder.exists() and not list(shelf.glob(f"{job['model_id']}*")))
    assert api.read(f"/v1/models/{job['model_id']}")["status"] == "failed"

    job = api.submit(**request)
    eventually(lambda: service.processes("compiler"))[0].kill()
    job = api.wait(job)
    assert (job["attempt"], api.draws(job)["k"][0][0]) == (2, 5)
    assert api.read(f"/v1/models/{job['model_id']}")["status"] == "ready"


def executables_with(stan, tmp_path, **changes):
    """The real runtime, with an empty shelf of executables."""
    real = build_named_models(stan, print).runtime
    (tmp_path / "runtime").symlink_to(real.folder)
    runtime = replace(real, folder=tmp_path / "runtime")
    return Executables(stan.settings.model_copy(update=changes), stan.confinement, runtime, stan.catalog.values())


def test_superseded_runtimes_go_unless_they_are_held_or_were_used_lately(executables, tmp_path):
    for name in ("now", "old", "held", "recent"):
        for suffix in ("", ".threads", ".named"):
            (tmp_path / f"runtime-{name}{suffix}").mkdir()
    (tmp_path / "runtime-recent.named/abc").touch()
    (tmp_path / "toolchain-old").mkdir()
    current = replace(executables.runtime, folder=tmp_path / "runtime-now")
    with Lock.take(tmp_path / "runtime-held", shared=True, create=False):
        remove_superseded(current)
    assert {path.stem for path in tmp_path.iterdir()} == {
        "runtime-now",
        "runtime-held",
        "runtime-recent",
        "toolchain-old",
    }
    os.utime(tmp_path / "runtime-recent.named/abc", (0, 0))
    remove_superseded(current)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == ["", ".named", ".threads"]


def test_the_cache_evicts_the_least_recently_used_but_never_one_in_use(stan, tmp_path):
    executables = executables_with(stan, tmp_path, cache_size=250)
    models = [analyse(stan.confinement, Source(program=novel())) for _ in range(4)]
    (tmp_path / "runtime.submitted").mkdir()
    for model in models:
        executables.path(model).write_bytes(b"x" * 100)
    with executables.use(models[0], OneCore()):
        for index in (3, 1, 2):
            eventually(lambda index=index: _used_last(executables, models, index))
        executables.tidy()
        assert [executables.path(model).exists() for model in models] == [True, False, True, False]


def _used_last(executables, models, index):
    with executables.use(models[index], OneCore()):
        times = [executables.path(model).stat().st_mtime_ns for model in models]
    return times.count(max(times)) == 1


def test_a_build_that_takes_too_long_fails(stan, tmp_path):
    executables = executables_with(stan, tmp_path, build_timeout=timedelta(seconds=0.01))
    model = analyse(stan.confinement, Source(program=novel()))
    with pytest.raises(StanserveError, match="did not compile within"), executables.use(model, OneCore()):
        pass
    assert [path.suffix for path in (tmp_path / "runtime.submitted").iterdir()] == [".failed"]
