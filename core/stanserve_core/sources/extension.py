"""Turns a request to extend a fit into the request for the one longer run that it equals."""

from stanserve_common.problems import invalid_request, listed
from stanserve_common.summary import Diagnostics
from stanserve_core.documents import validate
from stanserve_core.jobs import inputs
from stanserve_core.options.sample import SampleOptions
from stanserve_core.programs.library import Entry
from stanserve_core.requests import BatchRequest, JobRequest
from stanserve_core.results.fits import Fit
from stanserve_core.sources.base import Basis, Source

_OWN_OPTIONS = {"extend", "iter_sampling", "target_ess"}
_APART_R_HAT = 1.1


def longer_run(request: JobRequest, options: SampleOptions, source: Source, entry: Entry, fit: Fit) -> Basis:
    model, job = entry.model, fit.job
    if isinstance(request, BatchRequest):
        raise invalid_request("options.extend names one fit, so it cannot be part of a batch.")
    if job.method != "sample":
        raise invalid_request(f"Only a job of method sample can be extended, and job {job.id} used {job.method}.")
    task, fitted = inputs.load(fit.store, fit.record)
    if task.model.public_id != model.public_id:
        raise invalid_request(
            f"Job {job.id} was fitted with another model, or another version of it. Use options.warm_start."
        )

    diagnostics = fit.summary.without_rows().diagnostics
    used = task.options | job.options | {"effort": 1}
    given = {name: getattr(options, name) for name in options.model_fields_set - _OWN_OPTIONS}
    differing = sorted(f"options.{name}" for name, value in given.items() if value != used.get(name))
    if differing := differing + (["seed"] if request.seed not in (None, job.seed) else []):
        raise invalid_request(f"The chains go on as they were, so {listed(differing)} cannot change. Leave it out.")

    done = min(used["iter_sampling"], (diagnostics.draws_per_chain or 0) * used["thin"])
    is_open_ended = options.target_ess and "iter_sampling" not in options.model_fields_set
    more = max(20_000, 10 * (options.target_ess or 0)) * used["thin"] if is_open_ended else options.iter_sampling
    if "adapt_delta" in task.left_out and used["adapt_delta"] == SampleOptions().adapt_delta:
        del used["adapt_delta"]  # If the chains must start again, they tune their steps as they did.
    whole = validate(SampleOptions, used | {"iter_sampling": done + more, "target_ess": options.target_ess}, "options")
    variables = job.variables if request.variables is None else request.variables
    has_draws = job.keep_draws and variables == job.variables
    has_draws = has_draws and (variables is None or model.signature.parameters.keys() <= _known_variables(fit))
    has_draws = has_draws and model.computed.keys().isdisjoint(variables or ())  # The chains do not write those.
    request = request.model_copy(update={"seed": job.seed, "variables": variables})
    checked = source.check_extension(request, model, fit, fitted)
    extension = _extension(fit.record.results if has_draws else None, diagnostics, task.extends)
    return Basis(request, whole, source, entry, lambda _: checked, fit, extension)


def _extension(results: str | None, diagnostics: Diagnostics, before: inputs.Extension | None) -> inputs.Extension:
    """Hand on what the fit's tries saw. `before` is what the fit was handed, if it is an extension itself."""
    tries = diagnostics.tries or []
    unplaced_r_hat = before.unplaced_r_hat if before else None
    if diagnostics.unreached is None:  # The fit was stored before places were recorded.
        earlier = [each.max_r_hat for each in tries if each.max_r_hat][:-1]
        unplaced_r_hat = max((r_hat for r_hat in earlier if r_hat > _APART_R_HAT), default=None)
    return inputs.Extension(
        results=results,
        had_divergences=any(each.divergences for each in tries) or bool(before and before.had_divergences),
        unreached=diagnostics.unreached or [],
        unplaced_r_hat=unplaced_r_hat,
    )


def _known_variables(fit: Fit) -> set[str]:
    return {variable.name for variable in (*fit.draws.layout.variables, *fit.draws.layout.empty_parameters)}
