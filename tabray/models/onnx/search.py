"""`searchsorted` in many arrays of hashes at once, through one search tree for each.

A hash map would take fewer nodes, but it must be built on loading, cannot be kept beside the file,
and cannot find a timeline's nearest period.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabray.models.onnx.graph import Value, joined

_LEVEL_COST = 1000  # of a level's operators for one row, in comparisons
_PADDING = np.iinfo(np.uint64).max


@dataclass(frozen=True)
class HashSearch:
    known: Sequence[np.ndarray]  # ascending hashes, for each column of `wanted`
    wanted: Value  # uint64 [n, k]


@dataclass(frozen=True)
class Found:
    indices: Value  # int32 [n, k]: how many of the known hashes are less
    is_known: Value


def run_searches(searches: Sequence[HashSearch]) -> list[Found]:
    known = [hashes for search in searches for hashes in search.known]
    trees = {id(hashes): hashes for hashes in known}  # several columns may share one
    numbers = {address: number for number, address in enumerate(trees)}
    owners = [numbers[id(hashes)] for hashes in known]
    n_children, depth = _tree_shape(max(map(len, known)) + 1, len(known))
    levels = zip(*(_levels(hashes, n_children, depth) for hashes in trees.values()), strict=True)

    wanted = joined([search.wanted for search in searches])[:, :, None]
    nodes = wanted.graph.constant(np.concatenate(next(levels))[owners])
    indices = child = (nodes < wanted).astype("i4").sum(axis=2)
    for level in levels:
        nodes = (indices + offsets(level)[owners]).rows_of(np.concatenate(level))
        child = (nodes < wanted).astype("i4").sum(axis=2)
        indices = indices * n_children + child
    if depth == 1:
        is_known = (nodes == wanted).max(axis=2)
    else:
        is_known = (nodes.then("GatherElements", child[:, :, None], axis=2) == wanted).flatten()
    ends = np.cumsum([len(search.known) for search in searches])
    if len(searches) == 1:
        return [Found(indices, is_known)]
    return [Found(indices[:, at], is_known[:, at]) for at in np.split(range(ends[-1]), ends[:-1])]


def offsets(tables: Sequence[np.ndarray]) -> np.ndarray:
    """Where each table starts, when they are laid end to end."""
    return np.cumsum([0, *map(len, tables[:-1])], dtype=np.int32)


def _tree_shape(n_hashes: int, n_searches: int) -> tuple[int, int]:
    """The number of a node's children, and of levels, that are the quickest for one row."""
    shapes = [(math.ceil(n_hashes ** (1 / depth)) + 1, depth) for depth in range(1, 16)]
    return min(shapes, key=lambda shape: shape[1] * (_LEVEL_COST + n_searches * shape[0]))


def _levels(hashes: np.ndarray, n_children: int, depth: int) -> list[np.ndarray]:
    """From the root down, each level's nodes [n_nodes, n_children], of each child's last hash."""
    levels, hashes = [], np.append(hashes, np.uint64(_PADDING))
    for _ in range(depth):
        padding = np.full(-len(hashes) % n_children, _PADDING, np.uint64)
        levels.append(np.append(hashes, padding).reshape(-1, n_children))
        hashes = levels[-1][:, -1]
    return levels[::-1]
