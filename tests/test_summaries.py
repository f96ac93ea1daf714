"""Prediction never re-standardises: summaries of replaced data keep the fit's values, or the request is refused."""

import numpy as np
import pytest
from scipy import stats

from harness import SHORT, codes, program
from stanserve_common.problems import StanserveError
from stanserve_core.programs.analysis import ConfinedStanc, analyse
from stanserve_modelling.programs.models import Source
from stanserve_modelling.programs.prediction.holding import rewrite
from stanserve_modelling.programs.prediction.summaries import hold_summaries
from stanserve_modelling.programs.prediction.tracing import trace

rng = np.random.default_rng(1)
X = rng.normal(10, 3, 30)
Y = 2 + 0.5 * X + rng.normal(size=30)


def rows(x, y):
    return {"n": len(x), "K": 2, "x": list(x), "X": [[1 + value**2, value] for value in x], "y": list(y)}


@pytest.fixture(scope="module")
def fit(api):
    return api.run(program=program("centred"), data=rows(X, Y), seed=1, options=SHORT)


@pytest.mark.parametrize("new", [[20.0, 21.0, 25.0], [17.0], list(X + 5)])
def test_every_way_of_standardising_keeps_the_fits_centre_and_scale(api, fit, new):
    job = api.run(method="generate", fit=fit["id"], data=rows(new, np.ones(len(new))))
    found, fitted = ({name: np.array(values) for name, values in api.draws(each).items()} for each in (job, fit))
    z = (np.array(new) - X.mean()) / X.std(ddof=1)
    expected = fitted["level"][..., None] + fitted["slope"][..., None] * z
    np.testing.assert_allclose(found["columns"][0, 0], np.tile(z, (8, 1)).T)
    np.testing.assert_allclose(found["raw_level"], fitted["raw_level"])
    np.testing.assert_allclose(found["average_prediction"], expected.mean(axis=2))
    np.testing.assert_allclose(found["log_lik"], stats.norm.logpdf(1, expected, fitted["noise"][..., None]))
    assert "summaries_held" in codes(job)

    again = api.run(**api.read(job["links"]["request"]))
    assert (api.draws(again), "unused_data" in codes(again)) == (api.draws(job), False)


def test_the_items_of_a_batch_are_each_scored_on_the_fits_scale(api, fit):
    items = [{"data": rows(X[part], Y[part])} for part in (slice(0, 30), slice(0, 4))]
    batch = api.wait(api.create("batches", {"method": "generate", "fit": fit["id"], "items": items}))
    jobs = sorted(api.read("/v1/jobs", batch=batch["id"])["jobs"], key=lambda job: job["item"])
    for job, count in zip(jobs, (30, 4), strict=True):
        np.testing.assert_allclose(api.draws(job)["log_lik"], np.array(api.draws(fit)["log_lik"])[..., :count])


def test_a_mistake_in_held_data_points_at_the_users_line(api, fit):
    problem = api.failure(method="generate", fit=fit["id"], data=rows([1.0, 2.0], [1.0]))
    assert (problem["variable"], program("centred").splitlines()[problem["line"] - 1]) == ("y", "  vector[n] y;")


def verdict(stan, transformed, generated, functions="", replaced=("n", "x", "X", "y", "g"), model=""):
    text = f"""functions {{ {functions} }}
        data {{ int n, K, J, H; vector[n] x, y; matrix[n, K] X; array[n] int g; vector[H] later; }}
        transformed data {{ {transformed} }} parameters {{ real a; vector[K] b; vector[J] u; }}
        model {{ {model} }} generated quantities {{ {generated} }}"""
    model = analyse(stan.confinement, Source(program=text))
    fitted = dict.fromkeys(model.inputs, b"3") | {"n": b"30"}
    try:
        held = hold_summaries(ConfinedStanc(stan.confinement), model, fitted, frozenset(replaced), ["out"])
    except StanserveError as error:
        assert "`program`" in str(error) and str(error).startswith("out depends on")
        return "refused"
    return "held" if held.model else "untouched"


ROWS = "vector[n] out = a * z;"
SCALE = "vector scaled(vector v) { return v / max(v); }"


@pytest.mark.parametrize(
    ("transformed", "generated"),
    [
        ("vector[n] z = log(x) .* y + 1;", ROWS),
        ("vector[n] z; for (i in 1:n) z[i] = sum(X[i]) / K + dot_self(X[i, :]);", ROWS),
        ("vector[n] z; real s; for (i in 1:n) { s = 0; for (k in 1:K) s += X[i, k]; z[i] = X[i, 1] / s; }", ROWS),
        ("vector[n] z = rep_vector(0, n); for (k in 1:K) for (i in 1:n) z[i] += X[i, k];", ROWS),
        ("vector[n] z = rows_dot_self(X) + X * rep_vector(1, cols(X));", ROWS),
        ("vector[n] z = cumulative_sum(x); for (i in 2:n) z[i] = z[i - 1] + x[i] - x[i - 1];", ROWS),
        ("vector[n] z = x; real centre = mean(x); vector[n] unused = x - centre;", ROWS + "real other = centre;"),
        ("vector[n] z = x - mean(later);", ROWS),
        ("", "vector[n] out = X * b + u[g];"),
        ("", "vector[H] out; out[1] = normal_rng(a * y[n], 1); for (h in 2:H) out[h] = a * out[h - 1];"),
        ("real recent = mean(tail(y, 3)) + mean(y[(n - 2):n]) + sum(segment(y, n - K, K));", "real out = a * recent;"),
        ("real recent = 0; for (k in 1:K) recent += y[n - k + 1];", "real out = a * recent;"),
        ("", "real out = 1; for (t in 2:n) out = a * out + square(y[t - 1]);"),
        ("vector[n] z = x; for (t in 4:n) z[t] = mean(y[(t - 3):(t - 1)]);", ROWS),
        ("", "vector[n] e = y - X * b; real out = dot_self(e - mean(e)) / n + normal_lpdf(y | a, 1);"),
        (
            "int m = 0; for (i in 1:n) m += g[i] > 0; vector[m] z; int at = 1;"
            "for (i in 1:n) if (g[i] > 0) { z[at] = x[i]; at += 1; }",
            "vector[m] out; if (m > 0) out[1:m] = a * z;",
        ),
        ("int groups = max(g);", "vector[groups] out; for (j in 1:groups) out[j] = u[j];"),
    ],
)
def test_what_is_not_a_summary_or_reaches_no_output_is_left_alone(stan, transformed, generated):
    assert verdict(stan, transformed, generated) == "untouched"


@pytest.mark.parametrize(
    ("transformed", "generated"),
    [
        ("vector[n] z = (x - min(x)) / (max(x) - min(x));", ROWS),
        ("vector[n] z = x - quantile(x, 0.5);", ROWS),
        ("vector[n] z = scaled(x);", ROWS),
        ("", "vector[n] out = a * scaled(x);"),
        ("real top = x[1]; for (i in 2:n) if (x[i] > top) top = x[i]; vector[n] z = x / top;", ROWS),
        ("real m = 0; for (i in 1:n) { real step = x[i] - m; m += step / i; } vector[n] z = x - m;", ROWS),
        ("real s = 0, m; for (i in 1:n) { s += x[i]; m = s / n; } vector[n] z = x - m;", ROWS),
        ("vector[J] sums = rep_vector(0, J); for (i in 1:n) sums[g[i]] += x[i]; vector[n] z = x - sums[g];", ROWS),
        ("array[n] int bin; for (i in 1:n) bin[i] = x[i] > mean(x) ? 2 : 1;", "vector[n] out = u[bin];"),
        ("", "vector[n] out; for (i in 1:n) out[i] = u[g[i] - min(g) + 1];"),
        (
            "row_vector[K] m = rep_row_vector(1.0 / n, n) * X; matrix[n, K] Z = X - rep_matrix(m, n);",
            "vector[n] out = Z * b;",
        ),
        ("vector[n] t; for (i in 1:n) t[i] = i; vector[n] z = t - mean(t);", ROWS),
        ("vector[n] z = x - mean(x);", ROWS.replace("out", "fitted") + "vector[H] out = a * (later - mean(x));"),
    ],
)
def test_a_centre_or_a_scale_is_held(stan, transformed, generated):
    assert verdict(stan, transformed, generated, SCALE) == "held"


@pytest.mark.parametrize(
    ("transformed", "generated"),
    [
        ("matrix[n, K] Q = qr_thin_Q(X);", "vector[n] out = Q * b;"),
        ("matrix[K, K] R = qr_thin_R(X);", "vector[K] out = R \\ b;"),
        ("int hits = sum(g);", "real out = binomial_lpmf(hits | n, a);"),
        ("real m = mean(y), squares = dot_self(y - m);", "real out = normal_lpdf(m | a, 1);"),
        ("vector[n] z = x * n / sum(x);", ROWS),
        ("vector[n] z; for (i in 1:n) z[i] = rank(x, i);", ROWS),
        ("vector[n] z = x - sort_asc(x)[n %/% 2];", ROWS),
        ("", "vector[n] mu = X * b; vector[n] out = mu - mean(mu);"),
        ("vector[n] noisy = to_vector(normal_rng(x, 1)); vector[n] z = x - mean(noisy + x);", ROWS),
    ],
)
def test_a_summary_that_cannot_be_held_is_refused(stan, transformed, generated):
    assert verdict(stan, transformed, generated) == "refused"


def test_only_summaries_of_what_was_replaced_count(stan):
    transformed, generated = "vector[n] z = (x - mean(x)) / sd(x);", "vector[n] out = a * z + y;"
    assert verdict(stan, transformed, generated, replaced=["y"]) == "untouched"
    assert verdict(stan, transformed, generated, replaced=["x"]) == "held"


@pytest.mark.parametrize("name", ["language", "linking", "moody", "shapes", "centred", "origins", "sparse"])
def test_a_program_is_written_back_with_the_same_inputs_and_outputs(stan, name):
    model = analyse(stan.confinement, Source(program=program(name)))
    written, _ = rewrite(trace(ConfinedStanc(stan.confinement), model, frozenset(), lambda _: {}), (), ())
    assert analyse(stan.confinement, Source(program=written)).signature == model.signature


FIRST = "real first(vector v) { return v[1]; } vector since(vector v) { return v - first(v); }"
OBSERVED = "y ~ normal(a, 1);"


@pytest.mark.parametrize(
    ("transformed", "generated"),
    [
        *[
            (f"vector[n] z = x - {origin};", ROWS)
            for origin in (
                *(
                    "x[1]",
                    "x[n]",
                    "x[size(x)]",
                    "x[n %/% 2]",
                    "x[K]",
                    "first(x)",
                    "rep_vector(x[1], n)",
                    "head(x, 1)[1]",
                ),
                *("mean(tail(x, 3))", "sum(segment(x, 2, 2))", "mean(x[(n - 2):n])", "reverse(x)[1]", "x[1:1][1]"),
            )
        ],
        *[
            (f"matrix[n, K] Z = X - rep_matrix({origin}, n);", "vector[n] out = Z * b;")
            for origin in ("X[1]", "X[1, :]", "row(X, n)", "sub_row(X, 1, 1, K)", "to_row_vector(block(X, 1, 1, 1, K))")
        ],
        ("vector[n] z = since(x);", ROWS),
        ("", "vector[n] out = a * x - a * x[1];"),
        ("vector[n] z; for (i in 1:n) { real start = x[1]; z[i] = x[i] / start; }", ROWS),
        ("vector[n] z; for (i in 1:30) z[i] = x[i] - x[1];", ROWS),
        ("vector[n] z; for (i in 1:n) z[i] = x[i] > x[1] + 5;", ROWS),
        ("matrix[n, K] Z; for (k in 1:K) Z[:, k] = X[:, k] - X[1, k];", "vector[n] out = Z * b;"),
        ("vector[n] z = since(x);", ROWS.replace("out", "fitted") + "vector[H] out = a * (later - x[1]);"),
        ("", "vector[n] out; for (i in 1:n) out[i] = u[g[i] - g[1] + 1];"),
    ],
)
def test_an_origin_is_held(stan, transformed, generated):
    assert verdict(stan, transformed, generated, FIRST, model=OBSERVED) == "held"


@pytest.mark.parametrize(
    ("transformed", "generated"),
    [
        ("vector[n] z = x - X[1, 1];", ROWS),
        ("vector[n] z = y / y[1];", ROWS),
        ("vector[n] z; real start; for (i in 1:n) { if (i == 1) start = x[i]; z[i] = x[i] - start; }", ROWS),
        ("", "vector[n] out = y[1] * exp(a * (x - x[1]));"),
        ("", "vector[n] mu = X * b; vector[n] out = mu - mu[1];"),
        ("real last; for (i in 1:n) last = x[i]; vector[n] z = x - last;", ROWS),
        ("real base = 0; for (k in 1:3) base += x[k] / 3; vector[n] z = x - base;", ROWS),
    ],
)
def test_a_fixed_row_that_could_be_meant_either_way_is_refused(stan, transformed, generated):
    assert verdict(stan, transformed, generated, model=OBSERVED) == "refused"


@pytest.mark.parametrize(
    ("transformed", "generated"),
    [
        ("", "vector[n] out = y[1] * exp(a * x);"),
        ("", "vector[n] out; for (i in 1:n) out[i] = normal_lpdf(y[i] - (y[1] + a * i) | 0, 1);"),
        ("", "vector[n] out; out[1] = x[1]; for (i in 2:n) out[i] = a * out[i - 1] + X[i, 1];"),
        ("vector[n] z = x - append_row(x[1], head(x, n - 1));", ROWS),
        ("vector[n] z; for (i in 1:n) z[i] = x[i] - (i == 1 ? x[1] : x[i - 1]);", ROWS),
        (
            "vector[n] lag; for (i in 1:n) if (i == 1) lag[i] = x[1]; else lag[i] = x[i - 1]; vector[n] z = x - lag;",
            ROWS,
        ),
        ("vector[n] z; real previous = x[1]; for (i in 1:n) { z[i] = x[i] - previous; previous = x[i]; }", ROWS),
        ("vector[n] z; real previous = x[1]; for (i in 1:30) { z[i] = x[i] - previous; previous = x[i]; }", ROWS),
        ("vector[n] z; real level = x[1]; for (i in 1:n) { level = 0.7 * level + 0.3 * x[i]; z[i] = level; }", ROWS),
        ("vector[n] z; int i = 1; while (i <= n) { z[i] = x[i] * X[i, 1]; i += 1; }", ROWS),
        ("vector[n] z; for (i in 1:n) z[i] = x[i] - x[g[i]];", ROWS),
        ("vector[n] z; real last; for (i in 1:n) { if (i == 1) last = x[i]; z[i] = x[i] - last; last = x[i]; }", ROWS),
        ("vector[n] z = x * later[1];", ROWS),
        ("", "vector[H] out = y[n] + a * (later - x[n]);"),
    ],
)
def test_a_series_own_first_value_or_lag_follows_the_new_data(stan, transformed, generated):
    replaced = ("n", "x", "X", "y", "g", "later")
    assert verdict(stan, transformed, generated, replaced=replaced, model=OBSERVED) == "untouched"


def test_every_way_of_taking_an_origin_keeps_the_fits(api):
    def data(t):
        return {"n": len(t), "t": t, "T": [[1, each] for each in t], "y": [5 + 2 * (each - 2000) for each in t]}

    fit = api.run(program=program("origins"), data=data(list(range(2000, 2020))), options=SHORT)
    for new in ([2020], [2030, 2031, 2035]):
        job = api.run(method="generate", fit=fit["id"], data=data(new))
        found = api.draws(job)
        np.testing.assert_allclose(found["columns"][0][0], np.tile(np.array(new) - 2000, (8, 1)).T)
        assert found["steps"][0][0] == np.diff(new, prepend=new[0]).tolist()
        assert np.mean(found["expected"], axis=(0, 1)) == pytest.approx(data(new)["y"], abs=1)
        assert "t[1]" in next(each["message"] for each in job["warnings"] if each["code"] == "summaries_held")
