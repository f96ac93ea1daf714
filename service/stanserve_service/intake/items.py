"""Makes the jobs of a batch's items."""

from collections.abc import Callable

from stanserve_common.jobs import Spec
from stanserve_common.problems import ItemProblem, StanserveError, listed
from stanserve_core.jobs import inputs
from stanserve_core.jobs.owned import NewItem, new_id
from stanserve_core.sources.base import Inputs
from stanserve_modelling.programs.data import Completed

# Odd, so that no two items share a seed; large, so that batches with neighbouring seeds share none either.
_SEED_STEP = 0x9E3779B9
_MOST_FAULTS = 100
_MOST_LABEL_NAMES = 64
_MOST_RECORD_TEXT = 16 * 2**20
_MOST_BYTES = 2**30


def make_items(spec: Spec, given: Inputs, on_size: Callable[[int], None]) -> tuple[Spec, list[NewItem], bytes]:
    """Return the batch's spec, the items' jobs, and the file that holds each one's own data."""
    jobs: list[NewItem] = []
    faults: list[ItemProblem] = []
    content, text, label_names = bytearray(), 0, set[str]()
    first: Completed | None = None
    warnings = {notice.message: notice for notice in spec.warnings + given.batch_warnings}
    for number, (labels, complete) in enumerate(given.jobs):
        try:
            own = complete()
        except StanserveError as error:
            faults.append(ItemProblem(item=number, detail=str(error), labels=labels or None))
            if len(faults) == _MOST_FAULTS:
                break
            continue
        first, start = first or own, len(content)
        content += inputs.encode_data(own.data)
        warnings |= {notice.message: notice for notice in own.warnings if len(warnings) < 10}
        particular = {"item": number, "seed": (spec.seed + (number + 1) * _SEED_STEP) % 2**32, "labels": labels}
        particular["warnings"] = [notice.model_dump() for notice in spec.warnings + own.warnings]
        particular |= {} if own.priors == first.priors else {"priors": own.priors}
        particular |= given.particulars[number] if given.particulars else {}
        jobs.append(NewItem(new_id(), particular, (start, len(content))))
        text += len(repr(particular))
        label_names.update(labels)
        _require_modest(number + 1, len(label_names), text, len(content))
        on_size(len(content))
    if faults or first is None:
        numbers, fault = listed(str(fault.item) for fault in faults), faults[0]
        which = f" ({listed(f'{name}={value}' for name, value in fault.labels.items())})" if fault.labels else ""
        detail = f"Nothing was queued, because of item {numbers} (from 0). Item {fault.item}{which}: {fault.detail}"
        raise StanserveError("invalid_data", detail, items=faults)
    whole = spec.model_copy(update={"priors": first.priors, "warnings": list(warnings.values())})
    return whole, jobs, bytes(content)


def _require_modest(count: int, label_names: int, text: int, size: int) -> None:
    if label_names > _MOST_LABEL_NAMES:
        detail = f"A batch's items may use at most {_MOST_LABEL_NAMES} label names, since each is a column."
        raise StanserveError("invalid_request", detail)
    if text > _MOST_RECORD_TEXT:
        detail = f"The labels, priors and warnings of the first {count:,} items take over 16 MiB. Split the batch."
        raise StanserveError("too_large", f"{detail} Labels that all items share can be given as the batch's.")
    if size > _MOST_BYTES:
        raise StanserveError("too_large", f"The inputs of the first {count:,} items take over 1 GiB. Split the batch.")
