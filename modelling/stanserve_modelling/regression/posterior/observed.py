"""What a formula's likelihood is of, so that only fits of the same observations are compared."""

import numpy as np

from stanserve_modelling.programs.prediction.observations import Fingerprint, Observations
from stanserve_modelling.regression.coded import Coded
from stanserve_modelling.regression.families.record import ZERO_OR_POSITIVE
from stanserve_modelling.regression.posterior.outcomes import as_shown


def observations_of(coded: Coded) -> Observations:
    family, outcome = coded.shape.family, coded.outcome
    observed, measure = Fingerprint.of(as_shown(coded, outcome.y)), "density"
    if family.domain.is_discrete:
        measure = "probability"
    elif family.domain is ZERO_OR_POSITIVE and (outcome.y == 0).any():
        measure = "probability if it is 0 and otherwise a density"
    labels = None
    if outcome.levels:
        ranks = np.unique(np.array(outcome.levels)[outcome.y.astype(int)], return_inverse=True)[1]
        labels = Fingerprint.of(ranks.astype(float))
    return Observations(
        {"y": observed},
        is_certain=True,
        together=observed,
        measure=measure,
        trials=Fingerprint.of(outcome.trials) if family.has_trials else None,
        qualifiers={name: Fingerprint.of(values) for name, values in outcome.qualifiers().items()},
        labels=labels,
    )
