"""`tabray predict`: streams a table through a saved model, on Ray Data if there is a cluster."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from time import monotonic

import pyarrow as pa

from tabray.cluster.errors import plain_input_errors
from tabray.cluster.session import is_in_cluster, ray_session, refuse_if_temporary
from tabray.config.prediction import Prediction
from tabray.logs import logger
from tabray.machine.hardware import Hardware, using
from tabray.models.predictor import Predictor
from tabray.models.saved import SavedModel
from tabray.storage import locate
from tabray.table.output import check_output, write_table
from tabray.table.source import Table

_SECONDS_BETWEEN_REPORTS = 10


def predict(wanted: Prediction) -> None:
    on_a_cluster = wanted.engine != "local" and is_in_cluster()
    with using(Hardware(wanted.threads, wanted.device), on_a_cluster), ExitStack() as stack:
        refuse_if_temporary(out := locate(wanted.out))
        check_output(out, wanted.overwrite)
        predictor = _predictor(wanted)
        table = predictor.open(wanted.data)
        if (on_a_cluster or wanted.engine == "ray") and table.pieces:
            logger.info("Predicting on Ray Data")
            stack.enter_context(ray_session())
            from tabray.cluster.engine import connect

            engine = stack.enter_context(connect(out.parent))
            stack.enter_context(plain_input_errors())
            if "://" not in wanted.run:  # a task has another working directory
                wanted = replace(wanted, run=str(locate(wanted.run)))
            parts = [replace(table, pieces=(piece,)) for piece in table.pieces]
            batches = engine.stream([partial(_predict_part, wanted, part) for part in parts])
        else:
            batches = predictor.stream(table)
        write_table(_counted(batches), out, wanted.overwrite, wanted.escape_formulas)
        logger.info(f"Wrote {wanted.out}")


def _predictor(wanted: Prediction) -> Predictor:
    saved, warn = SavedModel(wanted.run), logger.warning
    return Predictor(saved, wanted.model, wanted.keep, warn, wanted.csv, wanted.threshold)


def _predict_part(wanted: Prediction, part: Table) -> Iterator[pa.Table]:
    """Predicts one piece in a Ray task, which maps the model's files itself."""
    return _predictor(wanted).stream(part)


def _counted(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    n_rows, reported = 0, monotonic()
    for batch in batches:
        yield batch
        n_rows += len(batch)
        if monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            logger.info(f"  {n_rows:,} rows")
            reported = monotonic()
    logger.info(f"Predicted {n_rows:,} rows")
