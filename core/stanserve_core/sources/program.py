"""A Stan program, whose inputs the request gives as `data`."""

import functools
from dataclasses import replace
from typing import Any

import orjson

from stanserve_common.jobs import Job
from stanserve_common.problems import Notice, invalid_data, listed
from stanserve_core.jobs import inputs
from stanserve_core.options.base import Options
from stanserve_core.programs.library import Entry, Library
from stanserve_core.requests import Item, JobRequest
from stanserve_core.results.fits import Fit
from stanserve_core.sources import labelling
from stanserve_core.sources.base import Basis, Holdings, Inputs, Source
from stanserve_modelling.diagnostics import replicates
from stanserve_modelling.outputs.layout import Layout
from stanserve_modelling.outputs.naming import NAMING, Naming
from stanserve_modelling.programs.data import Completed, Data, check_complete, check_inputs, to_json
from stanserve_modelling.programs.models import Model
from stanserve_modelling.programs.prediction import basis
from stanserve_modelling.programs.prediction.summaries import hold_summaries
from stanserve_modelling.shipped import as_sent, without_record_of_derived


class Program(Source):
    def find_model(self, request: JobRequest, holdings: Holdings) -> Entry:
        if request.program is None:
            return holdings.library.find(holdings.jobs, request.model or "")
        return holdings.library.read_program(holdings.jobs, request.program, request.includes)

    def check_fit(self, request: JobRequest, model: Model, holdings: Holdings) -> Inputs:
        return _laid_over(check_inputs(model, model.defaults).data, request, model, Naming())

    def check_new_rows(self, request: JobRequest, options: Options, fit: Fit, holdings: Holdings) -> Basis:
        task, fitted = inputs.load(fit.store, fit.record)
        entry, fitted = Entry(task.model), without_record_of_derived(fitted)
        if request.program is not None:
            entry = self.find_model(request, holdings)
            basis.require_same_parameters(entry.model, task.model)
            fitted = basis.data_for_program(entry.model, task.model, fitted, request.data) | Naming.of(fitted).line()
        model = entry.model

        def check(variables: list[str] | None) -> Inputs:
            request.require_fields_for(is_formula=False)
            replaced = basis.replaced_inputs(model, fitted, request.data, [item.data for item in request.listed_items])
            naming = labelling.inherited(Naming.of(fitted), model, has_new_data=bool(replaced))
            checked = _laid_over(fitted, request, model, naming)
            held = hold_summaries(holdings.stanc, model, fitted, replaced, variables or [])
            return replace(checked, common=checked.common | held.data, warnings=held.notices, rewritten=held.model)

        return Basis(request, options, self, entry, check, fit)

    def check_extension(self, request: JobRequest, model: Model, fit: Fit, fitted: Data) -> Inputs:
        """A request without data means the fit's. What was derived for the fit stays, even if the rule has changed."""
        sent, theirs = check_inputs(model, model.defaults | request.data).data, as_sent(fitted)
        if request.data and (changed := sorted(name for name in model.inputs if sent.get(name) != theirs.get(name))):
            detail = f"A fit can only be extended with the same data, but {listed(changed)} differs."
            raise invalid_data(f"{detail} Use options.warm_start.", changed[0])
        return _laid_over(fitted, request, model, Naming.of(fitted))

    def request_fields(self, job: Job, task: inputs.Task, data: Data, library: Library) -> dict[str, Any]:
        model, naming, sent = task.model, Naming.of(data), as_sent(data)
        fields = naming.model_dump(include={"dims", "coords"}) if naming.dims else {}
        if job.fit:
            fields |= {"fit": job.fit} | (model.source.model_dump() if task.has_own_program else {})
            sent = {name: value for name, value in sent.items() if name in model.inputs}
        elif model.submitted:
            fields |= model.source.model_dump()
        elif library.still_serves(model):
            fields["model"] = model.name
        else:
            # The name now stands for another program, so send the one that ran, with every input that it had.
            sent = data | {name: orjson.dumps(value) for name, value in model.switches(job.variables).items()}
            fields |= model.source.model_dump()
            if job.variables is None:
                fields["variables"] = [name for name in model.signature.outputs if name not in model.on_demand]
        sent = {name: value for name, value in sent.items() if not name.startswith(".")}  # Those are no inputs.
        return fields | {"data": orjson.Fragment(to_json(sent))}

    def may_have_checks(self, layout: Layout) -> bool:
        return replicates.has_replicates(layout)

    def checks(
        self, job: Job, model: Model, data: Data, layout: Layout, most_simulated: float
    ) -> list[replicates.Check]:
        return replicates.checks_by_name(model, data, layout, is_prediction=bool(job.fit))


def _laid_over(defaults: Data, request: JobRequest, model: Model, naming: Naming) -> Inputs:
    """Check the request's data and naming, which are laid over those of the model or of an earlier fit."""
    request.require_fields_for(is_formula=False)
    given = check_inputs(model, request.data)
    # Most items have the same keys, and looking for slips among them is slow.
    warnings: dict[tuple[str, ...], list[Notice]] = {}

    def check_item(sent: dict[str, Any]) -> Completed:
        own = check_inputs(model, sent)
        if (keys := tuple(sent)) not in warnings:
            unused = own.unused + (given.unused[:20] if sent else given.unused)
            warnings[keys] = check_complete(model, defaults, given.data | own.data, unused)
        return Completed(own.data, {}, warnings[keys])

    naming = labelling.check_naming(request, model, naming)
    common = {name: line for name, line in (defaults | given.data).items() if name != NAMING}
    jobs = [(item.labels, functools.partial(check_item, item.data)) for item in request.listed_items or [Item()]]
    return Inputs(common | (naming.line() if naming.dims else {}), jobs)
