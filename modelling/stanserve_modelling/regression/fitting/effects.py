"""The units that the groups' effects and the smooths are sampled in. An error here can only slow the sampler."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.variables import Integers
from stanserve_modelling.regression.rough.groups import by_level, from_levels
from stanserve_modelling.regression.rough.pilot import Pilot


@dataclass(frozen=True)
class _Block:
    """One block of one linear predictor. The arrays run over that predictor's effects."""

    number: int  # Of the predictor.
    places: Integers  # As [level, column].
    is_smooth: bool
    sds: Floats
    shares: Floats  # As [column, coefficient].
    precision: Floats  # As [level, column, column].
    pulls: Floats  # For each effect: its pull at the guess, and then the change for each z_b.
    parents: Any  # For each effect, a sparse row: the change in its pull for each other effect.


def effects_data(pilots: Sequence[Pilot], smooths: Sequence[int]) -> dict[str, Any]:
    """`smooths` says how many of each pilot's blocks, which are its last, are smooths."""
    eliminated = [block for number, pilot in enumerate(pilots) for block in _eliminated(pilot, number, smooths[number])]
    blocks = sorted(eliminated, key=lambda block: (block.is_smooth, block.number, block.places[0, 0]))
    starts = np.cumsum([0, *(len(pilot.centres) for pilot in pilots)])
    firsts = np.cumsum([0, *(block.places.size for block in blocks)])
    final = [np.empty(len(pilot.column), dtype=np.int64) for pilot in pilots]  # Each effect's place among all.
    for block, first in zip(blocks, firsts, strict=False):
        final[block.number][block.places.T.ravel()] = first + np.arange(block.places.size)

    count, counts = firsts[-1], [int(np.diff(block.parents.indptr).max()) for block in blocks]
    precision, b_pull = np.zeros((count, max(len(block.sds) for block in blocks))), np.zeros((count, starts[-1]))
    parent, parent_pull = np.ones((max(counts), count), dtype=np.int64), np.zeros((max(counts), count))
    shares = [np.zeros((len(block.sds), starts[-1])) for block in blocks]
    for block, first, share in zip(blocks, firsts, shares, strict=False):
        rows, own, links = slice(first, first + block.places.size), slice(*starts[block.number :][:2]), block.parents
        precision[rows, : len(block.sds)] = block.precision.swapaxes(0, 1).reshape(block.places.size, -1)
        b_pull[rows, own], share[:, own] = block.pulls[:, 1:], block.shares
        child = np.repeat(np.arange(block.places.size), np.diff(links.indptr))
        where = np.arange(links.nnz) - links.indptr[child], first + child
        parent[where], parent_pull[where] = final[block.number][links.indices] + 1, links.data
    groups, places = [block for block in blocks if not block.is_smooth], {id(b): n for n, b in enumerate(blocks, 1)}
    return layout_data([len(block.places) for block in blocks], [len(block.sds) for block in blocks]) | {
        "D_groups": sum(len(block.sds) for block in groups),
        "E_groups": sum(block.places.size for block in groups),
        "sd_guess": np.concatenate([block.sds for block in blocks]),
        "b_shares": np.vstack(shares).T,
        "b_own_share": np.maximum(1 - np.vstack(shares).sum(axis=0), 1e-3),
        "precision": precision,
        "pull": np.concatenate([block.pulls[:, 0] for block in blocks]),
        "b_pull": b_pull,
        "order": [places[id(block)] for block in reversed(eliminated)],
        "parents": counts,
        "parent": parent,
        "parent_pull": parent_pull,
    }


def layout_data(levels: list[int], widths: list[int]) -> dict[str, Any]:
    """Return the inputs that say where each block's effects, columns and pairs of columns are."""
    sizes = {
        "effect": np.multiply(levels, widths),
        "column": np.array(widths),
        "pair": np.array([w * (w - 1) // 2 for w in widths]),
    }
    totals = dict(zip("EDP", (int(each.sum()) for each in sizes.values()), strict=True))
    firsts = {f"first_{name}": each.cumsum() - each + 1 for name, each in sizes.items()}
    return {"blocks": len(levels), "levels": levels, "widths": widths} | totals | firsts


def _eliminated(pilot: Pilot, number: int, smooths: int) -> list[_Block]:
    """Factor the effects' precision from the largest block up, which is exact where blocks are nested.

    Where they are crossed it would fill, so each is then taken as if the others were known.
    """
    found, every = pilot.solution, list(pilot.places())
    left, spread, blocks = found.precision, found.slopes @ found.root, []
    waiting = sorted(range(len(every)), key=lambda block: (len(every[block]), block))
    while waiting:
        places = every[block := waiting.pop()]
        is_smooth, rows = block >= len(every) - smooths, places.T.ravel()
        own, is_parent = by_level(left, places), np.zeros(len(pilot.column))
        for other in waiting:
            links = left[rows][:, every[other].ravel()].tocoo()
            pairs = np.unique(links.row % len(places) * len(every[other]) + links.col // every[other].shape[1])
            is_parent[every[other]] = len(pairs) == len(np.unique(pairs // len(every[other])))
        local = np.arange(places.size).reshape(places.shape[::-1]).T
        links = (left[rows] @ scipy.sparse.diags_array(is_parent)).tocsr()
        links.eliminate_zeros()
        left = (left - links.T @ from_levels(np.linalg.inv(own), local, (places.size, places.size)) @ links).tocsr()
        moves, sds = np.column_stack([found.effects, -spread]), pilot.sds[pilot.column[places[0]]].copy()
        pulls = from_levels(own, local, (places.size, places.size)) @ moves[rows] + links @ moves
        shares = 0.999 * np.square(spread[places] / sds[:, None]).sum(axis=0)
        blocks.append(_Block(number, places, is_smooth, sds, shares, _of_data(own, sds), pulls, -links))
    return blocks


def _of_data(precision: Floats, sds: Floats) -> Floats:
    """Take the prior's part off each level's precision. Rounding must not leave a negative one."""
    sizes, directions = np.linalg.eigh(precision * np.outer(sds, sds))
    return np.asarray((directions * np.maximum(sizes - 1, 0)[:, None]) @ directions.swapaxes(1, 2) / np.outer(sds, sds))
