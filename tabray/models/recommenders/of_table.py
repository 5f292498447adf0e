"""The lists of a run with labels: it scores each user with every candidate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tabray.errors import InputError, naming
from tabray.features.block import Block
from tabray.features.joins import overlaid, projected
from tabray.features.profile import Profile
from tabray.models.query_pairs import QueryPairs
from tabray.models.recommenders.recommender import ListOptions, Recommender, Warn
from tabray.models.saved import SavedModel, models_of
from tabray.retrieval.catalogue import parse_present
from tabray.retrieval.exact import TopLists, best_of_lists
from tabray.table.ids import NULL_HASH, id_hashes
from tabray.table.options import CsvOptions
from tabray.table.source import Data, Table, open_present, open_table

_PAIRS = 1 << 16  # that are scored at a time


@dataclass(frozen=True)
class LabelledItems:
    """The candidates of --items, and how they join the users."""

    user: str
    item: str
    ids: pa.Array
    block: Block  # of all the run's fields, with the users' empty
    columns: frozenset[str]  # that the items give
    had: Callable[[np.ndarray, np.ndarray], np.ndarray] | None  # by user and item, if the run knows

    @classmethod
    def read(
        cls, saved: SavedModel, users: Data | None, items: Data, csv: CsvOptions, warn: Warn
    ) -> "LabelledItems":
        """Without a table of `users` to look at, the user column must be the run's query."""
        profile, pairs, of_items = saved.profile, QueryPairs.load(saved), csv.of_another_table
        fields, query = profile.fields.spelled(of_items), profile.fields.query
        names = [c.name for c in fields.columns if not query or c.name != query.name]
        given = open_present(items, [], names, of_items).schema.names
        table = open_table(items, given, keep=given, csv=of_items)
        if not given or not table.pieces:
            raise InputError(f"{table.name} has no rows, or none of the run's columns. Check it.")
        batches, blocks = [], []
        for piece in table.pieces:
            for batch in piece.read():
                with naming(piece.name):
                    batches.append(batch)
                    blocks.append(parse_present(fields, batch.select(given), piece.folders, warn))
        # The item is the column of ids, or else the first column, that tells most rows apart.
        cells, ids = pa.concat_tables(batches), [f.name for f in profile.largest_ids]
        hashes = {
            name: id_hashes(cells[name])
            for name in (*(name for name in ids if name in given), cells.column_names[0])
        }
        item = max(hashes, key=lambda name: len(np.unique(hashes[name])))
        distinct, rows = np.unique(hashes[item], return_index=True)
        if not len(rows := np.sort(rows[distinct != NULL_HASH])):
            raise InputError(f'{table.name} has no item in "{item}". Check the path.')
        user = _user_column(profile, users, given, csv)
        position = profile.ids[item].key[0].position if item in profile.ids else -1
        is_known = query and user == query.name and position in pairs.hashes
        had = partial(pairs.has, position) if is_known else None
        block, shown = Block.concatenate(blocks)[rows], cells[item].take(rows).combine_chunks()
        return cls(user, item, shown, block, frozenset(given), had)


class TableRecommender(Recommender):
    """Orders by the first target: its value, or the probability of its second class."""

    def __init__(
        self, saved: SavedModel, options: ListOptions, items: LabelledItems, warn: Warn
    ) -> None:
        super().__init__(saved, options, warn)
        self._models, self._label = models_of(saved.blends(options.model)), saved.profile.labels[0]
        if self._label.task == "multiclass":
            raise InputError(f'The classes of "{self._label.name}" give no order to recommend by.')
        self._items, self.user, self.item, self.ids = items, items.user, items.item, items.ids
        fields = saved.profile.fields.spelled(options.csv)
        self.fields = fields.only({column.name for column in fields.columns} - items.columns)

    def load(self) -> None:
        for name in self._models:
            self._saved.files.load(name)

    def _lacks(self, table: Table, columns: Sequence[str]) -> None:
        raise InputError(f'Neither {table.name} nor --items has the run\'s column "{columns[0]}".')

    def _lists(self, users: Block, k: int) -> TopLists:
        users = projected(users, self.fields, self._saved.profile.fields)
        step, n_items, found = max(1, _PAIRS // len(self.ids)), len(self.ids), []
        for start in range(0, len(users), step):
            some, firsts = users[start : start + step], range(0, n_items, _PAIRS)
            parts = [self._scored(some, np.arange(at, min(n_items, at + _PAIRS))) for at in firsts]
            found.append(best_of_lists(parts, k))
        return TopLists(*map(np.concatenate, zip(*found, strict=True)))

    def _scored(self, users: Block, items: np.ndarray) -> TopLists:
        fields, had = self._saved.profile.fields, self._items.had
        rows, items = np.arange(len(users)).repeat(len(items)), np.tile(items, len(users))
        block = overlaid(users[rows], self._items.block[items], fields)
        raw = self._saved.scores(self._options.model, block)[0]
        scores = self._label.objective.point_predictions(raw)[:, -1]
        if had and not self._options.include_seen:
            ids = (fields.values(block, name)[:, 0] for name in (self.user, self.item))
            scores[had(*ids)] = -np.inf
        return TopLists(items.reshape(len(users), -1), scores.reshape(len(users), -1))


def _user_column(profile: Profile, users: Data | None, of_items: list[str], csv: CsvOptions) -> str:
    """The run's query, or else its largest column of ids that the users have, or their first."""
    query = profile.fields.query
    if users is None:
        if not query:
            raise InputError("This run has no --query to name the users by. Give a table of them.")
        return query.name
    ids = [
        each.name for each in (query, *profile.largest_ids) if each and each.name not in of_items
    ]
    given = open_present(users, [], list(dict.fromkeys(ids)), csv).schema.names
    return given[0] if given else open_table(users, [], csv=csv).schema.names[0]
