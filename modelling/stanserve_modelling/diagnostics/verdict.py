"""The verdict on a run of Markov chains, and the advice that goes with a bad one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stanserve_common.problems import Notice, listed
from stanserve_common.summary import Dependence, Diagnostics, Place, finite_or_none
from stanserve_modelling.cores import Cores
from stanserve_modelling.diagnostics import statistics, switching, tails
from stanserve_modelling.diagnostics.columns import Columns
from stanserve_modelling.diagnostics.divergences import Region, locate
from stanserve_modelling.diagnostics.evidence import Evidence
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats

MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100
MIN_EBFMI = 0.3
# A swing that goes astray is rejected. A place that so few of them head for holds too little to move a summary.
_MOST_WILD_SHARE = 0.001
# Chains that disagree this much, though each mixes well alone, are in separate modes.
_MODES_R_HAT, _MODES_OWN_ESS = 1.1, 50


@dataclass(frozen=True)
class Run:
    """How the chains were run, as far as the verdict and its advice depend on it."""

    algorithm: str
    target_ess: int | None = None
    adapt_delta: float | None = None  # None if nothing adapted.
    max_treedepth: int | None = None
    counts_irreversible_steps: bool = False
    hierarchy: Sequence[Dependence] = ()  # What the sampler learned, which advice must not recommend again.


@dataclass(frozen=True)
class ChainReport:
    """The counts leave out warmup, except for `gradients`."""

    gradients: int
    ebfmi: float
    step_size: float
    divergences: int = 0
    rough: int = 0  # Transitions in which the integrator could barely follow the density.
    irreversible_steps: int = 0
    treedepth_hits: int = 0
    swings: int = 0
    wild_swings: int = 0  # Those that could not keep the energy, even in divided steps.


@dataclass(frozen=True)
class Transitions:
    """What the chains reported of all their transitions after warmup, including those that thinning drops."""

    reports: Sequence[ChainReport]
    count: int
    last_rejection: str | None = None


@dataclass(frozen=True)
class Symptoms:
    """What decides whether to draw more or to try again."""

    ess: float | None
    r_hat: float | None
    gradients: int  # What these chains have cost from their start.
    treedepth_share: float = 0
    is_stuck: bool = False
    has_separate_modes: bool = False
    has_swings: bool = False


@dataclass(frozen=True)
class Verdict:
    diagnostics: Diagnostics
    failures: list[Notice]
    remarks: list[Notice]
    symptoms: Symptoms
    divergent_region: Region | None


def needed_ess(chains: int, target_ess: int | None) -> int:
    return max(MIN_ESS_PER_CHAIN * chains, target_ess or 0)


def assess(
    draws: Draws, columns: Columns, transitions: Transitions, earlier: Evidence, run: Run, cores: Cores
) -> Verdict:
    found = _measure(draws, columns, transitions, run)
    region = locate(draws, cores) if found.divergences else None
    modes = _separate_modes(draws, columns)
    switched = switching.among_chains(draws, cores) if (found.max_r_hat or 1) > _MODES_R_HAT else None
    found.unreached = earlier.unreached(draws, cores)
    failures = [
        *filter(None, [switched]),
        *_divergence_failures(transitions, earlier, found.unreached, run, region),
        *_swing_failures(found.swings, transitions, columns),
        *_energy_failures(found),
        *_mixing_failures(draws, columns, needed_ess(draws.layout.chains, run.target_ess), modes),
        *earlier.failures(found.unreached),
    ]
    found.converged = not failures
    remarks = list(tails.remarks(columns.labels, np.where(columns.is_shown, columns.statistics["pareto_k"], np.nan)))
    if found.max_treedepth_hits:
        message = (
            f"{found.max_treedepth_hits} transitions stopped at max_treedepth {run.max_treedepth}. That costs "
            "time, not validity. Rescale or reparameterise, or raise max_treedepth."
        )
        remarks.append(Notice(code="max_treedepth", message=message))
    symptoms = Symptoms(
        ess=min(filter(None, (found.min_ess_bulk, found.min_ess_tail)), default=None),
        r_hat=found.max_r_hat,
        gradients=sum(report.gradients for report in transitions.reports),
        treedepth_share=(found.max_treedepth_hits or 0) / transitions.count,
        is_stuck=any(failure.code == "stuck" for failure in failures),
        has_separate_modes=modes is not None or switched is not None,
        has_swings=bool(found.swings),
    )
    return Verdict(found, failures, remarks, symptoms, region)


def _measure(draws: Draws, columns: Columns, transitions: Transitions, run: Run) -> Diagnostics:
    def extreme(pick: np.ufunc, name: str) -> float | None:
        return finite_or_none(pick.reduce(columns.statistics[name], initial=np.nan))

    found = Diagnostics(
        chains=draws.layout.chains,
        draws_per_chain=draws.layout.draws,
        max_r_hat=extreme(np.fmax, "r_hat"),
        min_ess_bulk=extreme(np.fmin, "ess_bulk"),
        min_ess_tail=extreme(np.fmin, "ess_tail"),
    )
    reports = transitions.reports
    if run.algorithm != "fixed_param":
        found.divergences = sum(report.divergences for report in reports)
        found.ebfmi = [finite_or_none(report.ebfmi) for report in reports]
        found.step_sizes = [finite_or_none(report.step_size) for report in reports]
    if run.algorithm == "nuts":
        found.max_treedepth_hits = sum(report.treedepth_hits for report in reports)
    if run.counts_irreversible_steps:
        found.irreversible_steps = sum(report.irreversible_steps for report in reports)
    found.swings = sum(report.swings for report in reports) or None
    return found


def _divergence_failures(
    transitions: Transitions, earlier: Evidence, unreached: list[Place], run: Run, own: Region | None
) -> Iterator[Notice]:
    """After a try that diverged, it is not enough for a later one to show no divergence, which may be luck.

    It must also never come close to one, and must go as far into the troubled tail as the earlier try did.
    """
    rough = sum(report.rough for report in transitions.reports)
    tails = [f"{place.label} {place.side} {place.value:.4g}" for place in unreached if place.least_share]
    region = next((each for each in (own, *reversed(earlier.divergent_regions)) if each and not each.is_guess), None)
    if count := sum(report.divergences for report in transitions.reports):
        found = f"{count} of {transitions.count} transitions diverged"
    elif earlier.has_divergences and rough:
        found = f"An earlier try diverged, and with smaller steps {rough} transitions still came close"
    elif tails:
        found = f"An earlier try diverged, and this one only kept away from where it did ({listed(tails)})"
    else:
        return
    if run.adapt_delta is None:
        remedy = "Lower step_size, or turn adaptation on."
    elif run.adapt_delta < 0.99:
        remedy = f"Raise adapt_delta to {0.95 if run.adapt_delta < 0.9 else 0.99}, or reparameterise."
    else:
        remedy = "" if region else "Reparameterise, or tighten the priors."
    if run.algorithm == "nuts" and run.adapt_delta and not run.counts_irreversible_steps:
        remedy = f"Leave out metric, since the default sampler often copes. {remedy}".strip()
    rejection = transitions.last_rejection and f"The model also rejected proposals: {transitions.last_rejection}"
    sentences = [f"{found}, so the draws may be biased.", region and region.describe(run.hierarchy), remedy, rejection]
    yield Notice(code="divergences", message=" ".join(each for each in sentences if each))


def _swing_failures(swings: int | None, transitions: Transitions, columns: Columns) -> Iterator[Notice]:
    """A swing's length is fixed, so it goes far into a heavy tail more seldom than NUTS does."""
    if not swings:
        return
    wild = sum(report.wild_swings for report in transitions.reports)
    is_heavy = tails.are_long(columns.statistics)
    heavy = [each.name for each, span in columns.spans() if each.role == "parameter" and is_heavy[span].any()]
    if wild > _MOST_WILD_SHARE * swings or heavy:
        found = f"{listed(heavy)} has a heavy tail" if heavy else f"{wild} of {swings} swings went far astray"
        yield Notice(
            code="swings_unsuited",
            message=f"{found}, so the posterior is not nearly normal, and swings may miss a part of it. Set swings "
            "to false.",
        )


def _energy_failures(found: Diagnostics) -> Iterator[Notice]:
    low = {chain: value for chain, value in enumerate(found.ebfmi or [], 1) if value is not None and value < MIN_EBFMI}
    if low:
        yield Notice(
            code="low_ebfmi",
            message=f"E-BFMI is below {MIN_EBFMI} in chain {listed(map(str, low))} (down to "
            f"{min(low.values()):.2f}), so the tails are poorly explored. Reparameterise, or tighten the priors.",
        )


def _mixing_failures(draws: Draws, columns: Columns, needed: int, modes: str | None) -> Iterator[Notice]:
    def worst_first(badness: Floats, bad: np.typing.NDArray[np.bool_]) -> str:
        """Name what only serves the sampler if nothing else is at fault."""
        shown = bad & columns.is_shown
        named = shown if shown.any() else bad
        return listed((columns.labels[i] for i in np.argsort(-badness, kind="stable") if named[i]), 5)

    if draws.layout.draws < statistics.FEWEST_DRAWS:
        yield Notice(code="low_ess", message="There are too few draws to judge. Raise iter_sampling.")
        return
    if stuck := list(_stuck(columns)):
        yield Notice(
            code="stuck",
            message=f"{listed(stuck)} never moved in at least one chain, so the draws are not from the "
            "posterior. Use NUTS with adaptation, and check the inits and the parameters' scales.",
        )
    r_hat = columns.statistics["r_hat"]
    if (bad := r_hat >= MAX_R_HAT).any():
        advice = modes or "Raise iter_warmup and iter_sampling; if it stays, look for several modes."
        yield Notice(
            code="high_r_hat",
            message=f"R-hat is {MAX_R_HAT} or more (up to {r_hat[bad].max():.4g}) for {worst_first(r_hat, bad)}, "
            f"so the chains disagree. {advice}",
        )
    ess = np.fmin(columns.statistics["ess_bulk"], columns.statistics["ess_tail"])
    if (bad := ess < needed).any():
        yield Notice(
            code="low_ess",
            message=f"The effective sample size is below {needed} (down to {ess[bad].min():.0f}) for "
            f"{worst_first(-ess, bad)}, so estimates are unreliable. Raise iter_sampling, or reparameterise.",
        )


def _separate_modes(draws: Draws, columns: Columns) -> str | None:
    """Describe the modes, if the chains are far apart in some column although each mixes well by itself."""
    r_hat = np.nan_to_num(columns.statistics["r_hat"])
    if not (r_hat > _MODES_R_HAT).any():
        return None
    worst = int(r_hat.argmax())
    place = [place for variable in columns.variables for place in draws.spans[variable.name]][worst]
    chains = draws.gather([range(place, place + 1)])[0]
    alone = statistics.describe(chains[:, None, :])
    if not (alone["ess_bulk"] > _MODES_OWN_ESS).all():
        return None
    centres = listed(f"{median:.4g}" for median in alone["q50"])
    return (
        f"Each mixes well by itself, so the posterior has separate modes: by chain, {columns.labels[worst]} is near "
        f"{centres}. More draws will not help. Constrain or order the parameters, or use priors that choose one mode."
    )


def _stuck(columns: Columns) -> Iterator[str]:
    """Yield what never moved. A constrained type may have cells that cannot, such as a Cholesky factor's zeros."""
    for variable, span in columns.spans():
        still = columns.still[span]
        if variable.degrees_of_freedom == 0:
            continue
        if variable.degrees_of_freedom == variable.shape.width:
            yield from (name for name, row in zip(columns.labels[span], still, strict=True) if row.any())
        elif still.all(axis=0).any():
            yield variable.name
