"""What to change when a fit would fail its verdict, and when to stop trying."""

import math
from collections.abc import Collection, Sequence

from stanserve_common.summary import Try
from stanserve_core.options.metrics import OWN_METRICS
from stanserve_core.options.sample import STANS_WARMUP, SampleOptions
from stanserve_modelling.diagnostics.evidence import UNREACHED
from stanserve_modelling.diagnostics.missed_modes import INCOMPLETE
from stanserve_modelling.diagnostics.verdict import MAX_R_HAT, Symptoms, needed_ess
from stanserve_worker.methods.sample.state import Remedy

_SMALLER_STEPS = (0.95, 0.99)
# Smaller steps leave most of a funnel's divergences, and nearly none of any other kind.
_STUBBORN_SHARE, _FEWEST_STUBBORN = 0.25, 20
_DEEPEST = 14


def remaining_gradients(options: SampleOptions, history: Sequence[Try]) -> int:
    first = max((place for place, each in enumerate(history) if starts_over(each.changes)), default=0)
    return int(options.effort * history[first].gradients) - sum(each.gradients for each in history[first:])


def starts_over(changes: Collection[str]) -> bool:
    """Say whether a try gives up swings. It then keeps no earlier change, and effort is counted from it."""
    return "swings" in changes


def may_lengthen(options: SampleOptions, left_out: Collection[str]) -> bool:
    """Say whether the service may run longer, and thin the run to the same number of draws."""
    return "iter_sampling" in left_out and "thin" in left_out and options.target_ess is None


def next_remedy(
    options: SampleOptions, left_out: Collection[str], history: Sequence[Try], symptoms: Symptoms
) -> Remedy | None:
    """Return the changes for another try, or None. `options` are those of the try that has just ended."""
    if history[-1].outcome == "converged" or options.algorithm == "fixed_param" or symptoms.has_separate_modes:
        return None
    if history[-1].warnings in ([UNREACHED], [INCOMPLETE]):  # The chains mix well where they are, so more is no help.
        return None
    # How many times over the chains could be run again as they were.
    affordable = remaining_gradients(options, history) / max(1, symptoms.gradients)
    if symptoms.has_swings and "swings" in left_out:
        is_only_short = {*history[-1].warnings} <= {"high_r_hat", "low_ess"} and len(history) == 1
        longer = _longer_run(options, left_out, history, symptoms, affordable) if is_only_short else None
        return longer or _without_swings(options, history)
    return _usual_remedy(options, left_out, history, symptoms, affordable)


def _without_swings(options: SampleOptions, history: Sequence[Try]) -> Remedy:
    smaller = _smaller_steps(options, history) if "divergences" in history[-1].warnings else None
    reason = smaller.reason if smaller else "NUTS alone, since swings did not suit the posterior."
    return Remedy(changes={"swings": False} | (smaller.changes if smaller else {}), reason=reason)


def _usual_remedy(
    options: SampleOptions, left_out: Collection[str], history: Sequence[Try], symptoms: Symptoms, affordable: float
) -> Remedy | None:
    if "divergences" in history[-1].warnings:
        # No other remedy can pass a fit that diverges.
        return _smaller_steps(options, history) if "adapt_delta" in left_out and affordable > 1.3 else None
    if "low_ebfmi" in history[-1].warnings or affordable < 0.8:
        return None
    return (
        _deeper_trees(options, left_out, symptoms, affordable)
        or _longer_run(options, left_out, history, symptoms, affordable)
        or _stans_warmup(options, left_out, affordable)
    )


def _smaller_steps(options: SampleOptions, history: Sequence[Try]) -> Remedy | None:
    adapt_delta = next((each for each in _SMALLER_STEPS if each > (options.adapt_delta or 1)), None)
    counts = [each.divergences or 0 for each in history]
    is_stubborn = "adapt_delta" in history[-1].changes and counts[-1] > max(
        _FEWEST_STUBBORN, _STUBBORN_SHARE * counts[-2]
    )
    if adapt_delta is None or is_stubborn:
        return None
    found = f"{counts[-1]} transitions diverged" if counts[-1] else "transitions still came close to diverging"
    return Remedy(changes={"adapt_delta": adapt_delta}, reason=f"Smaller steps, since {found}.")


def _deeper_trees(
    options: SampleOptions, left_out: Collection[str], symptoms: Symptoms, affordable: float
) -> Remedy | None:
    if "max_treedepth" not in left_out or options.max_treedepth is None or symptoms.treedepth_share < 0.25:
        return None
    depth = min(options.max_treedepth + int(math.log2(affordable)), _DEEPEST)
    reason = f"Deeper trees, since {symptoms.treedepth_share:.0%} of them were cut short."
    return Remedy(changes={"max_treedepth": depth}, reason=reason) if depth > options.max_treedepth else None


def _longer_run(
    options: SampleOptions, left_out: Collection[str], history: Sequence[Try], symptoms: Symptoms, affordable: float
) -> Remedy | None:
    if not may_lengthen(options, left_out) or symptoms.is_stuck or not symptoms.ess:
        return None
    if "thin" in history[-1].changes and symptoms.ess < 1.2 * (history[-2].min_ess or 0):
        return None
    # R-hat's excess over 1 falls in proportion to the length.
    needed = max(needed_ess(options.chains, None) / symptoms.ess, ((symptoms.r_hat or 1) - 1) / (MAX_R_HAT - 1))
    # Our own chains go on from where they are. Stan's must start again to give the draws of a thinned run.
    most = int(affordable * 0.9 + (options.metric in OWN_METRICS))
    if most < max(2, needed / 1.5):
        return None
    factor = min(most, max(2, math.ceil(1.5 * needed)))
    return Remedy(
        changes={"iter_sampling": options.iter_sampling * factor, "thin": options.thin * factor},
        reason=f"A longer run, since the effective sample size was {symptoms.ess:.0f} and R-hat {symptoms.r_hat:.3f}.",
    )


def _stans_warmup(options: SampleOptions, left_out: Collection[str], affordable: float) -> Remedy | None:
    if "metric" not in left_out or options.metric != "auto" or options.inv_metric is not None or affordable < 1.5:
        return None
    changes = {"metric": "diag_e"} | ({"iter_warmup": STANS_WARMUP} if "iter_warmup" in left_out else {})
    return Remedy(changes=changes, reason="Stan's own warmup, since the chains mixed poorly.")
