"""What the worker decides between segments: the end of warmup, stranded chains, targets, and later tries."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stanserve_common.problems import Notice
from stanserve_common.summary import Try
from stanserve_core.options.sample import SampleOptions
from stanserve_modelling.diagnostics.verdict import Symptoms, Verdict
from stanserve_worker.chains.events import Window
from stanserve_worker.methods.sample import plan, target, tries, warmup

ALL_LEFT_OUT = SampleOptions().left_out()
SLOW = Symptoms(ess=250, r_hat=1.012, gradients=1000)


def window(log_density=0, **changes):
    usual = {"rise": 0, "spread": 1, "log_volume": 0, "gain": 1, "ess": 40, "draws": 50, "rank": 0}
    return Window(log_density=log_density, **usual | changes)


def failed(*codes, changes=None, gradients=1000, **more):
    return Try(changes=changes or {}, reason=None, outcome="not_converged", warnings=codes, gradients=gradients, **more)


def changes(history, symptoms=SLOW, left_out=ALL_LEFT_OUT, **options):
    remedy = tries.next_remedy(SampleOptions(**options), left_out, history, symptoms)
    return remedy and remedy.changes


def test_swings_get_one_longer_run_and_are_then_given_up_with_a_fresh_budget():
    swung, free = replace(SLOW, has_swings=True), [*ALL_LEFT_OUT, "swings"]
    assert "thin" in changes([failed("low_ess")], swung, free)
    longer = [failed("low_ess"), failed("low_ess", changes={"thin": 2})]
    assert changes(longer, swung, free) == changes([failed("swings_unsuited")], swung, free) == {"swings": False}
    assert changes([failed("divergences", divergences=3)], swung, free) == {"swings": False, "adapt_delta": 0.95}
    assert "swings" not in changes([failed("divergences", divergences=3)], swung)
    history = [*longer, failed("low_ess", changes={"swings": False}, gradients=9000)]
    assert tries.remaining_gradients(SampleOptions(), history) == 5 * 9000


@pytest.mark.parametrize("length", warmup.LENGTHS)
def test_a_warmup_that_settles_follows_the_schedule_of_one_that_is_given(length):
    assert warmup.refits(length) == tuple(each for each in warmup.refits(None) if each <= warmup.last_refit(length))


@given(st.integers(1, 10**9))
def test_every_warmup_ends_with_iterations_that_tune_only_the_step(length):
    refits = warmup.refits(length)
    assert list(refits) == sorted(set(refits)) and len(refits) < 60
    assert all(4 <= each < length for each in refits) and (refits or length < 20)


def test_warmup_goes_on_while_any_chain_climbs_improves_or_crawls():
    assert warmup.has_settled([window(), window()])
    for unsettled in ({"rise": 10}, {"gain": 2}, {"ess": 3}, {"gain": float("nan")}):
        assert not warmup.has_settled([window(), window(**unsettled)])


def test_a_chain_is_stranded_only_without_density_mass_and_prospects():
    assert warmup.stranded([window(), window(-300), window(-1e48, rise=1e60), window(-10)], 4) == [1, 2]
    assert warmup.stranded([window(), window(-300, log_volume=299)], 4) == []
    assert warmup.stranded([window(), window(-300, rise=2000)], 4) == []
    assert warmup.stranded([window(200, log_volume=-400), window()], 4) == []


@given(st.integers(1, 10**6), st.integers(1, 5), st.floats(1, 1e5), st.integers(1, 10**6))
def test_a_target_is_checked_only_at_lengths_fixed_in_advance(wanted, thin, ess, most):
    options = SampleOptions(target_ess=wanted, thin=thin, iter_sampling=most)
    lengths = [target.first_length(options)]
    while longer := target.next_length(options, lengths[-1], replace(SLOW, ess=ess)):
        lengths.append(longer)
    assert lengths == sorted(set(lengths)) and lengths[-1] == most and set(lengths) <= set(target._lengths(options))


def test_a_try_draws_on_once_if_chance_explains_the_largest_of_many_r_hats():
    def length(r_hat=1.012, codes=("high_r_hat",), columns=5000, done=1000, **options):
        verdict = Verdict(None, [Notice(code=code, message="") for code in codes], [], Symptoms(2000, r_hat, 1), None)
        return target.length_against_chance(SampleOptions(**options), done, verdict, columns)

    assert length() == 1500
    for case in ({"r_hat": 1.03}, {"codes": ()}, {"codes": ("high_r_hat", "low_ess")}, {"columns": 50}, {"done": 1500}):
        assert length(**case) is None
    assert length(effort=1) is None and length(metric="diag_e") is None


def test_a_target_stops_when_it_is_met_or_hopeless():
    options = SampleOptions(target_ess=500, iter_sampling=10**5)
    assert target.next_length(options, 250, Symptoms(500, 1.005, 1)) is None
    assert target.next_length(options, 250, Symptoms(6, 1.7, 1, has_separate_modes=True)) is None
    assert target.next_length(options, 250, Symptoms(500, 1.02, 1)) == 313


def test_divergences_get_smaller_steps_until_those_stop_helping():
    first = failed("divergences", "low_ess", divergences=200)
    assert changes([first]) == {"adapt_delta": 0.95}
    for count, expected in ((3, {"adapt_delta": 0.99}), (120, None)):
        second = failed("divergences", changes={"adapt_delta": 0.95}, divergences=count)
        assert changes([first, second], adapt_delta=0.95) == expected
    assert changes([first], left_out=["thin", "iter_sampling", "metric"]) is None


def test_slow_mixing_gets_the_remedy_for_its_cause():
    history = [failed("low_ess")]
    assert changes(history) == {"iter_sampling": 3000, "thin": 3}
    assert changes(history, replace(SLOW, treedepth_share=0.9)) == {"max_treedepth": 12}
    assert changes(history, replace(SLOW, ess=7, r_hat=1.6)) == {"metric": "diag_e", "iter_warmup": 1000}
    assert changes(history, replace(SLOW, has_separate_modes=True)) is None
    assert changes(history, effort=1) is None


@given(
    st.sets(st.sampled_from(ALL_LEFT_OUT)),
    st.sampled_from(["divergences", "low_ess", "high_r_hat", "stuck"]),
    st.builds(Symptoms, st.floats(4, 1e4), st.floats(1, 3), st.just(1000), st.floats(0, 1), st.booleans()),
)
def test_a_remedy_changes_only_what_was_left_out(left_out, code, symptoms):
    found = changes([failed(code, divergences=1)], symptoms, left_out) or {}
    assert found.keys() <= left_out and found.get("iter_sampling", 1000) == 1000 * found.get("thin", 1)


@given(st.floats(1e-9, 1e3), st.integers(1, 10**6))
def test_the_integration_time_gives_stan_the_number_of_steps(step_size, steps):
    assert int(plan.integration_time(step_size, steps) / step_size) == steps
