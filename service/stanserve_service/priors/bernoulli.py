"""The prior of `bernoulli`, which has no units and so derives nothing."""

from stanserve_service.priors.rules import Choice, Given, Rule, describe


def _choose(given: Given) -> Choice:
    return Choice({"theta": describe("beta", float(given.values["alpha"]), float(given.values["beta"]))})


RULE = Rule(_choose, required=("n", "alpha", "beta"))
