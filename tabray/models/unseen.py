"""Notices when most of a column is new: ids spelled in another way, or dates in the future."""

from collections import Counter

from tabray.features.block import Block
from tabray.features.fields import Field
from tabray.models.folder import ModelFolder
from tabray.table.ids import NULL_HASH

_MIN_ROWS = 20


class UnseenValues:
    """Counts, over a stream of blocks, the values that training did not see."""

    def __init__(self) -> None:
        self._n_rows, self._n_new = Counter[Field](), Counter[Field]()  # of those with a value

    def count(self, block: Block, files: ModelFolder) -> None:
        if len(block) < _MIN_ROWS:
            return
        profile = files.profile
        # Times only seconds apart, across midnight, have a date but no trend.
        trends = {f.column: i for i, f in enumerate(profile.fields.numbers) if f.aspect == "trend"}
        for position, field in enumerate(profile.fields.ids):
            is_date = field.aspect == "date" and not profile.time and field.column in trends
            if (field.aspect and not is_date) or profile.keys[position].capped:
                continue
            present = block.hashes[:, position] != NULL_HASH
            is_new = files.id_totals[position].find(block.hashes[present, position]) < 0
            if is_date:
                trend = trends[field.column]
                is_new &= block.numbers[present, trend] > profile.distributions[trend].quantiles[-1]
            self._n_rows[field] += len(is_new)
            self._n_new[field] += int(is_new.sum())

    def add(self, other: "UnseenValues") -> None:
        self._n_rows.update(other._n_rows)
        self._n_new.update(other._n_new)

    def warnings(self) -> list[str]:
        return [
            _warning(field, self._n_new[field] / n_rows)
            for field, n_rows in self._n_rows.items()
            if n_rows >= _MIN_ROWS and self._n_new[field] > n_rows / 2
        ]


def _warning(field: Field, share: float) -> str:
    name = field.column.name
    if field.aspect:
        return (
            f'{share:.0%} of the dates in "{name}" come after the training rows, and the run was '
            f"not tested on later dates. To predict the future, fit with --time {name}."
        )
    return (
        f'{share:.0%} of the ids in "{name}" were not in the training rows. If they are not new, '
        "check how they are written."
    )
