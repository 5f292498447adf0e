"""The user tower and the item tower, whose vectors meet in a dot product."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tabray.features.inputs import Inputs, InputShape
from tabray.features.runs import owners_of, run_starts
from tabray.machine.transfer import to_device
from tabray.network.network import NetworkSettings
from tabray.network.number_layers import NumberLayers
from tabray.network.pooling import Pooling
from tabray.network.trunk import RowDropout

N_PERIODS, POWER = 32, 4.0
_N_DISTANCES = 12  # powers of two
_LENGTH, _TYPICAL_EVENTS, _GROWTH = 6.0, 20.0, 0.05  # of a pooled history, and with its events
_FAST = 50.0  # times the few weights that must move far in few steps
_OF_THE_USER = 4.0  # times the user tower, to stand beside a history


@dataclass(frozen=True)
class HistoryBatch:
    """Some histories, end to end."""

    items: Tensor  # [n_events]: rows of the item vectors
    distances: Tensor  # [n_events]: the bits in the number of its history's events that are later
    starts: Tensor  # [n_histories + 1]

    @classmethod
    def of(
        cls, starts: np.ndarray, items: np.ndarray, times: np.ndarray, device: torch.device
    ) -> "HistoryBatch":
        """From histories that each have their oldest event first."""
        ties = run_starts(owners := owners_of(starts), times)
        n_later = starts[owners + 1] - ties[owners_of(ties) + 1]
        distances = np.frexp(n_later)[1].clip(max=_N_DISTANCES - 1)
        return cls(*(to_device(a.astype(np.int64), device) for a in (items, distances, starts)))


class Tower(nn.Module):
    """A row's encoded columns to a vector [n, d]. An embedding of that size is added as it is."""

    def __init__(self, shape: InputShape, settings: NetworkSettings) -> None:
        super().__init__()
        self.pooling, self._d = Pooling(shape), settings.width
        self.number_layers = NumberLayers(shape.widened, settings.number_dim)
        d_in = sum(d * len(sizes) for d, sizes in self.pooling.table_sizes.items() if d != self._d)
        # Numbers would shift every vector at random, so their weights start at zero.
        of_numbers = torch.zeros(len(shape.widened) * settings.number_dim + shape.d_dense, self._d)
        self.weight = nn.Parameter(
            torch.cat([torch.randn(d_in, self._d) / self._d**0.5, of_numbers])
        )

    def forward(self, embeddings: Sequence[Tensor], batch: Inputs) -> Tensor:
        tables = self.pooling(embeddings, batch.filled)
        narrow = [rows.flatten(1) for rows in tables if rows.shape[2] != self._d]
        vectors = torch.cat([*narrow, *self.number_layers(batch.widened), batch.dense], dim=1)
        whole = (rows.sum(dim=1) for rows in tables if rows.shape[2] == self._d)
        return sum(whole, vectors @ self.weight)


def logits(products: Tensor, priors: Tensor) -> Tensor:
    """An item's odds are its popularity times (1 + product / POWER) ** POWER.

    The exponential, which that tends to, would overrate an item that several others point to. It
    is kept for negative products, so that the odds stay above zero.
    """
    return priors + POWER * torch.log1p(products.relu() / POWER) + products.clamp(max=0)


class Towers(nn.Module):
    """Users' and items' vectors, whose products tell how a user's odds differ from popularity."""

    trust: Tensor  # in a user's vector, set by validation. At zero, the lists are popularity's

    def __init__(
        self, users: InputShape, items: InputShape, settings: NetworkSettings, seed: int
    ) -> None:
        super().__init__()
        d = settings.width
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.users, self.items = Tower(users, settings), Tower(items, settings)
            self.dropout = RowDropout(1, d, settings.dropout)
        self.by_distance = nn.Parameter(torch.zeros(_N_DISTANCES))
        # What was in fashion in each period of the log. Lists are made for the last.
        self.periods = nn.Parameter(torch.zeros(N_PERIODS, d))
        self.register_buffer("trust", torch.ones(()))

    def pooled(self, item_vectors: Tensor, histories: HistoryBatch) -> Tensor:
        """The direction [n_histories, d] of each one's items, weighed by how recent they are."""
        weights = (_FAST * self.by_distance).exp()[histories.distances]
        sums = nn.functional.embedding_bag(
            histories.items,
            item_vectors,
            histories.starts,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )
        lengths = _LENGTH * ((histories.starts.diff()[:, None] + 1) / _TYPICAL_EVENTS) ** _GROWTH
        return nn.functional.normalize(sums, eps=1e-3) * lengths

    def user_vectors(
        self, embeddings: Sequence[Tensor], batch: Inputs, pooled: Tensor, periods: Tensor
    ) -> Tensor:
        """There is dropout only if the batch has `draws`."""
        vectors = pooled + _OF_THE_USER * self.users(embeddings, batch)
        vectors = vectors + _FAST * self.periods.index_select(0, periods)
        return vectors if batch.draws is None else self.dropout(vectors, batch.draws)[0]
