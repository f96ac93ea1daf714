"""All of a fit's priors and guesses, and the part of the Stan data that holds them."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from stanserve_common.formulas.terms import MEAN
from stanserve_common.problems import invalid_data, invalid_request
from stanserve_modelling.diagnostics.stated_priors import StatedPrior, StatedPriors
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coded import Coded, Linear
from stanserve_modelling.regression.families.categories import middle_cut
from stanserve_modelling.regression.families.record import Outcome, Parameter, Rough
from stanserve_modelling.regression.fitting.effects import effects_data
from stanserve_modelling.regression.fitting.linear import LinearFit
from stanserve_modelling.regression.fitting.slots import Slot, Slots
from stanserve_modelling.regression.links import ChanceLink
from stanserve_modelling.regression.priors import AT_MEANS, AT_WEIGHTED_MEANS, Prior
from stanserve_modelling.regression.rough.working import KnownNoise, NegativeBinomial, Poisson, StandIn

# The mean and the variance of the logarithm of a standard normal's size.
_LOG_SIZE = (-0.635, 1.234)
# What a row counts for where the stand-in says little of it: as a third category, or of a parameter such as nu.
_THIRD_WEIGHT, _VAGUE_WEIGHT = 1e-4, 0.05
_LOGISTIC_VARIANCE = math.pi**2 / 3


class Priors:
    def __init__(
        self, coded: Coded, slots: Slots, texts: Mapping[str, str], absent: Collection[str], tick: Callable[[], None]
    ) -> None:
        """`texts` are the user's. Those for an `absent` level are for other parts of the table."""
        self._coded, self.slots = coded, slots
        shape, given, self.fits = coded.shape, self.slots.given(texts, absent), list[LinearFit]()
        for linear, own in zip(coded.linears, self.slots.linears, strict=True):
            self.fits.append(LinearFit(coded, linear, own, self._stand_in(linear), given, tick))
            if linear.part.name == MEAN and self.fits[0].pilot.is_exact and not shape.family.domain.is_discrete:
                raise invalid_data(
                    "The predictors give the outcome exactly, so there is no noise to estimate. Leave one out."
                )
        self.by_slot = {slot: prior for fit in self.fits for slot, prior in fit.priors.items()}
        rough, self._guesses = self._rough(), dict[str, Any]()
        for parameter, slot in zip(shape.constants, self.slots.constants, strict=False):
            guess = parameter.guess(rough)
            self.by_slot[slot] = given.get(slot) or parameter.prior(rough, guess)
            self._guesses[f"{parameter.name}_guess"] = [parameter.unbounded(guess), self._error(parameter)]
        if shape.ar:
            self.by_slot[self.slots.constants[-1]] = given.get(self.slots.constants[-1]) or Prior("uniform", (-1, 1))
        if self.slots.thresholds:
            self._settle_thresholds(given)

    def _stand_in(self, linear: Linear) -> StandIn:
        family, outcome = self._coded.shape.family, self._coded.outcome
        if linear.category:
            pair = family.stand_in(replace(outcome, y=(outcome.y == linear.category).astype(float)), linear.part.link)
            return replace(pair, weights=np.where(np.isin(outcome.y, (0, linear.category)), 1, _THIRD_WEIGHT))
        if linear.part.name == MEAN:
            usual = family.stand_in(outcome, linear.part.link)
            # A latent series gives counts extra spread.
            return (
                replace(usual, model=NegativeBinomial())
                if self._coded.shape.ar and isinstance(usual.model, Poisson)
                else usual
            )
        parameter = next(each for each in family.parameters if each.name == linear.part.name)
        return parameter.stand_in(outcome) if parameter.stand_in else self._from_residuals(parameter, outcome)

    def _from_residuals(self, parameter: Parameter, outcome: Outcome) -> StandIn:
        """The size of each of the mean's residuals tells a little of a parameter that goes with the noise."""
        mean, ones = self.fits[0], np.ones(len(outcome.y))
        level = parameter.link.forward(parameter.guess(self._rough()))
        if not (parameter.power and mean.stand_in.model.has_noise):
            return StandIn(KnownNoise(), level * ones, weights=_VAGUE_WEIGHT * ones)
        sizes = np.log(np.maximum(np.abs(mean.residuals()) / mean.pilot.noise, 1e-4)) - _LOG_SIZE[0]
        weights = mean.stand_in.weights if mean.stand_in.weights is not None else ones
        return StandIn(
            KnownNoise(), level + parameter.power * sizes, weights=weights / _LOG_SIZE[1] / parameter.power**2
        )

    def _rough(self) -> Rough:
        mean, coded = self.fits[0], self._coded
        spread = mean.scales.noise / mean.stand_in.widening
        return Rough(coded.outcome, coded.shape.link, spread, mean.stand_in.widening, mean.pilot.noise)

    def _error(self, parameter: Parameter) -> float:
        """Return about the posterior sd of a constant's link, or 1 where the pilot cannot tell."""
        mean = self.fits[0]
        if not (parameter.power and mean.stand_in.model.has_noise):
            return 1.0
        return abs(parameter.power) / math.sqrt(2 + 2 * max(mean.pilot.noise_freedom, 0))

    def _settle_thresholds(self, given: Mapping[Slot, Prior]) -> None:
        """The more the predictors explain, the further apart the thresholds are than the outcome's own quantiles."""
        outcome, mean, link = self._coded.outcome, self.fits[0], self._coded.shape.link
        where = {given[slot].where for slot in self.slots.thresholds if slot in given} or {AT_WEIGHTED_MEANS}
        if len(where) > 1:
            raise invalid_request(f'The priors of the thresholds hold at one place. End all, or none, in "{AT_MEANS}".')
        counts, middle = outcome.category_counts() + 0.5, middle_cut(outcome)
        variance = (mean.rows.y - mean.residuals()).var() / mean.stand_in.model.unit**2
        stretch, b = math.sqrt(1 + variance / _LOGISTIC_VARIANCE), mean.pilot.solution.b
        cuts = stretch * link.forward(counts.cumsum()[:-1] / counts.sum())
        centres = mean.linear.design.means() if AT_MEANS in where else mean.pilot.centres * ("" not in where)
        move = (centres - mean.pilot.centres) @ b
        width = math.hypot(stretch * mean.scales.widths[0] / mean.stand_in.widening, move)
        for slot, cut in zip(self.slots.thresholds, (cuts - cuts[middle] - b[0] - move).tolist(), strict=True):
            self.by_slot[slot] = given.get(slot) or Prior("normal", (cut, width), min(where) * bool(centres.any()))
        gaps = np.column_stack([np.log(np.diff(cuts)), np.minimum(counts[1:-1] ** -0.5, 1)])
        self._guesses |= {"middle": middle + 1, "gap_guess": gaps, "centres": centres[1:]}

    def forget_rows(self) -> None:
        """Make the guesses those of the priors alone."""
        for fit in self.fits:
            fit.forget_rows()
        for parameter, slot in zip(self._coded.shape.constants, self.slots.constants, strict=False):
            usual = 0.5 if parameter.support == "chance" else parameter.lowest + self.by_slot[slot].typical
            free = parameter.unbounded(min(usual, parameter.highest / 2))
            self._guesses[f"{parameter.name}_guess"] = [free, 1]
        if self.slots.thresholds:
            self._guesses["gap_guess"][:, 1] = 1

    @property
    def has_one_mode(self) -> bool:
        """Whether the log posterior is concave, so that there is no other mode to search for."""
        shape = self._coded.shape
        is_concave = (slot.output == "b" and prior.kind == "normal" for slot, prior in self.by_slot.items())
        return shape.family.is_log_concave and shape.is_plain and all(is_concave)

    def texts(self) -> dict[str, str]:
        outputs = [
            "threshold",
            "b",
            *(slot.output for slot in self.slots.constants),
            "smooth_sd",
            "group_sd",
            "group_cor",
        ]
        slots = (slot for output in outputs for slot in self.slots.of_output(output))
        return {label: str(self.by_slot[slot]) for slot in slots for label in slot.labels}

    def stan_data(self) -> dict[str, Any]:
        """The program declares only those of these inputs that its shape has."""
        data = {
            f"{output}_prior": [self.by_slot[slot].row for slot in self.slots.of_output(output)]
            for output in {"b", *(slot.output for slot in self.slots)}
        }
        data |= self._coefficients() | self._guesses
        if not (sds := self.slots.of_output("group_sd") + self.slots.of_output("smooth_sd")):
            return data
        designs = [fit.linear.design for fit in self.fits]
        data |= effects_data([fit.pilot for fit in self.fits], [len(design.smooths) for design in designs])
        lkj = [self.by_slot[slot].arguments[0] for slot in self.slots.of_output("group_cor")]
        origin = np.concatenate([fit.origin for fit in self.fits])
        return data | {
            "sd_prior": [self.by_slot[slot].row for slot in sds],
            "lkj_power": lkj_powers([len(block.labels) for design in designs for block in design.blocks], lkj),
            "origin": np.pad(origin, (0, len(sds) - len(origin))),
        }

    def _coefficients(self) -> dict[str, Any]:
        guesses, roots = zip(*(fit.guess() for fit in self.fits), strict=True)
        centres = [fit.scales.centres[None] * fit.scales.is_intercept_centred for fit in self.fits]
        starts, has_intercept = (
            np.cumsum([1, *map(len, guesses)]),
            [fit.linear.design.has_intercept for fit in self.fits],
        )
        return {
            "B": int(starts[-1] - 1),
            "b_guess": np.concatenate(
                [_within_range(self._coded, *pair) for pair in zip(self.fits, guesses, strict=True)]
            ),
            "b_root": scipy.linalg.block_diag(*roots),
            "I": sum(has_intercept),
            "intercepts": starts[:-1][has_intercept],
            "centres": scipy.linalg.block_diag(*centres)[has_intercept],
        }

    def stated(self) -> StatedPriors:
        """Say where among the program's outputs each prior that the user set applies."""
        return StatedPriors(priors=list(self._stated()))

    def _stated(self) -> Iterator[StatedPrior]:
        starts: dict[str, int] = {}
        for slot in self.slots:
            prior, start = self.by_slot[slot], starts.get(slot.output, 0)
            starts[slot.output] = stop = start + len(slot.labels)
            output = "partial_cor" if slot.output == "group_cor" else slot.output
            # No output is an intercept at the means.
            if prior.is_stated and prior.kind != "uniform" and (not prior.where or output == "partial_cor"):
                fields = {"distribution": prior.kind, "arguments": prior.arguments, "start": start, "stop": stop}
                yield StatedPrior.model_validate(fields | {"output": output})


def lkj_powers(widths: list[int], shapes: list[float]) -> list[float]:
    """Return the power of 1 - r² for each canonical partial correlation r of some blocks, row by row."""
    blocks = zip(widths, shapes, strict=True)
    return [eta - 1 + (width - 2 - j) / 2 for width, eta in blocks for i in range(width) for j in range(i)]


def _within_range(coded: Coded, fit: LinearFit, b: Floats) -> Floats:
    """Under a link such as the identity, flatten the guess until every row's mean is possible."""
    design, family = fit.linear.design, coded.shape.family
    if fit.linear.part.name != MEAN or isinstance(fit.linear.part.link, ChanceLink) or family.error_scale:
        return b
    if coded.shape.has_default_link or not design.has_intercept:
        return b
    flat, highest = np.append(np.mean(design.x @ b), 0 * b[1:]), 1 if "trials" in family.additions else np.inf
    for _ in range(10):
        means = coded.shape.link.inverse(design.x @ b + design.offsets)
        if means.min() > 0 and means.max() < highest:
            break
        b = flat + 0.7 * (b - flat)
    return b
