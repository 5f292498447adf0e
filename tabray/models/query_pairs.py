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
    """The hashes of the pairs of a query and the id column that has most of them: the item."""

    position: int  # of the item among the ids
    hashes: np.ndarray  # ascending

    def has(self, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
        return find_values(self.hashes, _pair_hashes(queries, items)) >= 0

    def save(self, folder: Location) -> None:
        with writing(folder / _FILE) as local:
            save_file({str(self.position): self.hashes}, local)

    @classmethod
    def load(cls, saved: SavedModel) -> "QueryPairs | None":
        if _FILE not in saved.manifest.checksums:
            return None
        with reading(file := saved.files.verified(_FILE)):
            ((position, hashes),) = load_file(fetched(file)).items()
            return cls(int(position), hashes)


def find_query_pairs(
    engine: Engine, data: TrainingData, earlier: SavedModel | None
) -> Handle[QueryPairs] | None:
    """The training rows' pairs, with an earlier run's. Only a query that is a feature has any."""
    profile, query = data.profile, data.profile.fields.query
    if not query or query.name not in profile.ids:
        return None
    positions = [f.position for f in profile.largest_ids if f.name != query.name][:_N_CANDIDATES]
    if old := earlier and QueryPairs.load(earlier):
        positions = [old.position]
    if not positions:
        return None

    def summarise(block: Block) -> list[dict[int, np.ndarray]]:
        queries = block.queries[:, 0]
        return [{at: np.unique(_pair_hashes(queries, block.hashes[:, at])) for at in positions}]

    def merge(parts: Sequence[dict[int, np.ndarray]]) -> dict[int, np.ndarray]:
        return {at: np.unique(np.concatenate([part[at] for part in parts])) for at in positions}

    def choose() -> QueryPairs:
        found = gathered.get()
        if old:
            return QueryPairs(old.position, np.union1d(old.hashes, found[old.position]))
        return QueryPairs(*max(found.items(), key=lambda each: len(each[1])))

    (gathered,) = engine.gather(data.train, summarise, merge)
    return engine.run([choose])[0]


def _pair_hashes(queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    return value_hashes(mix(queries) ^ items)
