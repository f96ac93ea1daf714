"""Summaries and draws in each format, read back with the tools that users have."""

import io
import json
import subprocess
import warnings

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from harness import COIN, SHORT, program
from stanserve_common.problems import StanserveError
from stanserve_common.shapes import Shape
from stanserve_core.results import parquet_parts
from stanserve_modelling.cores import OneCore
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Layout, Variable
from stanserve_modelling.outputs.naming import Naming
from stanserve_service.results.exports import parquet
from stanserve_worker.chains import failures
from stanserve_worker.chains.output import Reader

with warnings.catch_warnings(action="ignore"):
    import arviz


@pytest.fixture(scope="module")
def fit(api):
    data = api.read("/v1/models/hierarchical_normal")["example"]
    options = {"save_warmup": True, "iter_warmup": 300}
    return api.run(model="hierarchical_normal", data=data, seed=1, options=options)


def table(api, job, part="draws", **query):
    return pd.read_csv(io.BytesIO(api.download(job, part, format="csv", **query)))


def test_arviz_opens_the_netcdf_and_agrees_with_the_summary(api, fit, tmp_path):
    (tmp_path / "fit.nc").write_bytes(api.download(fit, "draws", format="netcdf", warmup=True))
    with arviz.rc_context({"data.load": "eager"}):
        opened = arviz.from_netcdf(tmp_path / "fit.nc")
    assert opened.posterior["theta"].values.tolist() == api.draws(fit)["theta"]
    assert opened.warmup_posterior["theta"].shape == (4, 300, 8)
    assert opened.sample_stats["diverging"].dtype == bool

    theirs, ours = arviz.summary(opened, var_names="theta", round_to="none"), api.rows(fit)
    for school in range(8):
        for name in ("mean", "sd", "mcse_mean", "ess_bulk", "ess_tail", "r_hat"):
            assert ours[f"theta[{school + 1}]"][name] == pytest.approx(theirs[name][f"theta[{school}]"], rel=1e-8)
    assert api.summary(fit)["diagnostics"]["ebfmi"] == pytest.approx(arviz.bfmi(opened), rel=0.01)


def test_stansummary_agrees_with_the_summary(api, fit, stan, tmp_path):
    draws = table(api, fit, variables="mu,tau")
    for chain, rows in draws.groupby(".chain"):
        head = "# stan_version_major = 2\n# model = m\n# method = sample\n#   num_samples = 1000\n#   thin = 1\n"
        (tmp_path / f"{chain}.csv").write_text(head + rows.iloc[:, 3:].to_csv(index=False))
    command = [stan.confinement.toolchain.cmdstan / "bin/stansummary", "-s", "9", "-p", "2.5,50,97.5", "-c", "out"]
    subprocess.run([*command, *sorted(tmp_path.glob("*.csv"))], cwd=tmp_path, check=True, capture_output=True)
    theirs, ours = pd.read_csv(tmp_path / "out", comment="#", index_col="name"), api.rows(fit)
    # stansummary does not interpolate quantiles, or split chains for the MCSE.
    pairs = [("mean", "Mean", 1e-7), ("sd", "StdDev", 1e-7), ("r_hat", "R_hat", 1e-5), ("q50", "50%", 0.01)]
    pairs += [("ess_bulk", "ESS_bulk", 0.01), ("ess_tail", "ESS_tail", 0.02), ("mcse_mean", "MCSE", 0.03)]
    for name in ("mu", "tau", "lp__"):
        for our_name, their_name, tolerance in pairs:
            assert ours[name][our_name] == pytest.approx(theirs[their_name][name], rel=tolerance), our_name


@pytest.mark.parametrize("warmup", [False, True])
def test_csv_parquet_and_json_hold_the_same_numbers(api, fit, warmup):
    csv = table(api, fit, warmup=warmup)
    parquet = pd.read_parquet(io.BytesIO(api.download(fit, "draws", format="parquet", warmup=warmup)))
    pd.testing.assert_frame_equal(csv, parquet, check_dtype=False, check_exact=True)
    length = 1300 if warmup else 1000
    assert csv[".chain"].tolist() == np.repeat([1, 2, 3, 4], length).tolist()
    assert csv[".iteration"].tolist() == list(range(1, length + 1)) * 4
    assert csv[".draw"].tolist() == list(range(1, 4 * length + 1))
    assert csv["theta[3]"].tolist() == np.array(api.draws(fit, warmup=warmup)["theta"])[:, :, 2].ravel().tolist()
    assert csv.get(".warmup", np.zeros(1)).sum() == 1200 * warmup


def test_the_stored_file_is_plain_parquet(service, api, fit):
    (path,) = (path for path in service.stored() if fit["id"] in str(path) and path.suffix == ".parquet")
    kept = pd.read_parquet(path).query("`.iteration` > 0")
    assert kept["tau"].tolist() == np.ravel(api.draws(fit)["tau"]).tolist()


def test_variables_are_chosen_by_name(api, fit):
    assert list(api.draws(fit, variables="tau, mu")) == ["mu", "tau"]
    assert api.draws(fit, variables="theta[2]")["theta[2]"][0][0] == api.draws(fit)["theta"][0][0][1]
    assert "Did you mean theta?" in api.get(fit["links"]["draws"] + "?variables=thetas").json()["detail"]


def test_the_summary_reads_the_same_as_csv_and_as_text(api, fit):
    assert table(api, fit, "summary").to_dict("records") == api.summary(fit)["variables"]
    text = api.download(fit, "summary", format="text").decode()
    (line,) = (line.split() for line in text.splitlines() if line.startswith("tau "))
    tau = api.rows(fit)["tau"]
    assert [float(line[i]) for i in (1, 3, 8, 11)] == pytest.approx(
        [tau[n] for n in ("mean", "sd", "q97.5", "r_hat")], abs=0.006
    )
    assert "total post-warmup draws=4000" in text


def test_the_text_table_does_not_round_small_values_away(api):
    job = api.run(model="bernoulli", data={"n": 0, "x": [], "beta": 1e9, "alpha": 100}, seed=1)
    text = api.download(job, "summary", format="text").decode()
    (line,) = (line.split() for line in text.splitlines() if line.startswith("theta"))
    assert float(line[1]) == pytest.approx(1e-7, rel=0.02)


def test_a_cell_that_is_constant_up_to_rounding_prints_plainly(api):
    job = api.run(program=program("odd"), data={"K": 0}, options=SHORT, seed=1)
    lines = api.download(job, "summary", format="text").decode().splitlines()
    cells = next(line for line in lines if line.startswith("R[3,3]")).split()
    assert (cells[1], *cells[3:9]) == ("1.00", "0.00", *["1.00"] * 5)


def test_a_variable_with_the_name_of_an_axis_is_renamed_in_netcdf(api, tmp_path):
    job = api.run(program=program("odd"), data={"K": 0}, options=SHORT, seed=1)
    (tmp_path / "odd.nc").write_bytes(api.download(job, "draws", format="netcdf"))
    found, draws = arviz.from_netcdf(tmp_path / "odd.nc").posterior, api.draws(job)
    for name in ("a_dim_0__", "a", "a_dim_1", "chain__", "chain___dim_0__", "draw__"):
        assert found[name].values.tolist() == draws[name.removesuffix("__")]


def test_a_job_can_keep_only_its_summary(service, api):
    job = api.run(**COIN, keep_draws=False)
    assert api.rows(job)["theta"]["mean"] > 0
    assert "only its summary" in api.get(job["links"]["draws"]).json()["detail"]
    assert not [path for path in service.stored() if job["id"] in str(path) and path.suffix == ".parquet"]


@given(
    st.lists(st.integers(0, 7), min_size=1, max_size=5),
    st.integers(1, 3),
    st.integers(0, 4),
    st.integers(1, 40),
    st.data(),
)
def test_any_table_survives_being_cut_into_files_and_slabs(tmp_path, monkeypatch, widths, chains, warmup, cells, data):
    monkeypatch.setattr(parquet_parts, "_PART_COLUMNS", data.draw(st.integers(1, 6)))
    monkeypatch.setattr("stanserve_modelling.outputs.draws._TILE_CELLS", data.draw(st.integers(1, 100)))
    variables = [Variable(name=f"v{i}", shape=Shape(sizes=[w]), role="derived") for i, w in enumerate([1, *widths])]
    layout = Layout(chains=chains, warmup=warmup, draws=5, variables=variables)
    values = np.arange(float(layout.rows * layout.width)).reshape(layout.rows, -1)
    kept = [variables[0], *(v for v in variables[1:] if data.draw(st.booleans()))]
    files = dict(parquet_parts.encode(Draws(layout, lambda columns: values.T[columns]), kept, OneCore()))

    read = np.vstack([slab for _, _, slab in parquet_parts.open_stored(files.get).slabs(kept, tmp_path, cells=cells)])
    after_warmup = values.reshape(chains, -1, layout.width)[:, warmup:].reshape(chains * 5, -1)
    np.testing.assert_array_equal(read, after_warmup[:, [c for v in kept for c in layout.spans()[v.name]]])


@given(
    st.lists(st.tuples(st.text(min_size=1), st.booleans()), min_size=1, max_size=20, unique_by=lambda pair: pair[0]),
    st.data(),
)
def test_pyarrow_reads_any_table_from_our_parquet_writer(monkeypatch, named, data):
    monkeypatch.setattr(parquet, "_PAGE_VALUES", data.draw(st.integers(1, 200)))
    rows = data.draw(st.integers(1, 300))
    columns = {name: data.draw(arrays(np.int32 if whole else np.float64, rows)) for name, whole in named}
    read = pq.ParquetFile(io.BytesIO(b"".join(parquet.stream(columns.items(), rows)))).read()
    assert read.column_names == list(columns)
    for found, expected in zip(read.columns, columns.values(), strict=True):
        np.testing.assert_array_equal(found.to_numpy(), expected, strict=True)


def test_a_damaged_stored_file_is_never_served():
    layout = Layout(chains=1, warmup=0, draws=1000, variables=[Variable(name="x", role="derived")])
    values = np.random.default_rng(1).normal(size=(1, 1000))
    ((_, content),) = parquet_parts.encode(Draws(layout, lambda _: values), layout.variables, OneCore())
    with pytest.raises(OSError, match="CRC"):
        parquet_parts.open_stored(lambda _: content[:500] + b"damage" + content[506:]).column("x")


def test_a_fit_of_several_slabs_and_files_keeps_each_value_in_its_place(api):
    """Each replicate is its own observation's estimate, give or take 1e-6, in every draw."""
    count, options = 700, {"chains": 2, "iter_warmup": 0, "iter_sampling": 1600, "algorithm": "fixed_param"}
    data = {"J": count, "y": [0] * count, "sigma": [1e-6] * count}
    inits = [{"mu": 1000 * chain, "tau": 1, "z": list(range(count))} for chain in range(2)]
    job = api.run(model="hierarchical_normal", data=data, variables=["z", "y_rep"], options=options | {"inits": inits})
    read = pd.read_parquet(io.BytesIO(api.download(job, "draws", format="parquet")))
    expected = 1000 * (read[[".chain"]].to_numpy() - 1) + np.arange(count)
    replicates = read.filter(like="y_rep").to_numpy()
    np.testing.assert_allclose(replicates, expected, rtol=0, atol=1e-5)
    assert len(np.unique(replicates, axis=0)) == 3200
    np.testing.assert_array_equal(np.reshape(api.draws(job, variables="y_rep")["y_rep"], (-1, count)), replicates)
    rows = api.rows(job)
    assert [rows[f"y_rep[{j + 1}]"]["mean"] for j in range(count)] == pytest.approx(replicates.mean(axis=0))


@pytest.mark.parametrize(
    ("header", "rows", "said"),
    [
        ("lp__,theta\n", 1, "1 rows, not 2"),
        ("lp__,other\n", 2, "columns"),
        ("", 2, "columns"),
        ("lp__,theta\n", None, "could not be read"),
    ],
)
def test_incomplete_output_is_never_a_result(stan, tmp_path, header, rows, said):
    (tmp_path / "sizes.txt").write_text("theta 1\nlog_lik 0 0\nx_rep 0 0\n")
    (tmp_path / "output.csv").write_text(header)
    if rows:
        (tmp_path / "draws").write_bytes(rows.to_bytes(8, "little") + bytes(16 * rows))
    with pytest.raises(StanserveError, match=said):
        Reader(stan.catalog["bernoulli"], Naming(), tmp_path, stan.settings).draws(
            [tmp_path / "draws"], 2, 0, OneCore()
        )


def test_a_chain_that_cannot_write_its_draws_fails_as_a_full_disk(stan, executables, tmp_path):
    (tmp_path / "output.bin").symlink_to("/dev/full")
    data = {"n": 0, "x": [], "alpha": 1, "beta": 1, "with_log_lik": 0, "with_x_rep": 0}
    (tmp_path / "data.json").write_text(json.dumps(data))
    with executables.use(stan.catalog["bernoulli"], OneCore()) as built:
        done = subprocess.run(
            [built.path, "sample", "data", "file=data.json"],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    error = failures.explain(1, done.returncode, done.stdout.splitlines(), True, stan.settings)
    assert (done.returncode, error.problem.code) == (1, "storage_full")


def assert_selects(api, job, asked, name):
    """The summary, each format of draws and a plot all take `asked` for the one column of this name."""
    row = api.rows(job)[name]
    assert api.read(job["links"]["summary"], variables=asked)["variables"] == [row]
    (values,) = api.draws(job, variables=asked).values()
    assert np.mean(values) == pytest.approx(row["mean"])
    assert table(api, job, variables=asked, labels=True)[row["label"]].mean() == pytest.approx(row["mean"])
    plot = api.get(f"{job['links']['self']}/plots/forest", params={"format": "svg", "variables": asked})
    assert f"<!-- {row['label']} -->" in plot.text


def test_a_formulas_label_selects_its_own_row_whatever_else_it_looks_like(api, tmp_path):
    rng = np.random.default_rng(1)
    columns = {name: rng.normal(size=36).tolist() for name in ("y", "log_lik", "y_mean")}
    columns |= {"b": list("123") * 12, "group_sd": list("01") * 18, "town": list("uvwxyz") * 6}
    columns["g"] = rng.choice(["a", "b c d", "bc d"], 36).tolist()
    formula = "y ~ log_lik + y_mean + b + group_sd + g + (1 | town)"
    job = api.run(formula=formula, table=columns, options=SHORT, variables=["b", "group_sd", "y_mean", "log_lik"])
    for place, label in enumerate(["log_lik", "y_mean", "b[2]", "b[3]", "group_sd[1]", "g[b c d]", "g[bc d]"], 2):
        assert_selects(api, job, label, f"b[{place}]")
    assert_selects(api, job, "b[ 2 ]", "b[4]")
    for part in ("summary", "draws"):
        assert "could be any of" in api.get(job["links"][part], params={"variables": "g[bcd]"}).json()["detail"]
    (tmp_path / "one.nc").write_bytes(api.download(job, "draws", format="netcdf", variables="log_lik"))
    assert list(arviz.from_netcdf(tmp_path / "one.nc").posterior) == ["log_lik"]


def test_numbers_as_coords_select_by_label_and_never_head_another_column(api):
    data = {"J": 3, "y": [28, 8, -3], "sigma": [1, 1, 1]}
    naming = {"dims": {"theta": ["school"]}, "coords": {"school": [3, 1, 2]}}
    job = api.run(model="hierarchical_normal", data=data, options=SHORT, **naming)
    assert_selects(api, job, "theta[1]", "theta[2]")
    assert table(api, job, variables="theta[1]")["theta[2]"].tolist() == table(api, job)["theta[2]"].tolist()


def test_columns_that_share_a_label_are_both_plotted_and_are_chosen_by_name(api):
    data = {"n": 2, "N": 2, "M": 2, "x": [[1, 2], [3, 1]], "y": [[1, 2], [2, 5]], "noise_sd": 1}
    naming = {"dims": {"A": ["to", "from"]}, "coords": {"to": ["a", "a,b"], "from": ["b,c", "c"]}}
    job = api.run(model="linear_regression", data=data, options=SHORT, **naming)
    assert "A[2,2]" in api.get(job["links"]["draws"], params={"variables": "A[a,b,c]"}).json()["detail"]
    plot = api.get(f"{job['links']['self']}/plots/forest", params={"format": "svg", "variables": "A"}).text
    assert "A[a,b,c] (A[1,1])" in plot and "A[a,b,c] (A[2,2])" in plot


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", ["formula", "model"])
def test_arviz_pairs_the_log_likelihood_with_the_observations(api, source, tmp_path):
    x, y = np.random.default_rng(1).normal(size=(2, 30, 1)).tolist()
    if source == "formula":
        columns, name = {"x": np.ravel(x).tolist(), "height": np.ravel(y).tolist()}, "height"
        job = api.run(formula="height ~ x", table=columns, variables=["b", "sigma", "log_lik"])
    else:
        data, name = {"n": 30, "N": 1, "M": 1, "x": x, "y": y}, "y"
        job = api.run(model="linear_regression", data=data, variables=["A", "y_rep", "log_lik"])
    (tmp_path / "fit.nc").write_bytes(api.download(job, "draws", format="netcdf"))
    opened = arviz.from_netcdf(tmp_path / "fit.nc")
    assert opened.log_likelihood[name].dims == opened.posterior_predictive[name].dims
    assert opened.log_likelihood[name].values.reshape(4, -1, 30).tolist() == api.draws(job)["log_lik"]
    normal = stats.norm(np.mean(y), np.std(y))
    assert arviz.loo(opened).elpd_loo == pytest.approx(normal.logpdf(y).sum(), abs=5)
    assert np.ravel(arviz.loo_pit(opened, y=name)) == pytest.approx(normal.cdf(y).ravel(), abs=0.2)
