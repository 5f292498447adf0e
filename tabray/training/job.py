"""Everything that one run of the training loop is given."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tabray.features.profile import Profile
from tabray.features.rows import Handle, Rows
from tabray.features.tally import Tally
from tabray.training.recipe import Recipe

Placement = Literal["local", "sharded"]


@dataclass(frozen=True)
class TrainingData:
    """Holds no test rows, so nothing that trains or searches can see them."""

    profile: Profile
    tallies: tuple[Handle[Tally], ...]
    train: Rows
    valid: Rows


@dataclass(frozen=True)
class TrainingJob:
    data: TrainingData
    recipe: Recipe
    seed: int = 0
    placement: Placement = "local"
    checkpoints: Path | None = None
    deadline: float = math.inf  # as `time.time`; the first evaluation after it is the last
