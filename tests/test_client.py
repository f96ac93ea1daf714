"""The Python client and the command line."""

import io
import json
import re
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest

import stanserve as package
from harness import COIN, ENDLESS, PROGRAMS, Service, environment, eventually, free_port, listens, stanserve
from stanserve import (
    Client,
    ConvergenceWarning,
    InvalidData,
    InvalidProgram,
    JobCanceled,
    JobFailed,
    StanWarning,
    Unavailable,
)
from stanserve.fit import Fit
from stanserve.programs import model_fields
from stanserve_common.problems import Notice
from stanserve_core.programs.analysis import analyse
from stanserve_modelling.programs.models import Source

X = [4.9, 5.6, 4.1, 5.2, 6.0]


@pytest.fixture(scope="module")
def client(service):
    with Client(service.url) as client:
        yield client


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_fit_reads_as_in_cmdstanpy(client):
    data = {"n": np.int64(3), "N": 2, "M": 1, "x": pd.DataFrame(np.eye(3, 2)), "y": np.ones((3, 1), np.float32)}
    data |= {"noise_sd": 1, "fit_intercept": 0}
    fit = client.sample("linear_regression", data, seed=1, chains=2, iter_sampling=3000, show_progress=True)
    draws = fit.stan_variable("A")
    assert draws.shape == (6000, 2, 1) and fit.diagnostics.converged
    assert fit.summary().loc["A[2,1]", "mean"] == pytest.approx(draws[:, 1, 0].mean())
    assert fit.draws_pd("A")["A[2,1]"].tolist() == draws[:, 1, 0].tolist()
    assert fit.to_arviz().posterior["A"].values.reshape(draws.shape).tolist() == draws.tolist()
    assert client.fit(fit.id).stan_variable("lp__").shape == (6000,)
    assert fit.generate(variables="y_rep").stan_variable("y_rep").shape == (6000, 3, 1)
    assert fit.evaluate({"n": 1, "x": [[0, 0]], "y": [[0]]}).test_loss == pytest.approx(np.log(2 * np.pi) / 2)


@pytest.mark.filterwarnings("ignore::stanserve.StanWarning")
def test_python_values_of_every_kind_make_the_round_trip(client):
    cube, waves = np.arange(6).reshape(1, 2, 3), np.arange(6).reshape(1, 2, 3) * (1 + 2j)
    data = {
        "a": 1,
        "b": 2,
        "c": 3,
        "ints": cube,
        "matrices": cube * np.nan,
        "rows_of": [((1, 2, 3), pd.Series([4, 5, 6]))],
    }
    data |= {"scalar": 1j, "waves": waves, "grid": [[(1, cube[0, 0], 2j), (2, cube[0, 1], 3j)]]}
    data |= {"deep": [(waves[0, :, 0], [(7, range(3)), (8, range(3))])], "plain": (np.ones((1, 2)), (0.5, (1, 2, 3)))}
    fit = client.sample(PROGRAMS / "shapes.stan", data, chains=1, iter_sampling=2)
    np.testing.assert_array_equal(fit.stan_variable("ints_out")[1], cube, strict=True)
    np.testing.assert_array_equal(fit.stan_variable("waves_out")[1], waves, strict=True)
    assert np.isnan(fit.stan_variable("matrices_out")).all()
    grid = fit.stan_variable("grid_out")
    assert (grid["2"][1].tolist(), grid["3"][1].tolist()) == (cube.tolist(), [[2j, 3j]])
    again = client.sample(PROGRAMS / "shapes.stan", data | {"grid": grid[0]}, chains=1, iter_sampling=2)
    assert again.stan_variable("grid_out").tobytes() == grid.tobytes()


def test_problems_are_typed_exceptions_and_doubts_are_warnings(client, tmp_path):
    (tmp_path / "part.stan").write_text("\nreal f() { return z; }")
    (tmp_path / "m.stan").write_text("functions {\n#include part.stan\n}")
    with pytest.raises(InvalidProgram) as raised:
        client.sample(tmp_path / "m.stan")
    assert (raised.value.problem["file"], raised.value.line) == ("part.stan", 2)
    with pytest.raises(InvalidData, match="x has size 1"):
        client.sample("normal", {"n": 2, "x": [1]})
    with pytest.raises(InvalidData, match="Row b, column x is empty"):
        client.sample("normal", pd.DataFrame({"x": [1, None]}, index=["a", "b"]))
    with pytest.raises(JobFailed, match="timeout"):
        client.sample(**COIN, iter_warmup=10**9, timeout=0.1)
    with pytest.warns(ConvergenceWarning):
        client.sample(**COIN, iter_sampling=10)
    fit = client.submit(**COIN, iter_warmup=10**9)
    fit.cancel()
    with pytest.raises(JobCanceled):
        fit.summary()
    with pytest.raises(Unavailable), Client(f"127.0.0.1:{free_port()}", patience=0) as absent:
        absent.fit("x")


def test_a_table_gives_the_same_draws_as_a_mapping_and_can_be_grouped(client):
    frame = pd.DataFrame({"x": X * 2, "shop": ["a"] * 4 + ["b"] * 6})
    draws = [client.sample("normal", data, seed=1).stan_variable("mu") for data in (frame, {"n": 10, "x": X * 2})]
    assert draws[0].tolist() == draws[1].tolist()
    batch = client.submit_batch("normal", frame, by="shop", inputs={"mu_sd": 1e3}, seed=1, adapt_delta=0.9)
    means = client.batch(batch.id).summary().query("name == 'mu'").set_index("shop")["mean"]
    assert means.to_dict() == pytest.approx(frame.groupby("shop")["x"].mean().to_dict(), abs=0.06)


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("degenerate_approximation", ConvergenceWarning),
        ("high_pareto_k", ConvergenceWarning),
        ("from_a_newer_service", ConvergenceWarning),
        ("unused_data", StanWarning),
        ("new_groups", StanWarning),
        ("prior_only", StanWarning),
        ("prior_sensitive", StanWarning),
    ],
)
def test_every_warning_is_a_doubt_unless_it_only_informs(client, code, kind):
    job = client.sample(**COIN, seed=1).job.model_copy(update={"warnings": [Notice(code=code, message="")]})
    with pytest.warns(StanWarning) as caught:
        Fit(client.transport, client.run, job).wait()
    assert [warning.category for warning in caught] == [kind] and caught[0].filename == __file__


DAYS = pd.to_timedelta([1, 2], "D").as_unit("ns")
DATES = pd.date_range("2026-01-01", periods=2, unit="ns")


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.as_unit("s"),
        DATES,
        DATES.tz_localize("UTC"),
        DATES.to_period("Y"),
        DATES.date,
        DAYS.to_numpy(),
        np.array([1, 2], "timedelta64[M]"),
        list(DAYS),
        list(DATES.to_numpy()),
        pd.Series(DAYS),
        pd.Series(DAYS, dtype="category"),
        pd.Series(DAYS, dtype="duration[ns][pyarrow]"),
        pd.Series(list(DAYS.to_numpy()), dtype=object),
    ],
)
def test_dates_and_durations_are_refused_by_name(client, times):
    frame = pd.DataFrame({"x": times, "other": [1.5, 2]})
    for data in ({"n": 2, "x": times}, {"n": 2, "x": frame}, {"n": 1, "x": [next(iter(times))]}, frame):
        with pytest.raises(InvalidData, match="x holds dates or durations"):
            client.submit("normal", data)
    with pytest.raises(InvalidData, match="x holds dates or durations"):
        client.submit_batch("normal", [{"n": 2, "x": times}])


@pytest.fixture(scope="module")
def houses():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"age": rng.normal(size=200), "size": rng.normal(size=200), "town": ["a", "b"] * 100})
    return frame.assign(price=3 * frame["size"] - frame["age"] + rng.normal(size=200))


HOUSE_COLUMNS = {"x": ["size", "age"], "y": "price"}
NEW_HOUSES = pd.DataFrame({"age": [0, 1], "size": [2, -1]})


def predicts_prices(fit, *arguments, **named):
    predicted = fit.generate(*arguments, **named).stan_variable("y_rep").mean(axis=0)
    return predicted.ravel().tolist() == pytest.approx([6, -4], abs=0.6)


def test_a_new_table_fills_the_inputs_from_the_fits_columns(client, houses, tmp_path):
    fit = client.sample("linear_regression", houses, columns=HOUSE_COLUMNS, seed=1)
    NEW_HOUSES.to_excel(tmp_path / "new.xlsx", index=False)
    assert predicts_prices(fit, NEW_HOUSES) and predicts_prices(fit, tmp_path / "new.xlsx")
    assert predicts_prices(fit, NEW_HOUSES.assign(price=0), variables="y_rep")
    assert predicts_prices(fit, NEW_HOUSES.set_axis(["years", "area"], axis=1), columns={"x": ["area", "years"]})
    as_mapping = {"n": 2, "x": [[2, 0], [-1, 1]], "y": [[6], [-4]]}
    assert fit.evaluate(NEW_HOUSES.assign(price=[6, -4])).test_loss == fit.evaluate(as_mapping).test_loss
    batch = client.submit_batch("linear_regression", houses, by="town", columns=HOUSE_COLUMNS, seed=1)
    assert predicts_prices(batch.fits()[1], NEW_HOUSES)

    with pytest.raises(InvalidData, match="input y, which the fit took from price"):
        fit.evaluate(houses[["age", "size"]])
    with pytest.raises(InvalidData, match="Only y_rep"):
        fit.generate(NEW_HOUSES, variables="log_lik")
    with pytest.raises(InvalidData, match="input x, which the fit took from size, age"):
        fit.generate(houses[["price"]])
    with pytest.raises(InvalidData, match="no column age"):
        fit.generate(houses[["size", "price"]])

    fetched = client.fit(fit.id)
    with pytest.raises(InvalidData, match="`columns=`"):
        fetched.generate(NEW_HOUSES)
    assert predicts_prices(fetched, NEW_HOUSES, columns={"x": ["size", "age"]})


@pytest.mark.filterwarnings("ignore::stanserve.StanWarning")
def test_a_model_says_what_it_predicts_without_changing_its_id_and_earlier_fits_gain_by_it(tmp_path, stan, houses):
    shutil.copytree(PROGRAMS.parents[1] / "stan_models/linear_regression", folder := tmp_path / "models/own")
    notes = (folder / "model.toml").read_text()
    (folder / "model.toml").write_text(re.sub("predicts.*", "", notes))
    with Service(tmp_path / "service", models_dir=folder.parent) as service, Client(service.url) as client:
        fit = client.sample("own", houses, columns=HOUSE_COLUMNS, seed=1)
        with pytest.raises(InvalidData, match="no column for the input y"):
            fit.generate(NEW_HOUSES)
        service.stop()
        (folder / "model.toml").write_text(notes)
        service.start()
        assert client.model("own").id == fit.job.model_id and predicts_prices(fit, NEW_HOUSES)


def test_a_new_table_is_read_for_the_model_that_was_fitted(tmp_path, stan):
    (folder := tmp_path / "models/own").mkdir(parents=True)
    (folder / "model.stan").write_text((PROGRAMS.parents[1] / "stan_models/bernoulli/model.stan").read_text())
    (folder / "model.toml").write_text((PROGRAMS.parents[1] / "stan_models/bernoulli/model.toml").read_text())
    with Service(tmp_path / "service", models_dir=folder.parent) as service, Client(service.url) as client:
        fit = client.sample("own", pd.DataFrame({"heads": [0, 1, 1]}), columns={"x": "heads"}, seed=1)
        service.stop()
        folder.rename(folder.with_name("renamed"))
        (folder.with_name("renamed") / "model.toml").unlink()
        service.start()
        assert fit.generate(pd.DataFrame({"heads": [0, 0]})).stan_variable("x_rep").shape == (4000, 2)


@pytest.mark.parametrize(
    "directive",
    [
        "#include ../common/f.stan ",
        "#include /lib/g.stan\n",
        '#include "a (1) é.stan"',
        "#include <a b.stan>",
        "#include\n  lib/../lib//g.stan ",
        "#include lib/nested.stan ",
        "/* #include absent */ #include ./lib/g.stan // #include absent\n",
        "#include lib/sibling.stan ",
        "#include 'lib/g.stan' ",
        '#include "lib/g.stan"// remark\n',
    ],
)
def test_an_include_is_accepted_exactly_when_stanc_accepts_it(api, stan, tmp_path, directive):
    files = dict.fromkeys(["common/f.stan", "m/lib/g.stan", "m/a (1) é.stan", "m/a b.stan"], "real included;")
    files |= {"m/lib/nested.stan": "#include ../common/f.stan\n", "m/lib/sibling.stan": "#include g.stan\n"}
    files |= {"m/m.stan": f'data {{ {directive} }} model {{ print("#include ../secret "); }}', "secret": "private"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    command = [stan.confinement.toolchain.stanc, "--info", "--include-paths=.", "m.stan"]
    accepted = subprocess.run(command, cwd=tmp_path / "m", capture_output=True).returncode == 0

    fields = model_fields(tmp_path / "m/m.stan")
    assert "private" not in fields["includes"].values()
    if accepted:
        assert list(analyse(stan.confinement, Source(**fields)).inputs) == ["included"]
    else:
        assert "`includes`" in api.refusal(fields, "models")["detail"]


def test_a_restart_in_the_middle_of_a_call_is_invisible(tmp_path, stan):
    with Service(tmp_path) as service, Client(service.url) as client:

        def restart():
            eventually(lambda: service.processes("chain"))
            service.stop()
            service.start()

        (restarter := threading.Thread(target=restart)).start()
        fit = client.sample(**COIN, chains=2, iter_sampling=2_000_000, thin=1000, seed=1)
        restarter.join()
        assert "job.started" in service.log()
        assert [each.id for each in client.jobs()] == [fit.id]


def test_the_client_loads_none_of_the_service():
    script = f"import sys, {package.__name__}; stanserve.Client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pandas", "fastapi", "redis", "pyarrow", "stanserve_service"}.intersection(loaded)


@pytest.fixture
def command(service, tmp_path):
    (tmp_path / "x.csv").write_text("x\n" + "\n".join(map(str, X)))
    return lambda line: stanserve(*line.split(), cwd=tmp_path, url=service.url)


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("fit normal --data x.csv -o iter_sampling=10", 3, "Converged: NO"),
        ("fit normal --data x.csv -o iter_warmup=1e9 --timeout 0.1", 1, "did not finish"),
        ("fit bernoulli --data x.csv", 2, "x[1] is 4.9"),
        ("fit normal --data absent.csv", 2, "absent.csv: No such file"),
        ("fit normal --data x.csv --draws out.xlsx", 2, ".parquet"),
        ("fit normal --data x.csv --set mu_sdd=3 --json", 2, '"code": "invalid_data"'),
        ("models normal", 0, "vari_shape"),
    ],
)
def test_the_exit_code_says_what_happened(command, line, code, said):
    done = command(line)
    assert (done.returncode, said in done.stdout + done.stderr) == (code, True), done.stdout + done.stderr


def test_a_fit_can_be_found_and_shown_again(command):
    made = json.loads(command("fit normal --data x.csv --seed 1 --label by=\x1b[2Jcommand --json").stdout)
    listed = command("jobs --limit 1").stdout
    assert made["job"]["id"] in listed and "\x1b" not in listed
    assert json.loads(command(f"show {made['job']['id']} --json").stdout) == made


def test_the_command_writes_utf_8_whatever_the_systems_encoding(service, tmp_path):
    rows = [f"{n % 5},{('Łódź', '東京')[n % 2]},{n % 3 > 0}" for n in range(30)]
    (tmp_path / "t.csv").write_text("\n".join(["y,città,część", *rows]), "utf-8")

    def run(*arguments, code=0):
        variables = environment(url=service.url) | {"PYTHONIOENCODING": "cp1252"}
        command = [sys.executable, "-m", "stanserve", *arguments]
        done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True)
        assert done.returncode == code, done.stderr
        return (done.stdout + done.stderr).decode()

    assert "città[東京]" in run("fit", "y ~ città", "--data", "t.csv", "--seed", "1", "--label", "to=Łódź")
    assert "to=Łódź" in run("jobs", "--limit", "1")
    assert "część" in run("fit", "y ~ częś", "--data", "t.csv", code=2)
    assert "東京" in run("batch", "y ~ città", "--data", "t.csv", "--by", "część", "--seed", "1")


def test_results_of_the_priors_alone_say_so_and_are_no_failure(client, command, tmp_path):
    (tmp_path / "t.csv").write_text("y,g\n1,a\n3,a\n2,b\n5,b\n")
    done = command("batch y~1 --data t.csv --by g --prior-only --seed 1")
    assert (done.returncode, "prior_only in 2 of 2 items" in done.stderr) == (0, True), done.stderr
    with pytest.warns(StanWarning, match="priors alone") as caught:
        client.batch(done.stderr.split()[1].rstrip(":")).summary()
    assert [warning.category for warning in caught] == [StanWarning]
    assert "succeeded, priors only" in command("jobs --limit 1").stdout


def test_a_batchs_summary_names_the_items_that_are_sensitive_to_a_prior(client):
    x = np.linspace(-1, 1, 40)
    tables = [{"x": x * scale, "y": 5 * x * scale + np.cos(40 * x)} for scale in (1000, 0.3)]
    batch = client.submit_batch("y ~ x", tables, priors={"x": "normal(0, 0.5)"}, seed=1)
    with pytest.warns(
        StanWarning, match="sensitive to a prior in 1 of 2 items: 1. Item 1: .* posterior of x"
    ) as caught:
        batch.summary()
    assert [warning.category for warning in caught] == [StanWarning]


def test_a_predictions_dropped_row_keeps_its_place(client, command, houses, tmp_path):
    fit = client.sample("price ~ size + age", houses, seed=1)
    new = pd.DataFrame({"age": [0, None, 1], "size": [2, 0, -1]}, index=["large", "unknown", "small"])
    with pytest.warns(StanWarning, match="1 of 3 rows"):
        predicted = fit.predict(new, drop_missing=True)
    assert list(predicted.index) == list(new.index) and predicted.loc["unknown"].isna().all()
    assert predicted["mean"].tolist() == pytest.approx([6, np.nan, -4], abs=0.6, nan_ok=True)

    new.to_csv(tmp_path / "new.csv")
    done = command(f"predict {fit.id} --data new.csv --drop-missing")
    means = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("y_mean[")]
    assert (done.returncode, [mean == "NA" for mean in means]) == (0, [False, True, False]), done.stdout


def test_a_batch_reads_a_folder_or_json_lines(command, tmp_path):
    (tmp_path / "sets").mkdir()
    (tmp_path / "sets/a.json").write_text('{"n": 2, "x": [1, 1]}')
    (tmp_path / "sets/b.csv").write_text("x\n0\n0\n")
    (tmp_path / "sets/c.txt").write_text("x\tday\n1\tmon\n", encoding="utf-16")
    pd.DataFrame({"x": [0]}).to_excel(tmp_path / "sets/d.xlsx")
    (tmp_path / "sets/~$d.xlsx").write_text("Excel's lock")
    table = pd.read_csv(io.StringIO(command("batch bernoulli --data sets --seed 1").stdout)).query("name == 'theta'")
    means = {"a.json": 3 / 4, "b.csv": 1 / 4, "c.txt": 2 / 3, "d.xlsx": 1 / 3}
    assert table.set_index("file")["mean"].to_dict() == pytest.approx(means, abs=0.03)

    (tmp_path / "sets.jsonl").write_text('{"x": [1]}\n\n{"data": {"x": []}, "labels": {"k": "short"}}\n')
    done = command("batch bernoulli --data sets.jsonl --set n=1 --json")
    assert (done.returncode, json.loads(done.stdout)["rows"][0]["line"]) == (1, "1")
    assert "short" in done.stderr and "x has size 0" in done.stderr


def test_ctrl_c_cancels_the_job_and_so_does_cancel(service, api, command):
    line = "fit bernoulli --set n=0 --set x=[] -o iter_warmup=1000000000".split()
    options = {"env": environment(url=service.url), "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "stanserve", *line], **options) as process:
        id = process.stderr.readline().split()[1]
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert api.read(f"/v1/jobs/{id}")["status"] == "canceled"
    assert command(f"cancel {api.submit(**ENDLESS)['id']}").stdout.endswith("canceled\n")


def test_with_no_service_a_private_one_is_started_and_removed(tmp_path, stan, monkeypatch):
    if listens(8000):
        pytest.skip("a service is running at the default address")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    done = stanserve(*"fit bernoulli --set n=2 --set x=[0,1] --seed 1 --draws d.csv".split(), cwd=tmp_path)
    assert "Converged: yes" in done.stdout, done.stderr
    assert len(pd.read_csv(tmp_path / "d.csv")) == 4000
    assert list((tmp_path / "tmp").iterdir()) == []
