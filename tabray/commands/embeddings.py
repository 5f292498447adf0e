"""`tabray embeddings`: one column's vectors, with the ids they belong to."""

import pyarrow as pa
import pyarrow.compute as pc

from tabray.cluster.session import refuse_if_temporary
from tabray.logs import logger
from tabray.models.id_vectors import id_vectors
from tabray.models.saved import SavedModel
from tabray.storage import locate
from tabray.table.output import check_output, is_csv, write_table


def export_embeddings(
    run: str, column: str, out: str, overwrite: bool = False, escape_formulas: bool = True
) -> int:
    """Writes the column's ids and vectors to `out`, and returns how many there are."""
    path = locate(out)
    refuse_if_temporary(path)
    check_output(path, overwrite)
    n_ids, batches = id_vectors(SavedModel(run), column)
    write_table(
        map(_as_json, batches) if is_csv(path) else batches, path, overwrite, escape_formulas
    )
    logger.info(f"Wrote {n_ids:,} vectors to {out}")
    return n_ids


def _as_json(batch: pa.Table) -> pa.Table:
    numbers = pc.binary_join(batch["vector"].cast(pa.list_(pa.string())), ",")
    return batch.set_column(1, "vector", pc.binary_join_element_wise("[", numbers, "]", ""))
