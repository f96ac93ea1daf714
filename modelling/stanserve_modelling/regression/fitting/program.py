"""Generates the Stan program of a shape. No text of the user's goes into it."""

import functools
import re
from importlib import resources
from typing import TYPE_CHECKING

from stanserve_common.models import Type
from stanserve_modelling.programs.models import Model, Signature, Source
from stanserve_modelling.regression.fitting.likelihood import Likelihood
from stanserve_modelling.regression.shape import Shape

if TYPE_CHECKING:
    import jinja2

NAME = "formula"
_HIDDEN = re.compile(r"z_\w+|\w+_ratio|partial_cor|smooth_coef|residual")
_BLOCK = re.compile(r"^([a-z ]+) \{\n(.*?)^\}", re.M | re.S)
_DECLARATION = re.compile(
    r"^  (?:array\[([^\]]*)\] )?(int|real|vector|row_vector|matrix)(?:<.*?>)?(?:\[.*?\])? (\w+)\b", re.M
)


@functools.lru_cache(256)
def model_of(shape: Shape) -> Model:
    source = Source(program=_template().render(shape=shape, family=shape.family, likelihood=Likelihood(shape)))
    blocks = {name: _declared(code) for name, code in _BLOCK.findall(source.program)}
    signature = Signature.model_validate({"generated quantities": {}, "inputs": blocks["data"]} | blocks)
    by_row = {"y_mean": 1 + bool(shape.family.domain.categories), "y_rep": 1, "log_lik": 1}
    return Model(
        id=source.digest(),
        source=source,
        signature=signature,
        name=NAME,
        description="The regression behind a `formula`.",
        hidden=list(filter(_HIDDEN.fullmatch, signature.outputs)),
        computed={name: Type(type="real", dimensions=dimensions) for name, dimensions in by_row.items()},
    )


@functools.cache
def _template() -> "jinja2.Template":
    import jinja2

    text = resources.files(__package__).joinpath("regression.stan.jinja").read_text()
    text = text.replace("\n\n", '\n{{ "" }}\n')  # A line statement would swallow the blank line after it.
    jinja = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True, line_statement_prefix="%")
    return jinja.from_string(text)


def _declared(block: str) -> dict[str, Type]:
    """Asking stanc would take longer than a small fit does."""
    own = {"int": 0, "real": 0, "vector": 1, "row_vector": 1, "matrix": 2}
    return {
        name: Type(type="int" if kind == "int" else "real", dimensions=own[kind] + (sizes.count(",") + 1) * bool(sizes))
        for sizes, kind, name in _DECLARATION.findall(block)
    }
