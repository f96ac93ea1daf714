"""The units that a regression is sampled in. An error here slows the sampler, and can never change the posterior."""

from typing import Any

import numpy as np

from stanserve_common.problems import invalid_data
from stanserve_modelling.regression.pilot import Pilot


def sampling_units(pilot: Pilot) -> dict[str, Any]:
    """Return the inputs that describe the approximate posterior to the Stan program."""
    if pilot.is_exact:
        raise invalid_data("The predictors give the outcome exactly, so there is no noise to estimate. Leave one out.")
    found, sds = pilot.solution, pilot.sds[pilot.column]
    widest, spread = max((each.shape[1] for each in found.precisions), default=0), found.slopes @ found.root
    by_column = np.split(spread / sds[:, None], np.cumsum(pilot.counts))[:-1]
    shares = 0.999 * np.array([np.square(part).sum(axis=0) for part in by_column]).reshape(-1, len(found.b))
    precision, pulls = np.zeros((len(found.effects), widest)), np.empty((len(found.effects), 1 + len(found.b)))
    for places, whole in zip(pilot.places(), found.precisions, strict=True):
        pulls[places] = whole @ np.column_stack([found.effects, -spread])[places]
        precision[places, : places.shape[1]] = whole - np.diag(sds[places[0]] ** -2)
    return {
        "b_estimate": found.b,
        "b_root": found.root,
        "own_share": np.maximum(1 - shares.sum(axis=0), 1e-3),
        "shares": shares,
        "positive_estimate": pilot.positive,
        "positive_spread": 1 / np.sqrt(2 + 2 * pilot.freedom),
        "E": len(precision),
        "pull": pulls[:, 0],
        "pull_of_b": pulls[:, 1:].T,
        "widest": widest,
        "precision": precision.T,
    }
