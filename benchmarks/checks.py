"""How often the checks fail on data from the model itself, and on the classic misfits.

Run it against a service: python benchmarks/checks.py [data sets of each case] [words of the cases' names]
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import stanserve

ROWS = 200
_GROUP = np.arange(ROWS) // 4
_LINE, _GROUPED = "y ~ x + z", "y ~ x + (1 | g)"
# Each case's formula and family, and its outcome given a generator and x.
CASES: dict[str, tuple[str, str, Callable[[np.random.Generator, Any], Any]]] = {
    "sound gaussian": (_LINE, "gaussian", lambda r, x: r.normal(x)),
    "sound bernoulli": (_LINE, "bernoulli", lambda r, x: r.binomial(1, expit(x))),
    "sound rare bernoulli": (_LINE, "bernoulli", lambda r, x: r.binomial(1, expit(x - 3.5))),
    "sound poisson": (_LINE, "poisson", lambda r, x: r.poisson(np.exp(x / 2))),
    "sound negbinomial": (_LINE, "negbinomial", lambda r, x: r.poisson(np.exp(1 + x / 2) * r.gamma(1, 1, ROWS))),
    "sound groups of 4": (_GROUPED, "gaussian", lambda r, x: r.normal(x + r.normal(size=ROWS)[_GROUP])),
    "sound counts in groups": (
        _GROUPED,
        "poisson",
        lambda r, x: r.poisson(np.exp(x / 2 + r.normal(size=ROWS)[_GROUP])),
    ),
    "20% extra zeros": (_LINE, "poisson", lambda r, x: r.poisson(np.exp(1 + x / 2)) * (r.random(ROWS) > 0.2)),
    "twice the variance": (_LINE, "poisson", lambda r, x: r.poisson(np.exp(1.4 + x / 4) * r.gamma(4, 0.25, ROWS))),
    "half the variance": (_LINE, "poisson", lambda r, x: r.binomial(10, expit(x / 4))),
    "gamma(4) errors": (_LINE, "gaussian", lambda r, x: x + r.gamma(4, size=ROWS)),
    "t(3) errors": (_LINE, "gaussian", lambda r, x: x + r.standard_t(3, ROWS)),
    "a missed square": (_LINE, "gaussian", lambda r, x: r.normal(x + 0.3 * x**2)),
    "a missed square, binary": (_LINE, "bernoulli", lambda r, x: r.binomial(1, expit(x + x**2 - 1))),
    "sd grows with x": (_LINE, "gaussian", lambda r, x: r.normal(x, np.exp(0.3 * x))),
    "errors of ar 0.3": (_LINE, "gaussian", lambda r, x: x + lfilter([1], [1, -0.3], r.normal(size=ROWS))),
}


def main(count: int, words: str) -> None:
    client = stanserve.Client()
    warnings.simplefilter("ignore")
    for number, (name, (formula, family, outcome)) in enumerate(CASES.items()):
        if words not in name:
            continue
        failed, by_check = 0, Counter[str]()
        for seed in range(count):
            random = np.random.default_rng([number, seed])
            x, z = random.normal(size=(2, ROWS))
            table = {"y": outcome(random, x), "x": x, "z": z, "g": _GROUP}
            fit = client.sample(formula, table, family=family, seed=seed, chains=2, iter_sampling=500)
            found = fit.checks()
            fit.delete()
            failed += not found.passed
            by_check.update(each.name for each in found.checks if not each.passed)
        print(f"{name}: {failed} of {count} failed {dict(by_check)}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 30, " ".join(sys.argv[2:]))
