"""The shape of a model: all that its Stan program depends on. Formulas of one shape share a build."""

from dataclasses import dataclass
from typing import Literal, Self

from stanserve_common.formulas.terms import MEAN, Formula
from stanserve_common.problems import clip, invalid_request, listed, suggestion
from stanserve_modelling.regression.families import FAMILIES
from stanserve_modelling.regression.families.record import Family, Parameter
from stanserve_modelling.regression.links import Link
from stanserve_modelling.regression.priors import Prior

# The sd of the shocks of a series that is not observed, as behind counts.
LATENT_SD = Parameter(
    "sderr", lambda rough: rough.spread / 4, lambda rough, _: Prior("exponential", (1 / rough.spread,))
)


@dataclass(frozen=True)
class Part:
    """A parameter that has a linear predictor."""

    name: str
    link: Link
    has_groups: bool = False
    has_smooths: bool = False


@dataclass(frozen=True)
class Shape:
    family: Family
    parts: tuple[Part, ...]  # The mean's is first.
    constants: tuple[Parameter, ...]  # The other parameters.
    additions: frozenset[str] = frozenset()  # Of weights, se, cens and trunc.
    # Whether the series of ar() is the outcome's own errors, or a further term of the linear predictor.
    ar: Literal["observed", "latent"] | None = None
    has_correlations: bool = False  # Whether a term with a bar may have several columns that are correlated.

    @classmethod
    def of(cls, formula: Formula, family_name: str, link_name: str | None) -> Self:
        """Refuse a combination that means nothing."""
        family, added = FAMILIES[family_name], formula.additions
        links = {link.name: link for link in family.links}
        if link_name not in (None, *links):
            raise invalid_request(
                f"The {family.name} family has no link {clip(str(link_name))}. It has {listed(links)}."
            )
        given = {"trials": added.trials, "weights": added.weights, "se": added.se, "cens": added.cens}
        additions = {name for name, node in (given | {"trunc": added.lower or added.upper}).items() if node}
        for name in sorted(additions - {*family.additions}):
            suiting = (each.name for each in FAMILIES.values() if name in each.additions)
            raise invalid_request(
                f"{name}() does not go with the {family.name} family, but with {listed(suiting, 20)}."
            )
        own = {each.name: each for each in family.parameters}
        if added.se and not added.se_has_sigma:
            if "sigma" in formula.predictors:
                raise invalid_request("With se(), there is a sigma only if you write se(..., sigma = TRUE).")
            del own["sigma"]
        for name in formula.predictors.keys() - {MEAN, *own}:
            advice = suggestion(name, own) if own else "It has only its mean."
            raise invalid_request(f"The {family.name} family has no parameter {clip(name)} to give a formula. {advice}")
        _require_categories_possible(formula, family)
        by_name = {MEAN: links[link_name] if link_name else family.links[0]} | {n: each.link for n, each in own.items()}
        parts = tuple(
            Part(name, link, bool(predictor.varying), bool(predictor.smooths))
            for name, link in by_name.items()
            if (predictor := formula.predictors.get(name))
        )
        is_observed = family.error_scale and parts[0].link is family.links[0] and additions <= {"weights"}
        ar: Literal["observed", "latent"] | None = None if not formula.ar else "observed" if is_observed else "latent"
        constants = [each for name, each in own.items() if name not in formula.predictors]
        constants += [LATENT_SD] * (ar == "latent")
        correlates = any(
            bar.is_correlated and bar.terms.terms for each in formula.predictors.values() for bar in each.varying
        )
        return cls(family, parts, tuple(constants), frozenset(additions - {"trials"}), ar, correlates)

    @property
    def link(self) -> Link:
        return self.parts[0].link

    @property
    def has_default_link(self) -> bool:
        return self.link is self.family.links[0]

    @property
    def has_groups(self) -> bool:
        return any(part.has_groups for part in self.parts)

    @property
    def has_smooths(self) -> bool:
        return any(part.has_smooths for part in self.parts)

    @property
    def has_sigma(self) -> bool:
        return "sigma" in [part.name for part in self.parts] + [each.name for each in self.constants]

    @property
    def is_plain(self) -> bool:
        """Whether nothing stands between the linear predictor and the family's usual density."""
        return self.has_default_link and not (self.additions or self.ar)

    @property
    def is_reduced(self) -> bool:
        """Whether Stan is given fewer rows that have the same likelihood."""
        return self.is_plain and self.family.is_reducible and len(self.parts) == 1


def _require_categories_possible(formula: Formula, family: Family) -> None:
    mean = formula.predictors[MEAN]
    if family.domain.categories == "ordered" and not mean.fixed.has_intercept:
        raise invalid_request(
            f"The thresholds of the {family.name} family are its intercepts, so leave out 0 + or - 1."
        )
    if family.domain.categories == "unordered" and (mean.offsets or formula.ar):
        raise invalid_request(
            f"Each category of a {family.name} outcome has its own predictor, so offset() and ar() do not apply."
        )


def precompiled() -> list[Shape]:
    """Return the shapes that every host builds beforehand."""
    return [
        Shape(family, (Part(MEAN, family.links[0], has_groups),), family.parameters, has_correlations=correlates)
        for family in FAMILIES.values()
        for has_groups, correlates in ((False, False), (True, False), (True, True))
        if family.is_precompiled
    ]
