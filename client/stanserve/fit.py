"""A job on the service, and its results."""

import functools
import io
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from stanserve import waiting
from stanserve.errors import ConvergenceWarning, InvalidRequest, JobCanceled, JobFailed, StanWarning, error_for
from stanserve.programs import ModelSource
from stanserve.shared.jobs import ENDED, Job, Status
from stanserve.shared.summary import COLUMNS, Diagnostics, Evaluation, Summary
from stanserve.sources import DataSource
from stanserve.transport import Transport

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

_DRAW_FORMATS = {".csv": "csv", ".parquet": "parquet", ".nc": "netcdf", ".json": "json"}
_PLOT_FORMATS = {".png": "png", ".svg": "svg"}
# Every other warning casts doubt on the result, including any that a newer service adds.
_INFORMATIVE = frozenset(
    "approximate chain_restarted max_treedepth old_syntax stanc started_again summaries_held unused_data".split()
)


def format_of(path: Path, formats: dict[str, str]) -> str:
    if path.suffix.lower() not in formats:
        raise InvalidRequest({"code": "invalid_request", "detail": f"{path} must end in {' or '.join(formats)}."})
    return formats[path.suffix.lower()]


def draws_format(path: Path) -> str:
    return format_of(path, _DRAW_FORMATS)


def plot_format(path: Path) -> str:
    return format_of(path, _PLOT_FORMATS)


class Fit:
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
        return f"<Fit {self.id}: {self.job.model or 'program'}, {self.job.method}, {self.job.status}>"

    @property
    def id(self) -> str:
        return self.job.id

    @property
    def status(self) -> Status:
        self.refresh()
        return self.job.status

    def refresh(self, wait: float = 0) -> bool:
        """Whether the job has ended, after waiting for at most some seconds."""
        if self.job.status not in ENDED:
            self.job = Job.model_validate(self._transport.json("GET", self.job.links["self"], wait=wait))
        return self.job.status in ENDED

    def wait(self, show_progress: bool | None = None) -> Self:
        """Raises if the job fails or is canceled, and issues its warnings once."""
        waiting.wait(self.refresh, self._bars, show_progress)
        if self.job.error:
            raise error_for(self.job.error.model_dump(), JobFailed)
        if self.job.status == "canceled":
            raise JobCanceled({"code": "canceled", "detail": f"Job {self.id} was canceled."})
        if not self._warned:
            self._warned = True
            for notice in self.job.warnings:
                warnings.warn(
                    notice.message, StanWarning if notice.code in _INFORMATIVE else ConvergenceWarning, stacklevel=3
                )
        return self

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
    def report(self) -> Summary:
        """The whole summary document, which also has `estimates` and `log_prob` for those methods."""
        return Summary.model_validate_json(self._transport.content(self._result("summary")))

    @property
    def diagnostics(self) -> Diagnostics:
        return self.report.diagnostics

    @property
    def priors(self) -> dict[str, str]:
        """The priors in force, by parameter. Empty unless the model reports them, as the shipped ones do."""
        return dict(self.job.priors)

    def summary(self) -> "pd.DataFrame":
        import pandas as pd

        rows = [row.model_dump() for row in self.report.variables]
        return pd.DataFrame(rows, columns=COLUMNS).set_index("name").astype(float)

    def summary_text(self) -> str:
        return self._transport.content(self._result("summary"), format="text").decode()

    def stan_variable(self, name: str, inc_warmup: bool = False) -> "NDArray[Any]":
        """All chains' draws, one after another, in the declared shape. Tuples give a structured array."""
        from stanserve.arrays import merged

        found = self._transport.json("GET", self._result("draws"), variables=name, warmup=inc_warmup)
        return merged((found["draws"] | found["sample_stats"])[name], found["shapes"].get(name))

    def draws_pd(self, variables: str | Sequence[str] = (), inc_warmup: bool = False) -> "pd.DataFrame":
        import pandas as pd

        content = self._transport.content(
            self._result("draws"), format="parquet", variables=variables, warmup=inc_warmup
        )
        return pd.read_parquet(io.BytesIO(content))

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
        """The format follows the name: .csv, .parquet, .nc or .json."""
        self._transport.save(self._result("draws"), Path(path), format=draws_format(Path(path)), warmup=inc_warmup)

    def save_plot(self, path: str | os.PathLike[str], kind: str = "trace", variables: str | Sequence[str] = ()) -> None:
        """A trace, density, rank, pairs or forest plot, as .png or .svg."""
        self._transport.save(
            self._result(f"plots/{kind}"), Path(path), format=plot_format(Path(path)), variables=variables
        )

    def extend(self, iter_sampling: int | None = None, **arguments: Any) -> "Fit":
        """Go on with these chains for more iterations, or to a `target_ess`. The new fit holds all the draws."""
        model = self.job.model or self.job.model_id
        return self._run(model, extend=self.wait().id, iter_sampling=iter_sampling, **arguments)

    def generate(self, data: DataSource = None, *, program: ModelSource | None = None, **arguments: Any) -> "Fit":
        """Compute generated quantities for these draws, with `data` laid over the fit's own.

        A table fills the inputs from the same columns as the fit's did. `program` is the source text or the file of
        another program with the same parameters, to run in place of the fit's.
        """
        return self._run(self.wait(), data, method="generate", program=program, **arguments)

    def evaluate(self, data: DataSource = None, *, program: ModelSource | None = None, **arguments: Any) -> Evaluation:
        """Cross-validate the fit or, given `data`, measure the loss on it. The arguments are as for `generate`."""
        evaluated = self._run(self.wait(), data, method="evaluate", program=program, **arguments)
        evaluation = evaluated.report.evaluation
        assert evaluation is not None
        return evaluation
