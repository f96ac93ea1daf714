"""Writes a shape's likelihood in Stan, from the pieces that its family gives."""

from collections.abc import Iterator
from dataclasses import dataclass

from stanserve_modelling.regression.families.densities import Term
from stanserve_modelling.regression.shape import Shape

_CONSTANTS = {
    "log_y": "vector[N] log_y = log(y)",
    "ones": "array[N] int ones = ones_int_array(N)",
    "noughts": "array[N] int noughts = zeros_int_array(N)",
    "is_binary": "int is_binary = sum(trials) == N",
}


@dataclass(frozen=True)
class Likelihood:
    shape: Shape

    @property
    def glm(self) -> str | None:
        """The whole likelihood in one call, where the shape allows that."""
        shape, density = self.shape, self.shape.family.density
        is_unordered = shape.family.domain.categories == "unordered"
        is_possible = shape.is_plain and not (is_unordered and shape.parts[0].has_groups)
        return density.glm if is_possible and (density.glm_takes_vectors or len(shape.parts) == 1) else None

    @property
    def constants(self) -> list[str]:
        """Declare what the likelihood needs that follows from the data alone."""
        return [declaration for name, declaration in _CONSTANTS.items() if self.uses(name)]

    @property
    def row_sets(self) -> list[str]:
        """The sets of rows that the data must list."""
        return list(dict.fromkeys(term.rows for term in self.shape.family.density.terms if self._is_some(term)))

    @property
    def has_spread(self) -> bool:
        """Whether a vector `spread` stands where the family has sigma."""
        return "se" in self.shape.additions or self.shape.ar == "observed"

    @property
    def right_censored(self) -> str | None:
        """The likelihood of all the right-censored rows in one call, where the shape allows that."""
        shape = self.shape
        if shape.additions & {"cens", "weights", "trunc"} != {"cens"} or not shape.family.density.is_above_vectorised:
            return None
        return (shape.family.density.above or "").format(at="y[right]", **self._names("[right]"))

    def uses(self, name: str) -> bool:
        density, is_cut = self.shape.family.density, bool(self.shape.additions & {"cens", "trunc"})
        codes = [self.glm] if self.glm else list(map(self._code, density.terms))
        return any(f"{{{name}}}" in (code or "") for code in [*codes, *[density.below, density.above] * is_cut])

    def statements(self, **design: str) -> Iterator[str]:
        """`design` has the code for X, b and the rest of the linear predictor."""
        if self.glm:
            yield f"target += {self.glm.format(**self._names(''), **design)};"
            return
        for term in self.shape.family.density.terms:
            code, weight = self._code(term), "weights[n] * " * ("weights" in self.shape.additions)
            if weight or not term.is_vectorised:
                rows = term.rows if self._is_some(term) else "1 : N"
                yield f"for (n in {rows}) target += {weight}{code.format(**self._names('[n]'))};"
            else:
                summed = f"sum({code})" if term.is_elementwise and code == term.code else code
                yield f"target += {summed.format(**self._names(f'[{term.rows}]' * self._is_some(term)))};"

    def tail(self, side: str, at: str) -> str:
        """Return the log chance of being `below` or `above` a value, inside a function of the `tail_arguments`."""
        code: str = getattr(self.shape.family.density, side)
        return code.format(at=at, **{name: name for name in self.tail_arguments})

    @property
    def tail_arguments(self) -> dict[str, str]:
        """Each one's value for row n."""
        names = self._names("[n]")
        wanted = ("trials", "mu", *(each.name for each in self.shape.family.parameters))
        return {name: names[name] for name in wanted if f"{{{name}}}" in (self.shape.family.density.above or "")}

    def _is_some(self, term: Term) -> bool:
        return term.rows != "exact" or "cens" in self.shape.additions

    def _code(self, term: Term) -> str:
        return term.linked if term.linked and self.shape.has_default_link else term.code

    def _names(self, index: str) -> dict[str, str]:
        shape = self.shape
        names = {name: name + index for name in ("y", "trials", "is_zero", "eta", *(part.name for part in shape.parts))}
        names |= {name: name for name in (*_CONSTANTS, "lower_cut", "upper_cut")}
        names |= {each.name: f"{each.name}[1]" for each in shape.constants}
        names |= {"sigma": f"spread{index}"} if self.has_spread else {}
        ends = {"at_most": "upper_cut", "less": "lower_cut"}
        return names | {name: shape.link.stan.format(f"{cut}[y{index}] - eta{index}") for name, cut in ends.items()}
