"""Held-out events, and how many of them a model's lists hold. No negatives are ever sampled."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.features.runs import owners_of, run_starts
from tabray.retrieval.histories import Histories, has_entries
from tabray.retrieval.requests import Requests, context_keys
from tabray.scoring.metrics.queries import discounts


@dataclass(frozen=True)
class HeldOut:
    """Requests, each with the items that its user went on to have for the first time."""

    requests: Requests
    owners: np.ndarray  # [n_requests]: numbers each one's user, from zero
    wanted: csr_array  # [n_requests, n_items]
    n_outside: np.ndarray  # [n_requests]: more such items, which the catalogue lacks
    is_new_item: np.ndarray  # [n_items]: it is in no training row

    @classmethod
    def of(
        cls, events: Block, profile: Profile, histories: Histories, n_items: int, most: int
    ) -> "HeldOut":
        """From the `events` of some users, as many users as have at `most` so many requests.

        An event's target is its item's index, or a negative number that stands for its item.
        """
        users, items = events.queries[:, 0], events.targets[:, 0].astype(np.int64)
        is_new = ~histories.holds(users, items, n_items)
        events, keys = events[is_new], (items, context_keys(events, profile), users)
        order = np.lexsort(keys := tuple(key[is_new] for key in keys))
        order = order[run_starts(*(key[order] for key in keys))[:-1]]
        items, contexts, users = (key[order] for key in keys)

        starts = run_starts(users, contexts)
        by_user = run_starts(users[starts[:-1]])
        starts = starts[: by_user[min(len(by_user) - 1, int(by_user.searchsorted(most)))] + 1]
        asked, items, n_requests = owners_of(starts), items[: starts[-1]], len(starts) - 1
        pairs = (asked[items >= 0], items[items >= 0])
        return cls(
            Requests.of(events[order[starts[:-1]]], histories),
            owners_of(by_user)[:n_requests],
            csr_array((np.ones(len(pairs[0]), np.float32), pairs), (n_requests, n_items)),
            np.bincount(asked[items < 0], minlength=n_requests),
            histories.popularity(n_items) == 0,
        )

    @property
    def n_users(self) -> int:
        return int(self.owners.max(initial=-1)) + 1

    @property
    def seen(self) -> csr_array:
        return self.requests.had.matrix(len(self.is_new_item))

    def ndcg(self, lists: np.ndarray, k: int) -> np.ndarray:
        """Each user's NDCG, given the items [n_requests, at most k] of each request's list."""
        return self._by_user(_ndcg(self._hits(lists), self._n_wanted(), k))

    def measure(self, lists: np.ndarray, k: int) -> dict[str, float]:
        """Recall and coverage, and NDCG among the known and the new, where there are any."""
        hits, is_new = self._hits(lists), self.is_new_item[lists]
        n_wanted, is_new_user = self._n_wanted(), self.requests.users < 0
        n_new = self.wanted @ self.is_new_item + self.n_outside
        by_request = {
            f"recall@{k}": hits.sum(axis=1) / n_wanted,
            "known": _ndcg(hits & ~is_new, (n_wanted - n_new) * ~is_new_user, k),
            "new_users": _ndcg(hits, n_wanted * is_new_user, k),
            "new_items": _ndcg(hits & is_new, n_new, k),
        }
        by_user = {name: self._by_user(values) for name, values in by_request.items()}
        figures = {name: float(values.mean()) for name, values in by_user.items() if len(values)}
        return figures | {"coverage": len(np.unique(lists[lists >= 0])) / len(self.is_new_item)}

    def _n_wanted(self) -> np.ndarray:
        return np.diff(self.wanted.indptr) + self.n_outside

    def _hits(self, lists: np.ndarray) -> np.ndarray:
        asked = np.arange(len(lists)).repeat(lists.shape[1])
        return has_entries(self.wanted, asked, lists.ravel()).reshape(lists.shape)

    def _by_user(self, values: np.ndarray) -> np.ndarray:
        """The mean over each user's requests, for the users that have any that are not NaN."""
        owners = np.unique_inverse(self.owners[is_known := ~np.isnan(values)]).inverse_indices
        return np.bincount(owners, values[is_known]) / np.bincount(owners)


def _ndcg(hits: np.ndarray, n_wanted: np.ndarray, k: int) -> np.ndarray:
    weights = discounts(np.arange(k), k)
    ideal = np.append(np.nan, weights.cumsum())[np.minimum(n_wanted, k).astype(int)]
    return hits @ weights[: hits.shape[1]] / ideal
