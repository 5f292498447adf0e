"""`report.html`: one file, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2

from tabray.models.catboost_fit import CatBoostFit
from tabray.report import model_charts, search_charts, summary
from tabray.report.drawing import COLOURS
from tabray.report.embedding_map import EmbeddingMap
from tabray.report.findings import Findings, signs
from tabray.scoring.diagnosis import FREQUENT, Diagnosis
from tabray.table.schema import Target
from tabray.training.history import Evaluation
from tabray.training.plan import size
from tabray.tuning.records import Record
from tabray.tuning.sizes import Cut

# So that neither the page nor the time to draw it grows with the table.
MAX_DETAILED_TARGETS, _MAX_LISTED = 4, 200


@dataclass(frozen=True)
class Evidence:
    """What the page shows beyond `result.json`."""

    data: str  # the table's name
    findings: Findings
    history: Sequence[Evaluation]
    epochs: float
    fits: Mapping[str, Sequence[CatBoostFit]]  # by model
    diagnoses: Mapping[str, Diagnosis]  # by target
    embedding: EmbeddingMap | None
    trials: Sequence[Record]
    winners: Mapping[str, int]
    front: Sequence[Cut]


def render_page(result: Mapping[str, Any], evidence: Evidence) -> str:
    targets, embedding = evidence.findings.targets, evidence.embedding
    names = summary.model_names(result["targets"][targets[0].name])
    trials, winners = evidence.trials, evidence.winners
    return _template().render(
        result=result,
        evidence=evidence,
        names=names,
        detailed=targets[:MAX_DETAILED_TARGETS],
        others=targets[MAX_DETAILED_TARGETS:],
        signs=signs(evidence.findings),
        columns=_by_importance(result["columns"]),
        time_chart=search_charts.time_chart(trials, winners),
        bytes_chart=search_charts.bytes_chart(trials, winners),
        estimate_chart=search_charts.estimate_chart(evidence.front, result["embedding_bytes"]),
        learning_charts=model_charts.learning_charts(
            evidence.history, evidence.epochs, evidence.fits, names
        ),
        calibration_charts=[
            (target, model_charts.calibration_chart(target.task, diagnosis.calibration, names))
            for target in targets
            if (diagnosis := evidence.diagnoses.get(target.name))
        ],
        map_chart=embedding and model_charts.map_chart(embedding),
        colour_range=embedding and model_charts.colour_range(embedding),
    )


def _by_importance(columns: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A timestamp has no encoder of its own: the fields that it gave stand for it."""
    rows = [{**column, "name": name} for name, column in columns.items() if "encoder" in column]
    return sorted(rows, key=lambda row: (row["importance"] is None, -(row["importance"] or 0)))


def _class_name(target: Target, index: int) -> str:
    return dict(target.spellings).get(target.classes[index], target.classes[index])


def _percent(share: float) -> str:
    return f"{round(100 * share, 1) + 0.0:+.1f}%"  # adding zero turns -0.0 into 0.0


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tabray.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "bytes": size,
        "commas": "{:,}".format,
        "figure": format,
        "percent": _percent,
    }
    environment.globals |= {
        "summary": summary,
        "class_name": _class_name,
        "colours": COLOURS,
        "scale": model_charts.SCALE,
        "frequent": FREQUENT,
        "max_listed": _MAX_LISTED,
    }
    return environment.get_template("report.html")
