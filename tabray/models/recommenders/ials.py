"""Implicit alternating least squares (Hu, Koren and Volinsky, 2008), by the `implicit` library."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from tabray.errors import require_range
from tabray.features.profile import Profile
from tabray.machine.hardware import current_threads
from tabray.models.recommenders.baseline import (
    TIE_BREAK,
    Arrays,
    Baseline,
    BaselineSettings,
    Tuned,
    popularity_shares,
)
from tabray.retrieval.config import default_width
from tabray.retrieval.data import items_of
from tabray.retrieval.histories import Histories
from tabray.retrieval.requests import Requests


@dataclass(frozen=True)
class IalsSettings(BaselineSettings):
    factors: int | None = None  # the size of its vectors, tuned up to the network's default
    regularization: float | None = None  # the penalty on their squares
    alpha: float | None = None  # how much more an event counts than its absence
    iterations: int = 12  # over the users and the items

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, factors=(1, 4096), regularization=(1e-6, 1e9), alpha=(0, 1e6))
        require_range(self, iterations=(1, 1000))


class Ials(Baseline):
    name, title = "ials", "iALS"
    sections: Mapping[str, type] = {"ials": IalsSettings}
    steps = ({"regularization": 1.5}, {"factors": 2}, {"alpha": 2, "regularization": 1.5})

    def tuned(self, profile: Profile) -> dict[str, Tuned]:
        widest, n_items = default_width(profile), items_of(profile).n_rows
        # The fewer events an item has, the more each must count, or the penalty leaves nothing.
        alpha = float(np.clip(round(128 * n_items / profile.n_rows), 4, 64))
        return super().tuned(profile) | {
            "factors": Tuned(min(64, widest), 2, widest),
            "regularization": Tuned(30.0, 0.01, 1e5),
            "alpha": Tuned(alpha, 0.25, 4096),
        }

    def memory(self, profile: Profile, settings: IalsSettings) -> int:
        n_vectors = profile.keys[0].n_values + items_of(profile).n_rows
        n_floats = n_vectors * (settings.factors or default_width(profile))
        return super().memory(profile, settings) + 16 * n_floats

    def solve(self, histories: Histories, n_items: int, settings: Any, seed: int) -> Arrays:
        confidences = 1 + settings.alpha * histories.recency(histories.times, settings.half_life)
        with threadpool_limits(1, "blas"):  # as the library asks: it has threads of its own
            from implicit.cpu.als import AlternatingLeastSquares

            model = AlternatingLeastSquares(
                settings.factors,
                settings.regularization,
                iterations=settings.iterations,
                num_threads=current_threads(),
                random_state=seed,
            )
            model.fit(csr_matrix(histories.matrix(n_items, confidences)), show_progress=False)
        shares = popularity_shares(histories, n_items, settings.half_life)
        return {"users": model.user_factors, "items": np.column_stack([model.item_factors, shares])}

    def item_vectors(self, arrays: Arrays) -> np.ndarray:
        return arrays["items"]

    def user_vectors(self, arrays: Arrays, requests: Requests, histories: Histories) -> np.ndarray:
        factors = arrays["users"][requests.users] * (requests.users >= 0)[:, None]
        return np.pad(factors, ((0, 0), (0, 1)), constant_values=TIE_BREAK)


IALS = Ials()
