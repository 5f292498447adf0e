"""Trained towers at work: the vectors of the catalogue's items, and those of requests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tabray.features.block import Block
from tabray.features.encoder import Encoder, index_new_rows
from tabray.features.inputs import Inputs
from tabray.features.profile import Profile
from tabray.machine.transfer import to_device
from tabray.retrieval.data import items_of
from tabray.retrieval.histories import Histories
from tabray.retrieval.requests import Requests
from tabray.retrieval.towers import N_PERIODS, POWER, HistoryBatch, Towers

_CHUNK_ITEMS = 16_384
_SMOOTHING = 0.5  # users, added to each item's
_NEW_SHARE = 0.1  # of all events: the most that the catalogue's new items are expected to get


def item_priors(histories: Histories, n_items: int, half_life: float) -> np.ndarray:
    """The log of each item's popularity. One without events is taken for a typical one."""
    counts = histories.popularity(n_items, half_life)
    is_new, typical = counts == 0, np.median(counts[counts > 0]) + _SMOOTHING
    of_new = min(typical, _NEW_SHARE * counts.sum() / max(1, is_new.sum()))
    return np.log(np.where(is_new, of_new, counts + _SMOOTHING), dtype=np.float32)


@dataclass(frozen=True)
class TowerVectors:
    """`pull` gives the embeddings of the ids in every table, the user tower's first.

    The vectors have one more number than the towers', such that their dot product is the root of
    the odds that `logits` describes. So any index of inner products finds the best items.
    """

    towers: Towers
    profile: Profile
    users: Encoder
    items: Encoder
    pull: Callable[[Sequence[Tensor]], list[Tensor]]

    @torch.no_grad()
    def of_items(self, block: Block, priors: np.ndarray) -> np.ndarray:
        vectors = np.ones((len(block), self.towers.periods.shape[1] + 1), np.float32)
        for start in range(0, len(block), _CHUNK_ITEMS):
            rows = slice(start, start + _CHUNK_ITEMS)
            batch = _encoded(block[rows], items_of(self.profile), self.items)
            absent = _no_ids(self.users)
            embeddings = self.pull([*absent, *batch.ids])[len(absent) :]
            vectors[rows, :-1] = self.towers.items(embeddings, batch).cpu().numpy()
        vectors *= np.exp(priors / POWER)[:, None]
        return vectors

    @torch.no_grad()
    def of_users(self, requests: Requests, item_vectors: np.ndarray) -> np.ndarray:
        batch, had = _encoded(requests.block, self.profile, self.users), requests.had
        embeddings = self.pull([*batch.ids, *_no_ids(self.items)])[: len(batch.ids)]
        device, (items, rows) = batch.dense.device, np.unique_inverse(had.items)
        histories = HistoryBatch.of(had.starts, rows, had.times, device)
        pooled = self.towers.pooled(
            to_device(without_popularity(item_vectors[items]), device), histories
        )
        latest = torch.full((len(requests),), N_PERIODS - 1, device=device)
        vectors = self.towers.user_vectors(embeddings, batch, pooled, latest) * self.towers.trust
        return np.pad(vectors.cpu().numpy() / POWER, ((0, 0), (0, 1)), constant_values=1)


def without_popularity(item_vectors: np.ndarray) -> np.ndarray:
    """The item tower's own vectors."""
    return item_vectors[:, :-1] / item_vectors[:, -1:]


def _encoded(block: Block, profile: Profile, encoder: Encoder) -> Inputs:
    return encoder.transform(index_new_rows(block, profile, encoder.totals))


def _no_ids(encoder: Encoder) -> list[Tensor]:
    empty = torch.zeros(0, 1, dtype=torch.int64, device=encoder.lookups.device)
    return [empty] * len(encoder.lookups.tables)
