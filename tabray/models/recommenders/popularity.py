"""The same list for everyone: the items with most users, or under --time most of late."""

from collections.abc import Mapping

import numpy as np

from tabray.features.profile import Profile
from tabray.models.recommenders.baseline import (
    HALF_LIVES,
    Arrays,
    Baseline,
    BaselineSettings,
    Tuned,
    popularity_shares,
)
from tabray.retrieval.histories import Histories
from tabray.retrieval.requests import Requests


class Popularity(Baseline):
    name = title = "popularity"
    sections: Mapping[str, type] = {"popularity": BaselineSettings}

    def tuned(self, profile: Profile) -> dict[str, Tuned]:
        return {"half_life": Tuned(0.1, *HALF_LIVES)}

    def solve(
        self, histories: Histories, n_items: int, settings: BaselineSettings, seed: int
    ) -> Arrays:
        return {"shares": popularity_shares(histories, n_items, settings.half_life or np.inf)}

    def item_vectors(self, arrays: Arrays) -> np.ndarray:
        return arrays["shares"][:, None]

    def user_vectors(self, arrays: Arrays, requests: Requests, histories: Histories) -> np.ndarray:
        return np.ones((len(requests), 1), np.float32)


POPULARITY = Popularity()
