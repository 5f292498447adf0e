"""What each user had in the training rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from safetensors.numpy import save_file
from safetensors.torch import load_file
from scipy.sparse import csr_array

from tabray.features.id_stats import find_values
from tabray.features.runs import ranges
from tabray.formats.records import reading
from tabray.storage import Location, fetched, writing

_N_QUANTILES, _MOST_SAMPLED = 1024, 1 << 20
_LEAST_WEIGHT = 1e-6  # so that an item of long ago still counts as one that was had
_ARRAYS = ("users", "starts", "items", "times")


@dataclass(frozen=True)
class Events:
    """Some users' distinct items, one user after another, and the oldest first."""

    starts: np.ndarray  # int64 [n_users + 1]
    items: np.ndarray  # int32 [n_events]: indices in the catalogue
    times: np.ndarray  # float32 [n_events], all alike without --time

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    def take(self, users: np.ndarray) -> "Events":
        """Those of the users with these indices. The user -1 has none."""
        lengths = np.where(users < 0, 0, self.starts[users + 1] - self.starts[users])
        events = ranges(self.starts[users], lengths)
        return Events(np.append(0, lengths.cumsum()), self.items[events], self.times[events])

    def matrix(self, n_items: int, values: np.ndarray | None = None) -> csr_array:
        """[n_users, n_items], with the `values` of the events, or else ones."""
        values = np.ones(len(self.items), np.float32) if values is None else values
        # Copied, since SciPy sorts its indices in place.
        shape, arrays = (len(self.starts) - 1, n_items), (self.items, self.starts)
        index = np.int32 if len(self.items) < 2**31 else np.int64
        return csr_array((values, *(array.astype(index) for array in arrays)), shape)


@dataclass(frozen=True)
class Histories(Events):
    """The events of every user of the training rows."""

    users: np.ndarray  # uint64 [n_users], as `Totals.hashes`

    def find(self, users: np.ndarray) -> np.ndarray:
        """The index of the user of each hash, or -1."""
        return find_values(self.users, users)

    def holds(self, users: np.ndarray, items: np.ndarray, n_items: int) -> np.ndarray:
        """Whether the user of each hash had the item of that index. A negative one is no item."""
        distinct, owners = np.unique_inverse(self.find(users))
        return has_entries(self.take(distinct).matrix(n_items), owners, items)

    def ages(self, times: np.ndarray) -> np.ndarray:
        """The share of all events that came after each time. It needs no unit."""
        return 1 - self._quantiles.searchsorted(times, "right") / len(self._quantiles)

    def recency(self, times: np.ndarray, half_life: float) -> np.ndarray:
        """The weight of an event at each time, which halves with each `half_life` of age."""
        return np.exp2(-self.ages(times) / half_life).clip(_LEAST_WEIGHT).astype(np.float32)

    def popularity(self, n_items: int, half_life: float = np.inf) -> np.ndarray:
        """Each item's number of users, of whom the recent count for more."""
        weights = None if half_life == np.inf else self.recency(self.times, half_life)
        return np.bincount(self.items, weights, n_items).astype(np.float32)

    @cached_property
    def _quantiles(self) -> np.ndarray:
        times = np.sort(self.times[:: 1 + len(self.times) // _MOST_SAMPLED])
        return times[np.arange(_N_QUANTILES) * len(times) // _N_QUANTILES]

    def save(self, path: Location) -> None:
        with writing(path) as local:
            save_file({name: np.ascontiguousarray(getattr(self, name)) for name in _ARRAYS}, local)

    @classmethod
    def load(cls, path: Location) -> "Histories":
        with reading(path):
            tensors = load_file(fetched(path))  # which maps the file
            return cls(**{name: tensors[name].numpy() for name in _ARRAYS})


def has_entries(matrix: csr_array, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    if not len(rows):
        return np.zeros(0, bool)
    return (matrix[rows, items.clip(0)] > 0) & (items >= 0)
