"""Generated quantities for a fit's draws, with new data: the posterior predictive distribution."""

from typing import Self

from stanserve_core.methods.approximation import unjudged
from stanserve_core.methods.base import Context, Options, Runner, refuse, require_fit
from stanserve_core.methods.replay import replay
from stanserve_core.results.columns import summarise
from stanserve_core.results.summary import Diagnostics, Summary


class GenerateOptions(Options):
    """Method `generate` has no options. By default it keeps all generated quantities."""

    method = "generate"
    uses_fit = True

    def resolve(self, context: Context) -> Self:
        require_fit(context)
        if not self.variables(context):
            raise refuse(
                "There is nothing to generate. Send a `program` with a `generated quantities` block beside `fit`."
            )
        return self

    def variables(self, context: Context) -> list[str]:
        chosen = context.variables
        return list(context.model.signature.generated_quantities) if chosen is None else chosen

    def run(self, runner: Runner) -> Summary:
        fit = runner.open_fit()
        draws, warnings = replay(runner, fit, runner.job.variables or [])
        kept = runner.keep(draws)
        rows = summarise(draws, kept, runner.cores).rows(kept)
        approximate = fit.job.method != "sample"
        found = Diagnostics(approximate=approximate, chains=draws.layout.chains, draws_per_chain=draws.layout.draws)
        return Summary(variables=unjudged(rows) if approximate else rows, diagnostics=found, warnings=warnings)
