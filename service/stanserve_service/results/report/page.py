"""Gathers what applies to a fit, and fills the report's template."""

import base64
import json
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import jinja2

from stanserve_common.plot_kinds import Kind
from stanserve_common.problems import StanserveError, listed
from stanserve_modelling.diagnostics.prior_only import HEADLINE, is_prior_only
from stanserve_modelling.regression.posterior.checking import Fitted
from stanserve_modelling.shipped import as_sent
from stanserve_service.results.plots.kinds import picture
from stanserve_service.results.predictive_check import Subject
from stanserve_service.results.report import estimates

T = TypeVar("T")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
)
_ADDITIONS = {
    "weights": "Each row counts as often as its weight.",
    "se": "Each row has a known standard error.",
    "cens": "Some outcomes are censored: only a bound on them is known.",
    "trunc": "Outcomes beyond the bounds could not have been seen.",
}


def page(subject: Subject, policy: str) -> str:
    fit, job, (task, _) = subject.fit, subject.fit.job, subject.input
    formula = _tried(lambda: subject.regression("This"))[0]
    checks, why_unchecked = _tried(lambda: subject.checks(subject.replicated()))
    effects, why_no_effects = _tried(lambda: estimates.effects(formula)) if formula else (None, "")
    kinds: list[Kind] = ["ppc", "residuals", "effect", "groups"] if formula else ["ppc", "forest"]
    return _TEMPLATES.get_template("report.html.jinja").render(
        policy=policy,
        job=job,
        title=job.formula or job.model or "A Stan program",
        caution=HEADLINE if is_prior_only(job) else "",
        model=list(_in_words(formula)) if formula else [] if job.formula else [task.model.description or ""],
        program=None if job.formula or job.model else task.model.source.program,
        summary=(summary := fit.summary.without_rows()),
        warnings=list(dict.fromkeys(each.message for each in (*job.warnings, *summary.warnings))),
        estimates=estimates.estimates(fit, formula),
        priors=estimates.priors(job.priors, formula),
        effects=effects,
        why_no_effects=why_no_effects,
        is_chance=bool(formula and (formula.coded.shape.family.has_trials or formula.kind == "categories")),
        checks=checks,
        why_unchecked=why_unchecked,
        pictures={kind: _picture(subject, kind) for kind in kinds},
        request=json.dumps(_request(subject), indent=2, ensure_ascii=False),
        version=version("stanserve"),
    )


def _tried(work: Callable[[], T]) -> tuple[T | None, str]:
    """Return a part of the report, or why it does not apply. A fault of the store is no such reason."""
    try:
        return work(), ""
    except StanserveError as error:
        if error.problem.status >= 500:
            raise
        return None, str(error)


def _picture(subject: Subject, kind: Kind) -> str | None:
    found = _tried(lambda: picture(subject, kind, [], "png"))[0]
    return base64.b64encode(found).decode() if found else None


def _in_words(fit: Fitted) -> Iterator[str]:
    formula, coded = fit.stored.formula, fit.coded
    shape, family = coded.shape, coded.shape.family
    dropped = f", after {len(fit.stored.dropped):,} with a missing value were left out" * bool(fit.stored.dropped)
    yield f"The outcome is {formula.outcome}, in {len(coded.frame):,} rows{dropped}."
    yield f"Its family is {family.name}, which is for {family.suits}, with the {shape.link.name} link."
    if levels := coded.outcome.levels:
        yield f"Its levels are {listed(levels, 12)}." if family.domain.categories else f"The event is {levels[1]}."
    yield f"It is explained by {listed(fit.predictors, 20)}." if fit.predictors else "It has no predictors."
    for linear in coded.linears:
        for block in linear.labelled.blocks:
            yield f"Each of the {len(block.level_labels):,} levels of {block.group} has its own {listed(block.labels)}."
    for part in shape.parts[1:]:
        yield f"The parameter {part.name} has a formula of its own, with the {part.link.name} link."
    if formula.ar:
        yield f"Residuals that are close in {formula.ar.time} are correlated."
    yield from (_ADDITIONS[name] for name in sorted(shape.additions))


def _request(subject: Subject) -> dict[str, Any]:
    """The data stays out, since a report is passed on."""
    job, (task, data) = subject.fit.job, subject.input
    options = {name: value for name, value in job.options.items() if name not in task.left_out and value is not None}
    found: dict[str, Any] = {"fit": job.fit} if job.fit else {}
    if job.formula and not job.fit and (stored := subject.stored):
        found = {name: value for name, value in stored.regression.model_dump().items() if value}
        found |= {"table": f"<the columns {listed(stored.table, 50)}>"} | (
            {"drop_missing": True} if stored.dropped else {}
        )
    elif not job.formula:
        found |= {"model": job.model} if job.model else {"program": "<the program above>"}
        found["data"] = f"<{listed([name for name in as_sent(data) if not name.startswith('.')], 50)}>"
    return found | job.model_dump(include={"method", "seed", "variables"}, exclude_none=True) | {"options": options}
