"""Additions, parameters' formulas, smooths, ar() and the dot, as the parser reads them."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stanserve_common.formulas.terms import parse, with_dot_expanded
from stanserve_common.problems import StanserveError


def test_every_part_is_read():
    formula = parse(
        "y | trials(n) + weights(w) + se(s, sigma = T) + cens(status == 'dead', y2) + trunc(ub = u, 0)"
        " ~ ar(gr = shop, month, p = 1) + (a | g); sigma ~ s(z, k = 5, by = factor(f));"
    )
    added = " ".join(map(str, vars(formula.additions).values()))
    assert added == 'n w s status == "dead" y2 0 u True'
    assert list(formula.predictors) == ["mu", "sigma"] and formula.predictors["mu"].fixed.has_intercept
    assert set(formula.columns(with_outcome=False)) == {"n", "u", "shop", "month", "a", "g", "z", "f"}
    assert set(formula.columns()) - {*formula.without_groups().columns()} == {"a", "g"}
    assert formula.label_columns() == {"shop", "g", "f", "status"}


def test_a_stored_fit_is_read_as_it_was():
    text = "y ~ I(pi * a) + b + -b"
    assert parse(text).columns() == ["y", "a", "b"]
    assert parse(text, is_old=True).columns() == ["y", "pi", "a"]


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("y ~ .", "y ~ a + `b c` + pi.2 + id"),
        ("y ~ . - id", "y ~ a + `b c` + pi.2 - id"),
        ("y | weights(a) ~ .^2 + (1 | id)", "y | weights(a) ~ (`b c` + pi.2)^2 + (1 | id)"),
        ("y ~ (. - id - pi.2)^2", "y ~ (a + `b c` - id - pi.2)^2"),
        ("y ~ .^2 - a:id", "y ~ (a + `b c` + pi.2 + id)^2 - a:id"),
        ("log(y) ~ .*a", "log(y) ~ (a + `b c` + pi.2 + id)*a"),
        ("y ~ s(a) + ar(pi.2, id); sigma ~ 0 + .", "y ~ s(a) + ar(pi.2, id); sigma ~ 0 + `b c` + pi.2"),
    ],
)
def test_a_dot_is_the_other_columns(text, expanded):
    assert parse(text).has_dot
    assert with_dot_expanded(text, ["", "y", "a", "b c", "pi.2", "id", "part"], without=["part"]) == expanded


def test_pi_is_a_column_if_the_table_has_one():
    assert parse("y ~ sin(pi * t)").for_table(["y", "t"]).columns() == ["y", "t"]
    assert parse("y ~ sin(pi * t)").for_table(["y", "t", "pi"]).columns() == ["y", "pi", "t"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Surv(time, event) ~ x", "time | cens(1 - event)"),
        ("y | cens(a) + cens(b) ~ x", "twice"),
        ("y | mi(a) ~ x", "cannot follow the outcome"),
        ("y | trunc(lower = 0) ~ x", "no argument lower"),
        ("y ~ x + weights(w)", "after the outcome"),
        ("y ~ x; sigma ~ x; sigma ~ z", "two formulas"),
        ("y ~ x; sigma ~ ar(t)", "outcome's formula"),
        ("y ~ ar(t) + ar(u)", "only one"),
        ("y ~ ar(t, p = 2)", "p must be 1"),
        ("y ~ s(x, z)", "one variable"),
        ("y ~ te(x, z)", "not supported"),
        ("y ~ s(x, bs = 'ps')", 'bs = "ps"'),
        ("y ~ s(x, k = 2)", "from 3 to 100"),
        ("y ~ s(x):f", "term of its own"),
        ("y ~ log(poly(x, 2))", "whole predictor"),
        ("y ~ x > 2", "inside I()"),
        ("y ~ I(x = 2)", "without a name"),
        ("y ~ I(f == 'A)", "not closed"),
        ("y ~ relevel(f, B)", "in quotes"),
        ("y ~ . - idd", "no column idd"),
    ],
)
def test_a_slip_is_named(text, said):
    with pytest.raises(StanserveError) as raised:
        with_dot_expanded(text, ["y", "x", "id"])
    assert said in str(raised.value)


CALLS = ["s", "ar", "poly", "ns", "I", "relevel", "factor", "log", "offset", "cens", "se", "trunc", "cbind", "Surv", ""]
EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "g", "1", "3", ".", "pi", "TRUE", "'cc'"]),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from([*"+-*/:^|&<", "==", "+ -", "& !"]), inner)
        | st.builds("{}({})".format, st.sampled_from(CALLS), inner)
        | st.builds(
            "{}({}, {}{})".format,
            st.sampled_from(CALLS),
            inner,
            st.sampled_from(["", "k = ", "by = ", "bs = ", "x = ", "raw = ", "period = "]),
            inner,
        )
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.sampled_from(["y ~ {}", "y | {} ~ x", "{} ~ z", "y ~ 1; sigma ~ {}"]), EXPRESSIONS)
def test_any_expression_is_refused_or_comes_to_columns_of_the_table(frame, expression):
    with suppress(StanserveError):
        formula = parse(frame.format(expression)).for_table(names := ["y", "x", "g", "z", "pi"])
        assert not formula.has_dot and formula.label_columns() <= set(formula.columns()) <= set(names)
