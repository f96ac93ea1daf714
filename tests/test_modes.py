"""A fit does not pass with a mode missing, and says where a mean cannot be trusted."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import calibration
from harness import codes, program, target
from stanserve_worker.building.runtime import SAMPLER_SOURCES, Runtime

OBLIQUE = np.random.default_rng(1).normal(0, 9, 10)


def two_modes(here, there, weight=0.5, widths=(1, 1), trouble=0):
    data = {"size": len(here), "here": here, "there": there, "weight_there": weight, "trouble": trouble}
    return {"program": program("far_mode"), "data": data | {"width_here": widths[0], "width_there": widths[1]}}


def message(job, code):
    return next(warning["message"] for warning in job["warnings"] if warning["code"] == code)


def test_the_survey_finds_modes_of_real_mass_and_no_others(stan, tmp_path):
    source, seeds = Path(__file__).with_name("sampler") / "survey.cpp", 5
    compiler, *flags = Runtime.locate(stan.confinement.toolchain, "native").compiler()
    linking = ["-fuse-ld=lld", "-no-pie", "-static-libstdc++", "-static-libgcc", "-o", tmp_path / "survey"]
    subprocess.run([compiler, f"-I{SAMPLER_SOURCES}", *flags, "-O1", source, *linking], check=True, env={})
    lines = subprocess.check_output([tmp_path / "survey", str(seeds)], text=True).splitlines()
    assert len(lines) > 20
    for name, *numbers in map(str.split, lines):
        truth, found, share, gradients = map(float, numbers)
        may_miss = name in ("beside_a_funnel", "ten_oblique_and_narrower")  # In 3 and 5 seeds of 100.
        assert found >= seeds - may_miss if truth else found == 0, name
        assert share <= 1.05 * truth and gradients < 1500, name


@pytest.mark.parametrize(
    "request_",
    [
        two_modes([-3.5], [5.5]),
        two_modes([0] * 10, [9] * 10, weight=0.2, widths=(1, 0.6)),
        # No start leads to these, which fill a two-thousandth of the directions, or far less.
        two_modes([0] * 10, OBLIQUE.tolist(), widths=(1, 0.5)),
        two_modes([0] * 10, (30 * OBLIQUE).tolist(), weight=0.1, widths=(1, 0.05)),
        two_modes([0] * 10, [0] * 9 + [0.012], widths=(0.001, 0.001)),
    ],
)
def test_no_seed_passes_with_a_mode_missing(api, request_):
    jobs = calibration.run_batch(api, request_ | {"seed": 1}, [{}] * 12)
    assert [job["converged"] for job in jobs] == [False] * 12


def test_the_warning_says_where_the_mode_is_and_holds_for_extensions(api):
    request = two_modes([0, 0], [0, 40], weight=0.3)
    job = api.run(**request, seed=1, options={"save_warmup": True, "thin": 2, "iter_sampling": 2000})
    for _ in range(2):
        found = api.summary(job)["diagnostics"]
        (place,) = found["unreached"]
        assert job["converged"] is False and codes(job) == {"unreached_region"} and len(found["tries"]) == 1
        assert (place["name"], place["side"]) == ("x[2]", "above") and place["mass"] == pytest.approx(0.3, abs=0.03)
        assert "x[2] is near 40" in message(job, "unreached_region")
        job = api.run(program=request["program"], options={"extend": job["id"], "iter_sampling": 10})


@pytest.mark.parametrize(("there", "weight"), [(40, 0.001), (2.5, 0.5)])
def test_a_mode_that_is_negligible_or_visited_lets_the_fit_pass(api, there, weight):
    job = api.run(**two_modes([0], [there], weight), seed=1)
    assert job["converged"] and not job["warnings"]


@pytest.mark.parametrize("trouble", [1, 2, 3, 5])
def test_trouble_far_away_neither_shows_nor_stops_the_search(api, trouble):
    calm, job = (api.run(**two_modes([0], [0], trouble=each), seed=1) for each in (0, trouble))
    assert job["converged"] and not job["warnings"] and "far" not in api.logs(job)
    assert api.draws(job) == api.draws(calm)


def test_an_endless_loop_far_away_costs_the_verdict_but_not_the_draws(api):
    job = api.run(**two_modes([0], [0], trouble=4), seed=1, timeout=3)
    assert job["converged"] is False and codes(job) == {"search_incomplete"}
    assert len(api.summary(job)["diagnostics"]["tries"]) == 1
    assert api.draws(job) == api.draws(api.run(**two_modes([0], [0]), seed=1))


@pytest.mark.parametrize(("second", "other_code"), [([9, -3], "high_r_hat"), ([-3, 9], "unreached_region")])
def test_label_switching_is_named_whether_or_not_a_chain_found_the_other_order(api, second, other_code):
    options = {"chains": 2, "inits": [{"x": [-3, 9]}, {"x": second}]}
    job = api.run(**two_modes([-3, 9], [9, -3]), seed=1, options=options)
    assert job["converged"] is False and codes(job) >= {"label_switching", other_code}
    assert "`ordered`" in message(job, "label_switching")


def test_the_mean_of_a_cauchy_is_marked(api):
    job = api.run(**target(2, np.eye(1), 1, seed=1))
    assert "x[1]" in message(job, "heavy_tail")
    rows = api.rows(job)
    assert rows["x[1]"]["pareto_k"] > 0.7 and "pareto_k" not in rows["lp__"]
    assert "heavy tail (k=" in api.get(job["links"]["summary"], params={"format": "text"}).text


def test_effects_that_round_to_their_mean_are_no_mode(api):
    """Where tau is 1e-15, a multiplier's effects all equal mu, and the computed density is far above the true one."""
    y = np.random.default_rng(1).normal(3, 1.3, 300)
    job = api.run(program=program("multiplied"), data={"J": len(y), "y": y.tolist()}, seed=1)
    assert job["converged"] and not job["warnings"]
