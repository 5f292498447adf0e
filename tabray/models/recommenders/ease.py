"""EASE (Steck, 2019): a ridge regression of each item on all the others, in closed form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, hstack

from tabray.errors import require_range
from tabray.features.profile import Profile
from tabray.models.recommenders.baseline import (
    TIE_BREAK,
    Arrays,
    Baseline,
    BaselineSettings,
    Tuned,
    popularity_shares,
)
from tabray.retrieval.data import items_of
from tabray.retrieval.histories import Histories
from tabray.retrieval.requests import Requests

_LEAST_PENALTY = 1e-4  # of the largest count, or float32 could not invert the matrix


@dataclass(frozen=True)
class EaseSettings(BaselineSettings):
    regularization: float | None = None  # the penalty on the squares of its weights
    max_items: int = 15_000  # in a catalogue that it is trained on: it has a weight for each pair

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, regularization=(1e-6, 1e9), max_items=(0, 100_000))


class Ease(Baseline):
    name, title = "ease", "EASE"
    sections: Mapping[str, type] = {"ease": EaseSettings}
    steps = ({"regularization": 2},)

    def why_not(self, profile: Profile, settings: EaseSettings) -> str | None:
        if (n_items := items_of(profile).n_rows) <= settings.max_items:
            return None
        return f"EASE is left out: {n_items:,} items are more than ease.max_items."

    def tuned(self, profile: Profile) -> dict[str, Tuned]:
        return super().tuned(profile) | {"regularization": Tuned(200.0, 0.1, 1e7)}

    def memory(self, profile: Profile, settings: EaseSettings) -> int:
        return super().memory(profile, settings) + 20 * items_of(profile).n_rows ** 2

    def solve(self, histories: Histories, n_items: int, settings: Any, seed: int) -> Arrays:
        events = histories.matrix(n_items, histories.recency(histories.times, settings.half_life))
        gram = torch.from_numpy((events.T @ events).toarray(order="C"))
        gram.diagonal().add_(max(settings.regularization, _LEAST_PENALTY * float(gram.max())))
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).numpy()
        del gram
        weights = np.empty((n_items + 1, n_items), np.float32)
        np.divide(inverse, -inverse.diagonal(), out=weights[:-1])
        np.fill_diagonal(weights[:-1], 0)
        weights[-1] = popularity_shares(histories, n_items, settings.half_life)
        return {"weights": weights, "half_life": np.array([settings.half_life])}

    def item_vectors(self, arrays: Arrays) -> np.ndarray:
        return arrays["weights"].T

    def user_vectors(self, arrays: Arrays, requests: Requests, histories: Histories) -> csr_array:
        weights = histories.recency(requests.had.times, arrays["half_life"].item())
        had = requests.had.matrix(arrays["weights"].shape[1], weights)
        return hstack([had, csr_array(np.full((len(requests), 1), TIE_BREAK, "f4"))], format="csr")


EASE = Ease()
