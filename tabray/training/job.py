"""Everything that one run of the training loop is given."""

import math
import time
from dataclasses import dataclass, field

from tabray.embeddings.store import TableShape
from tabray.features.key_stats import KeyStats
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.scoring.metrics import error_name
from tabray.storage import Location
from tabray.training.config import NetworkConfig
from tabray.training.plan import Plan


@dataclass(frozen=True)
class TrainingData:
    """The training and validation rows. Nothing that trains or searches sees the test rows."""

    profile: Profile
    id_stats: tuple[KeyStats, ...]  # one for each key of the profile, then for each aggregate
    train: Rows
    valid: Rows

    @property
    def error_name(self) -> str:
        return error_name(self.profile.labels)


@dataclass(frozen=True)
class Limit:
    """When to stop early. A process on any node can ask."""

    deadline: float = math.inf  # as `time.time`
    marker: Location | None = None  # a file that appears

    def is_reached(self) -> bool:
        return time.time() > self.deadline or bool(self.marker and self.marker.exists())


@dataclass(frozen=True)
class TrainingJob:
    data: TrainingData
    config: NetworkConfig
    seed: int = 0
    plan: Plan = field(default_factory=Plan)
    checkpoints: Location | None = None
    limit: Limit = Limit()  # within seconds of it, the loop validates, saves and ends
    start: Location | None = None  # weights to fine-tune, laid out as a checkpoint's
    until: float = 1.0  # the share of the schedule to run

    @property
    def tables(self) -> list[TableShape]:
        return self.config.tables(self.data.profile)
