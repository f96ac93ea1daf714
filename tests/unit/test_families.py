"""The families' distributions, the places of a series, and the priors' names, without a sampler."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from stanserve_common.formulas.terms import parse
from stanserve_common.problems import StanserveError
from stanserve_modelling.regression.families import FAMILIES
from stanserve_modelling.regression.families.laws import Truncated, Values
from stanserve_modelling.regression.parts import split
from stanserve_modelling.regression.posterior.observed import observations_of
from stanserve_modelling.regression.posterior.remedies import remedies
from stanserve_modelling.regression.preparing import Work, code_fit
from stanserve_modelling.regression.request import Regression
from stanserve_modelling.regression.series import Clock
from stanserve_modelling.regression.shape import Shape
from stanserve_service.results.report.estimates import ratio_cautions

DRAWS = 40_000
OWN = {"sigma": 0.7, "nu": 5.0, "shape": 2.5, "phi": 6.0, "zi": 0.3, "hu": 0.4, "trials": 9.0}
LAWS = [(family, link, False) for family in FAMILIES.values() for link in family.links if not family.domain.categories]
LAWS += [(family, family.links[0], True) for family in FAMILIES.values() if "trunc" in family.additions]


def values(link, count, **more):
    found = Values(link=link, **{name: np.full((1, count), value) for name, value in (OWN | more).items()})
    found.set_eta(np.full((1, count), link.forward(0.6)))
    return found


@pytest.mark.parametrize(("family", "link", "is_truncated"), LAWS, ids=lambda each: getattr(each, "name", each))
@np.errstate(all="ignore")
def test_a_familys_density_tails_mean_and_draws_agree(family, link, is_truncated):
    is_discrete = family.domain.is_discrete
    bounds = {"lower": 2 if is_discrete else 0.7, "upper": 7 if is_discrete else 0.95} if is_truncated else {}
    law, one = Truncated(family.law) if is_truncated else family.law, values(link, 1, **bounds)

    def density(y):
        return float(np.exp(law.log_density(np.full((1, 1), y), one)).item())

    def total(weigh, until):
        lower, upper = (
            bounds.get("lower", max(family.domain.edges[0], -1 if is_discrete else -np.inf)),
            min(until, bounds.get("upper", np.inf)),
        )
        if is_discrete:
            return sum(
                weigh(y) * density(y)
                for y in range(int(lower) + 1, int(min(upper, 9 if family.has_trials else 60)) + 1)
            )
        has_zeros = family.name.startswith("hurdle")
        area = integrate.quad(
            lambda y: weigh(y) * density(y), 0 if has_zeros else lower, min(upper, family.domain.edges[1])
        )[0]
        return area + (weigh(0) * density(0) if has_zeros else 0)

    middle = 3 if is_discrete else 0.8
    assert total(lambda y: 1, np.inf) == pytest.approx(1, abs=1e-6)
    assert total(lambda y: y, np.inf) == pytest.approx(law.mean(one).item(), abs=1e-6)
    share = total(lambda y: 1, middle)
    assert (law.below(middle, one).item(), law.above(middle, one).item()) == pytest.approx((share, 1 - share), abs=1e-6)
    drawn = law.draw(values(link, DRAWS, **bounds), np.random.default_rng(1))
    assert drawn.mean() == pytest.approx(law.mean(one).item(), abs=4 * drawn.std() / DRAWS**0.5)
    assert np.mean(drawn <= middle) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("link", FAMILIES["cumulative"].links, ids=lambda link: link.name)
def test_a_category_far_in_a_tail_keeps_its_likelihood(link):
    far = Values(link=link, threshold=np.array([[-1.0], [0.0], [1.0]]))
    far.set_eta(np.array([[-4.0], [0.3], [25.0]]))
    law = FAMILIES["cumulative"].law
    assert law.mean(far).sum(axis=0) == pytest.approx(np.ones((3, 1)))
    assert all(np.isfinite(law.log_density(np.full((3, 1), y), far)).all() for y in range(4))


@given(
    st.sets(st.integers(0, 200), min_size=2), st.sampled_from([0.25, 1, 7, 1 / 24]), st.sampled_from([0, 2000, 19_000])
)
def test_times_with_gaps_keep_their_distances(steps, step, origin):
    steps = np.array(sorted({*steps, min(steps) + 1}))
    clock = Clock.fitting(times := origin + step * steps)
    assert np.diff(np.round((times - clock.origin) / clock.step)).tolist() == np.diff(steps).tolist()


@given(st.sets(st.integers(0, 400), min_size=1), st.sampled_from([1, 3, 12]))
def test_months_quarters_and_years_are_even_steps(steps, months):
    steps = np.array(sorted({0, 1, 2, 3, 4, *steps}))
    days = (np.datetime64("2000-01") + months * steps).astype("datetime64[D]").astype(float)
    clock = Clock.fitting(days)
    assert (
        clock.keeps(days).all()
        and np.diff(np.round((days - clock.origin) / clock.step)).tolist() == np.diff(steps).tolist()
    )


RNG = np.random.default_rng(1)
TABLE = {
    "x": RNG.normal(size=60).tolist(),
    "year": list(range(2000, 2010)) * 6,
    "diet": list("ABC") * 20,
    "g": np.repeat(list("uvwxyz"), 10).tolist(),
    "y": RNG.lognormal(size=60).tolist(),
    "k": RNG.poisson(2, 60).tolist(),
    "mood": ["low", "high", "middle"] * 20,
}


def fit_of(formula, family="gaussian", link=None, table=TABLE, coords=(), **priors):
    regression = Regression(
        formula=formula, family=family, link=link, priors=priors, prior_only=False, coords=dict(coords)
    )
    regression.checked()
    return code_fit(regression, table, drop_missing=False, work=Work(lambda: None, lambda _: None))


def priors_of(*arguments, **more):
    return fit_of(*arguments, **more)[2].texts()


def coded_of(*arguments, **more):
    return fit_of(*arguments, **more)[1]


@pytest.mark.parametrize("times", [[202011, 202012, 202101, 202102], [20201230, 20201231, 20210101, 20210102]])
def test_a_date_as_one_number_is_no_time_of_a_series(times):
    with pytest.raises(StanserveError, match="look like dates"):
        coded_of("y ~ ar(t)", table={"y": TABLE["y"][:4], "t": times})


def test_a_series_with_gaps_says_what_its_step_is():
    def notes(*days):
        table = {"y": TABLE["y"][:4], "t": [f"2020-03-{day:02}" for day in days]}
        return " ".join(coded_of("y ~ ar(t)", table=table).variables.notices)

    assert "step" not in notes(2, 9, 16, 23)
    assert "step of 1 day in t" in notes(2, 9, 17, 23) and "step of 7 days" in notes(2, 9, 16, 30)


def test_the_months_of_a_series_are_a_trend_and_not_levels():
    table = {"y": TABLE["y"][:9], "month": [f"2020-0{month}" for month in range(1, 10)]}
    assert coded_of("y ~ month + ar(month)", table=table).linears[0].design.labels == ["Intercept", "month"]
    parts = split(
        table | {"shop": ["a"] * 9},
        fit_of("y ~ month + ar(month)", table=table)[0].regression,
        ["shop"],
        9,
        drop_missing=False,
    )
    assert not parts.levels


def test_a_ratio_that_is_not_of_the_mean_says_what_it_is_of():
    def said(formula, family):
        return " ".join(ratio_cautions(Shape.of(parse(formula), family, None)))

    assert not said("k ~ x", "poisson") and not said("y ~ x", "lognormal")
    assert "not of hazards" in said("y ~ x", "weibull") and "median" in said("y ~ x; sigma ~ x", "lognormal")
    assert "zi" in said("k ~ x; zi ~ x", "zero_inflated_poisson")
    assert all("cut" in said(*each) for each in [("k ~ x", "hurdle_poisson"), ("k | trunc(lb = 1) ~ x", "poisson")])


def test_a_constant_share_of_zeros_is_named_as_a_cause_of_a_trend():
    def advice(formula):
        return remedies(Shape.of(parse(formula), "hurdle_poisson", None))["trend"]

    assert "hu ~ x" in advice("y ~ x") and "hu" not in advice("y ~ x; hu ~ x")


def test_a_remedy_is_never_one_that_would_be_refused():
    def said(formula, family):
        return " ".join(remedies(Shape.of(parse(formula), family, None)).values())

    assert "zero_inflated" in said("k ~ x", "poisson") and "ar(" not in said("mood ~ x", "categorical")
    assert "zero_inflated" not in said("k | trunc(ub = 9) ~ x", "poisson")
    assert "beta_binomial" not in said("k | trials(n) + cens(c) ~ x", "binomial")


def test_a_category_without_rows_is_named():
    coded = coded_of("mood ~ x", "categorical", coords={"mood": ["none", "low", "middle", "high"]})
    assert "No row has mood 'none'" in " ".join(coded.variables.notices)


def test_observations_are_alike_under_any_order_of_labels_and_unlike_where_a_zero_has_a_probability():
    def observed(*arguments, **more):
        return observations_of(coded_of(*arguments, **more))

    rated = observed("mood ~ x", "cumulative", coords={"mood": ["low", "middle", "high"]})
    assert not rated.differ_from(observed("mood ~ x", "categorical"))
    assert rated.differ_from(observed("mood ~ x", "categorical", table=TABLE | {"mood": sorted(TABLE["mood"])}))
    assert observed("k ~ x", "hurdle_gamma").measure == observed("k ~ x", "hurdle_lognormal").measure
    assert observed("k ~ x", "hurdle_gamma").measure not in {
        observed("k ~ x", f).measure for f in ("gaussian", "poisson")
    }
    assert observed("y ~ x", "hurdle_gamma").measure == observed("y ~ x", "gamma").measure


def test_the_most_specific_prior_wins():
    stated = {"b": "normal(0, 1)", "diet": "normal(0, 2)", "diet[C]": "normal(0, 3)", "sd": "exponential(4)"}
    stated |= {"sd(x|g)": "exponential(5)", "cor": "lkj(6)", "sigma~b": "normal(0, 7)"}
    found = priors_of("y ~ x + diet + (x | g); sigma ~ x", **dict(reversed(stated.items())))
    labels = ["x", "diet[B]", "diet[C]", "sd(Intercept|g)", "sd(x|g)", "cor(Intercept,x|g)", "sigma~x"]
    assert [found[label] for label in labels] == list(stated.values())
    assert found["Intercept"].endswith("means") and found["sigma~Intercept"].endswith("means")


def test_a_column_named_as_a_class_takes_the_prior_alone():
    found = priors_of("y ~ x + b", table=TABLE | {"b": TABLE["k"]}, b="normal(0, 1)")
    assert found["b"] == "normal(0, 1)" != found["x"]


def test_a_prior_reaches_every_category_unless_one_is_named():
    found = priors_of("mood ~ x", "categorical", **{"x": "normal(0, 1)", "low~x": "normal(0, 2)"})
    assert (found["middle~x"], found["low~x"]) == ("normal(0, 1)", "normal(0, 2)")


def test_the_priors_of_an_uncentred_slope_hold_in_the_middle_of_the_data_unless_a_label_says_otherwise():
    formula, place = "y ~ year + (year | g)", " at the predictors' means"
    assert priors_of(formula, cor="lkj(2)")["cor(Intercept,year|g)"] == "lkj(2)" + place
    assert priors_of(formula, **{"sd(Intercept|g)": "normal(0, 9)"})["cor(Intercept,year|g)"] == "lkj(1)"
    assert priors_of(formula, **priors_of(formula)).items() == priors_of(formula).items()


@pytest.mark.parametrize("family", ["lognormal", "gamma", "weibull", "hurdle_gamma"])
def test_default_priors_follow_the_units(family):
    scaled = TABLE | {"y": [1e9 * y for y in TABLE["y"]], "x": [x / 1000 for x in TABLE["x"]]}
    usual, other = (priors_of("y ~ x", family, table=table) for table in (TABLE, scaled))
    width, other_width = (float(each.pop("x").split()[1][:-1]) for each in (usual, other))
    assert other_width == pytest.approx(1000 * width, rel=0.01)
    assert other.pop("Intercept").split(",")[1] == usual.pop("Intercept").split(",")[1] and other == usual


@pytest.mark.parametrize(
    ("formula", "family", "more", "said"),
    [
        ("k ~ x", "gamma", {}, r"In row \d+, k is 0, but must be above 0 .* suit poisson"),
        ("x ~ k", "lognormal", {}, r"In row \d+, x is -.* suit gaussian"),
        ("y ~ x", "beta", {}, r"below 1 .* percentage"),
        ("y ~ x", "zero_inflated_poisson", {}, r"In row 1, .* a count.* lognormal, gamma"),
        ("y ~ x", "cumulative", {}, "In row 1, .* a whole number"),
        ("mood ~ x", "cumulative", {}, "whose order the table does not tell"),
        ("mood ~ x", "poisson", {}, '"categorical", or "cumulative"'),
        ("k ~ 0 + x", "cumulative", {}, "thresholds"),
        ("mood ~ offset(x)", "categorical", {}, "offset"),
        ("k | se(y) ~ x", "poisson", {}, "with gaussian, student"),
        ("y | se(y) ~ x; sigma ~ x", "gaussian", {}, "sigma = TRUE"),
        ("y | se(x) ~ k", "gaussian", {}, "standard error x is -"),
        ("y | weights(x) ~ k", "gaussian", {}, "weight x is -"),
        ("y | cens(k) ~ x", "weibull", {}, "1 if right-censored"),
        ("y | cens(mood) ~ x", "weibull", {}, "'low', but must be one of left"),
        ("y | cens(1) ~ x", "weibull", {}, "Every outcome is censored"),
        ("y | trunc(lb = 1) ~ x", "gamma", {}, "within the bounds"),
        ("y | trunc(lb = 9, ub = 1) ~ x", "gamma", {}, "above the lower"),
        ("y ~ x; zi ~ x", "hurdle_gamma", {}, "no parameter zi"),
        ("y ~ x", "gamma", {"link": "probit"}, "no link probit. It has log"),
        ("y ~ ar(year)", "gaussian", {}, r"Rows 1 and 11 have the same year.*ar\(year, shop\)"),
        ("y ~ ar(x)", "gaussian", {}, "whole number of steps"),
        ("y ~ x", "gaussian", {"cor": "lkj(2)"}, "cor, which is no parameter"),
        ("k ~ x", "hurdle_poisson", {"hu": "gamma(1, 1)"}, "must be one of beta"),
    ],
)
def test_what_means_nothing_is_refused_with_its_cause(formula, family, more, said):
    with pytest.raises(StanserveError, match=said):
        priors_of(formula, family, **more)


@pytest.mark.parametrize(
    ("formula", "family", "more", "expected"),
    [
        ("k ~ x", "poisson", {}, True),
        ("k ~ x", "poisson", {"b": "cauchy(0, 1)"}, False),
        ("k ~ x", "poisson", {"link": "sqrt"}, False),
        ("k ~ x + (1 | g)", "poisson", {"sd": "normal(0, 1)"}, False),
        ("k ~ x", "negbinomial", {}, False),
        ("k ~ x", "zero_inflated_poisson", {}, False),
    ],
)
def test_only_a_concave_log_density_is_taken_to_have_one_mode(formula, family, more, expected):
    table = {"k": [0, 3, 1, 4, 2, 7], "x": [1, 2, 3, 4, 5, 6], "g": list("aabbcc")}
    assert fit_of(formula, family, table=table, **more)[2].has_one_mode is expected
