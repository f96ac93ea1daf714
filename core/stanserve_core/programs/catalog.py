"""The models that have names: the shipped ones, and the operator's."""

import json
import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from stanserve_common.problems import StanserveError
from stanserve_core.programs.analysis import analyse
from stanserve_core.toolchain.confinement import Confinement
from stanserve_modelling.programs.data import check_inputs
from stanserve_modelling.programs.models import MAIN_FILE, Model, Source, digest


class _Notes(BaseModel):
    """A model.toml."""

    model_config = ConfigDict(extra="forbid")

    description: str | None = None
    defaults: dict[str, Any] = {}
    on_demand: list[str] = []
    totals: list[str] = []
    predicts: dict[str, str] = {}
    priors: str | None = None
    hidden: list[str] = []
    dims: dict[str, list[str]] = {}
    is_listed: bool = True


def _shipped_folder() -> Path:
    package = Path(__file__).parents[1]
    checkout = package.parents[1] / "stan_models"
    return checkout if package.parent.name == "core" and checkout.is_dir() else package / "stan_models"


def load_catalog(confinement: Confinement, models_dir: Path | None) -> dict[str, Model]:
    """Return the models by name. An operator's model replaces a shipped one of the same name."""
    folders: dict[str, Path] = {}
    for root in filter(None, (_shipped_folder(), models_dir)):
        found = sorted(root.glob(f"*/{MAIN_FILE}"))
        if not found:
            detail = f"{root} holds no models. Each is a folder with a {MAIN_FILE} in it."
            raise StanserveError("not_found", detail)
        folders |= {path.parent.name: path.parent for path in found}
    catalog = {}
    for name, folder in folders.items():
        try:
            catalog[name] = _load(confinement, folder)
        except (StanserveError, ValueError) as error:
            raise StanserveError("invalid_program", f"The model in {folder} is unusable: {error}") from None
    return catalog


def _load(confinement: Confinement, folder: Path) -> Model:
    def read(name: str, absent: str = "") -> str:
        return (folder / name).read_text(encoding="utf-8-sig") if (folder / name).exists() else absent

    names = [str(path.relative_to(folder)) for path in folder.rglob("[!.]*.stan*")]
    includes = {name: read(name) for name in names if name.endswith((".stan", ".stanfunctions"))}
    model = analyse(confinement, Source.as_saved(includes.pop(MAIN_FILE), includes))
    notes = _Notes.model_validate(tomllib.loads(read("model.toml")))
    example = json.loads(read("example.json", "null"))
    # The id covers only what can change a fit.
    named_id = digest(model.id, folder.name, notes.model_dump_json(exclude={"description", "predicts"}))
    model = model.model_copy(update={"name": folder.name, "named_id": named_id, "example": example, **dict(notes)})

    signature = model.signature
    for name in notes.on_demand:
        if name not in signature.generated_quantities or f"with_{name}" not in signature.inputs:
            raise ValueError(f"on_demand needs a generated quantity {name} and an input with_{name}")
    outputs = (*notes.totals, *notes.hidden, *notes.dims, *notes.predicts.values())
    if unknown := [name for name in outputs if name not in signature.outputs]:
        raise ValueError(f"model.toml names {unknown[0]}, which is not an output")
    if unknown := [name for name in notes.predicts if name not in signature.inputs]:
        raise ValueError(f"it predicts {unknown[0]}, which is not an input")
    if unknown := check_inputs(model, notes.defaults).unused:
        raise ValueError(f"it has a default for {unknown[0]}, which is not an input")
    return model
