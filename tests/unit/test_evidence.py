"""What a later try is held to, on draws whose truth is known."""

import numpy as np
import pytest
from scipy import signal, stats

from stanserve_common.shapes import Shape
from stanserve_modelling.cores import OneCore
from stanserve_modelling.diagnostics.divergences import locate
from stanserve_modelling.diagnostics.evidence import Evidence
from stanserve_modelling.diagnostics.visits import Visits
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Layout, Variable
from stanserve_worker.methods.sample.state import SamplingState, TryState


def normal(size=3, seed=1, persistence=0.0):
    """Standard normal chains, as [column, chain, draw]."""
    noise = np.random.default_rng(seed).normal(size=(size, 4, 1000))
    noise[:, :, 1:] *= np.sqrt(1 - persistence**2)
    return signal.lfilter([1], [1, -persistence], noise)


def density(z):
    return -0.5 * (z**2).sum(axis=0)


def draws(x, lp, diverged=0):
    variables = [Variable(name=name, role="statistic") for name in ("lp__", "divergent__")]
    variables += [Variable(name=f"x{number}", role="parameter", shape=Shape()) for number in range(len(x))]
    table = np.stack([lp, diverged + 0 * lp, *x]).reshape(len(variables), -1)
    layout = Layout(chains=4, warmup=0, draws=1000, variables=variables)
    return Draws(layout, lambda span: table[span.start : span.stop])


def unreached(earlier, later=None):
    later = later or draws(z := normal(seed=2), density(z))
    found = Evidence(stays=[Visits.of(each, OneCore()) for each in earlier]).unreached(later, OneCore())
    return {(place.name, place.side) for place in found}


def with_stay(chains, during, shift=0, widening=1, drop=0):
    x, lp = (z := normal()).copy(), density(z)
    x[:, chains, during] *= widening
    x[1, chains, during] += shift
    lp[chains, during] -= drop
    return draws(x, lp)


@pytest.mark.parametrize(
    ("chains", "during"), [(0, slice(None)), (slice(None), slice(None)), (2, slice(150)), (3, slice(420, 560))]
)
@pytest.mark.parametrize(("shift", "side"), [(7, "above"), (-7, "below")])
def test_a_stay_in_another_mode_counts_whichever_try_made_it(chains, during, shift, side):
    assert unreached([with_stay(chains, during, shift), with_stay(0, slice(0))]) == {("x1", side)}


def test_a_low_place_counts_only_if_its_width_gives_it_mass():
    assert not unreached([with_stay(0, slice(None), 1e6, drop=30)])
    assert ("x1", "above") in unreached([with_stay(0, slice(None), 1e6, widening=np.exp(10), drop=30)])


def test_a_climb_after_a_short_warmup_does_not_count():
    z = normal()
    z[0] += 300 * np.exp(-np.arange(1000) / 60)
    assert not unreached([draws(z, density(z))])


def test_a_collapsed_scale_counts():
    x, z = np.exp(0.3 * normal()), normal(seed=2)
    x[0, 0] /= 50
    assert unreached([draws(x, density(normal()))], draws(np.exp(0.3 * z), density(z))) == {("x0", "below")}


@pytest.mark.parametrize("shape", [stats.norm, stats.expon, stats.t(4)])
def test_slow_chains_in_a_posterior_of_one_piece_do_not_count(shape):
    def run(seed, persistence):
        z = normal(20, seed, persistence)
        return draws(shape.ppf(stats.norm.cdf(z)), density(z))

    assert not any(unreached([run(seed, 0.99)], run(100 + seed, 0)) for seed in range(5))


def test_a_single_divergence_holds_a_later_try_to_its_tail():
    z, later = normal(), normal(seed=2)
    region = locate(draws(z, density(z), z[2] == np.sort(z[2], axis=None)[60]), OneCore())
    evidence = Evidence(has_divergences=True, divergent_regions=[region])
    assert region.is_guess and not evidence.unreached(draws(later, density(later)), OneCore())
    (place,) = evidence.unreached(draws(later.clip(-2), density(later)), OneCore())
    assert (place.name, place.side) == ("x2", "below")


def test_a_checkpoint_keeps_the_visits_and_may_be_from_before_there_were_any():
    visits = [Visits.of(with_stay(0, slice(None), 7), OneCore())]
    state = SamplingState(current=TryState(chains=[], warmup=None, length=1), visits=visits)
    assert SamplingState.model_validate_json(state.model_dump_json()) == state
    older = state.model_dump_json(exclude={"visits": True, "current": {"older_regions"}})
    assert SamplingState.model_validate_json(older).visits == []
