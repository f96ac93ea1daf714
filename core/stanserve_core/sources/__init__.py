"""Where a job's program and data come from: a program, a shipped model, a formula, or an earlier fit of one."""

from stanserve_common.jobs import Spec
from stanserve_core.options.base import Options
from stanserve_core.options.sample import SampleOptions
from stanserve_core.requests import BatchRequest, JobRequest
from stanserve_core.sources.base import Basis, Holdings, Source
from stanserve_core.sources.extension import longer_run
from stanserve_core.sources.fitted_batch import over_fits
from stanserve_core.sources.forecast import Forecast
from stanserve_core.sources.formula import Formula, spelled_out
from stanserve_core.sources.program import Program
from stanserve_core.sources.shipped import Shipped
from stanserve_modelling.programs.models import Model


def source_of(described: JobRequest | Spec, model: Model | None = None) -> Source:
    """Without its `model`, a shipped one is taken as any program, from which it differs only before it is fitted."""
    if described.formula is not None:
        return Forecast() if described.method == "generate" and described.options.get("level") else Formula()
    return Shipped() if model and model.priors else Program()


def find_basis(request: JobRequest, options: Options, holdings: Holdings) -> Basis:
    if request.fit is not None:
        if isinstance(request, BatchRequest) and not request.items:
            return over_fits(request, options, holdings)
        fit = holdings.fit(request.fit)
        return source_of(fit.job).check_new_rows(request, options, fit, holdings)
    request = spelled_out(request)
    entry = source_of(request).find_model(request, holdings)
    source = source_of(request, entry.model)
    if isinstance(options, SampleOptions) and options.extend is not None:
        return longer_run(request, options, source, entry, holdings.fit(options.extend))
    return Basis(request, options, source, entry, lambda _: source.check_fit(request, entry.model, holdings))
