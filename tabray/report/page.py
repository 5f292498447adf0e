"""`report.html`: one file, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from tabray.models.network.sizes import Sizing
from tabray.models.trees.boosting import TreeFit
from tabray.report import summary
from tabray.report.embedding_map import EmbeddingMap
from tabray.report.table_summary import TableSummary, signs
from tabray.scoring.diagnosis import FREQUENT, Diagnosis
from tabray.table.schema import Target
from tabray.training.history import Evaluation
from tabray.training.plan import size
from tabray.tuning.records import TrialRecord

# So that neither the page nor the time to draw it grows with the table.
MAX_DETAILED_TARGETS, _MAX_LISTED = 4, 200


@dataclass(frozen=True)
class ReportData:
    """What the page shows beyond `result.json`."""

    data: str  # the table's name
    summary: TableSummary
    history: Sequence[Evaluation]
    epochs: float
    fits: Mapping[str, Sequence[TreeFit]]  # by model
    diagnoses: Mapping[str, Diagnosis]  # by target
    embedding: EmbeddingMap | None
    trials: Sequence[TrialRecord]
    best_trials: Mapping[str, int]
    front: Sequence[Sizing]


def render_page(result: Mapping[str, Any], shown: ReportData) -> str:
    # Not before it is needed: matplotlib would hold up the start of every run.
    from tabray.report import model_charts, search_charts
    from tabray.report.drawing import COLOURS

    targets, embedding = shown.summary.targets, shown.embedding
    names = summary.model_names(result["targets"][targets[0].name])
    trials, best_trials = shown.trials, shown.best_trials
    return _TEMPLATES.get_template("report.html").render(
        summary=summary,
        class_name=_class_name,
        colours=COLOURS,
        scale=model_charts.SCALE,
        frequent=FREQUENT,
        max_listed=_MAX_LISTED,
        result=result,
        shown=shown,
        names=names,
        detailed=targets[:MAX_DETAILED_TARGETS],
        others=targets[MAX_DETAILED_TARGETS:],
        signs=signs(shown.summary),
        columns=_by_importance(result["columns"]),
        time_chart=search_charts.time_chart(trials, best_trials),
        bytes_chart=search_charts.bytes_chart(trials, best_trials),
        estimate_chart=search_charts.estimate_chart(shown.front, result["embedding_bytes"]),
        learning_charts=model_charts.learning_charts(
            shown.history, shown.epochs, shown.fits, names
        ),
        calibration_charts=[
            (target, model_charts.calibration_chart(target.task, diagnosis.calibration, names))
            for target in targets
            if (diagnosis := shown.diagnoses.get(target.name))
        ],
        map_chart=embedding and model_charts.map_chart(embedding),
        colour_range=embedding and model_charts.colour_range(embedding),
    )


def _by_importance(columns: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The columns that have an encoder, the most important first."""
    rows = [{**column, "name": name} for name, column in columns.items() if "encoder" in column]
    return sorted(rows, key=lambda row: (row["importance"] is None, -(row["importance"] or 0)))


def _class_name(target: Target, index: int) -> str:
    return dict(target.spellings).get(target.classes[index], target.classes[index])


def _percent(share: float) -> str:
    return f"{round(100 * share, 1) + 0.0:+.1f}%"  # adding zero turns -0.0 into 0.0


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tabray.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"bytes": size, "commas": "{:,}".format, "figure": format}
_TEMPLATES.filters["percent"] = _percent
