"""Average effects from given coefficients, against marginaleffects and closed forms."""

import numpy as np
import pytest
from scipy.special import expit

from stanserve_common.problems import StanserveError
from stanserve_modelling.regression.coding.record import Coding
from stanserve_modelling.regression.posterior.effects.averages import Question, average_effects
from stanserve_modelling.regression.posterior.linear import Posterior
from stanserve_modelling.regression.request import Regression
from stanserve_modelling.regression.stored import Stored

N = np.arange(120)
X, G, D = 1 + N * 37 % 101 / 10, np.array(list("abc"))[N % 7 % 3], N % 5 // 3
TRIALS, W = 3 + N % 4, 1 + N % 3
Y = np.minimum((N * 13 % 7 + X // 3 + (G == "c")) // 3, TRIALS)
COLUMNS = {"x": X, "g": G, "d": D, "n": TRIALS, "w": W, "y": Y, "o": np.minimum(Y, 2)}


def fitted(formula, family="gaussian", columns=None, **outputs):
    """Return a function that gives the effects, by label, for one draw of each output."""
    table = {name: np.asarray(cells).tolist() for name, cells in (COLUMNS | (columns or {})).items()}
    regression = Regression(formula=formula, family=family, priors={}, prior_only=False, coords={})
    stored = Stored(format_version=4, regression=regression, coding=Coding(), table=None)
    stored.keep(stored.code(table, drop_missing=True).frame)
    stored.coding.centres = [0]
    posterior = Posterior(lambda name: np.array(outputs.get(name, [1]), dtype=float)[:, None])

    def effects(table=None, **question):
        found = average_effects(posterior, stored, Question(**question), table)
        effects.notices = " ".join(notice.message for notice in found.notices)
        return {row.label: row.draws[0] for row in found.rows}

    effects.table = table
    return effects


def near(expected, rel=2e-6):
    return pytest.approx(expected, rel=rel, nan_ok=True)


def test_each_of_many_levels_has_its_own_mean():
    b = np.sin(np.arange(41))
    found = fitted("y ~ 0 + factor(k) + x", "poisson", {"k": N % 40}, b=b)(of=["k"], kind="mean")
    assert list(found.values()) == near(np.exp(b[:40]) * np.exp(b[40] * X).mean())


def test_a_binomial_is_per_trial_as_in_marginaleffects():
    """Frozen from marginaleffects 0.32 on R's glm."""
    b = [-3.2900784, 0.91164429, 2.084854, 2.1418422, -0.0051187917, -0.45557657, -0.51918802]
    effects = fitted("y | trials(n) ~ log(x) * g + d", "binomial", b=b)
    usual = {"x": 0.021782937, "g[b] - g[a]": 0.2344476, "g[c] - g[a]": 0.22310051, "d[1] - d[0]": -0.00094640257}
    assert effects() == near(usual)
    assert effects({name: effects.table[name] for name in "xgd"}) == near(usual)
    ratios = {"x": 1.07095586, "g[b] / g[a]": 2.53456032, "g[c] / g[a]": 2.46028875}
    assert effects(of=["x", "g"], kind="ratio") == near(ratios)
    split = {"x | g[a]": 0.022074267, "x | g[b]": 0.025680145, "x | g[c]": 0.018579134}
    assert effects(effects.table, of=["x"], by=["g"], weights="w") == near(split)
    assert effects(of=["g"], kind="mean") == near({"g[a]": 0.15277835, "g[b]": 0.38722595, "g[c]": 0.37587886})


def test_a_polynomial_and_means_as_in_marginaleffects_and_emmeans():
    """Frozen from marginaleffects on x + I(x^2), and the means from emmeans 2.0 with `counterfactuals`."""
    effects = fitted("y ~ poly(x, 2) + g", "poisson", b=[-0.40472481, 2.5021491, 0.94547248, 0.91131384, 0.88582664])
    assert effects() == near({"x": 0.1225231, "g[b] - g[a]": 1.0245242, "g[c] - g[a]": 0.98141033})
    assert effects(kind="mean") == near({"g[a]": 0.68871473, "g[b]": 1.713239, "g[c]": 1.6701251}, 2e-6)


def test_each_category_has_a_row():
    """Frozen from marginaleffects on MASS::polr."""
    found = fitted("o ~ x + d", "cumulative", b=[0.24638587, 0.09096606], threshold=[-0.029462502, 1.9239849])()
    assert [found[f"{k}~x"] for k in range(3)] == near([-0.03669156, -0.016277822, 0.052969382])
    assert [found[f"{k}~d[1] - d[0]"] for k in range(3)] == near([-0.01348592, -0.0061140711, 0.019599991])
    found = fitted("g ~ d", "categorical", b=[0, np.log(2), 0, 0])(kind="mean")
    assert [found[f"{k}~d[1]"] for k in "abc"] == near([0.25, 0.5, 0.25])


@pytest.mark.parametrize(("unit", "origin"), [(1e-12, 0), (1e12, 0), (60, 1.7e9)])
def test_a_slope_is_right_in_any_units(unit, origin):
    b = [-2 - 0.4 * origin / unit, 0.4 / unit]
    chance = expit(0.4 * X - 2)
    found = fitted("d ~ x", "bernoulli", {"x": origin + unit * X}, b=b)()
    assert found["x"] * unit == near(np.mean(0.4 * chance * (1 - chance)), 1e-5)


def test_a_slope_is_right_over_many_orders_of_magnitude():
    x = np.logspace(-8, 8, 120)
    assert fitted("y ~ log(x)", columns={"x": x}, b=[5, 2])()["x"] == near(np.mean(2 / x))
    assert fitted("y ~ log(x)", "poisson", {"x": x}, b=[0, 1])()["x"] == near(1)
    x = np.append([0, 1e-17], X[2:])
    assert fitted("y ~ log(x + 1) + I(x^2)", columns={"x": x}, b=[5, 2, 1])()["x"] == near(np.mean(2 / (x + 1) + 2 * x))


def test_jumps_dates_and_levels_that_are_numbers():
    assert fitted("y ~ I(n > 4)", b=[1, 7])() == near({"n[5] - n[3]": 7})
    both = fitted("y ~ n + I(n > 4)", b=[1, 2, 7])
    assert both() == near({"n": 2}) and "jump" in both.notices
    assert both(at={"n": [4, 5]}) == near({"n[5] - n[4]": 9})
    assert fitted('y ~ relevel(factor(w), "2")', b=[0, 3, 4])() == near({"w[1] - w[2]": 3, "w[3] - w[2]": 4})
    assert fitted('y ~ I(g == "c")', b=[0, 3])() == near({"g[b] - g[a]": 0, "g[c] - g[a]": 3})
    assert fitted("y ~ t", columns={"t": D == 1}, b=[0, 3])() == near({"t[TRUE] - t[FALSE]": 3})
    dated = fitted("y ~ t", columns={"t": (np.datetime64("2020-01-01") + N).astype(str)}, b=[0, 3])
    assert dated() == near({"t": 3})
    assert [*dated(at={"t": ["2020-01-01", "2020-02-01"]}).values()] == near([93])


def test_other_parameters_count_where_they_move_the_mean():
    effects = fitted("y ~ 1; zi ~ d", "zero_inflated_poisson", b=[np.log(4), 0, np.log(3)])
    assert effects() == near({"d[1] - d[0]": 4 * (0.25 - 0.5)})
    assert fitted("y ~ x; sigma ~ d", b=[0, 2, 0, 1])() == near({"x": 2, "d[1] - d[0]": 0})
    assert fitted("x ~ 1; sigma ~ d", "lognormal", b=[0, 0, np.log(2)])(kind="ratio") == near(
        {"d[1] / d[0]": np.e**1.5}
    )


def test_groups_weights_and_gaps():
    own = np.array([1, 2, 6])[N % 7 % 3]
    effects = fitted("y | weights(w) ~ x + (0 + x | g)", b=[0, 10], group_effect=[1, 2, 6])
    assert effects() == near({"x": 10 + np.average(own, weights=W)})
    assert effects({"x": [1, 2]}, groups="none") == near({"x": 10})
    assert effects(by=["g"]) == near({"x | g[a]": 11, "x | g[b]": 12, "x | g[c]": 16})
    gappy = fitted("y ~ x", columns={"y": np.where(X > 5, np.nan, Y)}, b=[0, 1])
    assert gappy(kind="mean") == near({"mean": X[X <= 5].mean()})
    assert fitted("y ~ 1", b=[3])(kind="mean") == near({"mean": 3})


def test_an_empty_cell_spoils_only_its_own_effects():
    effects = fitted("y ~ g * h", columns={"h": np.where((D == 1) & (G != "c"), "q", "p")}, b=[0, 1, 2, 3, 4])
    assert effects(of=["h"], by=["g"]) == near(
        {f"h[q] - h[p] | g[{g}]": v for g, v in zip("abc", [3, 7, np.nan], strict=True)}
    )
    assert "cannot be predicted" in effects.notices
    with pytest.raises(StanserveError, match="cannot be predicted"):
        effects(of=["h"])


def test_a_row_with_no_trials_does_not_count():
    cells = {"g": list("aabb"), "h": list("pqpq"), "n": [5, 5, 5, 0], "y": [1, 2, 3, 0]}
    effects = fitted("y | trials(n) ~ g * h", "binomial", cells, b=[0, 1, 2])
    assert effects(of=[], kind="mean") == near({"mean": expit([0, 1, 2]).mean()})


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_smooths_slope_is_that_of_its_curve(family):
    effects = fitted("y ~ s(x, k = 5) + ns(w, 2)", family, b=[0, 0.2, 0.1, 0.1], smooth_coef=[0.3, -0.2, 0.1])
    means = effects(of=["x"], at={"x": [3.999, 4.001]})
    assert effects({"x": [4] * 120, "w": W.tolist()}, of=["x"])["x"] == near(500 * sum(means.values()), 1e-5)


def test_a_trend_is_not_confused_with_the_residuals_that_follow_it():
    effects = fitted("y ~ t + ar(t)", columns={"t": N}, b=[0, 0.5], ar=[0.7])
    assert effects() == near({"t": 0.5})


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ({"of": ["y"]}, "y is not one"),
        ({"of": ["x"], "kind": "mean"}, "no levels"),
        ({"by": ["d"]}, "Send a `table`"),
        ({"at": {"x": [1, "two"]}}, "must be a number"),
        ({"of": ["g"], "at": {"g": ["a", "z"]}}, "has not seen"),
        ({"table": {"x": [1], "g": ["a"], "w": [-1]}, "weights": "w"}, "0 or more"),
        ({"table": {"x": list(range(5000)), "g": ["a"] * 5000}, "by": ["x"]}, "15,000 effects"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(question, cause):
    with pytest.raises(StanserveError, match=cause):
        fitted("y ~ x + g", b=[0, 1, 2, 3])(**question)
