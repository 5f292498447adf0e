"""Everything that one run of the training loop is given."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from tabray.embeddings.store import TableShape
from tabray.features.profile import Profile
from tabray.features.rows import Handle, Rows
from tabray.features.tally import Tally
from tabray.training.plan import Plan
from tabray.training.recipe import Recipe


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
    plan: Plan = field(default_factory=Plan)
    checkpoints: Path | None = None
    deadline: float = math.inf  # as `time.time`; the first evaluation after it is the last

    @property
    def tables(self) -> list[TableShape]:
        return self.recipe.tables(self.data.profile)
