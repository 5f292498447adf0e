"""Which items each query had in the training rows, so that `recommend` can leave them out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import load_file, save_file

from tabray.engine.protocol import Engine
from tabray.features.block import Block
from tabray.features.id_stats import find_values, value_hashes
from tabray.features.rows import Handle
from tabray.formats.records import reading
from tabray.models.saved import SavedModel
from tabray.storage import Location, fetched, writing
from tabray.table.hashing import mix
from tabray.training.job import TrainingData

_FILE = "pairs.safetensors"
_N_CANDIDATES = 3  # of the largest id columns, which may be the item


@dataclass(frozen=True)
class QueryPairs:
    """By the position of each id column that may be the item, its pairs' ascending hashes."""

    hashes: dict[int, np.ndarray]

    def has(self, position: int, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
        return find_values(self.hashes[position], _pair_hashes(queries, items)) >= 0

    def save(self, folder: Location) -> None:
        with writing(folder / _FILE) as local:
            save_file({str(position): pairs for position, pairs in self.hashes.items()}, local)

    @classmethod
    def load(cls, saved: SavedModel) -> "QueryPairs":
        if _FILE not in saved.manifest.checksums:
            return cls({})
        with reading(file := saved.files.verified(_FILE)):
            return cls({int(at): pairs for at, pairs in load_file(fetched(file)).items()})


def find_query_pairs(
    engine: Engine, data: TrainingData, earlier: SavedModel | None
) -> Handle[QueryPairs] | None:
    """The training rows' pairs, with an earlier run's. Only a query that is a feature has any."""
    profile, query = data.profile, data.profile.fields.query
    if not query or query.name not in profile.ids:
        return None
    largest = [f.position for f in profile.largest_ids if f.name != query.name][:_N_CANDIDATES]
    old = [QueryPairs.load(earlier)] if earlier else []
    if not (positions := list(old[0].hashes) if old else largest):
        return None

    def summarise(block: Block) -> list[QueryPairs]:
        queries, ids = block.queries[:, 0], block.hashes.T
        return [QueryPairs({at: np.unique(_pair_hashes(queries, ids[at])) for at in positions})]

    def merge(parts: Sequence[QueryPairs]) -> QueryPairs:
        joined = (np.concatenate([part.hashes[at] for part in (*old, *parts)]) for at in positions)
        return QueryPairs(dict(zip(positions, map(np.unique, joined), strict=True)))

    return engine.gather(data.train, summarise, merge)[0]


def _pair_hashes(queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    return value_hashes(mix(queries) ^ items)
