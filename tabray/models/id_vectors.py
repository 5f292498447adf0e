"""One column's embeddings, with the ids that they belong to."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import pyarrow as pa

from tabray.errors import InputError, suggestion
from tabray.models.recommenders.item_search import ItemSearch
from tabray.models.recommenders.saved import LogModels
from tabray.models.saved import SavedModel
from tabray.models.vocabulary import VOCABULARY_FILE, read_vocabulary
from tabray.retrieval.data import user_and_item
from tabray.retrieval.vectors import without_popularity
from tabray.table.ids import id_hashes

_BATCH_ROWS = 16_384
_Vectors = Callable[[slice], np.ndarray]


def id_vectors(saved: SavedModel, column: str) -> tuple[int, Iterator[pa.Table]]:
    """The number of ids, and at least one batch of `key` and `vector`."""
    ids, vectors_of = (_of_items if saved.manifest.lists else _of_column)(saved, column)

    def batches() -> Iterator[pa.Table]:
        for start in range(0, max(1, len(ids)), _BATCH_ROWS):
            rows = slice(start, start + _BATCH_ROWS)
            matrix = vectors_of(rows)
            vectors = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
            yield pa.table({"key": ids[rows], "vector": vectors})

    return len(ids), batches()


def _of_column(saved: SavedModel, column: str) -> tuple[pa.Array, _Vectors]:
    model, ids = saved.files.network(), saved.profile.fields.ids
    embedded = {
        field.name: position
        for position, field in enumerate(ids)
        if not field.aspect and model.config.encodings.ids[field.name].width(1)
    }
    _check_column(saved, column, embedded)
    runs = read_vocabulary(saved.files.verified(VOCABULARY_FILE))
    chunks = [texts for position, texts in runs if position == embedded[column]]
    texts = pa.chunked_array(chunks, pa.string()).combine_chunks()
    shown = ids[embedded[column]].column.typed(texts)
    return shown, lambda rows: model.embeddings(column, id_hashes(texts[rows]))


def _of_items(saved: SavedModel, column: str) -> tuple[pa.Array, _Vectors]:
    """The item tower's vectors."""
    _, item = user_and_item(saved.profile)
    _check_column(saved, column, [item])
    search = ItemSearch(LogModels(saved.files), "network")
    return search.ids, lambda rows: without_popularity(search.vectors[rows])


def _check_column(saved: SavedModel, column: str, embedded: Collection[str]) -> None:
    if column not in embedded:
        advice = suggestion(column, embedded) or f" It has: {', '.join(embedded) or 'none':.500}."
        raise InputError(f'{saved.run} has no embedding for a column "{column}".{advice}')
