"""The columns that a formula's terms make, and new rows' columns. Expected values are from R 4.5 and mgcv."""

import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from stanserve.formula_tables import TableReader
from stanserve_common.formulas.columns import read_columns
from stanserve_common.formulas.terms import parse
from stanserve_common.problems import StanserveError
from stanserve_modelling.regression.coding.design import Coder
from stanserve_modelling.regression.coding.frame import make_frame
from stanserve_modelling.regression.coding.variables import Coding, Variables
from stanserve_modelling.regression.tables import as_columns

ROW = np.arange(1, 61)
X, MONTH = ROW**1.5 / 50, (ROW - 1) % 12 + 1
TABLE = {"x": X, "m": MONTH, "f": ["A", "B", "C"] * 20, "z": np.cos(ROW)}
Y = np.sin(X) + np.cos(MONTH / 2) + 0.3 * np.sin(ROW**2)


class Fitted:
    def __init__(self, right, table=TABLE, name="mu"):
        self.formula, self.name, self.coding = parse(f"y ~ {right}"), name, Coding()
        self.design = self._code(table, self.coding, {})

    def new(self, **table):
        return self._code(table, Coding.model_validate_json(self.coding.model_dump_json()), None)

    def _code(self, table, coding, orders):
        columns = as_columns({name: np.asarray(cells).tolist() for name, cells in table.items()}, self.formula)
        needed = self.formula.columns(with_outcome=False)
        frame = make_frame(columns, needed, self.formula.label_columns(), drop_missing=True)
        self.variables = Variables(frame, coding, orders)
        predictor, trials = self.formula.predictors["mu"], np.ones(len(frame))
        return Coder(self.variables).design(predictor, self.name, trials, lambda _: None)


def whole(design):
    return np.column_stack([design.x, *(each.x for each in design.smooths)])


def curve(fitted, y, freedom, **new):
    """Return the penalised fit that has so many effective degrees of freedom."""
    x, free = whole(fitted.design), fitted.design.x.shape[1]

    def solved(log_penalty, right):
        return np.linalg.solve(x.T @ x + np.exp(log_penalty) * np.diag(np.arange(x.shape[1]) >= free), x.T @ right)

    log_penalty = optimize.brentq(lambda each: np.trace(solved(each, x)) - freedom, -30, 20)
    return whole(fitted.new(**new)) @ solved(log_penalty, y)


@pytest.mark.parametrize(
    ("right", "freedom", "expected"),
    [
        ("s(x)", 7.112847, [-0.69167, 0.35224, 0.02156, 0.70343, 2.34618]),
        ("s(x, k = 20)", 19.18642, [7.61226, -0.1165, -0.48097, 1.31622, -0.1359]),
        ("s(x, bs = 'cr')", 6.345394, [-0.6718, 0.36987, 0.05354, 0.48945, 1.12938]),
        ("s(m, bs = 'cc')", 4.183842, [0.97842, 0.00531, -0.6841, 1.06063, 0.67443]),
    ],
)
def test_a_smooth_gives_mgcvs_curve(right, freedom, expected):
    found = curve(Fitted(right), Y, freedom, x=[-1, 0.5, 3, 7, 11], m=[1, 3.5, 6, 12, 14])
    assert found == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(
    ("right", "fitted", "new", "expected"),
    [
        ("poly(x, 3)", X, [-1, 3], [-0.220035, -0.03651336, 0.3771537, -0.1229744, -0.6860717, 0.1269259]),
        ("poly(x, 2, raw = TRUE)", X, [-1, 3], [-1, 3, 1, 9]),
        ("ns(x)", X, [-1, 3, 11], [-0.08817308, 0.2576037, 0.9491572]),
        ("ns(x, df = 3)", X, [-1, 11], [0.1232188, -0.6199743, -0.3422473, 0.4960629, 0.2190286, 1.123911]),
        ("ns(x, 4)", np.maximum(X - 2, 0), [3], [0.5179433, 0.3765653, 0.1322287, -0.05631988]),
    ],
)
def test_a_fixed_basis_is_rs(right, fitted, new, expected):
    assert Fitted(right, {"x": fitted}).new(x=new).x[:, 1:].T.ravel() == pytest.approx(expected, abs=1e-6)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.integers(0, 2**32 - 1),
    st.integers(3, 500),
    st.sampled_from([0.1, 1, 3]),
    st.sampled_from([1e-9, 1, 1e12]),
    st.sampled_from(["s(x)", "s(x, bs = 'cr')", "s(x, bs = 'cc')"]),
)
def test_wiggles_are_orthogonal_and_scaled_in_any_units(seed, count, skew, unit, right):
    x = np.random.default_rng(seed).lognormal(0, skew, count)
    fitted, rescaled = Fitted(right, {"x": x}), Fitted(right, {"x": x * unit})
    columns, wiggles, other = whole(fitted.design), fitted.design.smooths[0].x, rescaled.design.smooths[0].x
    directions = columns / np.linalg.norm(columns, axis=0)
    assert directions.T @ directions == pytest.approx(np.eye(columns.shape[1]), abs=1e-4)
    assert (wiggles**2).sum(axis=1).mean() == pytest.approx(1)
    assert np.allclose(wiggles @ wiggles.T, other @ other.T, atol=1e-4)
    assert whole(fitted.new(x=x[:2])) == pytest.approx(columns[:2])


def test_a_smooth_follows_a_curve_where_skewed_values_crowd():
    x = np.random.default_rng(1).lognormal(0, 2, 1000)
    assert np.std(curve(Fitted("s(x)", {"x": x}), np.log(x), 9, x=x) - np.log(x)) < 0.2


def test_a_smooth_goes_on_straight_and_a_cycle_repeats():
    assert np.diff(whole(Fitted("s(x)").new(x=[10, 20, 30])), 2, axis=0) == pytest.approx(0, abs=1e-9)
    first, last, *again = Fitted("s(m, bs = 'cc')").new(m=[1, 12, 13, -11]).smooths[0].x
    assert np.allclose(again, first) and not np.allclose(first, last, atol=0.1)
    assert np.allclose(*Fitted("s(m, period = 24)").new(m=[0, 24]).smooths[0].x)


@pytest.mark.parametrize(
    ("right", "labels", "smooths"),
    [
        ("s(x)", "s(x)[linear]", "s(x)"),
        ("x + s(x)", "x", "s(x)"),
        ("s(x, by = f)", "s(x):f[A][linear] s(x):f[B][linear] s(x):f[C][linear]", "s(x):f[A] s(x):f[B] s(x):f[C]"),
        ("s(x, by = z)", "s(x):z[constant] s(x):z[linear]", "s(x):z"),
        ("z + s(x, by = z)", "z s(x):z[linear]", "s(x):z"),
        ("z:ns(x, 2) + (poly(x, 2) | f)", "z:ns(x, 2)[1] z:ns(x, 2)[2]", ""),
        ("relevel(factor(f), ref = 'B')", 'relevel(factor(f), ref = "B")[A] relevel(factor(f), ref = "B")[C]', ""),
        ("0 + I(f == 'A' | !x > 2)", 'I(f == "A" | !x > 2)[FALSE] I(f == "A" | !x > 2)[TRUE]', ""),
    ],
)
def test_columns_are_labelled_and_new_rows_get_the_same(right, labels, smooths):
    design = (fitted := Fitted(right, name="sigma")).design
    assert " ".join(design.labels[design.has_intercept :]) == labels and len(design.terms) == len(design.labels)
    assert " ".join(each.label for each in design.smooths) == smooths
    assert whole(fitted.new(**{name: cells[:1] for name, cells in TABLE.items()})) == pytest.approx(whole(design)[:1])


def test_functions_and_comparisons_have_their_values():
    right = "0 + log1p(x) + log2(x) + log10(x) + abs(-x) + sin(pi * x) + cos(x) + I(2 * (x > 2 & f != 'A'))"
    expected = [np.log1p(X), np.log2(X), np.log10(X), X, np.sin(np.pi * X), np.cos(X), 2 * ((X > 2) & (ROW % 3 != 1))]
    assert np.allclose(Fitted(right).design.x.T, expected)


def test_a_population_needs_no_groups():
    fitted = Fitted("x + (z | f)")
    fitted.formula = fitted.formula.without_groups()
    assert fitted.new(x=[1]).blocks == []


DAYS = [datetime.datetime(2020, 1, 1), datetime.datetime(2020, 3, 1, 12)]


def workbook():
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [["d"], *([day] for day in DAYS)]:
        book.active.append(row)
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize(
    "source",
    [
        {"d": ["2020-01-01", "2020-03-01T13:00:00+01:00"]},
        {"d": np.array(DAYS, "datetime64[ns]")},
        pd.DataFrame({"d": DAYS}),
        pa.table({"d": DAYS}),
        "d\n2020-01-01\n2020-03-01 12:00\n",
        workbook(),
    ],
    ids=["text", "numpy", "pandas", "arrow", "csv", "excel"],
)
def test_dates_are_days(source):
    if isinstance(source, str | bytes):
        table = read_columns(source, parse("y ~ d"), needs_outcome=False).cells
    else:
        table = TableReader("y ~ d", False, False, None, None).fields(source)["table"]
    fitted = Fitted("d", table)
    assert fitted.design.x[:, 1].tolist() == [18262, 18322.5] and "days since" in "".join(fitted.variables.notices)
    assert fitted.new(d=["1970-01-03"]).x[0, 1] == 2


def test_dates_can_be_labels_and_months_can_be_times():
    table = {"d": ["2020-01-01", "2020-01-02"], "m": ["2020-01", "2020-02"]}
    assert Fitted("factor(d) + m", table).design.labels[1:] == ["factor(d)[2020-01-02]", "m[2020-02]"]
    assert Fitted("I(d > '2020-01-01')", table).design.x[:, 1].tolist() == [0, 1]
    fitted = Fitted("ar(m)", table)
    assert fitted.variables.numbers(fitted.formula.ar.time).tolist() == [18262, 18293]
    earlier = Fitted("d", table)
    earlier.coding = Coding(levels={"d": table["d"]})
    assert earlier.new(d=["2020-01-02"]).labels[1] == "d[2020-01-02]"


@pytest.mark.parametrize(
    ("right", "table", "said"),
    [
        ("d", {"d": ["03/04/2020", "04/04/2020"]}, "which is the day"),
        ("d", {"d": ["2020-01-01", "2020-02-30", "2020-03-01"]}, "Row 2, column d holds '2020-02-30'"),
        ("s(m, k = 13)", TABLE, "at most 12"),
        ("s(x)", {"x": [0, 1, 0]}, "at least 3 different"),
        ("s(f)", TABLE, "must hold numbers"),
        ("poly(m, 12)", TABLE, "at least 13 different"),
        ("I(f == 'a')", TABLE, "No row has f 'a'"),
        ("I(f > 'A')", TABLE, "no order"),
        ("I(log(x - 1) > 0)", TABLE, "In row 1"),
        ("relevel(f, 'D')", TABLE, "no row has that level"),
    ],
)
def test_a_table_that_does_not_suit_a_term_is_refused(right, table, said):
    with pytest.raises(StanserveError) as raised:
        Fitted(right, table)
    assert said in str(raised.value)


def test_an_ordered_outcome_is_sent_with_its_order():
    y = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    frame = pd.DataFrame({"y": y, "id": [None, datetime.timedelta(1)], "x": [1, 2]})
    for table in (frame, pa.Table.from_pandas(frame)):
        sent = TableReader("y ~ . - id", True, False, None, None).fields(table)
        assert sent == {
            "table": {"y": ["low", "high"], "x": [1, 2], "id": [None] * 2},
            "coords": {"y": ["low", "high"]},
        }
