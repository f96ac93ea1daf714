"""The verdict, on draws whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from stanserve_modelling.cores import OneCore
from stanserve_modelling.diagnostics.columns import reported, summarise
from stanserve_modelling.diagnostics.evidence import Evidence
from stanserve_modelling.diagnostics.verdict import ChainReport, Run, Transitions, assess
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Layout, Variable

NORMAL = np.random.default_rng(1).normal(size=(4, 1000))
NUTS = Run("nuts", adapt_delta=0.8, max_treedepth=10)
CLEAN = ChainReport(gradients=7000, ebfmi=1, step_size=0.9)
NOTHING = Evidence()


def judge(x=NORMAL, run=NUTS, earlier=NOTHING, **last_chain):
    variables = [Variable(name=name, role="statistic") for name in ("lp__", "divergent__")]
    variables.append(Variable(name="x", role="parameter", degrees_of_freedom=1))
    diverged = np.arange(x.size).reshape(x.shape) >= x.size - last_chain.get("divergences", 0)
    table = np.stack([-0.5 * NORMAL**2, diverged, x]).reshape(3, -1)
    draws = Draws(Layout(chains=4, warmup=0, draws=1000, variables=variables), lambda s: table[s.start : s.stop])
    transitions = Transitions([CLEAN] * 3 + [replace(CLEAN, **last_chain)], x.size)
    return assess(draws, summarise(draws, reported(variables), OneCore()), transitions, earlier, run, OneCore())


@pytest.mark.parametrize(
    ("changes", "failures"),
    [
        ({}, []),
        ({"divergences": 1}, ["divergences"]),
        ({"ebfmi": 0.29}, ["low_ebfmi"]),
        ({"rough": 1}, []),
        ({"rough": 1, "earlier": Evidence(has_divergences=True)}, ["divergences"]),
        ({"run": replace(NUTS, target_ess=10_000)}, ["low_ess"]),
        ({"x": NORMAL * [[1], [1], [1], [0]]}, ["stuck", "high_r_hat"]),
    ],
)
def test_each_fault_alone_fails_the_verdict(changes, failures):
    verdict = judge(**changes)
    assert [failure.code for failure in verdict.failures] == failures
    assert verdict.diagnostics.converged == (not failures)


def test_chains_that_mix_well_apart_are_in_separate_modes():
    verdict = judge(np.add(NORMAL, [[0], [0], [20], [20]]))
    assert verdict.symptoms.has_separate_modes
    assert "separate modes" in verdict.failures[0].message


def test_deep_trees_are_only_remarked_on():
    verdict = judge(treedepth_hits=400)
    assert (verdict.diagnostics.converged, verdict.symptoms.treedepth_share) == (True, 0.1)
    assert [remark.code for remark in verdict.remarks] == ["max_treedepth"]
