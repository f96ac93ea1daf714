"""The prior of `bernoulli`, which has no units and so derives nothing."""

from stanserve_modelling.shipped.rules import Choice, Given, Rule, describe, prior_on


def _choose(given: Given) -> Choice:
    shapes = float(given.values["alpha"]), float(given.values["beta"])
    return Choice(
        {"theta": describe("beta", *shapes)}, settable={("alpha", "beta"): prior_on("theta", "beta", *shapes)}
    )


RULE = Rule(_choose, required=("n", "alpha", "beta"))
