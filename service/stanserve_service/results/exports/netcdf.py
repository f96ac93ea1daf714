"""Draws as NetCDF, in the groups and under the names that ArviZ expects."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stanserve_common.shapes import Cells, Shape
from stanserve_modelling.diagnostics.replicates import Check
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Axis, Layout, Variable

_STATISTICS = {
    "lp__": "lp",
    "accept_stat__": "acceptance_rate",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "n_steps",
    "divergent__": "diverging",
}
_SLAB_CELLS = 2**20
Leaf = tuple[str, str, Cells]


def stream(draws: Draws, whole: Draws, checks: Sequence[Check], warmup: bool, scratch: Path) -> Iterator[bytes]:
    """Write `draws`, which are some of `whole`, with the checks' observations and replicates."""
    import h5netcdf  # Loading HDF5 takes time and memory that most APIs never need to spend.

    # A formula's coefficient may be labelled log_lik too.
    log_lik = next((v for v in whole.layout.variables if v.name == "log_lik" and v in draws.layout.variables), None)
    likelihood, checks = _paired(log_lik, checks) if log_lik else (None, checks)
    # HDF5 seeks as it writes, so the file is made whole before any of it is sent.
    with tempfile.TemporaryFile(dir=scratch) as content:
        with h5netcdf.File(content, "w") as file:
            writer = _Writer(file, whole.layout, scratch)
            for variable in draws.layout.variables:
                if likelihood and variable == log_lik:
                    writer.add_variable(draws, variable, warmup, "log_likelihood", likelihood)
                else:
                    group = "sample_stats" if variable.role == "statistic" else "posterior"
                    writer.add_variable(draws, variable, warmup, group, variable)
            for check in checks:
                writer.add_check(whole, check)
        content.seek(0)
        while chunk := content.read(2**20):
            yield chunk


def _paired(log_lik: Variable, checks: Sequence[Check]) -> tuple[Variable, Sequence[Check]]:
    """ArviZ pairs a log likelihood with its observations by their name and axes, so give it those of its check."""
    fitting = [each for each in checks if each.observed is not None and each.outcome.shape.width == log_lik.shape.width]
    if len(fitting) != 1 or log_lik.shape.element != "real":
        return log_lik, checks
    (own,) = fitting
    outcome = own.outcome
    if not outcome.axes and outcome.shape.sizes == log_lik.shape.sizes:
        outcome = outcome.model_copy(update={"axes": log_lik.axes})
    shown = outcome.model_copy(update={"shape": Shape(sizes=outcome.shape.sizes)})
    return shown, [replace(each, outcome=outcome) if each is own else each for each in checks]


def _leaves(variable: Variable) -> Iterator[Leaf]:
    """A formula's sigma is a vector of one, so that another family can lack it, but users expect a scalar."""
    is_scalar = variable.has_plain_labels and variable.column_labels() == [variable.name]
    for name, base, cells in variable.shape.leaves(variable.name):
        if cells.size:
            yield (
                name.replace("/", "\u2215"),
                base,
                cells.reshape(()) if is_scalar else cells,
            )  # HDF5 reserves the slash.


def _axes(variable: Variable, name: str, cells: Cells) -> list[Axis]:
    """Return the named axes, then numbered ones. xarray needs a matrix's two axes to differ in name."""
    named = variable.axes[: cells.ndim]
    axes = [
        axis.model_copy(update={"name": f"{axis.name}_{place + 1}"}) if axis in named[:place] else axis
        for place, axis in enumerate(named)
    ]
    return axes + [Axis(name=f"{name}_dim_{number}") for number in range(len(axes), cells.ndim)]


class _Writer:
    def __init__(self, file: Any, layout: Layout, scratch: Path) -> None:
        self._file, self._layout, self._scratch = file, layout, scratch
        # Variables and axes share one set of names. All the fit's count, so that a choice of variables renames none.
        self._axis_names = {"chain", "draw", *(axis.name for variable in layout.variables for axis in variable.axes)}
        leaves = [(variable, leaf) for variable in layout.variables for leaf in _leaves(variable)]
        for variable, (name, _, cells) in sorted(leaves, key=lambda each: len(each[1][0])):
            self._axis_names.update(axis.name for axis in _axes(variable, self._free(name), cells))

    def _free(self, name: str) -> str:
        return name + "__" if name in self._axis_names else name  # No name in Stan ends so.

    def add_variable(self, draws: Draws, variable: Variable, warmup: bool, group: str, shown: Variable) -> None:
        """Write a variable's values under the name, shape and axes of `shown`."""
        skipped = self._layout.warmup if warmup else 0
        stretches = [("warmup_", range(skipped)), ("", range(skipped, skipped + self._layout.draws))]
        targets = [
            (self._declare(prefix + group, shown, leaf, len(rows)), leaf[2], rows)
            for prefix, rows in stretches
            for leaf in _leaves(shown)
            if rows
        ]
        for chain, first, slab in draws.slabs([variable], self._scratch, warmup=warmup, cells=_SLAB_CELLS):
            for target, cells, rows in targets:
                low, high = max(first, rows.start), min(first + len(slab), rows.stop)
                if low < high:
                    values = slab[low - first : high - first, cells].astype(target.dtype)
                    target[chain, low - rows.start : high - rows.start] = values

    def add_check(self, draws: Draws, check: Check) -> None:
        (leaf,), random = _leaves(check.outcome), np.random.default_rng(0)
        if check.observed is not None:
            observed = self._declare("observed_data", check.outcome, leaf, None)
            observed[...] = check.observed[leaf[2]].astype(observed.dtype)
        target = self._declare("posterior_predictive", check.outcome, leaf, self._layout.draws)
        cells = _SLAB_CELLS * sum(source.shape.width for source in check.sources) // check.outcome.shape.width
        for chain, first, slab in draws.slabs(check.sources, self._scratch, cells=min(cells, _SLAB_CELLS)):
            target[chain, first : first + len(slab)] = check.replicates(slab, random)[:, leaf[2]].astype(target.dtype)

    def _declare(self, group_name: str, variable: Variable, leaf: Leaf, draws: int | None) -> Any:
        """Create one array, with axes for the chains and for so many draws unless that is None."""
        name, base, cells = leaf
        name = _STATISTICS.get(name, name.removesuffix("__")) if variable.role == "statistic" else self._free(name)
        if group_name not in self._file.groups:
            self._file.create_group(group_name).attrs["inference_library"] = "stanserve"
        group = self._file[group_name]
        leading = [] if draws is None else [(Axis(name="chain"), self._layout.chains), (Axis(name="draw"), draws)]
        axes = [*leading, *zip(_axes(variable, name, cells), cells.shape, strict=True)]
        for axis, size in axes:
            if axis.name not in group.dimensions:
                group.dimensions[axis.name] = size
                _add_coordinates(group, axis.name, axis.values or list(range(size)))
        dimensions = tuple(axis.name for axis, _ in axes)
        if variable.name == "divergent__":  # NetCDF has no booleans; this is how xarray marks them.
            target = group.create_variable(name, dimensions, np.int8)
            target.attrs["dtype"] = "bool"
            return target
        return group.create_variable(
            name, dimensions, np.int64 if base == "int" and not variable.has_gaps else np.float64
        )


def _add_coordinates(group: Any, name: str, values: Sequence[Any]) -> None:
    import h5py

    if any(isinstance(value, str) for value in values):
        group.create_variable(name, (name,), h5py.string_dtype())[:] = np.array(list(map(str, values)), dtype=object)
    else:
        group.create_variable(name, (name,), data=np.array(values))
