"""What a request says of a formula's model."""

from typing import Any

from pydantic import BaseModel

from stanserve_common.formulas import terms
from stanserve_common.problems import clip, invalid_request
from stanserve_modelling.regression.fitting.slots import check_given
from stanserve_modelling.regression.shape import Shape


class Regression(BaseModel):
    """The fields of a request that describe a formula's model."""

    formula: str
    family: str
    link: str | None = None
    priors: dict[str, str]
    prior_only: bool
    coords: dict[str, list[Any]]  # The order of some columns' levels.

    def checked(self) -> tuple[terms.Formula, Shape]:
        """Return the formula and its shape, once all that needs no table has been checked."""
        formula = terms.parse(self.formula)
        shape = Shape.of(formula, self.family, self.link)
        if unused := sorted(self.coords.keys() - {*formula.columns()}):
            raise invalid_request(f"With a formula, coords orders a factor's levels, but it uses no {clip(unused[0])}.")
        check_given(self.priors, formula, shape)
        return formula, shape
