"""The grammar of formulas, and the shortening of their rows."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from stanserve_common.formulas.terms import parse
from stanserve_common.problems import StanserveError
from stanserve_modelling.regression.coding.collinearity import find_aliases
from stanserve_modelling.regression.coding.levels import Spellings, in_order
from stanserve_modelling.regression.rough import reduction
from stanserve_modelling.regression.rough.rows import Rows


def spelled(side):
    return " ".join(["1"] * side.has_intercept + [":".join(map(str, term)) for term in side.terms])


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a*b*c - a:b:c", "1 a b c a:b a:c b:c"),
        ("a + (f - a)", "1 a f"),
        ("a + (b - 1) + (-a)", "a b"),
        ("a + b + -b", "1 a b"),
        ("a + -1", "a"),
        ("a + b - (b - a)", "1 a"),
        ("b:a + a + a", "1 a b:a"),
        ("(a + b):c - 1", "a:c b:c"),
        ("0 + a/b", "a a:b"),
        ("-1 + (a + b + c)^2", "a b c a:b a:c b:c"),
        ("I(-a^2+b*2/c) + log( `a b` )", "1 I(-a^2 + b * 2/c) log(a b)"),
        ("größe.cm + offset(log(n))", "1 größe.cm"),
    ],
)
def test_terms_expand_as_in_r(right, terms):
    assert spelled(parse(f"y ~ {right}").predictors["mu"].fixed) == terms


@given(st.permutations(["_x", "-1", "(a)", "<5", ">5", "1", "a b", "a_b", "ab", "Ab", "e", "É", "f", "ø", "oz", "Z"]))
def test_text_sorts_as_r_sorts_it_in_english(labels):
    assert "".join(in_order(labels)) == "_x-1(a)<5>51a ba_babAbeÉføozZ"


@pytest.mark.parametrize(
    ("new", "known"),
    [("1.5", "15"), ("-1", "1"), ("1-2", "12"), ("C++", "C"), ("A-", "A"), ("12E3", "12000"), ("v1.05", "v1.5")],
)
def test_labels_that_only_look_alike_are_different(new, known):
    assert Spellings([known]).respelt("id", [new]) == [new]


@given(st.integers(0, 10**20), st.sampled_from(["00{}", "{}.0", "+{}", "{}e+00"]))
def test_an_id_is_matched_exactly_however_long(number, spelling):
    assert Spellings([str(number), str(number + 1)]).respelt("id", [spelling.format(number)]) == [str(number)]


@given(st.integers(0, 2**32 - 1), st.integers(3, 30), st.booleans())
def test_a_row_is_estimable_if_it_is_a_sum_of_the_fitted_rows(seed, count, has_intercept):
    rng = np.random.default_rng(seed)
    a, b, z = rng.integers(3, size=(3, count + 20))
    cells = [(a == i) * (b == j) * each for i in range(3) for j in range(2) for each in (1.0, 2000.0 + z)]
    x = np.column_stack([np.ones(len(a))] * has_intercept + cells)
    labels = list(map(str, range(x.shape[1])))
    aliases = find_aliases(x[:count], labels, [True] * len(labels), has_intercept=has_intercept)
    columns, rank = dict(zip(labels, x.T, strict=True)), np.linalg.matrix_rank(x[:count])
    holds = np.all([alias.holds(columns[label], columns) for label, alias in aliases.items()] or [a >= 0], axis=0)
    assert len(labels) - len(aliases) == rank
    assert holds.tolist() == [np.linalg.matrix_rank(np.vstack([x[:count], row])) == rank for row in x]


def test_bars_make_blocks():
    found = parse("y ~ (1 | a/b) + (0 + x + z || c)").predictors["mu"].varying
    assert [(spelled(each.terms), ":".join(map(str, each.group)), each.is_correlated) for each in found] == [
        ("1", "a", True),
        ("1", "a:b", True),
        ("x z", "c", False),
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("y ~ __import__(os)", "no function __import__"),
        ("y ~ I(x.real())", "x.real"),
        ("y ~ x[0]", "'['"),
        ("y ~ log('x')", "is text"),
        ("y ~ x^2", "I(x^2)"),
        ("y ~ x | g", "brackets of its own"),
        ("y ~ 2 * x", "inside I()"),
        ("y ~ unit price", "backticks"),
        ("y ~ (x", "closing bracket"),
        ("y ~ x:offset(z)", "term of its own"),
        ("y ~ " + "(" * 2000, "nests"),
        ("y ~ " + "*".join(f"x{n}" for n in range(30)), "more than 500 terms"),
    ],
    ids=lambda text: text[:30],
)
def test_anything_outside_the_grammar_is_named(text, said):
    with pytest.raises(StanserveError) as raised:
        parse(text)
    assert said in str(raised.value)


@given(
    st.lists(st.sampled_from([*"xg10+-*/:^|()~,` .", "log(", "I(", "factor(", "offset(", "trials(", "||"]), max_size=14)
)
def test_any_text_is_parsed_or_refused(pieces):
    with suppress(StanserveError):
        assert parse("y ~ " + "".join(pieces)).columns()[0] == "y"


@given(st.sampled_from(["gaussian", "binomial", "poisson"]), st.integers(1, 80), st.integers(0, 2**32 - 1))
def test_shortened_rows_have_the_same_likelihood_up_to_a_constant(family, count, seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(count), rng.integers(2, size=count)])
    y = rng.normal(size=count) if family == "gaussian" else rng.integers(4, size=count).astype(float)
    rows = Rows(
        x,
        x[:, :0],
        x[:, [0, 1, 0]],
        rng.integers(2, size=(count, 2)),
        rng.integers(2, size=count) / 2,
        y,
        3 * x[:, 0],
        x[:, 0],
    )

    def log_likelihoods(rows):
        values = np.random.default_rng(0).normal(size=(3, 8))
        for b, u in ((each[:2], each[2:].reshape(3, 2)) for each in values):
            eta = rows.offsets + rows.x @ b + (rows.z * u[[0, 1, 2], rows.level[:, [0, 0, 1]]]).sum(axis=1)
            if family == "gaussian":
                yield -np.sum((rows.y - eta) ** 2)
            else:
                law = (
                    stats.poisson(np.exp(eta)) if family == "poisson" else stats.binom(rows.trials, special.expit(eta))
                )
                yield law.logpmf(rows.y).sum()

    short = {"gaussian": reduction.rotated, "binomial": reduction.trials_added}.get(family, reduction.exposures_added)(
        rows
    )
    gaps = np.subtract(list(log_likelihoods(short)), list(log_likelihoods(rows)))
    assert (
        np.ptp(gaps) < 1e-7 and (family != "gaussian" or abs(gaps[0]) < 1e-7) and len(short) <= max(17, 0.7 * count + 8)
    )
