"""Takes in a data set: reads the whole file once, to refuse it or describe it, and stores it."""

import hashlib
import zlib
from dataclasses import dataclass
from typing import Any, Literal

from stanserve_common.datasets import Dataset, DatasetColumn, DatasetSpec, Format
from stanserve_common.problems import StanserveError, clip
from stanserve_common.tables.parquet import ParquetTable
from stanserve_common.tables.reading import read_table
from stanserve_common.tables.workbooks import is_workbook
from stanserve_core.jobs.datasets import Datasets
from stanserve_core.jobs.owned import Idempotency
from stanserve_service.intake.dataset_tables import require_quick
from stanserve_service.intake.previews import column_kinds, typed_kinds
from stanserve_service.intake.submitting import Intake, Sent

_MOST_COLUMNS, _LONGEST_NAME = 5000, 256


@dataclass(frozen=True)
class Upload:
    """All that a request says beside its body."""

    is_parquet: bool
    labels: dict[str, str]
    retention: float | None
    decimal: Literal[".", ","] | None
    encoding: str | None

    def take(self, intake: Intake, sent: Sent) -> Dataset:
        datasets, idempotency = Datasets(intake.jobs_of(sent)), None
        if sent.idempotency_key:
            texts = (sent.idempotency_key, f"{self!r} {len(sent.body)} {zlib.crc32(sent.body)}")
            idempotency = Idempotency(*(hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts))
        if earlier := datasets.jobs.find_earlier_request(idempotency):
            return datasets.get(earlier)
        datasets.require_storage(len(sent.body))
        format: Format = "parquet" if self.is_parquet else "excel" if is_workbook(sent.body) else "csv"
        require_quick(intake.store, format, len(sent.body))
        rows, kinds, notes = self._read(sent.body)
        spec = DatasetSpec(
            format=format,
            size=len(sent.body),
            rows=rows,
            columns=[DatasetColumn(**kind | {"name": clip(kind["name"], _LONGEST_NAME)}) for kind in kinds],
            notes=notes,
            decimal=self.decimal,
            encoding=self.encoding,
            retention=self.retention,
            labels=self.labels,
        )
        return datasets.create(intake.store, spec, sent.body, idempotency)

    def _read(self, content: bytes) -> tuple[int, list[dict[str, Any]], list[str]]:
        if self.is_parquet:
            typed = ParquetTable(content)
            return typed.count, typed_kinds(typed, _few(typed.names))["kinds"], []
        table = read_table(content, (), self.encoding)
        return len(table.rows), column_kinds(table, _few(table.header), self.decimal)["kinds"], table.notes


def _few(names: list[str]) -> list[str]:
    if len(names) > _MOST_COLUMNS:
        detail = f"A data set may have at most {_MOST_COLUMNS:,} columns, and this has {len(names):,}."
        raise StanserveError("too_large", detail)
    return names
