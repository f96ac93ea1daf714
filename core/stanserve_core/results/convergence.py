"""The verdict on a run of Markov chains, and what to try when it is bad."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stanserve_core.problems import Notice, listed
from stanserve_core.results import statistics
from stanserve_core.results.columns import Columns
from stanserve_core.results.draws import Draws
from stanserve_core.results.layout import Floats
from stanserve_core.results.summary import Diagnostics, finite_or_none

MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100
MIN_EBFMI = 0.3


@dataclass(frozen=True)
class Tuning:
    """What the advice needs to know of the sampler's options."""

    adapt_delta: float | None = None  # None when the step size was not adapted.
    max_treedepth: int | None = None
    last_rejection: str | None = None


def assess(draws: Draws, columns: Columns, tuning: Tuning) -> tuple[Diagnostics, list[Notice]]:
    found = _measure(draws, columns, tuning)
    failures = [*_transition_failures(draws, found, tuning), *_mixing_failures(draws, columns)]
    found.converged = not failures
    if not found.max_treedepth_hits:
        return found, failures
    slow = Notice(
        code="max_treedepth",
        message=f"{found.max_treedepth_hits} draws stopped at max_treedepth {tuning.max_treedepth}. That "
        'costs time, not validity. Rescale the parameters, try metric "dense_e", or raise max_treedepth.',
    )
    return found, [*failures, slow]


def _measure(draws: Draws, columns: Columns, tuning: Tuning) -> Diagnostics:
    def extreme(pick: np.ufunc, name: str) -> float | None:
        return finite_or_none(pick.reduce(columns.statistics[name], initial=np.nan))

    found = Diagnostics(
        chains=draws.layout.chains,
        draws_per_chain=draws.layout.draws,
        max_r_hat=extreme(np.fmax, "r_hat"),
        min_ess_bulk=extreme(np.fmin, "ess_bulk"),
        min_ess_tail=extreme(np.fmin, "ess_tail"),
    )
    if "divergent__" in draws.spans:
        found.divergences = int(draws.column("divergent__").sum())
    if "treedepth__" in draws.spans and tuning.max_treedepth:
        found.max_treedepth_hits = int((draws.column("treedepth__") >= tuning.max_treedepth).sum())
    if "energy__" in draws.spans:
        found.ebfmi = [finite_or_none(value) for value in statistics.ebfmi(draws.column("energy__"))]
        found.step_sizes = [finite_or_none(value) for value in draws.column("stepsize__")[:, 0]]
    return found


def _transition_failures(draws: Draws, found: Diagnostics, tuning: Tuning) -> Iterator[Notice]:
    if found.divergences:
        if tuning.adapt_delta is None:
            remedy = "Lower step_size, or turn adaptation on"
        elif tuning.adapt_delta < 0.99:
            remedy = f"Raise adapt_delta to {0.95 if tuning.adapt_delta < 0.9 else 0.99}, or reparameterise"
        else:
            remedy = "Reparameterise (non-centre any hierarchy), or tighten the priors"
        reason = f" The model also rejected proposals: {tuning.last_rejection}" if tuning.last_rejection else ""
        yield Notice(
            code="divergences",
            message=f"{found.divergences} of {draws.layout.chains * draws.layout.draws} transitions diverged, "
            f"so the draws may be biased. {remedy}.{reason}",
        )
    low = {chain: value for chain, value in enumerate(found.ebfmi or [], 1) if value is not None and value < MIN_EBFMI}
    if low:
        yield Notice(
            code="low_ebfmi",
            message=f"E-BFMI is below {MIN_EBFMI} in chain {listed(map(str, low))} (down to "
            f"{min(low.values()):.2f}), so the tails are poorly explored. Reparameterise, or tighten the priors.",
        )


def _mixing_failures(draws: Draws, columns: Columns) -> Iterator[Notice]:
    def worst_first(badness: Floats, bad: np.typing.NDArray[np.bool_]) -> str:
        return listed((columns.names[i] for i in np.argsort(-badness, kind="stable") if bad[i]), 5)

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
        yield Notice(
            code="high_r_hat",
            message=f"R-hat is {MAX_R_HAT} or more (up to {r_hat[bad].max():.4g}) for {worst_first(r_hat, bad)}, "
            "so the chains disagree. Raise iter_warmup and iter_sampling; if it stays, look for several modes.",
        )
    ess = np.fmin(columns.statistics["ess_bulk"], columns.statistics["ess_tail"])
    needed = MIN_ESS_PER_CHAIN * draws.layout.chains
    if (bad := ess < needed).any():
        yield Notice(
            code="low_ess",
            message=f"The effective sample size is below {needed} (down to {ess[bad].min():.0f}) for "
            f"{worst_first(-ess, bad)}, so estimates are unreliable. Raise iter_sampling, or reparameterise.",
        )


def _stuck(columns: Columns) -> Iterator[str]:
    """A constrained type may have cells that cannot move, such as a Cholesky factor's upper triangle."""
    for variable, span in columns.spans():
        still = columns.still[span]
        if variable.freedom == 0:
            continue
        if variable.freedom == variable.shape.width:
            yield from (name for name, row in zip(columns.names[span], still, strict=True) if row.any())
        elif still.all(axis=0).any():
            yield variable.name
