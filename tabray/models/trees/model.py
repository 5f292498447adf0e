"""Saved boosted trees: for each target, the sum of the first fit and of one stage for each update.

An update's stage is new trees, or an offset for each id. Trees are not merged into one model, since
that would mix up CatBoost's target statistics.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.formats.records import reading
from tabray.models.trees.boosting import Stage, TreeLibrary
from tabray.models.trees.id_offsets import IdOffsets
from tabray.storage import Location, fetched

OFFSETS_SUFFIX = ".safetensors"


@dataclass(frozen=True)
class TreeModel:
    """Boosted trees that are ready to score rows."""

    library: TreeLibrary
    profile: Profile
    stages: Sequence[Sequence[Stage]]  # by target

    def scores(self, block: Block) -> list[np.ndarray]:
        if not len(block):
            return [np.zeros((0, label.n_outputs)) for label in self.profile.labels]
        inputs = self.library.inputs(block, self.profile)
        by_target = ([stage.scores(block, inputs) for stage in stages] for stages in self.stages)
        return [sum(later, first) for first, *later in by_target]


def stage_file(folder: Location, target: int, stage: int, suffix: str) -> Location:
    return folder / (f"{target}-{stage}{suffix}" if stage else f"{target}{suffix}")


def load_stages(library: TreeLibrary, folder: Location, target: int, n_stages: int) -> list[Stage]:
    stages: list[Stage] = []
    for stage in range(n_stages):
        if stage and (file := stage_file(folder, target, stage, OFFSETS_SUFFIX)).exists():
            stages.append(IdOffsets.load(file))
        else:
            file = stage_file(folder, target, stage, library.suffix)
            with reading(file, *library.library_errors()):
                stages.append(library.load_stage(fetched(file)))
    return stages
