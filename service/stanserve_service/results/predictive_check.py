"""Reads a job's input to set its observations beside replicates of them."""

import functools
from collections.abc import Callable, Sequence

from stanserve_common.checks import Checks
from stanserve_common.problems import clip, invalid_request, listed, suggestion
from stanserve_core.jobs import inputs
from stanserve_core.jobs.ledger import Ledger, connect
from stanserve_core.jobs.records import Record
from stanserve_core.results.fits import Fit
from stanserve_core.settings import Settings
from stanserve_core.sources import source_of
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.diagnostics.checks import misfits
from stanserve_modelling.diagnostics.checks.replicated import Replicated, of_outputs
from stanserve_modelling.diagnostics.prior_only import is_prior_only
from stanserve_modelling.diagnostics.replicates import Check
from stanserve_modelling.outputs.layout import Layout
from stanserve_modelling.regression.posterior import checking
from stanserve_modelling.regression.posterior.linear import needed_outputs
from stanserve_modelling.regression.stored import STORED, Stored
from stanserve_modelling.shipped import replicates as shipped


class Subject:
    """A finished job with its input, in a helper process."""

    def __init__(self, settings: Settings, record: Record) -> None:
        self.fit = Fit(ArtifactStore(settings, Ledger(connect(settings))), record)

    @functools.cached_property
    def input(self) -> tuple[inputs.Task, dict[str, bytes]]:
        return inputs.load(self.fit.store, self.fit.record)

    @functools.cached_property
    def stored(self) -> Stored | None:
        return Stored.of(self.input[1]) if STORED in self.input[1] else None

    @functools.cached_property
    def formula(self) -> checking.Fitted | None:
        return checking.Fitted(self.stored, self.fit.draws) if self.stored else None

    def regression(self, purpose: str) -> checking.Fitted:
        """Return the fit of a formula, with all that its outcomes are worked out from."""
        job = self.fit.job
        if job.fit and job.formula:
            raise invalid_request(f"{purpose} is for a fit. Ask it of job {job.fit}.")
        if not self.formula:
            raise invalid_request(f"{purpose} is for a fit of a formula. For other fits, try forest.")
        if not self.formula.has_coefficients:
            needed = listed(needed_outputs(self.formula.stored.shape))
            raise invalid_request(f"{purpose} needs a fit whose `variables` include {needed}.")
        return self.formula

    def replicated(self, asked: Sequence[str] = ()) -> Replicated:
        """Return the outcome that is asked for by its name or by that of its replicates, or else the first."""
        job, usable = self.fit.job, self._outcomes()
        if not usable:
            raise invalid_request(
                "A predictive check needs observations, such as y, and an output that replicates them, such as y_rep. "
                "If the model has one that the job did not keep, check the job "
                f'{{"method": "generate", "fit": "{job.fit or job.id}"}}.'
            )
        name = next(filter(None, map(str.strip, asked)), next(iter(usable)))
        if name not in usable:
            raise invalid_request(f"Nothing replicates {clip(name)}. {suggestion(name, usable)}")
        return usable[name]()

    def checks(self, sample: Replicated) -> Checks:
        job = self.fit.job
        if is_prior_only(job):
            raise invalid_request("These draws ignore the outcome, so there is no fit to check. Look at the ppc plot.")
        found = misfits.check(sample)
        if job.converged is False:
            found.notes.insert(0, "The fit did not converge, so these checks cannot be trusted.")
        if not job.formula and (others := [name for name in self._outcomes(aliases=False) if name != sample.name]):
            found.notes.append(f"This is of {sample.name} alone. Name another as `outcome`: {listed(others)}.")
        return found

    def _outcomes(self, *, aliases: bool = True) -> dict[str, Callable[[], Replicated]]:
        job, draws, (task, data) = self.fit.job, self.fit.draws, self.input
        if formula := self.formula:
            if (formula.has_coefficients or draws.spans.get("y_rep")) and formula.coded.has_outcome:
                names = str(formula.stored.formula.outcome), "y_rep"
                return dict.fromkeys(names, functools.partial(checking.replicated, formula))
            return {}
        found: dict[str, Callable[[], Replicated]] = {}
        for name in [] if job.fit else shipped.outcomes(task.model, data, draws):
            found[name] = functools.partial(shipped.replicated, task.model, data, draws, name)
        if found and not aliases:
            return found
        for check in source_of(job).checks(job, task.model, data, draws.layout, 0):
            if check.observed is not None:
                for name in (check.outcome.name, check.sources[0].name)[: 1 + aliases]:
                    found.setdefault(name, functools.partial(of_outputs, check, draws))
        return found


def checked(settings: Settings, record: Record, outcome: str) -> Checks:
    subject = Subject(settings, record)
    return subject.checks(subject.replicated([outcome]))


def find_checks(store: ArtifactStore, record: Record, layout: Layout, most_simulated: float) -> list[Check]:
    task, data = inputs.load(store, record)
    return source_of(record.job).checks(record.job, task.model, data, layout, most_simulated)


def find_checks_apart(settings: Settings, record: Record, layout: Layout, most_simulated: float) -> list[Check]:
    """For a helper process, which has no store yet."""
    return find_checks(ArtifactStore(settings, Ledger(connect(settings))), record, layout, most_simulated)
