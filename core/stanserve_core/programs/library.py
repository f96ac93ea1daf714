"""The models that an account can use: the named ones, and those that it has submitted."""

import functools
from collections import Counter
from dataclasses import dataclass

from stanserve_common.models import ModelDocument
from stanserve_common.problems import StanserveError, clip, suggestion
from stanserve_core.jobs import migration
from stanserve_core.jobs.owned import OwnedJobs, new_id
from stanserve_core.jobs.records import Registration
from stanserve_core.programs.analysis import analyse
from stanserve_core.programs.setup import Stan
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.programs.models import Model, Source
from stanserve_modelling.programs.origins import expanded_size
from stanserve_modelling.shipped import with_rule

_FILE = "model.json"


@dataclass(frozen=True)
class Entry:
    model: Model
    registration: Registration | None = None

    @property
    def is_new(self) -> bool:
        return self.model.submitted and self.registration is None

    def document(self) -> ModelDocument:
        model, outputs = self.model, self.model.signature.outputs
        return ModelDocument(
            id=model.public_id,
            name=model.name,
            status=self.registration.status if self.registration else "ready",
            error=self.registration.error if self.registration else None,
            description=model.description,
            program=model.source.program,
            includes=model.source.includes,
            upgraded_program=model.upgrade.program if model.upgrade else None,
            inputs=model.inputs,
            defaults=model.defaults,
            derived=model.derived,
            parameters=model.signature.parameters,
            outputs={name: kind for name, kind in outputs.items() if name not in (*model.on_demand, *model.hidden)},
            outputs_on_demand={name: outputs[name] for name in model.on_demand} | model.computed,
            dims=model.dims,
            predicts=model.predicts,
            example=model.example,
            warnings=model.warnings,
        )


class Library:
    def __init__(self, stan: Stan, store: ArtifactStore) -> None:
        self.named = [Entry(with_rule(model)) for model in stan.catalog.values() if model.is_listed]
        self._stan = stan
        self._store = store
        self._by_reference = {key: entry for entry in self.named for key in (entry.model.public_id, entry.model.name)}
        # A named model's program, sent as text, is that model, unless several models share it.
        sources = Counter(entry.model.id for entry in self.named)
        self._by_reference |= {entry.model.id: entry for entry in self.named if sources[entry.model.id] == 1}
        # A home is written once and never reused, so its contents can be remembered.
        self._load = functools.lru_cache(64)(lambda home: migration.read_model(store.get(f"{home}/{_FILE}")))

    def still_serves(self, model: Model) -> bool:
        """Say whether a stored job's model is served under its name with the same program."""
        current = self._stan.catalog.get(model.name or "")
        return current is not None and current.id == model.id

    def describe_stored(self, model: Model) -> ModelDocument:
        return Entry(migration.with_predicts(model, self._stan.catalog)).document()

    def look_up(self, jobs: OwnedJobs, reference: str) -> Entry | None:
        if reference in self._by_reference:
            return self._by_reference[reference]
        registration = jobs.model(reference)
        return Entry(self._load(registration.home), registration) if registration else None

    def find(self, jobs: OwnedJobs, reference: str) -> Entry:
        if entry := self.look_up(jobs, reference):
            return entry
        advice = suggestion(reference, (entry.model.name or "" for entry in self.named))
        if "~" in reference or reference == "formula":
            advice = "Send a formula as `formula`, with a `table`."
        if "{" in reference:
            advice = "Send Stan source text as `program`."
        raise StanserveError("not_found", f"There is no model {clip(reference)!r}. {advice}")

    def read_program(self, jobs: OwnedJobs, program: str, includes: dict[str, str]) -> Entry:
        limit = self._stan.settings.max_program
        sent = sum(len(text.encode()) for text in (program, *includes, *includes.values()))
        if sent > limit or expanded_size(Source(program=program, includes=includes)) > limit:
            raise StanserveError("too_large", f"A program with its includes may be at most {limit:,} bytes.")
        source = Source.as_saved(program, includes)
        entry = self.look_up(jobs, source.digest())
        if entry is None or entry.model.submitted:
            self._stan.confinement.require_for_submitted_programs()
        return entry or Entry(analyse(self._stan.confinement, source))

    def store(self, jobs: OwnedJobs, model: Model) -> str:
        home = f"models/{new_id()}"
        jobs.reserve(home)
        self._store.put(home, {_FILE: model.model_dump_json().encode()})
        return home
