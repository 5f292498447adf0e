"""A request for a list: a user, with the context in which the list will be shown."""

from dataclasses import dataclass

import numpy as np

from tabray.features.block import Block
from tabray.features.joins import value_keys
from tabray.features.profile import Profile
from tabray.retrieval.histories import Events, Histories


@dataclass(frozen=True)
class Requests:
    """Some requests, with what their users had in the training rows."""

    block: Block  # the first of its ids is the user
    users: np.ndarray  # indices in the histories, or -1 for a new user
    had: Events

    @classmethod
    def of(cls, block: Block, histories: Histories) -> "Requests":
        users = histories.find(block.hashes[:, 0])
        return cls(block, users, histories.take(users))

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: np.ndarray) -> "Requests":
        return Requests(self.block[rows], self.users[rows], self.had.take(rows))


def context_keys(block: Block, profile: Profile) -> np.ndarray:
    """A hash of each row's context, which is all but its user and its time."""
    names = [f.name for f in profile.fields.all[1:] if f.column.name != profile.time]
    return value_keys(block, profile.fields, names)


def event_times(block: Block, profile: Profile) -> np.ndarray:
    """Each row's time. One without counts as the earliest."""
    if (position := profile.time_position) is None:
        return np.zeros(len(block), np.float32)
    return np.nan_to_num(block.numbers[:, position], nan=float(np.finfo(np.float32).min))
