"""CmdStan's own files, cmdstanpy's habits, and the client by itself."""

import csv
import inspect
import io
import json
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import cmdstanpy
import numpy as np
import pandas as pd
import pytest

from harness import COIN, program, target
from stanserve import Client, InvalidData, InvalidRequest, JobFailed
from stanserve.fit import Fit

ROOT = Path(__file__).parents[1]
SHAPED = target(1, [[1, 0, 0], [0.99, 0.1, 0], [0, 0, 3]])


@pytest.fixture(scope="module")
def client(service):
    with Client(service.url) as client:
        yield client


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"thin": 3, "save_warmup": True, "metric": "low_rank"},
        {"metric": "dense_e", "save_warmup": True, "iter_warmup": 151, "thin": 2},
        {"metric": "unit_e", "target_ess": 400},
        {"adapt_engaged": False, "step_size": 0.05, "chains": 1},
        {"algorithm": "fixed_param"},
    ],
)
def test_cmdstans_readers_open_its_format_exactly(api, stan, tmp_path, options):
    import arviz

    job = api.run(**SHAPED, options=options)
    zipfile.ZipFile(io.BytesIO(api.download(job, "draws", format="cmdstan"))).extractall(tmp_path)
    expected, files = np.array(api.draws(job)["x"]), sorted(map(str, tmp_path.glob("*.csv")))
    fit = cmdstanpy.from_output_files(tmp_path)
    assert fit.stan_variable("x").tolist() == np.concatenate(expected).tolist()
    step_sizes = None if options.get("algorithm") == "fixed_param" else fit.step_size.tolist()
    assert step_sizes == api.summary(job)["diagnostics"]["step_sizes"]
    np.testing.assert_allclose(arviz.from_cmdstan(files).posterior["x"], expected, rtol=1e-14)
    summarise = stan.confinement.toolchain.cmdstan / "bin/stansummary"
    subprocess.run([summarise, "-s", "12", "-c", tmp_path / "summary", *files], check=True, capture_output=True)
    means = {row[0]: row[1] for row in csv.reader((tmp_path / "summary").read_text().splitlines()) if len(row) > 1}
    assert float(means["x[3]"]) == pytest.approx(expected[..., 2].mean(), abs=1e-9)


def analysis(sample, folder):
    """A script as a cmdstanpy user writes it."""
    (folder / "inits.json").write_text(json.dumps({"x": [0.1, 0.2, 0.3]}))
    (folder / "metric.json").write_text(json.dumps({"inv_metric": [1, 1, 9]}))
    fit = sample(
        data=SHAPED["data"],
        **{"inits": str(folder / "inits.json"), "inv_metric": str(folder / "metric.json"), "seed": 1, "chains": 2},
        **{"adapt_init_phase": 50, "adapt_metric_window": 30, "adapt_step_size": 60, "save_warmup": True},
        **{"parallel_chains": 2, "refresh": 10, "show_console": False, "show_progress": False, "fixed_param": False},
    )
    return {
        "draws": fit.draws(),
        "with warmup": fit.draws(inc_warmup=True, concat_chains=True),
        "frame": fit.draws_pd(vars=["lp__", "x", "chain__"]),
        "dataset": fit.draws_xr()["x"],
        "step_size": fit.step_size,
        "inv_metric": fit.inv_metric,
        **fit.stan_variables(),
        **fit.method_variables(),
    }, (fit.column_names, fit.metric_type)


@pytest.mark.filterwarnings("ignore")
def test_one_script_runs_under_both_libraries(client, stan, tmp_path, monkeypatch):
    prefix = stan.confinement.toolchain.prefix
    script = 'for each in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$each" >&2; done; env -0'
    base = {"CONDA_PREFIX": str(prefix), "PATH": f"{prefix}/bin:/usr/bin:/bin"}
    for entry in subprocess.run(["bash", "-c", script], env=base, capture_output=True, text=True).stdout.split("\0")[
        :-1
    ]:
        monkeypatch.setenv(*entry.split("=", 1))
    monkeypatch.setenv("CMDSTAN", str(prefix / "bin/cmdstan"))
    (tmp_path / "targets.stan").write_text(program("targets"))
    theirs, their_names = analysis(
        cmdstanpy.CmdStanModel(stan_file=tmp_path / "targets.stan", cpp_options={"O": "0"}).sample, tmp_path
    )
    ours, our_names = analysis(lambda **arguments: client.sample(tmp_path / "targets.stan", **arguments), tmp_path)
    assert our_names == their_names and {k: v.shape for k, v in ours.items()} == {k: v.shape for k, v in theirs.items()}
    assert list(ours["frame"]) == list(theirs["frame"]) and ours["dataset"].dims == theirs["dataset"].dims
    assert ours["frame"]["chain__"].equals(theirs["frame"]["chain__"])
    # The two builds round differently, so their chains agree only at first.
    np.testing.assert_allclose(ours["with warmup"][:5], theirs["with warmup"][:5], rtol=1e-4, atol=1e-6)


def arguments_of(method):
    return [(each.name, each.kind, each.default) for each in inspect.signature(method).parameters.values()]


@pytest.mark.parametrize("name", [name for name in dir(cmdstanpy.CmdStanMCMC) if name[0] != "_" and hasattr(Fit, name)])
def test_what_has_cmdstanpys_name_has_its_arguments(name):
    ours, theirs = getattr(Fit, name), getattr(cmdstanpy.CmdStanMCMC, name)
    assert callable(ours) == callable(theirs)
    if name == "summary":  # Its first argument is our own, so cmdstanpy's go by name.
        assert inspect.signature(theirs).parameters.keys() <= inspect.signature(ours).parameters.keys()
    elif callable(theirs):
        assert arguments_of(ours) == arguments_of(theirs)


def test_cmdstanpys_arguments_have_their_meaning(client, tmp_path):
    defaults = {name: default for name, _, default in arguments_of(cmdstanpy.CmdStanModel.sample)[2:]}
    fit = client.sample(SHAPED["program"], SHAPED["data"], **defaults | {"seed": 1})
    real = fit.to_cmdstanpy()
    pd.testing.assert_frame_equal(fit.draws_pd(["x", "iter__"]), real.draws_pd(["x", "iter__"]))
    assert fit.stan_variable(var="x").tolist() == real.stan_variable(var="x").tolist()
    tenth = np.quantile(real.stan_variable("x")[:, 2], 0.1)
    assert fit.summary(percentiles=(10, 50), sig_figs=3).loc["x[3]", "q10"] == float(f"{tenth:.3g}")
    with pytest.raises(InvalidRequest, match="percentiles="):
        fit.summary((10, 50))
    fit.save_output_files(dir=tmp_path)
    assert len(list(tmp_path.glob("*.csv"))) == 4


def test_the_real_object_holds_the_same_results(client, tmp_path):
    fit = client.sample(SHAPED["program"], SHAPED["data"], seed=1, output_dir=tmp_path)
    real = fit.to_cmdstanpy()
    assert real.draws().tolist() == fit.draws().tolist() and real.inv_metric.tolist() == fit.inv_metric.tolist()
    assert fit.inv_metric.mean(axis=0) == pytest.approx([1, 1, 9], rel=0.4) and "pass every check" in fit.diagnose()
    with pytest.raises(InvalidRequest, match="exists already"):
        fit.save_csvfiles(tmp_path)
    with pytest.raises(InvalidRequest, match="iter_warmup of 175"):
        client.submit(**COIN, adapt_init_phase=100, iter_warmup=150)


def test_a_retried_batchs_fits_come_back_to_life(client):
    frame = pd.DataFrame({0: [0, 1, 1, 0], "a": list("uuvv"), "b": 7})
    batch = client.submit_batch("bernoulli", frame, by=["a", "b"], columns={"x": 0}, timeout=1e-6, seed=1).wait()
    fit = batch.fits()[1]
    with pytest.raises(JobFailed):
        fit.wait()
    batch.retry(timeout=60)
    assert fit.wait().job.labels == {"a": "v", "b": "7"}
    with pytest.raises(InvalidData, match="no column 1"):
        client.submit("bernoulli", frame, columns={"x": 1})


def test_a_label_that_is_another_elements_name_picks_the_labelled_column(client):
    naming = {"dims": {"x": ["place"]}, "coords": {"place": [3, 1, 2]}}
    fit = client.sample(SHAPED["program"], SHAPED["data"], seed=1, **naming)
    x = fit.stan_variable("x")
    assert fit.draws_pd("x[1]").to_dict("list") == {"x[2]": x[:, 1].tolist()}
    assert fit.draws_pd(["x[1]", "x[2]", "x[3]"]).to_numpy().tolist() == x[:, [1, 2, 0]].tolist()
    assert list(fit.draws_pd(["x[2]", "lp__", "x"])) == ["x[3]", "lp__", "x[1]", "x[2]"]


def test_the_client_works_without_the_server_or_anything_of_unix(service, tmp_path):
    own, whole = (
        tomllib.loads(path.read_text())["project"] for path in (ROOT / "client/pyproject.toml", ROOT / "pyproject.toml")
    )
    assert own["version"] == whole["version"]
    # The packages that a computer with only the client has; and Windows lacks two of Python's own modules.
    (packages := tmp_path / "packages").mkdir()
    (packages / "stanserve").symlink_to(ROOT / "client/stanserve")
    (packages / "stanserve_common").symlink_to(ROOT / "common/stanserve_common")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith(("stanserve", "fastapi", "redis", "rq", "scipy", "orjson", "cmdstanpy")):
            (packages / path.name).symlink_to(path)
    script = (
        "import sys; sys.path.append('packages'); sys.modules.update(resource=None, pwd=None); "
        "from stanserve.cli import main; main()"
    )
    (tmp_path / "t.csv").write_text("x,y\n1,2\n2,3\n3,7\n4,8\n5,9\n6,13\n")

    def run(*arguments):
        command = [sys.executable, "-S", "-c", script, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "Converged" in run("fit", "y ~ x", "--data", "t.csv", "--url", service.url).stdout
    assert "Only the client is installed" in run("serve", "--port", "0").stderr
