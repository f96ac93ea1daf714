"""Families for outcomes that are one of several categories. In Stan, a category is its place from 1."""

import math
from typing import Any

import numpy as np
import scipy

from stanserve_modelling.regression.families.counts import of_chances
from stanserve_modelling.regression.families.densities import Density, Term
from stanserve_modelling.regression.families.laws import Categories, Values
from stanserve_modelling.regression.families.record import ORDERED, UNORDERED, Family, Outcome
from stanserve_modelling.regression.links import CLOGLOG, LOGIT, PROBIT, ChanceLink, Link
from stanserve_modelling.regression.rough.working import Binomial, StandIn


@np.errstate(divide="ignore")  # In the tail that is not used.
def _ordered_log_chances(p: Values) -> Any:
    """A category's chance is taken from the tail that it lies in, where it keeps its digits."""
    distances = p.threshold[:, None] - p.eta
    below, above = p.link.log_inverse(distances), p.link.log_complement(distances)
    inner = np.where(
        distances[:-1] < 0,
        below[1:] + np.log(-np.expm1(below[:-1] - below[1:])),
        above[:-1] + np.log(-np.expm1(above[1:] - above[:-1])),
    )
    return np.concatenate([below[:1], inner, above[-1:]])


def middle_cut(outcome: Outcome) -> int:
    """Return the place of the threshold that parts the rows most evenly."""
    counts = outcome.category_counts()
    return int(np.abs(counts.cumsum()[:-1] - counts.sum() / 2).argmin())


def _halved(outcome: Outcome, link: Link) -> StandIn:
    """Whether the outcome is in the upper half has the same slopes. More categories can show steeper ones."""
    assert isinstance(link, ChanceLink)
    widening = min(math.sqrt(len(outcome.levels) - 1), 2)
    return StandIn(Binomial(link.mirrored()), (outcome.y > middle_cut(outcome)).astype(float), widening=widening)


CUMULATIVE = Family(
    "cumulative",
    "ordered categories, such as ratings",
    ORDERED,
    (LOGIT, PROBIT, CLOGLOG),
    (),
    Density(
        (
            Term(
                "log({at_most} - {less})", linked="ordered_logistic_lupmf({y} | {eta}, threshold)", is_elementwise=True
            ),
        ),
        # The difference of two logistic chances is a product: of being below one, above the other, and a constant.
        glm="bernoulli_logit_glm_lupmf({noughts} | {X}, {rest} - {upper_cut}[{y}], {b})\n"
        "              + bernoulli_logit_glm_lupmf({ones} | {X}, {rest} - {lower_cut}[{y}], {b})\n"
        "              + sum(log1m_exp({lower_cut} - {upper_cut})[{y}])",
    ),
    Categories(_ordered_log_chances),
    _halved,
    additions=("weights",),
)
CATEGORICAL = Family(
    "categorical",
    "categories with no order",
    UNORDERED,
    (LOGIT,),
    (),
    Density(
        (Term("categorical_logit_lupmf({y} | append_row(0, {eta}'))", is_vectorised=False),),
        glm="categorical_logit_glm_lupmf({y} | {X}, zeros_vector(C), append_col(zeros_vector(cols({X})), {b}))",
    ),
    Categories(lambda p: scipy.special.log_softmax(np.concatenate([np.zeros_like(p.eta[:1]), p.eta]), axis=0)),
    of_chances,  # It is asked for each category against the first.
    additions=("weights",),
)
FAMILIES = (CUMULATIVE, CATEGORICAL)
