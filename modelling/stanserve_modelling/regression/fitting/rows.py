"""The part of the Stan data that holds the fitted rows."""

from typing import Any

import numpy as np
import scipy

from stanserve_common.formulas.terms import MEAN
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coded import Coded
from stanserve_modelling.regression.coding.variables import Integers
from stanserve_modelling.regression.fitting.likelihood import Likelihood
from stanserve_modelling.regression.rough.rows import Rows
from stanserve_modelling.regression.series import steps_between

_USUAL_SHAPE = 10.0  # Of a negative binomial.


def rows_data(coded: Coded, fitted: Integers, reduced: Rows | None = None) -> dict[str, Any]:
    """Return the inputs for the rows at these places. `reduced` has their likelihood, if they are reduced already.

    The program declares only those of the inputs that its shape has.
    """
    shape, outcome, data = coded.shape, coded.outcome, dict[str, Any]()
    if coded.series:
        fitted = fitted[np.argsort(coded.series.places[fitted], kind="stable")]
        data |= _gaps(coded.series.places[fitted])
        data |= _row_guesses(coded, fitted) if shape.ar == "latent" else {}
    if shape.is_reduced:
        if reduced is None:
            whole = Rows.of(coded.linears[0].design, outcome.y, outcome.trials, np.ones(len(outcome.y))).take(fitted)
            reduced = shape.family.stand_in(outcome, shape.link).model.reduced(whole) if len(whole) else whole
        every = [reduced if reduced.trials.all() else reduced.take(reduced.trials > 0)]
    else:
        weights = np.ones(len(outcome.y)) if outcome.weights is None else outcome.weights
        fitted = fitted if coded.series else fitted[weights[fitted] * outcome.trials[fitted] > 0]
        every = [Rows.of(each.design, outcome.y, outcome.trials, weights).take(fitted) for each in coded.linears]
        data |= _additions(coded, fitted)
    rows, domain = every[0], shape.family.domain
    y = rows.y.astype(np.int64) + bool(domain.categories) if domain.is_discrete else rows.y
    data |= {"N": len(rows), "N_observed": len(fitted), "C": len(outcome.levels), "y": y}
    return data | {"trials": rows.trials.astype(np.int64), "weights": rows.weights} | _designs(coded, every)


def _designs(coded: Coded, every: list[Rows]) -> dict[str, Any]:
    data, count = dict[str, Any](), len(every[0])
    pairs = list(zip(coded.linears, every, strict=True))
    if coded.shape.has_groups:  # Each predictor has effects of its own.
        each = [rows.effects_matrix(linear.design) for linear, rows in pairs]
        effects = scipy.sparse.block_diag(each, "csr") if len(each) > 1 else each[0]
    for part in coded.shape.parts:
        places = [place for place, linear in enumerate(coded.linears) if linear.part == part]
        linear, rows = pairs[places[0]]
        x = rows.x[:, coded.first_column(linear) :]
        whole = np.concatenate(
            [x, rows.wiggles], 1, out=np.empty((count, x.shape[1] + rows.wiggles.shape[1]))
        )  # By rows.
        own = {"K": x.shape[1], "S": rows.wiggles.shape[1], "X": whole, "offsets": rows.offsets}
        if part.has_groups:
            z = effects[places[0] * count : (places[-1] + 1) * count]
            z.eliminate_zeros()
            own |= {"Z_cells": z.nnz, "Z_values": z.data, "Z_columns": z.indices + 1, "Z_starts": z.indptr + 1}
        data |= {name if part.name == MEAN else f"{name}_{part.name}": value for name, value in own.items()}
    return data


def _additions(coded: Coded, fitted: Integers) -> dict[str, Any]:
    outcome = coded.outcome
    is_zero, is_exact = outcome.y[fitted] == 0, np.ones(len(fitted), dtype=bool)
    data: dict[str, Any] = {
        "is_zero": is_zero.astype(np.int64),
        "se": None if outcome.se is None else outcome.se[fitted],
    }
    if outcome.censored is not None:
        is_exact = np.isnan(outcome.censored[fitted, 0])
        is_right = (outcome.censored[fitted, 1] == np.inf) & bool(Likelihood(coded.shape).right_censored)
        data |= _listed("right", is_right)
        data |= _intervals("censored", outcome.censored_within_bounds[fitted], ~(is_exact | is_right))
    if outcome.bounds is not None:
        data |= _intervals("truncated", outcome.bounds[fitted], np.isfinite(outcome.bounds[fitted]).any(axis=1))
    for name, chosen in {"exact": is_exact, "zeros": is_exact & is_zero, "nonzeros": is_exact & ~is_zero}.items():
        data |= _listed(name, chosen)
    return data


def _listed(name: str, chosen: Any) -> dict[str, Any]:
    return {f"N_{name}": int(chosen.sum()), name: np.flatnonzero(chosen) + 1}


def _intervals(name: str, ends: Floats, chosen: Any) -> dict[str, Any]:
    return _listed(name, chosen) | {f"{name}_to": ends[chosen]}


def _row_guesses(coded: Coded, fitted: Integers) -> dict[str, Any]:
    """A censored row or a category says nothing by itself. A measurement's noise is taken as half its spread."""
    family, outcome = coded.shape.family, coded.outcome
    stand_in = family.stand_in(outcome, coded.shape.link)
    rows, model = stand_in.rows(coded.linears[0].design, outcome.weights), stand_in.model
    guess = model.saturated(rows)
    precision = rows.weights * model.slopes(rows, guess, rows.y.std() / 2 if model.has_noise else _USUAL_SHAPE)[0]
    precision *= (not family.domain.categories) & (
        True if outcome.censored is None else np.isnan(outcome.censored[:, 0])
    )
    return {"row_guess": guess[fitted], "row_precision": precision[fitted]}


def _gaps(places: Integers) -> dict[str, Any]:
    steps = np.append(-1, steps_between(places[:-1], places[1:]))[: len(places)]
    gaps = np.unique(steps[steps > 0])
    return {"N_gaps": len(gaps), "gaps": gaps, "gap": np.where(steps > 0, gaps.searchsorted(steps), len(gaps)) + 1}
