"""What earlier tries have seen, which a later one must account for before it may pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stanserve_common.problems import Notice, listed
from stanserve_common.summary import Place
from stanserve_modelling.cores import Cores
from stanserve_modelling.diagnostics import visits
from stanserve_modelling.diagnostics.divergences import Region
from stanserve_modelling.outputs.draws import Draws

UNREACHED = "unreached_region"
_ADVICE = "Constrain or order the parameters, or tighten the priors."
# Half of a mode lies beyond its peak. Draws that hold a fifth of that have reached it, and R-hat judges the rest.
_REACHED_SHARE = 0.1


@dataclass(frozen=True)
class Evidence:
    has_divergences: bool = False
    divergent_regions: Sequence[Region] = ()
    stays: Sequence[visits.Visits] = ()
    # From the fit that the job extends: the places that its draws had yet to reach, or if it did not record them, the
    # R-hat of an earlier try whose chains were apart.
    places: Sequence[Place] = ()
    unplaced_r_hat: float | None = None

    def unreached(self, draws: Draws, cores: Cores) -> list[Place]:
        """Return the places that these draws stay away from: for each side of a column, the furthest of each kind."""
        tails = [region.place(draws) for region in self.divergent_regions]
        found = [place for place in (*self.places, *tails) if _is_unreached(place, draws)]
        found += visits.unreached(self.stays, draws, cores)
        found.sort(key=lambda place: place.value if place.side == "above" else -place.value)
        return list({(place.name, place.side, place.least_share): place for place in found}.values())

    def failures(self, unreached: Sequence[Place]) -> Iterator[Notice]:
        """The tails in which a try diverged are left to the warning about divergences."""
        advice = f"The posterior may have separate modes. {_ADVICE}"
        if peaks := [each for each in unreached if each.mass]:
            yield missed_mode(peaks)
        elif stays := [f"{each.label} is near {each.value:.4g}" for each in unreached if each.least_share is None]:
            yield Notice(
                code=UNREACHED,
                message=f"A chain of an earlier try stayed where {listed(stays, 3)}. The density there is not "
                f"negligible, but these draws stay away, so they may miss part of the posterior. {advice}",
            )
        elif self.unplaced_r_hat:
            yield Notice(
                code=UNREACHED,
                message=f"The chains of an earlier try were apart (R-hat {self.unplaced_r_hat:.3g}), and the fit did "
                "not record where, so these draws may miss part of the posterior. Fit it anew.",
            )


def missed_mode(peak: Sequence[Place]) -> Notice:
    where = listed(f"{each.label} is near {each.value:.4g}" for each in peak)
    return Notice(
        code=UNREACHED,
        message=f"The posterior has another mode, where {where}. It holds about {min(peak[0].mass or 0, 0.99):.0%} of "
        f"the mass or more, but the draws stay away from it, and more draws are unlikely to help. {_ADVICE}",
    )


def _is_unreached(place: Place, draws: Draws) -> bool:
    least_share = _REACHED_SHARE * place.mass if place.mass else place.least_share
    if least_share is None:
        return visits.is_unreached(place, draws)
    values = visits.values_at(place, draws)
    return bool(np.mean(values <= place.value if place.side == "below" else values >= place.value) < least_share)
