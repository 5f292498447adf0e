"""`tabray predict`: streams a table through a saved model, on Ray Data if there is a cluster."""

from collections.abc import Callable
from functools import partial

from tabray.cluster.predicting import joins_a_cluster, predicting_engine
from tabray.cluster.session import refuse_if_temporary
from tabray.config.prediction import Prediction
from tabray.logs import logger
from tabray.machine.hardware import using
from tabray.models.piecewise import Make, PiecewisePredictor
from tabray.models.predictor import Predictor
from tabray.models.saved import SavedModel
from tabray.storage import locate
from tabray.table.output import check_output, write_table
from tabray.table.output_folder import OutputFolder, names_a_folder


def predict(wanted: Prediction) -> None:
    options = {key: getattr(wanted, key) for key in ("model", "keep", "csv", "threshold")}
    write_outputs(wanted, lambda saved: partial(Predictor, **options))


def write_outputs(wanted: Prediction, maker: Callable[[SavedModel], Make]) -> None:
    """Writes what a saved model gives for each piece of the table."""
    with using(wanted.hardware, joins_a_cluster(wanted.engine)):
        refuse_if_temporary(out := locate(wanted.out))
        folder = None
        if names_a_folder(wanted.out):
            folder = OutputFolder(out, wanted.overwrite, wanted.escape_formulas)
        else:
            check_output(out, wanted.overwrite, ", or in / for a folder of shards")
        saved = SavedModel(wanted.run)
        predictor = PiecewisePredictor(saved, maker(saved), logger.warning)
        table = predictor.open(wanted.data)
        with predicting_engine(wanted.engine if table.pieces else "local", "Predicting") as engine:
            if folder:
                predictor.write(table, engine, folder)
            else:
                batches = predictor.stream(table, engine)
                write_table(batches, out, wanted.overwrite, wanted.escape_formulas)
        logger.info(f"Wrote {wanted.out}")
