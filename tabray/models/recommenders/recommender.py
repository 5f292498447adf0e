"""Each user's list as rows, whichever kind of run makes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tabray.errors import InputError, naming
from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.features.joins import projected
from tabray.models.saved import SavedModel
from tabray.models.unseen import UnseenValues
from tabray.retrieval.catalogue import parse_present
from tabray.retrieval.exact import TopLists
from tabray.table.options import CsvOptions
from tabray.table.source import Data, Table, open_present

Warn = Callable[[str], None]
_OUTPUT_ROWS = 1 << 20  # at a time


@dataclass(frozen=True)
class ListOptions:
    """The flags of `recommend`."""

    k: int = 10
    model: str = "best"
    include_seen: bool = False
    exact: bool = False
    csv: CsvOptions = field(default_factory=CsvOptions)

    def __post_init__(self) -> None:
        if not isinstance(self.k, int | np.integer) or self.k < 1:
            raise InputError(f"--k is {self.k!r:.40}. Give the length of a list, from 1.")


class Recommender(ABC):
    """One request's choice of model and items, applied to a batch of users at a time."""

    # Set by each kind:
    user: str
    item: str
    ids: pa.Array  # of the items that lists are made from
    fields: Fields  # that the users' rows may have

    def __init__(self, saved: SavedModel, options: ListOptions, warn: Warn) -> None:
        self._saved, self._options, self._warn = saved, options, warn
        self.can_use_a_gpu = saved.can_use_a_gpu(options.model)

    @abstractmethod
    def _lists(self, users: Block, k: int) -> TopLists: ...

    @abstractmethod
    def load(self) -> None:
        """Loads the weights now, and not for the first batch, so that any damage shows."""

    @abstractmethod
    def _lacks(self, table: Table, columns: Sequence[str]) -> None:
        """Refuses, or warns of, users that come without these columns."""

    def open(self, data: Data) -> Table:
        if clash := {self.user, self.item} & {"rank", "score"}:
            raise InputError(f'The column "{clash.pop()}" has the name of an output. Rename it.')
        names = [column.name for column in self.fields.columns]
        table = open_present(data, [self.user], names, self._options.csv, keep=[self.user])
        if absent := [name for name in names if name not in table.schema.names]:
            self._lacks(table, absent)
        return table

    def predict(self, data: Data) -> pa.Table:
        return pa.concat_tables(self.stream(self.open(data)))

    def stream(self, table: Table, unseen: UnseenValues | None = None) -> Iterator[pa.Table]:
        """Yields at least one batch. `unseen` takes the counts that would else be warned of."""
        counted, k = unseen or UnseenValues(), min(int(self._options.k), len(self.ids))
        no_users = pa.nulls(0, table.schema.field(self.user).type)
        yield self._rows(no_users, TopLists(np.zeros((0, k), int), np.zeros((0, k), "f4")))
        for piece in table.pieces:
            for batch in piece.read():
                with naming(piece.name):
                    block = parse_present(self.fields, batch, piece.folders, self._warn)
                self._count_unseen(block, counted)
                for start in range(0, len(block), step := max(1, _OUTPUT_ROWS // k)):
                    rows = slice(start, start + step)
                    yield self._rows(batch[self.user][rows], self._lists(block[rows], k))
        for message in () if unseen else counted.warnings():
            self._warn(message)

    def _count_unseen(self, block: Block, unseen: UnseenValues) -> None:
        whole = projected(block, self.fields, self._saved.profile.fields)
        unseen.count(whole, self._saved.files)

    def _rows(self, users: pa.Array, lists: TopLists) -> pa.Table:
        rows, ranks = np.nonzero(lists.items >= 0)
        columns = (users.take(rows), self.ids.take(lists.items[rows, ranks]), ranks + 1)
        scores = lists.scores[rows, ranks].astype(np.float64)
        return pa.table([*columns, scores], [self.user, self.item, "rank", "score"])
