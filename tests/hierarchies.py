"""Data for the forms of programs/hierarchies.stan."""

import numpy as np

_SIZES = ("mu", "b", "tau", "capped", "free", "sigma", "theta", "top", "pair", "z", "chance")
_USUAL = {"mu": 1, "tau": 1, "sigma": 1, "theta": "J"}
# In the program's order: the sizes that differ from the usual ones.
FORMS = {
    "centred": {},
    "variance": {"b": 2},
    "precision": {"b": 1, "sigma": 0},
    "bounded": {"tau": 0, "capped": 1, "sigma": 0},
    "nested": {"tau": 2, "top": "K"},
    "crossed": {"tau": 2, "top": "K"},
    "student": {},
    "walk": {"mu": 0},
    "correlated": {"mu": "M", "tau": "M", "theta": 0, "pair": "J"},
    "brms": {"b": 1},
    "brms_correlated": {"b": "slopes", "tau": "M", "theta": 0, "z": "J"},
    "funnel": {"mu": 0, "tau": 0, "sigma": 0, "free": 1},
    "laplace": {},
    "beta": {"mu": 0, "sigma": 0, "theta": 0, "capped": 1, "chance": "J"},
    "smooth": {"mu": 0},
    "autoregression": {"capped": 1},
    "horseshoe": {"mu": 0, "sigma": "J"},
    "process": {"mu": 0},
    "spline": {},
    "sparse": {"sigma": "J"},
    "flat": {"b": 2, "tau": 0, "theta": 0},
}


def data(form, groups=30, rows=150, spread=0.15, regions=6, correlated=2):
    """By default the groups differ so little that a centred form has a funnel. A wide spread troubles the others."""
    rng = np.random.default_rng(1)
    group = np.concatenate([np.arange(groups), rng.integers(groups, size=rows - groups)])
    x, effects, slopes = rng.normal(size=rows), rng.normal(0, spread, groups), rng.normal(0, spread, groups)
    if form in ("walk", "smooth", "autoregression"):
        effects = np.cumsum(effects) / 3
    mean = 0.5 + effects[group] + (slopes[group] * x if "correlated" in form else 0)
    counts = {"J": groups, "K": regions, "M": correlated}
    sizes = dict.fromkeys(_SIZES, 0) | _USUAL | FORMS[form]
    arrays = {
        "group": group + 1,
        "other": rng.integers(regions, size=rows) + 1,
        "region": np.arange(groups) % regions + 1,
        "count": rng.poisson(np.exp(mean)).clip(0, 20),
        "x": x,
        "y": rng.normal(mean),
        "u": rng.normal(size=groups),
    }
    arrays["slopes"] = np.c_[np.ones(rows), x, rng.normal(size=(rows, correlated - 2))]
    arrays["design"] = rng.normal(size=(rows, groups))
    if "correlated" in form:  # The further effects lean on the first.
        further = 0.6 * effects[:, None] + rng.normal(0, 0.8 * spread, (groups, correlated - 2))
        arrays["y"] += (further[group] * arrays["slopes"][:, 2:]).sum(axis=1)
    elif form == "spline":
        arrays["design"] = np.abs(x[:, None] - np.linspace(-2, 2, groups)) ** 3 / 10
        arrays["y"] = rng.normal(spread * np.sin(2 * x))
    elif form in ("horseshoe", "sparse"):
        signals = 10 * spread * (np.arange(groups) < 3)
        arrays["y"] = rng.normal(signals[group] if form == "horseshoe" else arrays["design"] @ signals)
    known = counts | {"slopes": correlated - 1}
    return (
        {"form": list(FORMS).index(form) + 1, "n": rows, **counts}
        | {name: values.tolist() for name, values in arrays.items()}
        | {f"n_{name}": known.get(size, size) for name, size in sizes.items()}
    )
