"""A summary as JSON, as CSV, and as a table for people to read."""

import functools
import io
import math
import textwrap
from collections.abc import Iterator
from itertools import chain

import orjson

from stanserve_common.jobs import Job
from stanserve_common.summary import COLUMNS, Row, Summary
from stanserve_core.results.fits import Fit
from stanserve_modelling.diagnostics.prior_only import HEADLINE, is_prior_only
from stanserve_service.results.exports import tables
from stanserve_service.results.exports.questions import ABOVE, Questions
from stanserve_service.results.exports.tables import csv_rows

_HEADINGS = ("", "mean", "mcse", "sd", "2.5%", "25%", "50%", "75%", "97.5%", "ess_bulk", "ess_tail", "r_hat")
_HIGHEST, _GROUP_EFFECT = "p_highest", "group_effect"
# A spread below this share of the mean is rounding, as on the diagonal of a correlation matrix.
_ROUNDING = 2e-15


def as_json(fit: Fit, questions: Questions) -> Iterator[bytes]:
    if questions == Questions():
        yield from iter(functools.partial(io.BytesIO(fit.summary.content).read, 2**20), b"")
        return
    before, _, after = fit.summary.without_rows().model_dump_json().encode().partition(b'"variables":[')
    yield before + b'"variables":['
    for place, (row, answers) in enumerate(questions.rows(fit)):
        yield b"," * bool(place) + orjson.dumps(row.model_dump() | answers)
    yield after


def as_csv(fit: Fit, questions: Questions, *, leads_with_label: bool = False) -> Iterator[bytes]:
    labels = ["label"] * (fit.summary.has_labels or bool(questions.derive))
    columns = [*COLUMNS, *[_HIGHEST] * fit.summary.has_p_highest, *questions.columns]
    columns = [*labels, *columns] if leads_with_label else [*columns, *labels]
    yield csv_rows([columns])
    for row, answers in questions.rows(fit):
        label = row.label or (row.name if leads_with_label else None)
        texts = {"name": tables.as_text(row.name), "label": tables.as_text(label)}
        yield csv_rows([map((row.model_dump() | answers | texts).get, columns)])


def as_text(fit: Fit, questions: Questions) -> Iterator[bytes]:
    added = (f"{name[1:]}%" if name != ABOVE else f"P(>{questions.above:g})" for name in questions.columns)
    has_highest, folded = fit.summary.has_p_highest, 0
    headings = (*_HEADINGS, *["P(highest)"] * has_highest, *added, "")
    folds = bool(fit.job.formula) and not fit.job.fit and not questions.names_variables

    def shown() -> Iterator[tuple[str, ...]]:
        nonlocal folded
        for row, answers in questions.rows(fit):
            if folds and row.name.startswith(f"{_GROUP_EFFECT}[") and row.name != row.label:
                folded += 1
            else:
                yield _cells(row, ({_HIGHEST: row.p_highest} if has_highest else {}) | answers)

    # As lines, a wide fit's cells take a tenth of the memory.
    table, widths = [], [0] * len(headings)
    for cells in chain([headings], shown()):
        table.append("\t".join(cells))
        widths = list(map(max, widths, map(len, cells)))
    rows = (line.split("\t") for line in table)
    aligned = ("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip() for name, *cells in rows)
    summary = fit.summary.without_rows()
    verdict = list(_verdict(summary))
    if folded:
        verdict.insert(
            0, f"Not shown: {folded:,} effects of groups. To see them, ask for the variable {_GROUP_EFFECT}."
        )
    lines = chain(
        _heading(fit.job, summary), chain([""], aligned) if len(table) > 1 else (), ["", *verdict] if verdict else ()
    )
    yield from (f"{line}\n".encode() for line in lines)


def _heading(job: Job, summary: Summary) -> Iterator[str]:
    if is_prior_only(job):
        yield HEADLINE
    subject = (
        f"{' '.join(job.formula.split())} ({job.family})" if job.formula else f"Stan model: {job.model or job.model_id}"
    )
    yield f"Inference for {subject}. Method: {job.method}; seed: {job.seed}."
    found, options = summary.diagnostics, job.options
    if found.chains and found.draws_per_chain and "iter_warmup" in options:
        drawn = min(options["iter_sampling"], found.draws_per_chain * options["thin"])  # A target may end it early.
        yield (
            f"{found.chains} chains, each with iter_warmup={options['iter_warmup']}; "
            f"iter_sampling={drawn}; thin={options['thin']}; "
            f"total post-warmup draws={found.chains * found.draws_per_chain}."
        )
    if job.method == "effects":
        unit = "ratio for one unit more" if options.get("kind") == "ratio" else "slope"
        alone = f" A column's name alone is its {unit}." * (options.get("kind") != "mean")
        yield f"Averaged over the rows, on the outcome's scale.{alone}"
    if job.priors:
        # A line may break between priors, but not inside one.
        priors = (f"{name} ~ {prior}".replace(" ", "\0") for name, prior in job.priors.items())
        yield textwrap.fill(f"Priors: {'; '.join(priors)}.", 100, subsequent_indent="  ").replace("\0", " ")


def _cells(row: Row, answers: dict[str, float | None]) -> tuple[str, ...]:
    """Enough decimals to show two digits of the sd, so that neither 1e-6 nor 1e6 +- 0.1 is rounded away."""
    if row.sd and row.mean and row.sd < _ROUNDING * abs(row.mean):
        row = row.model_copy(update={"sd": 0.0, "mcse_mean": row.mcse_mean and 0.0})
    scale = row.sd or abs(row.mean or 0) or 1
    decimals = max(2, 1 - math.floor(math.log10(scale)))

    def estimate(value: float | None, more: int = 0) -> str:
        if value is None:
            return "NA"
        if decimals <= 6 and abs(value) < 1e12:
            return f"{value:z.{decimals + more}f}"
        digits = math.ceil(math.log10(abs(value)) - math.log10(scale)) + 1 if value else 2
        return f"{value:.{min(max(digits, 2), 16)}e}"

    estimates = map(estimate, (row.sd, row.q2_5, row.q25, row.q50, row.q75, row.q97_5))
    sizes = ("NA" if size is None else f"{size:.0f}" for size in (row.ess_bulk, row.ess_tail))
    r_hat = "NA" if row.r_hat is None else f"{row.r_hat:.3f}" if row.r_hat < 1000 else f"{row.r_hat:.1e}"
    more = (
        f"{value:.3f}" if name in (ABOVE, _HIGHEST) and value is not None else estimate(value)
        for name, value in answers.items()
    )
    tail = f"heavy tail (k={row.pareto_k:.2f})" if row.pareto_k else ""
    mean = estimate(row.mean), estimate(row.mcse_mean, 1)
    return row.label or row.name, *mean, *estimates, *sizes, r_hat, *more, tail


def _verdict(summary: Summary) -> Iterator[str]:
    found = summary.diagnostics
    if summary.evaluation:
        yield from (f"{name}: {value:.6g}" for name, value in summary.evaluation if isinstance(value, int | float))
    for density in summary.log_prob or ():
        yield f"lp: {density.lp}; gradient: " + ", ".join(f"{name} {v}" for name, v in density.gradient.items())
    if found.approximate:
        yield "These draws only approximate the posterior."
    if found.converged is not None:
        divergences = "" if found.divergences is None else f" Divergences: {found.divergences}."
        # Most fits have a few, so they are only of interest in explaining a failure.
        steps = f" Irreversible steps: {count}." if (count := found.irreversible_steps) and not found.converged else ""
        yield f"Converged: {'yes' if found.converged else 'NO'}.{divergences}{steps}"
    if found.hierarchy:
        learned = "; ".join(each.describe() for each in found.hierarchy)
        yield textwrap.fill(f"Learned in warmup: {learned}.", 100, subsequent_indent="  ")
    for number, each in enumerate(found.tries or (), 1):
        if each.reason:
            changes = ", ".join(f"{name}={value}" for name, value in each.changes.items())
            text = f"Try {number} ({changes}): {each.outcome.replace('_', ' ')}. {each.reason}"
            yield textwrap.fill(text, 100, subsequent_indent="  ")
    for warning in summary.warnings:
        yield textwrap.fill(f"Warning ({warning.code}): {warning.message}", 100, subsequent_indent="  ")
