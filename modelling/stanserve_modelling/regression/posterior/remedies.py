"""What to try when a check finds that a formula misses its data."""

from stanserve_modelling.regression.families import FAMILIES
from stanserve_modelling.regression.shape import Shape

_WIDER = {"poisson": "negbinomial", "binomial": "beta_binomial"}
_FOR_TIMES = ("weibull", "lognormal", "gamma")
_POSITIVE = "If the outcome is positive, try the family lognormal or gamma."


def remedies(shape: Shape) -> dict[str, str]:
    """Return a sentence for each of the misfits that a change of formula or family may mend."""
    name = shape.family.name
    possible = [each.name for each in FAMILIES.values() if shape.additions <= {*each.additions}]
    found = {
        "trend": "Try a smooth, as s(x), a transformation or an interaction.",
        "calibration": "Try a smooth, as s(x), an interaction or another link.",
        "time": "Try a trend or a seasonal term." if shape.ar else "Try ar(time), or a term such as (1 | group).",
    }
    if shape.family.domain.categories == "unordered":  # It cannot have ar().
        found["time"] = "Try a trend, or a term such as (1 | group)."
    wider = [name.replace(narrow, wide) for narrow, wide in _WIDER.items()]
    for other in (each for each in wider if each != name and each in possible):
        found["more_spread"] = found["outliers"] = f"Try the family {other}."
    if zeros := [each for each in (f"zero_inflated_{name}", f"hurdle_{name}") if each in possible]:
        found["more_zeros"] = f"Try the family {'negbinomial, ' * (name == 'poisson')}{' or '.join(zeros)}."
        found["fewer_zeros"] = f"Try the family {zeros[-1]}, or trunc(lb = 1) if a zero cannot be seen."
    if name in ("gaussian", "student"):
        found |= {"right_skew": _POSITIVE, "more_zeros": "Try the family hurdle_lognormal or hurdle_gamma."}
    found["hazard"] = f"Try the family {' or '.join(each for each in _FOR_TIMES if each != name)}."
    if name == "gamma":
        found["right_skew"] = "Try the family lognormal."
    for zero in (each.name for each in shape.constants if each.name in ("hu", "zi")):
        for misfit in ("trend", "calibration"):
            found[misfit] += f" If the share of zeros varies, give {zero} a formula, as in y ~ x; {zero} ~ x."
    if name == "gaussian":
        found["outliers"] = "Look for slips in the data, or try the family student."
    for parameter in (each.name for each in shape.constants[:1] if each.name in ("sigma", "shape", "phi")):
        found["uneven"] = f"Give {parameter} a formula, as in y ~ x; {parameter} ~ x."
    return found
