"""`tabray embeddings`: one column's vectors, with the ids they belong to."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.cluster.session import refuse_if_temporary
from tabray.errors import InputError, suggestion
from tabray.logs import logger
from tabray.models.recommenders.item_search import ItemSearch
from tabray.models.recommenders.saved import LogModels
from tabray.models.saved import SavedModel
from tabray.models.vocabulary import VOCABULARY_FILE, read_vocabulary
from tabray.retrieval.data import user_and_item
from tabray.retrieval.vectors import without_popularity
from tabray.storage import locate
from tabray.table.ids import id_hashes
from tabray.table.output import check_output, is_csv, write_table

_BATCH_ROWS = 16_384
_Vectors = Callable[[slice], np.ndarray]


def export_embeddings(
    run: str, column: str, out: str, overwrite: bool = False, escape_formulas: bool = True
) -> int:
    """Writes the column's ids and vectors to `out`, and returns how many there are."""
    path = locate(out)
    refuse_if_temporary(path)
    check_output(path, overwrite)
    saved = SavedModel(run)
    ids, vectors_of = (
        _of_items(saved, column) if saved.manifest.lists else _of_column(saved, column)
    )

    def batches() -> Iterator[pa.Table]:
        for start in range(0, max(1, len(ids)), _BATCH_ROWS):
            rows = slice(start, start + _BATCH_ROWS)
            matrix = vectors_of(rows)
            vectors = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
            vectors = _as_json(vectors) if is_csv(path) else vectors
            yield pa.table({"key": ids[rows], "vector": vectors})

    write_table(batches(), path, overwrite, escape_formulas)
    logger.info(f"Wrote {len(ids):,} vectors to {out}")
    return len(ids)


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


def _as_json(vectors: pa.Array) -> pa.Array:
    numbers = pc.binary_join(vectors.cast(pa.list_(pa.string())), ",")
    return pc.binary_join_element_wise("[", numbers, "]", "")
