"""Families for outcomes with more zeros than another family allows, which are made from that family."""

from dataclasses import replace

import numpy as np

from stanserve_modelling.regression.families.continuous import GAMMA, LOGNORMAL
from stanserve_modelling.regression.families.counts import NEGBINOMIAL, POISSON
from stanserve_modelling.regression.families.densities import Density, Term
from stanserve_modelling.regression.families.laws import Named, Truncated, WithZeros
from stanserve_modelling.regression.families.record import ZERO_OR_POSITIVE, Family, Outcome, Parameter
from stanserve_modelling.regression.links import LOGIT, Link
from stanserve_modelling.regression.priors import Prior
from stanserve_modelling.regression.rough.working import Binomial, StandIn

# What a zero counts for in the stand-in of the other outcomes. Behind a hurdle it says nothing of them, but to leave it
# out could leave a column empty.
_INFLATED_WEIGHT, _HURDLE_WEIGHT = 0.3, 1e-4


def zero_inflated(other: Family) -> Family:
    """A zero is an extra one with chance zi, or else is the other family's own."""
    either = f"log_sum_exp(log({{zi}}), log1m({{zi}}) + {other.density.log_zero})"
    terms = [
        Term("bernoulli_lupmf({is_zero} | {zi})", rows="nonzeros"),
        Term(either, rows="zeros", is_elementwise=True),
    ]
    suits = f"{other.suits}, and extra zeros"
    return _with_zeros(f"zero_inflated_{other.name}", suits, other, WithZeros(other.law, "zi", True), terms, "")


def hurdle(other: Family) -> Family:
    """An outcome is 0 with chance hu, or else follows the other family without its zeros."""
    terms, law, of_nonzeros = [Term("bernoulli_lupmf({is_zero} | {hu})")], other.law, ""
    if other.domain.is_discrete:
        assert isinstance(law, Named)
        law, of_nonzeros = Truncated(law), f" - log1m_exp({other.density.log_zero})"
        terms.append(Term(of_nonzeros.replace(" - ", "-", 1), rows="nonzeros", is_elementwise=True))
    return _with_zeros(
        f"hurdle_{other.name}", f"0, or else {other.suits}", other, WithZeros(law, "hu", False), terms, of_nonzeros
    )


def _with_zeros(name: str, suits: str, other: Family, law: WithZeros, terms: list[Term], of_nonzeros: str) -> Family:
    def stand_in(outcome: Outcome, link: Link) -> StandIn:
        is_zero, y = outcome.y == 0, outcome.y
        if not (law.can_other_be_zero or is_zero.all()):
            y = np.where(is_zero, np.median(y[~is_zero]), y)
        weights = np.where(is_zero, _INFLATED_WEIGHT if law.can_other_be_zero else _HURDLE_WEIGHT, 1)
        return replace(other.stand_in(replace(outcome, y=y), link), weights=weights)

    chance = Parameter(
        law.chance,
        lambda rough: float(
            (np.sum(rough.outcome.y == 0) + 1) / (len(rough.outcome.y) + 2) / (1 + law.can_other_be_zero)
        ),
        lambda *_: Prior("beta", (1, 1)),
        LOGIT,
        "chance",
        highest=1,
        stand_in=lambda outcome: StandIn(Binomial(LOGIT), (outcome.y == 0).astype(float)),
    )
    above = f"log1m({{{law.chance}}}) + {other.density.above}{of_nonzeros}"
    own = (replace(term, rows="nonzeros") for term in other.density.terms)
    return Family(
        name,
        suits,
        other.domain if other.domain.is_discrete else ZERO_OR_POSITIVE,
        other.links,
        (*other.parameters, chance),
        Density((*own, *terms), below=f"log1m_exp({above})", above=above),
        law,
        stand_in,
        additions=("weights", "cens"),
    )


FAMILIES = (*map(zero_inflated, (POISSON, NEGBINOMIAL)), *map(hurdle, (POISSON, NEGBINOMIAL, GAMMA, LOGNORMAL)))
