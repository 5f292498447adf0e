"""What a profile and a column's settings say about aggregates."""

from dataclasses import dataclass
from typing import NamedTuple

from tabray.features.keys import Key, key_name
from tabray.formats.records import stored_as

AUTO, NONE = "auto", "none"  # besides a column's name, what the setting of an aggregate takes
COMBINATIONS = ""  # in place of a column's name, for the settings of the combinations


class Request(NamedTuple):
    """One setting that asks for aggregates, such as `columns.user.means=price`."""

    column: str
    kind: str
    value: str = AUTO


@stored_as("Aggregate")
@dataclass(frozen=True)
class Aggregate:
    """What one aggregate is made of. Its sums are gathered like a key's id statistics."""

    column: str
    kind: str  # a name in `AGGREGATES`
    key: Key  # what a row looks it up by
    sources: Key  # the time, the numbers, the partner, or the key in the other role
    value: str = AUTO
    is_chosen: bool = False  # by the training rows, and so on by default
    needs_noise: bool = False  # it only helps members to memorise, unless their inputs are noisy
    constants: tuple[float, ...] = ()  # whatever its encoder learned from the sample
    packed: str = ""  # the same, for many numbers

    @property
    def request(self) -> Request:
        return Request(self.column, self.kind, self.value)

    @property
    def name(self) -> str:
        sources = (" x " if self.kind == "shares" else ", ").join(f.name for f in self.sources)
        return f"{key_name(self.key)} ({self.kind}: {sources})"
