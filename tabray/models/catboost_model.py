"""The saved CatBoost."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.machine.hardware import current_threads
from tabray.models.catboost_pool import as_pool
from tabray.models.documents import reading
from tabray.models.id_offsets import IdOffsets
from tabray.storage import Location, fetched


class CatBoostModel:
    """For each target, the sum of the first fit and of one stage for each update: trees or offsets.

    CatBoost could merge trees into one model, but only by mixing up their target statistics.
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


def offsets_file(index: int, stage: int) -> str:
    return f"{index}-{stage}.safetensors"


def load_stages(folder: Location, index: int, n_stages: int) -> list[Any]:
    """Of the target with that index."""
    from catboost import CatBoost, CatBoostError

    stages = []
    for stage in range(n_stages):
        if stage and (file := folder / offsets_file(index, stage)).exists():
            stages.append(IdOffsets.load(file))
        else:
            with reading(file := folder / stage_file(index, stage), CatBoostError):
                stages.append(CatBoost().load_model(str(fetched(file))))
    return stages


def summed_scores(stages: Sequence[Any], block: Block, pool: Any) -> np.ndarray:
    """`pool` holds the block's rows."""

    def scores(stage: Any) -> Any:
        if isinstance(stage, IdOffsets):
            return stage.scores(block)
        raw = stage.predict(pool, "RawFormulaVal", thread_count=current_threads())
        return raw.reshape(len(block), -1)

    return sum(map(scores, stages[1:]), scores(stages[0]))
