"""A fit's results under cmdstanpy's names, and in its shapes."""

import functools
import io
import os
import shutil
import tempfile
import weakref
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stanserve.errors import invalid_request
from stanserve.transport import Transport
from stanserve_common.jobs import Job

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

Names = str | Sequence[str]
_COUNTERS = {"chain__": ".chain", "iter__": ".iteration", "draw__": ".draw"}
_BY_ROW = ("y_mean", "y_rep", "log_lik")  # A formula's outputs that may be far too large for JSON. All are reals.


def _listed(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))


class CmdstanpyResults(ABC):
    job: Job
    _transport: Transport

    @abstractmethod
    def _result(self, part: str) -> str:
        """Wait for the job, and return the path of one of its results."""

    def _variables(self, names: Names | None, inc_warmup: bool) -> dict[str, "NDArray[Any]"]:
        """Return each variable as [chain, draw, declared shape]: the named ones or the model's, then the sampler's."""
        from stanserve.arrays import by_chain

        found = self._transport.json("GET", self._result("draws"), variables=_listed(names), warmup=inc_warmup)
        every = found["draws"] | found["sample_stats"]
        return {name: by_chain(chains, found["shapes"].get(name)) for name, chains in every.items()}

    def stan_variable(self, var: str, inc_warmup: bool = False) -> "NDArray[Any]":
        """Return all chains' draws, one after another, in the declared shape. Tuples give a structured array.

        `var` may also be an element or a label.
        """
        if self.job.formula and var in _BY_ROW:
            from stanserve.arrays import from_parquet

            query: dict[str, Any] = {"format": "parquet", "variables": [var], "warmup": inc_warmup}
            if (whole := from_parquet(self._transport.content(self._result("draws"), **query), var)) is not None:
                return whole
        found = self._variables(var, inc_warmup)
        values = found.get(var, next(iter(found.values())))
        return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])

    def stan_variables(self) -> dict[str, "NDArray[Any]"]:
        found = self._variables(None, False)
        own = {name: values for name, values in found.items() if not name.endswith("__") and values.size}
        return {name: values.reshape(-1, *values.shape[2:]) for name, values in own.items()}

    def method_variables(self) -> dict[str, "NDArray[Any]"]:
        """Return the sampler's statistics, each as [draw, chain], with any saved warmup."""
        return {name: values.T for name, values in self._variables("lp__", True).items()}

    def draws_pd(self, vars: Names | None = None, inc_warmup: bool = False) -> "pd.DataFrame":
        """Return a row a draw, with `.chain`, `.iteration`, `.draw` and the sampler's statistics.

        With `vars`, it has only the named columns, as cmdstanpy's has. A formula's columns are headed by their labels.
        """
        import pyarrow.parquet as pq

        names = _listed(vars)
        asked = [name for name in names if name not in _COUNTERS] or ["lp__"] * bool(names)
        download = functools.partial(
            self._transport.content, self._result("draws"), format="parquet", variables=asked, warmup=inc_warmup
        )
        table = pq.ParquetFile(io.BytesIO(download(labels=bool(self.job.formula)))).read().to_pandas()
        if vars is None:
            return table
        if not self.job.formula and any("[" in name for name in names):
            # A label that is also another element's name comes headed by its own element's name.
            headings = dict(zip(pq.read_schema(io.BytesIO(download(labels=True))).names, table, strict=True))
            names = [headings.get(name, name) for name in names]
        table = table.loc[:, ~table.columns.duplicated()]  # An element may be named beside its whole variable.
        table = table.rename(columns={ours: theirs for theirs, ours in _COUNTERS.items()})
        whole = {column: column.partition("[")[0].partition(".")[0] for column in table}
        chosen = [column for name in names for column in table if name in (column, whole[column])]
        chosen += [column for column in table if not column.endswith("__") and column != ".warmup"]
        return table[list(dict.fromkeys(chosen))].astype(float)

    def draws(self, *, inc_warmup: bool = False, concat_chains: bool = False) -> "NDArray[Any]":
        """Return the columns of `column_names` as [draw, chain, column], or with the chains one after another."""
        table = self.draws_pd(inc_warmup=inc_warmup)
        values: NDArray[Any] = table.drop(columns=[*_COUNTERS.values(), ".warmup"], errors="ignore").to_numpy(float)
        return values if concat_chains else values.reshape(table[".chain"].max(), -1, values.shape[1]).swapaxes(0, 1)

    @functools.cached_property
    def column_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.draws_pd() if name not in _COUNTERS.values())

    def draws_xr(self, vars: Names | None = None, inc_warmup: bool = False) -> Any:
        """Return an xarray Dataset. It needs xarray, which the extra `arviz` installs."""
        import xarray

        found = self._variables(vars, inc_warmup)
        chains, draws = next(iter(found.values())).shape[:2]
        arrays = {
            name: (["chain", "draw", *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2))], values)
            for name, values in found.items()
            if values.size and (not name.endswith("__") or name in _listed(vars))
        }
        return xarray.Dataset(arrays, {"chain": range(1, chains + 1), "draw": range(draws)})

    @functools.cached_property
    def _tuning(self) -> list[dict[str, Any]]:
        return list(self._transport.json("GET", self._result("tuning"))["chains"])

    def _by_chain(self, name: str) -> "NDArray[Any] | None":
        import numpy as np

        return np.array([chain[name] for chain in self._tuning]) if self._tuning else None

    @property
    def metric_type(self) -> str | None:
        return self._tuning[0]["metric_type"] if self._tuning else None

    @property
    def step_size(self) -> "NDArray[Any] | None":
        """Each chain's, or None under fixed_param."""
        return self._by_chain("stepsize")

    @property
    def inv_metric(self) -> "NDArray[Any] | None":
        """Each chain's vector or matrix. Of the service's own metric, this is the diagonal."""
        return None if self.metric_type == "unit_e" else self._by_chain("inv_metric")

    def diagnose(self) -> str:
        """Return the verdict, and what is wrong, in words."""
        self._result("summary")
        verdict = {
            True: "The draws pass every check.",
            False: "The draws should not be trusted.",
            None: "There is no verdict.",
        }
        return "\n".join([verdict[self.job.converged], *(warning.message for warning in self.job.warnings)]) + "\n"

    def code(self) -> str:
        """Return the Stan program that the job ran."""
        return str(self._transport.json("GET", f"{self.job.links['self']}/model")["program"])

    def save_program(self, path: str | os.PathLike[str]) -> None:
        """Save the Stan program, which can be edited and then sampled with the file from `save_data`."""
        Path(path).write_text(self.code(), encoding="utf-8")

    def save_data(self, path: str | os.PathLike[str]) -> None:
        """Save every input of the Stan program, as Stan's JSON."""
        self._transport.save(self._result("data"), Path(path))

    def save_csvfiles(self, dir: str | os.PathLike[str] | None = None) -> list[Path]:
        """Write CmdStan's own files into a folder, and return the CSV files' paths. No file is overwritten."""
        (folder := Path(dir or ".")).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            self._transport.save(self._result("draws"), path := Path(scratch, "draws.zip"), format="cmdstan")
            with zipfile.ZipFile(path) as archive:
                targets = [folder / name for name in archive.namelist()]
                for target in filter(Path.exists, targets):
                    raise invalid_request(f"{target} exists already. Give each fit a folder of its own.")
                archive.extractall(folder)
        return [target for target in targets if target.suffix == ".csv"]

    def save_output_files(self, dir: str | os.PathLike[str] | None = None) -> None:
        """This is cmdstanpy 2's name for `save_csvfiles`."""
        self.save_csvfiles(dir)

    def to_cmdstanpy(self) -> Any:
        """Return a real CmdStanMCMC, whose files last as long as it does. It needs the extra `cmdstanpy`."""
        import cmdstanpy

        self.save_csvfiles(folder := tempfile.mkdtemp(prefix="stanserve-"))
        fit = cmdstanpy.from_output_files(folder)
        weakref.finalize(fit, shutil.rmtree, folder, ignore_errors=True)
        return fit
