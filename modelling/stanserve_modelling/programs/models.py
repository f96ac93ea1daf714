"""A model: a Stan program with what stanc says about it."""

import hashlib
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from stanserve_common.models import Type
from stanserve_common.problems import Notice

# What messages call the program itself, as opposed to one of its includes.
MAIN_FILE = "model.stan"


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


class Signature(BaseModel):
    model_config = ConfigDict(validate_by_name=True)

    inputs: dict[str, Type]
    parameters: dict[str, Type]
    transformed_parameters: dict[str, Type] = Field(validation_alias="transformed parameters")
    generated_quantities: dict[str, Type] = Field(validation_alias="generated quantities")

    @property
    def outputs(self) -> dict[str, Type]:
        return self.parameters | self.transformed_parameters | self.generated_quantities


class Source(BaseModel):
    program: str
    includes: dict[str, str] = {}

    @classmethod
    def as_saved(cls, program: str, includes: dict[str, str]) -> Self:
        """Drop what editors add, so that the same program has the same id wherever it was saved."""

        def clean(text: str) -> str:
            return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

        return cls(program=clean(program), includes={name: clean(includes[name]) for name in sorted(includes)})

    def digest(self) -> str:
        return digest(self.model_dump_json())


class Upgrade(BaseModel):
    """An old program in today's syntax, with its includes inlined."""

    program: str
    # For each of its lines, the file and line that the user wrote. Empty for a very long program.
    origins: list[tuple[str, int]]


class Model(BaseModel):
    format_version: Literal[2] = 2
    id: str  # A digest of the source, which names its executable.
    source: Source
    signature: Signature
    upgrade: Upgrade | None = None
    warnings: list[Notice] = []
    # Only the shipped and the operator's models have a name, and the fields after it.
    name: str | None = None
    named_id: str | None = None  # A digest that also covers the name and the defaults.
    description: str | None = None
    defaults: dict[str, Any] = {}
    example: dict[str, Any] | None = None
    # Generated quantities that have size zero unless the input `with_<name>` is 1.
    on_demand: list[str] = []
    # Outputs on demand that are not the program's, but that the job's source works out from its draws.
    computed: dict[str, Type] = {}
    # Outputs that describe whichever rows are given, so prediction works them out afresh.
    totals: list[str] = []
    predicts: dict[str, str] = {}  # For an outcome among the inputs: the output that simulates it without reading it.
    # Parameters that only serve the sampler. They are stored and judged, but shown only when asked for by name.
    hidden: list[str] = []
    dims: dict[str, list[str]] = {}  # Outputs whose axes run over the columns of these inputs.
    is_listed: bool = True  # False for one that the operator leaves out of the list of models.
    # The rule (see `shipped/`) that derives inputs from a fit's data: some if they are left out, and some always.
    priors: str | None = None
    derived: list[str] = []
    internal: list[str] = []

    @property
    def submitted(self) -> bool:
        return self.name is None

    @property
    def public_id(self) -> str:
        """The id that users see, which differs between named models that share a source."""
        return self.named_id or self.id

    @property
    def inputs(self) -> dict[str, Type]:
        """The inputs that users give, which leaves out internal ones and the switches for outputs on demand."""
        hidden = {*self.internal, *(f"with_{name}" for name in self.on_demand)}
        return {name: kind for name, kind in self.signature.inputs.items() if name not in hidden}

    @property
    def outputs(self) -> dict[str, Type]:
        return self.signature.outputs | self.computed

    def switches(self, variables: list[str] | None) -> dict[str, int]:
        """Return the inputs that turn on those outputs on demand that `variables` names."""
        return {f"with_{name}": int(name in (variables or ())) for name in self.on_demand}

    @property
    def current_source(self) -> Source:
        return Source(program=self.upgrade.program) if self.upgrade else self.source
