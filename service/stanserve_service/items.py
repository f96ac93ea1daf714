"""Checks a batch's items, and makes a job of each."""

from collections.abc import Sequence
from typing import Any

from stanserve.shared.jobs import Spec
from stanserve.shared.problems import ItemProblem, StanserveError, listed
from stanserve_core.jobs import inputs
from stanserve_core.jobs.owned import NewItem, new_id
from stanserve_core.programs.data import Checked, Data, check_complete, check_inputs
from stanserve_core.programs.models import Model
from stanserve_service.priors import Derived, Deriver
from stanserve_service.requests import Item

# Odd, so that no two items share a seed; large, so that batches with neighbouring seeds share none either.
_SEED_STEP = 0x9E3779B9
_MOST_FAULTS = 100
_MOST_LABEL_NAMES = 64
_MOST_LABEL_TEXT = 16 * 2**20
_MOST_DERIVED_BYTES = 256 * 2**20


def check_items(
    model: Model, spec: Spec, defaults: Data, common: Checked, items: Sequence[Item]
) -> tuple[Spec, list[NewItem], bytes]:
    """Return the batch's spec, the items' jobs, and the file that holds each one's own data."""
    if len({name for item in items for name in item.labels}) > _MOST_LABEL_NAMES:
        detail = f"A batch's items may use at most {_MOST_LABEL_NAMES} label names, since each is a column."
        raise StanserveError("invalid_request", detail)
    if sum(len(name) + len(value) for item in items for name, value in item.labels.items()) > _MOST_LABEL_TEXT:
        detail = "The items' own labels take over 16 MiB. Give those that they share as the batch's, or split it."
        raise StanserveError("too_large", detail)
    jobs: list[NewItem] = []
    priors = None
    faults: list[ItemProblem] = []
    content = bytearray()
    # Most items have the same keys, and looking for slips among them is slow.
    complete = {}
    # Prediction keeps what was derived for its fit.
    deriver = None if spec.fit else Deriver(model, defaults | common.data)
    derived_bytes = 0
    for number, item in enumerate(items):
        try:
            own = check_inputs(model, item.data)
            if (keys := tuple(item.data)) not in complete:
                complete[keys] = check_complete(
                    model, defaults, common.data | own.data, own.unused + common.unused[:20]
                )
            derived = deriver.derive(own.data) if deriver else Derived()
        except StanserveError as error:
            faults.append(ItemProblem(item=number, detail=str(error)))
            if len(faults) == _MOST_FAULTS:
                break
            continue
        start = len(content)
        added = derived.lines()
        derived_bytes += sum(map(len, added.values()))
        if derived_bytes > _MOST_DERIVED_BYTES:
            detail = f"The priors and starts of the first {number + 1} items take over 256 MiB. Split the batch."
            raise StanserveError("too_large", detail)
        content += inputs.encode_data(own.data | added)
        priors = derived.priors if priors is None else priors
        particular: dict[str, Any] = {
            "item": number,
            "seed": (spec.seed + (number + 1) * _SEED_STEP) % 2**32,
            "labels": item.labels,
            "warnings": [notice.model_dump() for notice in spec.warnings + complete[keys]],
        }
        particular |= {} if derived.priors == priors else {"priors": derived.priors}
        jobs.append(NewItem(new_id(), particular, (start, len(content))))
    if faults:
        numbers = listed(str(fault.item) for fault in faults)
        detail = f"Nothing was queued, because of item {numbers} (from 0). Item {faults[0].item}: {faults[0].detail}"
        raise StanserveError("invalid_data", detail, items=faults)
    warnings = {notice.message: notice for notices in (spec.warnings, *complete.values()) for notice in notices}
    whole = spec.model_copy(update={"priors": priors, "warnings": list(warnings.values())[:10]})
    if len(complete) == 1:  # Every item has the batch's warnings.
        for job in jobs:
            del job.particular["warnings"]
    return whole, jobs, bytes(content)
