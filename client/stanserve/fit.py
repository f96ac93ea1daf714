"""A job on the service, and its results."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from stanserve import predicting, suspension, waiting
from stanserve.cmdstanpy_results import CmdstanpyResults, Names
from stanserve.errors import (
    ConvergenceWarning,
    Error,
    JobCanceled,
    JobFailed,
    StanWarning,
    error_for,
    invalid_request,
    warn,
)
from stanserve.formula_tables import TableReader
from stanserve.programs import ModelSource
from stanserve.reporting import Report, Reporting
from stanserve.sources import DataSource
from stanserve.transport import Transport
from stanserve_common.jobs import ENDED, Job, Status
from stanserve_common.predictions import MOST_ROWS, NO_INTERVALS, USUAL_LEVEL
from stanserve_common.problems import Notice
from stanserve_common.summary import COLUMNS, Diagnostics, Evaluation

if TYPE_CHECKING:
    import pandas as pd

Groups = Literal["known", "none"]
_DRAW_FORMATS = {".csv": "csv", ".parquet": "parquet", ".nc": "netcdf", ".json": "json", ".zip": "cmdstan"}
_PLOT_FORMATS = {".png": "png", ".svg": "svg"}
# Every other warning casts doubt on the result, including any that a newer service adds.
_INFORMATIVE = frozenset(
    """approximate chain_restarted heavy_tail max_treedepth negative_mean new_groups not_estimable old_syntax
    prior_only prior_sensitive rows_dropped rows_not_predicted stanc started_again summaries_held table_read
    unused_data""".split()
)


def _warn(notices: Iterable[Notice]) -> None:
    for notice in notices:
        warn(notice.message, StanWarning if notice.code in _INFORMATIVE else ConvergenceWarning)


def format_of(path: Path, formats: dict[str, str]) -> str:
    if path.suffix.lower() not in formats:
        raise invalid_request(f"{path} must end in {' or '.join(formats)}.")
    return formats[path.suffix.lower()]


def draws_format(path: Path) -> str:
    return format_of(path, _DRAW_FORMATS)


def plot_format(path: Path) -> str:
    return format_of(path, _PLOT_FORMATS)


class Fit(Reporting, CmdstanpyResults):
    """Asking for a result waits for the job."""

    def __init__(
        self,
        transport: Transport,
        run: Callable[..., "Fit"],
        job: Job,
        columns: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.job = job
        # The columns that were named for its inputs. The service does not keep them, so a fetched fit has none.
        self.columns = dict(columns or {})
        self._transport = transport
        self._run = run  # Runs another job on this fit's draws.
        self._warned = False

    def __repr__(self) -> str:
        return (
            f"<Fit {self.id}: {self.job.formula or self.job.model or 'program'}, {self.job.method}, {self.job.status}>"
        )

    def __str__(self) -> str:
        """The printed summary, once the job is known to have succeeded. Printing never waits."""
        if self.job.status != "succeeded":
            return repr(self)
        return self._transport.content(f"{self.job.links['self']}/summary", format="text").decode().rstrip()

    @property
    def id(self) -> str:
        return self.job.id

    @property
    def status(self) -> Status:
        self.refresh()
        return self.job.status

    @property
    def model(self) -> str:
        """What a request calls this job's model."""
        return self.job.formula or self.job.model or self.job.model_id

    @property
    def is_final(self) -> bool:
        """Whether the job can no longer change. One that has failed may be retried."""
        return self.job.status in ("succeeded", "canceled")

    def refresh(self, wait: float = 0) -> bool:
        """Whether the job has ended, after waiting for at most some seconds."""
        if not self.is_final:
            self.job = Job.model_validate(self._transport.poll(self.job.links["self"], wait))
        return self.job.status in ENDED

    def wait(self, show_progress: bool | None = None) -> Self:
        """Wait for the job. Raise if it fails or is canceled, and issue its warnings once."""
        waiting.wait(self.refresh, self._bars, show_progress)
        if self.job.error:
            raise error_for(self.job.error.model_dump(), JobFailed)
        if self.job.status == "canceled":
            raise JobCanceled({"code": "canceled", "detail": f"Job {self.id} was canceled."})
        if not self._warned:
            self._warned = True
            _warn(self.job.warnings)
        return self

    def follow(self, show_progress: bool | None = None) -> Self:
        """Wait, and cancel the job if the wait is interrupted."""
        with waiting.canceled_on_interrupt(self.cancel):
            return suspension.started(lambda: self).wait(show_progress)

    def _bars(self) -> waiting.Bars:
        chains, number = self.job.progress.chains, self.job.progress.try_number
        later = f", try {number}" if number > 1 else ""
        bars: waiting.Bars = [(f"chain {c.chain}", c.phase + later, c.iteration, c.iterations) for c in chains]
        return bars or [("job", self.job.phase or self.job.status, 0, 1)]

    def cancel(self) -> None:
        self.job = Job.model_validate(self._transport.json("POST", self.job.links["cancel"]))

    def retry(self, timeout: float | None = None) -> Self:
        """Queue a failed job again, from its checkpoint if it has one, and with a new `timeout` if one is given."""
        self.job = Job.model_validate(self._transport.json("POST", self.job.links["retry"], timeout=timeout))
        return self

    def delete(self) -> None:
        self._transport.json("DELETE", self.job.links["self"])

    def logs(self) -> str:
        return self._transport.content(self.job.links["logs"]).decode()

    def _result(self, part: str) -> str:
        return f"{self.wait().job.links['self']}/{part}"

    @functools.cached_property
    def report(self) -> Report:
        """The whole summary document, which also has `estimates` and `log_prob` for those methods.

        `fit.report(path)` is `fit.save_report(path)`.
        """
        return self._report()

    @property
    def diagnostics(self) -> Diagnostics:
        return self.report.diagnostics

    @property
    def priors(self) -> dict[str, str]:
        """The priors in force, by parameter. Empty unless the model reports them, as the shipped ones do."""
        return dict(self.job.priors)

    def summary(
        self,
        variables: Names = (),
        *,
        quantiles: Sequence[float] = (),
        above: float | None = None,
        derive: str | Sequence[str] = (),
        percentiles: Sequence[float] = (),
        sig_figs: int | None = None,
    ) -> "pd.DataFrame":
        """Return a row for each column. `quantiles` adds some, such as q5, and `above` adds p_above.

        `derive` adds a row for each expression, such as "theta[1] - theta[2]", under its own text.
        A formula's rows are indexed by their labels. Other rows are indexed by name, with any labels in a column.
        As in cmdstanpy, `percentiles` are quantiles out of 100, and `sig_figs` rounds.
        """
        import pandas as pd

        if not all(isinstance(name, str) for name in variables or ()):
            raise invalid_request("The first argument of summary names variables. Give numbers as `percentiles=`.")
        if sig_figs is not None and sig_figs < 1:
            raise invalid_request("`sig_figs` must be at least 1.")
        shares = [*quantiles, *(percentile / 100 for percentile in percentiles)]
        rows = self.summary_document(variables=variables, quantiles=shares, above=above, derive=derive)["variables"]
        table = pd.DataFrame(rows, columns=None if rows else COLUMNS).set_index("name")
        labels = table.pop("label").fillna(table.index.to_series()) if "label" in table else None
        table = table.astype(float)
        if sig_figs is not None:
            table = table.map(lambda value: float(f"{value:.{sig_figs}g}"))
        if labels is None:
            return table
        return table.set_axis(labels) if self.job.formula else table.assign(label=labels)

    def summary_document(self, **query: Any) -> dict[str, Any]:
        """Return the summary as the service's JSON has it. The arguments are as for `summary`."""
        return dict(self._transport.json("GET", self._result("summary"), **query))

    def summary_text(
        self,
        variables: Names = (),
        *,
        quantiles: Sequence[float] = (),
        above: float | None = None,
        derive: str | Sequence[str] = (),
    ) -> str:
        """A formula's effects of groups are shown only if `variables` names them, or group_effect."""
        query = {"variables": variables, "quantiles": list(quantiles), "above": above, "derive": derive}
        return self._transport.content(self._result("summary"), format="text", **query).decode()

    def to_arviz(self) -> Any:
        """Needs ArviZ, which the extra `arviz` installs."""
        import arviz

        with tempfile.TemporaryDirectory() as folder:
            self.save_draws(path := Path(folder, "fit.nc"), inc_warmup=True)
            opened = arviz.from_netcdf(path)
            loaded = opened.load()
            opened.close()
        return loaded

    def save_draws(self, path: str | os.PathLike[str], inc_warmup: bool = False) -> None:
        """The format follows the name: .csv, .parquet, .nc, .json, or .zip for CmdStan's own files."""
        self._transport.save(self._result("draws"), Path(path), format=draws_format(Path(path)), warmup=inc_warmup)

    def save_plot(self, path: str | os.PathLike[str], kind: str = "trace", variables: str | Sequence[str] = ()) -> None:
        """Save a plot as .png or .svg.

        The kinds are trace, density, rank, pairs, forest, ppc and residuals, and for a formula also effect,
        coefficients and groups.
        """
        self._transport.save(
            self._result(f"plots/{kind}"), Path(path), format=plot_format(Path(path)), variables=variables
        )

    def extend(self, iter_sampling: int | None = None, **arguments: Any) -> "Fit":
        """Go on with these chains for more iterations, or to a `target_ess`. The new fit holds all the draws."""
        return self._run(self.model, extend=self.wait().id, iter_sampling=iter_sampling, **arguments)

    def generate(self, data: DataSource = None, *, program: ModelSource | None = None, **arguments: Any) -> "Fit":
        """Compute generated quantities for these draws, with `data` laid over the fit's own.

        A table fills the inputs from the same columns as the fit's did. `program` is the source text or the file of
        another program with the same parameters, to run in place of the fit's.
        """
        return self._run(self.wait(), data, method="generate", program=program, **arguments)

    def predict(
        self, data: DataSource = None, *, groups: Groups = "known", level: float = USUAL_LEVEL, **arguments: Any
    ) -> "pd.DataFrame":
        """For a formula: return a row for each of a table's, with the expected value and central intervals.

        `lower` and `upper` are for a new observation, and `mean_lower` and `mean_upper` for the expected value. For
        categories, `mean` and its interval have a column for each one's chance. `groups="none"` predicts for the
        population. It has a DataFrame's index. Under `drop_missing`, a row that lacks a value is NaN.
        """
        if not self.job.formula:
            raise invalid_request("predict is for a fit of a formula. For a model or a program, use generate.")
        if not 0 < level < 1:
            raise invalid_request("`level` must be between 0 and 1, such as 0.9.")
        arguments = {"seed": self.job.seed} | arguments
        if (rows := self._predicted_at_once(data, groups, level, arguments)) is None:
            job = self.generate(data, groups=groups, level=level, **predicting.without_outputs(arguments))
            rows = job.summary_document()["predictions"]
            _warn([NO_INTERVALS] * (self.job.method == "optimize"))
        table = predicting.as_frame(rows)
        index = getattr(data, "index", None) if hasattr(data, "itertuples") else None
        return table if index is None else table.set_axis(index)

    def _predicted_at_once(
        self, data: DataSource, groups: Groups, level: float, arguments: dict[str, Any]
    ) -> list[dict[str, Any]] | None:
        """Return None where that takes a job, which gives the same numbers."""
        if data is None or arguments.keys() - {"seed", "drop_missing", "decimal", "encoding", "show_progress"}:
            return None
        options = {"groups": groups, "level": level, "drop_missing": bool(arguments.get("drop_missing"))}
        marks = arguments.get("decimal"), arguments.get("encoding")
        reader = TableReader(self.model, False, bool(options["drop_missing"]), *marks, ("generate", options))
        path = self._result("predictions")
        table = reader.fields(data).get("table")
        if table is None or any(len(cells) > MOST_ROWS for cells in table.values()):
            return None
        try:
            found = self._transport.json("POST", path, {"table": table, "seed": arguments["seed"], **options})
        except Error as error:
            if error.problem["code"] != "too_large":
                raise
            return None
        _warn(map(Notice.model_validate, found["warnings"]))
        return list(found["rows"])

    def effects(
        self,
        of: str | Sequence[str] | None = None,
        data: DataSource = None,
        *,
        kind: Literal["difference", "ratio", "mean"] = "difference",
        by: str | Sequence[str] = (),
        weights: str | None = None,
        at: Mapping[str, Sequence[Any]] | None = None,
        groups: Groups = "known",
        quantiles: Sequence[float] = (),
        above: float | None = None,
        **arguments: Any,
    ) -> "pd.DataFrame":
        """For a formula: return effects on the outcome's scale, averaged over the fit's rows or those of `data`.

        `of` names the columns to change, by default all, and `at` any values to set them to. `by` splits the rows, and
        `weights` names a column that weighs them. `attrs["job"]` is the id of the job that holds the draws.
        """
        question = {"of": of, "kind": kind, "by": by, "weights": weights, "at": at, "groups": groups}
        job = self._run(self.wait(), data, method="effects", **question, **arguments)
        table = job.summary(quantiles=quantiles, above=above)
        table.attrs["job"] = job.id
        return table

    def evaluate(self, data: DataSource = None, *, program: ModelSource | None = None, **arguments: Any) -> Evaluation:
        """Cross-validate the fit or, given `data`, measure the loss on it. The arguments are as for `generate`."""
        evaluated = self._run(self.wait(), data, method="evaluate", program=program, **arguments)
        evaluation = evaluated.report.evaluation
        assert evaluation is not None
        return evaluation
