"""A batch's summaries, or its evaluations, as one long table."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import orjson
import pyarrow as pa

from stanserve_common.jobs import Batch, Job
from stanserve_common.problems import StanserveError, invalid_request
from stanserve_common.summary import COLUMNS, StoredSummary
from stanserve_core.jobs.inputs import SUMMARY
from stanserve_core.jobs.owned import OwnedJobs
from stanserve_core.results.fits import Fit
from stanserve_core.results.routed import Routing
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.outputs.selection import names_in
from stanserve_service.results.exports.long_table import LongTable
from stanserve_service.results.exports.questions import Questions

READERS = 16
_ROW_BYTES = 200
_PIECE_BYTES = 2**21
_MEASURES = ("elpd_loo", "elpd_loo_se", "p_loo", "max_pareto_k", "cv_loss", "waic_loss", "training_loss", "test_loss")


def why_no_result(job: Job) -> str:
    return job.error.detail if job.error else f"The job for this part is {job.status}."


@dataclass(frozen=True)
class _Item:
    number: int | None
    job: str | None
    labels: dict[str, str]
    converged: bool | None
    results: str | None  # None unless it succeeded.
    error: str | None = None


class BatchTable:
    """Holds the items that had succeeded when it was made. Over a batch of fits, it also says why a part has none."""

    def __init__(
        self,
        jobs: OwnedJobs,
        store: ArtifactStore,
        batch: Batch,
        span: slice,
        questions: Questions,
        tick: Callable[[], None],
    ) -> None:
        self._jobs, self._store, self._questions, self._tick = jobs, store, questions, tick
        self._is_evaluation, self._has_errors = batch.method == "evaluate", bool(batch.fit and batch.by)
        if self._is_evaluation and questions != Questions():
            raise invalid_request("An evaluation has no variables, so it takes no `variables`, `quantiles` or `above`.")
        shows_all = self._has_errors and span.stop is None
        items = (item for item in self._read_items(batch) if item.results or shows_all)
        self._items = list(islice(items, span.start, span.stop))
        self._labels = list(dict.fromkeys(name for item in self._items for name in item.labels))
        self._statistics = self._statistic_columns()
        self._require_variables()

    def _read_items(self, batch: Batch) -> Iterator[_Item]:
        parts = Routing.load(self._store, batch.id).destinations if self._has_errors else []
        verdicts = {part.item: part.converged for part in parts}
        for record in (record for page in self._jobs.items(batch.id, 200) for record in page):
            job = record.job
            item = _Item(job.item, job.id, job.labels, verdicts.get(job.item, job.converged), record.results)
            yield item if job.status == "succeeded" else replace(item, results=None, error=why_no_result(job))
        yield from (
            _Item(None, None, batch.labels | part.labels, None, None, part.error) for part in parts if part.error
        )

    def _statistic_columns(self) -> dict[str, pa.DataType]:
        if self._is_evaluation:
            return {"observations": pa.int64()} | dict.fromkeys(_MEASURES, pa.float64())
        first = [self._summary(item) for item in islice((item for item in self._items if item.results), 1)]
        texts = [*["label"] * any(each.has_labels for each in first), "name"]
        numbers = [*COLUMNS[1:], *["p_highest"] * any(each.has_p_highest for each in first), *self._questions.columns]
        return dict.fromkeys(texts, pa.string()) | dict.fromkeys(numbers, pa.float64())

    def _summary(self, item: _Item) -> StoredSummary:
        return StoredSummary(self._store.get(f"{item.results}/{SUMMARY}"))

    def _fit(self, item: _Item) -> Fit:
        self._tick()
        return Fit(self._store, self._jobs.job(item.job or ""))

    def _faults(self, fit: Fit, asked: list[str]) -> dict[str, StanserveError]:
        """Return the names that mean nothing in this fit."""
        faults = {}
        for name in asked:
            try:
                next(Questions([name]).rows(fit), None)
            except StanserveError as error:
                if error.problem.code != "invalid_request":
                    raise
                faults[name] = error
        return faults

    def _require_variables(self) -> None:
        """A part may lack a level that others have, so a name is refused only if no item has it."""
        fits = (self._fit(item) for item in self._items if item.results)
        if self._questions == Questions() or (first := next(fits, None)) is None:
            return
        if self._questions.columns and not first.job.keep_draws:
            raise invalid_request("`quantiles` and `above` need draws, and this batch kept only summaries.")
        entries = list(filter(str.strip, self._questions.variables))
        listing = self._faults(first, entries)
        # An entry that has a comma is taken apart, unless it is one label.
        names = [name for entry in entries for name in (names_in([entry]) if entry in listing else [entry])]
        self._questions = replace(self._questions, variables=list(filter(str.strip, names)))
        unknown = self._faults(first, list(self._questions.variables))
        while unknown and (fit := next(fits, None)):
            unknown = {name: unknown[name] for name in self._faults(fit, list(unknown))}
        if unknown:
            raise next(iter(unknown.values()))

    def _rows_of(self, item: _Item) -> list[dict[str, Any]]:
        if item.results is None:
            return [{}]
        if self._is_evaluation:
            found = self._summary(item).other_fields()["evaluation"]
            return [found | {"max_pareto_k": max((k for k in found["pareto_k"] or () if k is not None), default=None)}]
        if (questions := self._questions) == Questions():
            return list(orjson.loads(self._summary(item).content)["variables"])
        fit = self._fit(item)
        if questions.variables:
            lacking = self._faults(fit, list(questions.variables))
            questions = replace(questions, variables=[name for name in questions.variables if name not in lacking])
            if not questions.variables:
                return []
        return [row.model_dump() | answers for row, answers in questions.rows(fit)]

    def _rows(self) -> Iterator[list[Any]]:
        at_once = 2 if self._questions.columns else READERS  # Those read draws.
        with ThreadPoolExecutor(at_once) as readers:
            for start in range(0, len(self._items), at_once):
                items = self._items[start : start + at_once]
                for item, rows in zip(items, readers.map(self._rows_of, items), strict=True):
                    lead = [item.number, item.job, *map(item.labels.get, self._labels), item.converged]
                    for row in rows:
                        yield [*lead, *map(row.get, self._statistics), *[item.error] * self._has_errors]

    def _pieces(self) -> Iterator[list[list[Any]]]:
        labels = max((sum(map(len, (*item.labels, *item.labels.values()))) for item in self._items), default=0)
        rows = self._rows()
        while piece := list(islice(rows, 1 + _PIECE_BYTES // (_ROW_BYTES + labels))):
            yield piece

    def table(self) -> LongTable:
        lead = {"item": pa.int32(), "job": pa.string()}
        rest = {"converged": pa.bool_()} | self._statistics | ({"error": pa.string()} if self._has_errors else {})
        # No label's name holds a colon, so this cannot make two columns alike.
        shown = [f"label:{name}" if name in lead | rest else name for name in self._labels]
        return LongTable(lead | dict.fromkeys(shown, pa.string()) | rest, self._pieces())
