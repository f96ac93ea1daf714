"""A named program with a rule that derives its priors and its starts from the data."""

import functools
import json
from collections.abc import Callable
from dataclasses import replace

from stanserve_core.requests import JobRequest
from stanserve_core.sources.base import Holdings, Inputs, Preparation
from stanserve_core.sources.program import Program
from stanserve_modelling.programs.data import Completed
from stanserve_modelling.programs.models import Model
from stanserve_modelling.shipped import Deriver

# The rules also check sizes and bounds. For a request whose jobs have this many bytes of data in all, they take about
# as long as reading it, so they run at once, and a slip is refused before anything is queued.
_LITTLE_DATA = 2**18


class Shipped(Program):
    def check_fit(self, request: JobRequest, model: Model, holdings: Holdings) -> Inputs:
        checked = super().check_fit(request, model, holdings)
        common, own = sum(map(len, checked.common.values())), [item.data for item in request.listed_items if item.data]
        if common * max(len(own), 1) + len(json.dumps(own, separators=(",", ":"))) > _LITTLE_DATA:
            return replace(checked, needs_preparing=True)
        deriver = Deriver(model, checked.common)

        def complete(check_item: Callable[[], Completed]) -> Completed:
            derived = deriver.derive((item := check_item()).data)
            return Completed(item.data | derived.data, derived.priors, derived.warnings + item.warnings)

        return replace(checked, jobs=[(labels, functools.partial(complete, each)) for labels, each in checked.jobs])

    def prepare(self, preparation: Preparation) -> Completed:
        return Deriver(preparation.task.model, preparation.data).derive({})
