"""Each user's best items by the dot product, found by scoring every item."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array, issparse

from tabray.machine.transfer import CPU, to_device

# Scores are made for so many users and items at a time, and so stay in the cache.
_TILE_USERS, _TILE_ITEMS = 256, 16_384


class TopLists(NamedTuple):
    """[n_users, k], the best first. Where a list is shorter, it ends with the item -1."""

    items: np.ndarray
    scores: np.ndarray


def exact_lists(users: Any, items: np.ndarray, k: int, seen: csr_array | None = None) -> TopLists:
    """The lists of `users` [n, d], which may be sparse, from `items` [n_items, d] not `seen`."""
    n_users, k = users.shape[0], min(k, len(items))
    n_needed = k + (0 if seen is None else int(np.diff(seen.indptr).max(initial=0)))
    if items.shape[1] == 1 and n_needed < len(items) and (users > 0).all():  # one order for all
        best = np.sort(np.argsort(-items[:, 0], kind="stable")[:n_needed])
        found = exact_lists(users, items[best], k, None if seen is None else seen[:, best])
        return TopLists(np.where(found.items < 0, -1, best[found.items]), found.scores)
    lists = TopLists(np.empty((n_users, k), np.int64), np.empty((n_users, k), np.float32))
    by_column = np.ascontiguousarray(items.T) if issparse(users) else None
    for first in range(0, n_users, _TILE_USERS):
        rows = slice(first, first + _TILE_USERS)
        some = users[rows]
        had = csr_array((some.shape[0], len(items))) if seen is None else seen[rows]
        (had_by, had_items), parts = had.tocoo().coords, []
        step = len(items) if issparse(users) else _TILE_USERS * _TILE_ITEMS // some.shape[0]
        for start in range(0, len(items), step):
            if by_column is None:
                scores = to_device(some, CPU) @ to_device(items[start : start + step], CPU).T
            else:
                scores = torch.from_numpy(some @ by_column)
            inside = (start <= had_items) & (had_items < start + step)
            scores.numpy()[had_by[inside], had_items[inside] - start] = -np.inf
            top = scores.topk(min(k, scores.shape[1]), sorted=False)
            parts.append(TopLists(top.indices.numpy() + start, top.values.numpy()))
        lists.items[rows], lists.scores[rows] = best_of_lists(parts, k)
    return lists


def best_of_lists(parts: list[TopLists], k: int) -> TopLists:
    """The same users' best items among all parts. A score of minus infinity rules one out."""
    items, scores = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    order = np.lexsort((items, -scores), axis=1)[:, :k]
    items, scores = (np.take_along_axis(array, order, 1) for array in (items, scores))
    return TopLists(np.where(scores > -np.inf, items, -1), scores)
