"""The driver by itself: its draws are CmdStan's, however its work is cut into segments and processes."""

import base64
import json
import os
import subprocess
from itertools import pairwise
from pathlib import Path

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import program, target
from stanserve_core.options.base import Context
from stanserve_core.options.sample import SampleOptions
from stanserve_core.programs.analysis import analyse
from stanserve_modelling.cores import OneCore
from stanserve_modelling.programs.models import Source
from stanserve_worker.chains.events import read_event
from stanserve_worker.chains.segments import Segment
from stanserve_worker.chains.slabs import SlabFile
from stanserve_worker.chains.state import Chain
from stanserve_worker.methods.sample import plan

FROZEN = Path(__file__).with_name("sampler") / "checkpoints.json"
ROOT = np.linalg.cholesky(np.eye(5) + 0.7) * [[0.1], [1], [1], [3], [1]]


@pytest.fixture(scope="module")
def executable(stan, executables):
    model = analyse(stan.confinement, Source(program=program("targets")))
    with executables.use(model, OneCore()) as built:
        yield model, built.path


def drive(path, folder, segments):
    """Run segments in one process, and return its exit status and its last event."""
    reading, writing = os.pipe()
    command = [path, "method=chains", "seed=0", "file=data.json", f"events={writing}", "parts=1"]
    lines = b"".join(orjson.dumps(segment) + b"\n" for segment in segments)
    done = subprocess.run(command, input=lines, cwd=folder, pass_fds=[writing], stdout=subprocess.DEVNULL)
    os.close(writing)
    with os.fdopen(reading, "rb") as events:
        return done.returncode, [None, *map(read_event, events)][-1]


def columns(folder, name, options):
    names = (folder / "output.csv").read_text().rstrip().split(",")
    rows = sum(options.saved_rows(options.iter_warmup, options.iter_sampling))
    return dict(zip(names, np.hstack(list(SlabFile(folder / name, len(names), rows).slabs())).tolist(), strict=True))


def segments(model, folder, options, seed, cuts):
    chain, length = Chain(number=2), options.iter_warmup + options.iter_sampling
    own = plan.chain_settings(options, seed, chain, options.iter_warmup)
    start = plan.chain_start(options, model, chain, folder)
    ends = sorted({*(int(cut * length) for cut in cuts), length})
    files = ("state", "state", "draws")
    return [Segment(own, None if n else start, *files, end, 2**60, 1e9, 1, not n) for n, end in enumerate(ends)]


def in_segments(executable, folder, options, seed, cuts):
    model, path = executable
    (folder / "draws").unlink(missing_ok=True)
    planned = segments(model, folder, options, seed, cuts)
    for first, last in pairwise([0, len(planned) // 2, len(planned)]):
        status, event = drive(path, folder, planned[first:last])
        assert status == 0
    return columns(folder, "draws", options), event


def by_cmdstan(path, folder, options, seed):
    arguments = f"id=2 random seed={seed} data file=data.json init={options.inits} sample thin={options.thin}"
    arguments += f" num_samples={options.iter_sampling} num_warmup={options.iter_warmup}"
    arguments += f" save_warmup={options.save_warmup:d} adapt engaged={options.adapt_engaged:d}"
    if options.adapt_engaged:
        arguments += " delta={} init_buffer={} window={} term_buffer={}".format(options.adapt_delta, *options.windows)
    if options.algorithm == "fixed_param":
        arguments += " algorithm=fixed_param"
    else:
        time = plan.integration_time(options.step_size, options.num_steps or 0)
        engine = f"static int_time={time!r}" if time else f"nuts max_depth={options.max_treedepth}"
        arguments += f" algorithm=hmc engine={engine} metric={options.metric} stepsize={options.step_size!r}"
    if options.inv_metric:
        (folder / "metric.json").write_text(json.dumps({"inv_metric": options.inv_metric}))
        arguments += " metric_file=metric.json"
    subprocess.run([path, *arguments.split()], cwd=folder, check=True, capture_output=True)
    return columns(folder, "output.bin", options)


def prepared(stan, model, folder, kind, given):
    (folder / "data.json").write_text(json.dumps(target(kind, ROOT, 2)["data"]))
    return SampleOptions(chains=2, **given).resolve(Context(model, stan.settings, None, True, None, None))


lengths = {"iter_sampling": st.integers(1, 60), "thin": st.integers(1, 4), "inits": st.sampled_from([0, 0.5])}
moving = lengths | {"iter_warmup": st.integers(1, 260), "save_warmup": st.booleans(), "step_size": st.floats(0.01, 1)}
stans = moving | {"metric": st.sampled_from(["diag_e", "dense_e", "unit_e"])}
tunings = st.sampled_from([{}, {"adapt_delta": 0.6}, {"adapt_engaged": False}])
windows = dict.fromkeys(("adapt_init_phase", "adapt_metric_window", "adapt_step_size"), st.integers(3, 30))
windows["iter_warmup"] = st.integers(90, 200)
given_metrics = st.sampled_from([[0.5, 1, 2, 3, 4], (ROOT @ ROOT.T).round(6).tolist()])
seeds, cut_lists = st.integers(0, 2**32 - 1), st.lists(st.floats(0, 1), max_size=8)
stans_options = st.tuples(
    st.fixed_dictionaries(stans | {"max_treedepth": st.integers(1, 8)})
    | st.fixed_dictionaries(moving | {"inv_metric": given_metrics}),
    tunings,
).map(lambda parts: parts[0] | parts[1]) | st.fixed_dictionaries(moving | windows)


@settings(max_examples=60)
@given(stans_options, st.sampled_from([1, 3, 6]), seeds, cut_lists)
def test_stans_nuts_gives_cmdstans_draws(stan, executable, tmp_path, given, kind, seed, cuts):
    options = prepared(stan, executable[0], tmp_path, kind, given)
    assert in_segments(executable, tmp_path, options, seed, cuts)[0] == by_cmdstan(
        executable[1], tmp_path, options, seed
    )


@settings(max_examples=40)
@given(st.fixed_dictionaries(stans | {"num_steps": st.integers(1, 4)}), tunings, seeds, cut_lists)
def test_static_hmc_gives_cmdstans_draws(stan, executable, tmp_path, given, tuning, seed, cuts):
    options = prepared(stan, executable[0], tmp_path, 1, given | tuning | {"algorithm": "hmc"})
    ours, event = in_segments(executable, tmp_path, options, seed, cuts)
    assert sum(ours.pop("divergent__")[-options.saved_rows(0, options.iter_sampling)[0] :]) <= event.divergences
    assert ours == by_cmdstan(executable[1], tmp_path, options, seed)


@settings(max_examples=5)
@given(st.fixed_dictionaries(lengths), seeds, cut_lists)
def test_fixed_param_gives_cmdstans_draws(stan, executable, tmp_path, given, seed, cuts):
    options = prepared(stan, executable[0], tmp_path, 1, given | {"algorithm": "fixed_param"})
    assert in_segments(executable, tmp_path, options, seed, cuts)[0] == by_cmdstan(
        executable[1], tmp_path, options, seed
    )


@settings(max_examples=40)
@given(
    st.fixed_dictionaries(moving | {"metric": st.sampled_from(["auto", "low_rank"])}),
    st.sampled_from([1, 3, 6]),
    seeds,
    cut_lists,
)
def test_our_own_sampler_gives_the_same_in_any_segments(stan, executable, tmp_path, given, kind, seed, cuts):
    options = prepared(stan, executable[0], tmp_path, kind, given)
    (whole, report), (cut, cut_report) = (in_segments(executable, tmp_path, options, seed, each) for each in ([], cuts))
    counts = {"gradients", "divergences", "rough", "step_size"}
    assert (cut, cut_report.model_dump(include=counts)) == (whole, report.model_dump(include=counts))


@settings(max_examples=25)
@given(st.data())
def test_a_checkpoint_that_is_cut_short_or_misnamed_is_refused(stan, executable, tmp_path, data):
    options = prepared(stan, executable[0], tmp_path, 1, {"iter_warmup": 100})
    first, second = segments(executable[0], tmp_path, options, 1, [0.05])
    drive(executable[1], tmp_path, [first])
    saved = (tmp_path / "state").read_bytes()
    short = saved[: data.draw(st.integers(0, len(saved) - 1))]
    (tmp_path / "state").write_bytes(data.draw(st.sampled_from([short, saved.replace(b"scales", b"scaled")])))
    assert drive(executable[1], tmp_path, [second]) == (1, None)


@pytest.mark.parametrize("frozen", json.loads(FROZEN.read_text()), ids=lambda frozen: frozen["name"])
def test_a_chain_goes_on_from_a_frozen_checkpoint_as_it_did_then(executable, tmp_path, frozen):
    """If a change is meant to fail this, raise SAMPLER_VERSION. Another processor may round differently."""
    (tmp_path / "data.json").write_text(json.dumps(frozen["data"]))
    (tmp_path / "state").write_bytes(base64.b64decode(frozen["checkpoint"]))
    frozen["segment"]["chain"]["sampler"] |= {"may_lengthen_step": True, "may_swing": False}
    status, event = drive(executable[1], tmp_path, [frozen["segment"]])
    assert status == 0
    assert np.fromfile(tmp_path / "draws")[1:].tolist() == pytest.approx(frozen["draws"], rel=1e-6)
    assert event.model_dump(include=set(frozen["counts"])) == pytest.approx(frozen["counts"], rel=1e-6, nan_ok=True)
