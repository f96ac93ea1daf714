"""Draws as NetCDF, in the groups and under the names that ArviZ expects."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stanserve.shared.shapes import Cells
from stanserve_core.results.draws import Draws
from stanserve_core.results.layout import Variable

_STATISTICS = {
    "lp__": "lp",
    "accept_stat__": "acceptance_rate",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "n_steps",
    "divergent__": "diverging",
}
_SLAB_CELLS = 2**20


def stream(draws: Draws, variables: list[Variable], warmup: bool, scratch: Path) -> Iterator[bytes]:
    import h5netcdf  # Loading HDF5 takes time and memory that most APIs never need to spend.

    layout = draws.layout
    skipped = layout.warmup if warmup else 0
    stretches = [("warmup_", range(skipped)), ("", range(skipped, skipped + layout.draws))]
    # Variables and axes share one set of names. All the fit's count, so that a choice of variables renames none.
    leaves = (leaf for variable in layout.variables for leaf in variable.shape.leaves(variable.name))
    axis_names = {"chain", "draw"}
    for name, _, cells in sorted(leaves, key=lambda leaf: len(leaf[0])):  # An axis's name is longer than its owner's.
        axis_names.update(_axes(name + "__" if name in axis_names else name, cells))
    # HDF5 seeks as it writes, so the file is made whole before any of it is sent.
    with tempfile.TemporaryFile(dir=scratch) as content:
        with h5netcdf.File(content, "w") as file:
            for variable in variables:
                targets = [
                    (_declare(file, prefix, variable, leaf, axis_names, [layout.chains, len(rows)]), leaf[2], rows)
                    for prefix, rows in stretches
                    for leaf in variable.shape.leaves(variable.name)
                    if rows and leaf[2].size
                ]
                for chain, first, slab in draws.slabs([variable], scratch, warmup=warmup, cells=_SLAB_CELLS):
                    for target, cells, rows in targets:
                        low, high = max(first, rows.start), min(first + len(slab), rows.stop)
                        if low < high:
                            values = slab[low - first : high - first, cells].astype(target.dtype)
                            target[chain, low - rows.start : high - rows.start] = values
        content.seek(0)
        while chunk := content.read(2**20):
            yield chunk


def _axes(name: str, cells: Cells) -> list[str]:
    return [f"{name}_dim_{number}" for number in range(cells.ndim)]


def _declare(
    file: Any, prefix: str, variable: Variable, leaf: tuple[str, str, Cells], axis_names: set[str], sizes: list[int]
) -> Any:
    """Create one array, whose first two `sizes` count the chains and the draws."""
    name, base, cells = leaf
    group_name = "posterior"
    if variable.role == "statistic":
        group_name, name = "sample_stats", _STATISTICS.get(name, name.removesuffix("__"))
    elif name == "log_lik":
        group_name = "log_likelihood"
    if prefix + group_name not in file.groups:
        file.create_group(prefix + group_name).attrs["inference_library"] = "stanserve"
    group = file[prefix + group_name]
    if variable.role != "statistic" and name in axis_names:
        name += "__"  # No name in Stan ends so.

    axes = dict(zip(["chain", "draw", *_axes(name, cells)], [*sizes, *cells.shape], strict=True))
    for axis, size in axes.items():
        if axis not in group.dimensions:
            group.dimensions[axis] = size
            group.create_variable(axis, (axis,), data=np.arange(size))
    if variable.name == "divergent__":  # NetCDF has no booleans; this is how xarray marks them.
        target = group.create_variable(name, tuple(axes), np.int8)
        target.attrs["dtype"] = "bool"
        return target
    return group.create_variable(name, tuple(axes), np.int64 if base == "int" and not variable.has_gaps else np.float64)
