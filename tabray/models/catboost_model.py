"""The saved CatBoost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.features.tally import find_values
from tabray.machine.hardware import current_threads
from tabray.models.catboost_pool import as_pool
from tabray.models.documents import reading
from tabray.storage import Location, fetched, writing

Ids = Mapping[int, np.ndarray]  # by an id column's position: some values, as `Totals.hashes`


@dataclass(frozen=True)
class Stage:
    """The trees of the first fit, or of one update."""

    trees: Any
    ids: Ids | None = None  # if given, it scores only the rows that have one of these

    def scores(self, block: Block, pool: Any) -> np.ndarray:
        scores = self.trees.predict(pool, "RawFormulaVal", thread_count=current_threads())
        scores = scores.reshape(len(block), -1)
        if self.ids is None:
            return scores
        found = [find_values(own, block.hashes[:, at]) >= 0 for at, own in self.ids.items()]
        return scores * np.any(found, axis=0)[:, None]


class CatBoostModel:
    """For each target, the sum of the first fit and of the stages that updates added.

    CatBoost could merge them into one model, but only by mixing up their target statistics.
    """

    FOLDER = "catboost"

    def __init__(self, folder: Location, profile: Profile) -> None:
        self._profile = profile
        self._stages = [
            load_stages(folder, index, profile.n_updates + 1)
            for index in range(len(profile.labels))
        ]

    def scores(self, block: Block) -> list[np.ndarray]:
        """Raw scores [n, n_outputs] for each target."""
        if not len(block):
            return [np.zeros((0, label.n_outputs)) for label in self._profile.labels]
        pool = as_pool(block, self._profile)
        return [summed_scores(stages, block, pool) for stages in self._stages]


def stage_file(index: int, stage: int) -> str:
    return f"{index}-{stage}.cbm" if stage else f"{index}.cbm"


def restrict_stage(folder: Location, index: int, stage: int, ids: Ids) -> None:
    """To the rows with one of `ids`. Without any, its trees are removed."""
    arrays = {str(position): own for position, own in ids.items() if len(own)}
    with writing(folder / _ids_file(index, stage)) as local:
        save_file(arrays, local)
    if not arrays:
        (folder / stage_file(index, stage)).unlink()


def load_stages(folder: Location, index: int, n_stages: int) -> list[Stage]:
    """Of the target with that index."""
    from catboost import CatBoost, CatBoostError

    stages = []
    for stage in range(n_stages):
        ids = None
        if stage and (file := folder / _ids_file(index, stage)).exists():
            with reading(file):
                ids = {int(position): own for position, own in load_file(fetched(file)).items()}
        if ids is None or ids:
            with reading(file := folder / stage_file(index, stage), CatBoostError):
                stages.append(Stage(CatBoost().load_model(str(fetched(file))), ids))
    return stages


def summed_scores(stages: Sequence[Stage], block: Block, pool: Any) -> np.ndarray:
    """`pool` holds the block's rows."""
    return np.sum([stage.scores(block, pool) for stage in stages], axis=0)


def _ids_file(index: int, stage: int) -> str:
    return f"{index}-{stage}-ids.safetensors"
