"""A log that is ready to train on."""

from dataclasses import dataclass

from tabray.features.key_stats import KeyStats
from tabray.features.profile import Profile
from tabray.features.rows import Handle
from tabray.retrieval.catalogue import Catalogue
from tabray.retrieval.held_out import HeldOut
from tabray.retrieval.histories import Histories
from tabray.scoring.metrics import error_title
from tabray.scoring.metrics.queries import list_length
from tabray.training.job import TrainingData


@dataclass(frozen=True)
class LogData(TrainingData):
    """Its rows are events, by user and then by time, with the item's index as their target."""

    catalogue: Handle[Catalogue]
    item_stats: tuple[KeyStats, ...]
    histories: Handle[Histories]
    validation: Handle[HeldOut]
    metric: str  # ndcg@K

    @property
    def error_name(self) -> str:
        return error_title(self.metric)

    @property
    def k(self) -> int:
        return list_length(self.metric)

    @property
    def items(self) -> Profile:
        return items_of(self.profile)


def as_log(data: TrainingData) -> LogData:
    assert isinstance(data, LogData)
    return data


def items_of(profile: Profile) -> Profile:
    """The profile of a log's catalogue, whose rows are its items."""
    assert profile.catalogue is not None
    return profile.catalogue


def user_and_item(profile: Profile) -> tuple[str, str]:
    """The names of those two columns of a log."""
    return profile.fields.ids[0].name, items_of(profile).fields.ids[0].name
