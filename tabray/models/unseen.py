"""Notices when most of a column's ids are new, as when they are spelled in another way."""

import numpy as np

from tabray.features.block import Block
from tabray.models.members import Members
from tabray.table.ids import NULL_HASH

_MIN_ROWS = 20


class UnseenIds:
    def __init__(self, members: Members) -> None:
        self._members = members
        self._counts: dict[str, np.ndarray] = {}  # by column: rows with an id, and with a new one

    def count(self, block: Block) -> None:
        if len(block) < _MIN_ROWS:
            return
        profile = self._members.profile
        for position, field in enumerate(profile.fields.ids):
            if not field.aspect and not profile.keys[position].capped:
                hashes = block.hashes[block.hashes[:, position] != NULL_HASH, position]
                n_new = np.sum(self._members.id_totals[position].find(hashes) < 0)
                counts = np.array([len(hashes), n_new])
                self._counts[field.name] = self._counts.get(field.name, 0) + counts

    def warnings(self) -> list[str]:
        return [
            f'{n_new / n_rows:.0%} of the ids in "{name}" were not in the training rows. If they '
            "are not new, check how they are written."
            for name, (n_rows, n_new) in self._counts.items()
            if n_rows >= _MIN_ROWS and n_new > n_rows / 2
        ]
