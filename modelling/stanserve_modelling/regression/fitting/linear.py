"""One linear predictor's priors, and the guesses in whose units it is sampled."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from stanserve_common.problems import clip, invalid_request, listed
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coded import Coded, Linear
from stanserve_modelling.regression.coding.design import INTERCEPT, Block
from stanserve_modelling.regression.fitting.slots import LinearSlots, Slot
from stanserve_modelling.regression.priors import AT_MEANS, AT_WEIGHTED_MEANS, Prior
from stanserve_modelling.regression.rough.pilot import Pilot
from stanserve_modelling.regression.rough.scales import default_scales
from stanserve_modelling.regression.rough.working import StandIn

# A column whose mean is this many of its standard deviations from 0 is uncentred, as a year is. Where it is 0, the
# groups' intercepts are all but a multiple of their slopes, and no usual prior suits them.
_UNCENTRED = 2.5


class LinearFit:
    def __init__(
        self,
        coded: Coded,
        linear: Linear,
        slots: LinearSlots,
        stand_in: StandIn,
        given: Mapping[Slot, Prior],
        tick: Callable[[], None],
    ) -> None:
        self.linear, self.slots, self.stand_in, self._tick = linear, slots, stand_in, tick
        design, outcome = linear.design, coded.outcome
        own = [*zip(design.blocks, slots.sds, slots.correlations, strict=True)]
        origins = [_origin(block, [given.get(sds[0]), given.get(cor)], coded) for block, sds, cor in own]
        self.origin = np.concatenate([np.empty(0), *origins])  # Where each block's priors hold.
        rows = stand_in.rows(design, outcome.weights)
        is_weighted = stand_in.weights is not None or outcome.weights is not None
        self.rows = replace(rows, weights=np.maximum(rows.weights, 1e-200)) if is_weighted else rows
        self.fewer = self.rows if is_weighted else stand_in.model.reduced(self.rows)
        whole, fewer = (each.shifted(design, self.origin) for each in (self.rows, self.fewer))
        self.scales, self.pilot = default_scales(design, whole, fewer, stand_in, tick)
        self.priors = dict(self._defaults(origins, coded.first_column(linear)))
        self._state(given)

    def _defaults(self, origins: list[Floats], first: int) -> Iterator[tuple[Slot, Prior]]:
        design, scales, slots = self.linear.design, self.scales, self.slots
        where = AT_MEANS if self.stand_in.model.has_units else AT_WEIGHTED_MEANS
        for place, slot in enumerate(slots.coefficients, first):
            is_centred = place == 0 and design.has_intercept and len(design.labels) > 1
            yield (
                slot,
                Prior("normal", (float(scales.locations[place]), float(scales.widths[place])), where * is_centred),
            )
        rates = iter((1 / scales.sds).tolist())
        for sds, correlations, origin in zip(slots.sds, slots.correlations, origins, strict=True):
            where = AT_MEANS * bool(origin.any())
            yield from ((sd, Prior("exponential", (next(rates),), where * (sd is sds[0]))) for sd in sds)
            yield correlations, Prior("lkj", (1,), where)
        yield from ((slot, Prior("exponential", (next(rates),))) for slot in slots.smooths)

    def _state(self, given: Mapping[Slot, Prior]) -> None:
        """Lay the user's priors over the defaults."""
        if not (stated := {slot: given[slot] for slot in self.priors.keys() & given.keys()}):
            return
        for slot, prior in stated.items():  # A prior for all the groups' effects holds where their defaults do.
            self.priors[slot] = replace(prior, where=self.priors[slot].where) if slot.output != "b" else prior
        design, scales, slots = self.linear.design, self.scales, self.slots
        locations, widths = scales.locations.copy(), scales.widths.copy()
        for place, slot in enumerate(slots.coefficients, len(widths) - len(slots.coefficients)):
            locations[place], widths[place] = self.priors[slot].arguments[-2:]
            if place == 0 and design.has_intercept and slot in stated:
                centres = design.means() if stated[slot].where == AT_MEANS else scales.centres
                scales = replace(scales, centres=centres, is_intercept_centred=bool(stated[slot].where))
        sds = [self.priors[slot].typical for slot in slots if slot.output in ("group_sd", "smooth_sd")]
        self.scales = replace(scales, locations=locations, widths=widths, sds=np.array(sds))
        self.pilot.settle(self.scales)

    def forget_rows(self) -> None:
        """Make the guesses those of the priors alone."""
        none = self.rows.take(slice(0))
        self.pilot = Pilot(self.linear.design, none, 0, self.stand_in.model, self.scales, self._tick)

    def residuals(self) -> Floats:
        return self.pilot.residuals(self.rows.shifted(self.linear.design, self.origin))

    def guess(self) -> tuple[Floats, Floats]:
        """Return the coefficients, and an upper triangular root of their covariance."""
        found, centres = self.pilot.solution, self.pilot.centres
        b, root = found.b.copy(), found.root.copy()
        b[0], root[0] = b[0] - centres @ b, root[0] - centres @ root
        return b, root


def _origin(block: Block, stated: list[Prior | None], coded: Coded) -> Floats:
    """`stated` has any priors that the user gave the intercepts' sd and the correlations."""
    sizes = zip(block.labels, np.abs(block.values.mean(axis=0)), block.values.std(axis=0), strict=True)
    uncentred = [label for label, mean, sd in sizes if label != INTERCEPT and mean > _UNCENTRED * sd]
    if block.labels[0] != INTERCEPT or len(block.labels) == 1:
        if uncentred:
            coded.variables.note(
                f"The slopes of {listed(uncentred)} by {clip(block.group)} turn about the point where that is 0, far "
                "from the data, so they mostly shift each group. Write (x | group), or centre the column."
            )
        return np.zeros(len(block.labels))
    means, places = (
        np.append(0, block.values[:, 1:].mean(axis=0)),
        {bool(each.where) for each in stated if each and (each.where or not each.is_general)},
    )
    if len(places) > 1:
        raise invalid_request(
            f"The priors of {block.sd_labels[0]} and its correlations hold at one place. "
            f'End both, or neither, in "{AT_MEANS}".'
        )
    if places == {False} and uncentred:
        coded.variables.note(
            f"Your priors for the effects of {clip(block.group)} hold where {listed(uncentred)} is 0, far from the "
            f'data. To mean the middle of the data, end them in "{AT_MEANS}".'
        )
    return np.asarray(means * (places == {True} or (not places and bool(uncentred))))
