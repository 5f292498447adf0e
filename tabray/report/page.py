"""`report.html`: one file, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jinja2

from tabray.models.network.sizes import Sizing
from tabray.models.trees.boosting import TreeFit
from tabray.report import summary
from tabray.report.embedding_map import EmbeddingMap
from tabray.report.glossary import TERMS
from tabray.report.table_summary import TableSummary, signs
from tabray.scoring.diagnosis import FREQUENT
from tabray.scoring.metrics import error_name
from tabray.table.schema import Target
from tabray.training.history import Evaluation
from tabray.training.plan import size
from tabray.tuning.records import TrialRecord

# So that neither the page nor the time to draw it grows with the table.
MAX_DETAILED_TARGETS, _MAX_LISTED = 4, 200
_N_OPEN = 15  # rows of a table, before the rest are folded away


@dataclass(frozen=True)
class ReportData:
    """What the page shows beyond `result.json`."""

    data: str  # the table's name
    summary: TableSummary
    history: Sequence[Evaluation]
    epochs: float
    fits: Mapping[str, Sequence[TreeFit]]  # by model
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
    profile, columns = shown.summary.profile, _by_importance(result["columns"])
    error, found = f"validation {error_name(profile.labels)}", result["targets"]
    return TEMPLATES.get_template("report.html").render(
        title=shown.data,
        command="search" if trials else "update" if profile.n_updates else "fit",
        parts=["verdict", "search", "table", "models"],
        class_name=_class_name,
        colours=COLOURS,
        scale=model_charts.SCALE,
        frequent=FREQUENT,
        result=result,
        shown=shown,
        names=names,
        detailed=targets[:MAX_DETAILED_TARGETS],
        others=targets[MAX_DETAILED_TARGETS:],
        signs=signs(shown.summary),
        columns=columns,
        statistic=partial(_statistic, is_timed=profile.time is not None),
        terms=_terms(columns),
        error_name=error_name(profile.labels),
        trials=best_first(result["search"]) if "search" in result else [],
        time_chart=search_charts.time_chart(trials, best_trials, error),
        bytes_chart=search_charts.bytes_chart(trials, best_trials, error),
        estimate_chart=search_charts.estimate_chart(shown.front, result["embedding_bytes"]),
        learning_charts=model_charts.learning_charts(
            shown.history, shown.epochs, shown.fits, names, error
        ),
        calibration_charts=[
            (target, model_charts.calibration_chart(target, diagnosis["calibration"], names))
            for target in targets
            if (diagnosis := found[target.name]["diagnosis"])
        ],
        map_chart=embedding and model_charts.map_chart(embedding),
        colour_range=embedding and _scale_ends(model_charts.colour_range(embedding), targets[0]),
    )


def _by_importance(columns: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The columns that have an encoder, the most important to what is shipped first.

    No column matters to a constant, so then the network's figure is the one that is `drawn`.
    """
    is_constant = not any(column["shipped_importance"] for column in columns.values())
    key = "importance" if is_constant else "shipped_importance"
    rows = [
        {**column, "name": name, "drawn": column[key]}
        for name, column in columns.items()
        if "encoder" in column
    ]
    return sorted(rows, key=lambda row: (row["drawn"] is None, -(row["drawn"] or 0)))


def best_first(search: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Each family's best trial, then the other shipped ones, then the rest by their loss."""
    winners = {(family, numbers[0]) for family, numbers in search["best_trials"].items()}

    def rank(trial: Mapping[str, Any]) -> tuple[Any, ...]:
        is_winner, loss = (trial["family"], trial["number"]) in winners, trial["valid"]
        return not is_winner, not is_winner and not trial["weight"], loss is None, loss or 0

    return sorted(search["trials"], key=rank)


def _statistic(column: Mapping[str, Any], is_timed: bool) -> str:
    """A column's statistic, with the setting that matters to it."""
    if (name := column.get("statistic", "")) == "none":
        return "no statistic"
    if name == "ordered":
        count = column["permutations"]
        return "ordered by time" if is_timed else f"ordered, {count} permutation{'s' * (count > 1)}"
    return f"{name}, {column['folds']} folds" if name in ("kfold", "beta") else name


def _terms(columns: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """The meanings of the names in the table of columns."""
    used = {
        term
        for column in columns
        for term in (column["encoder"], column.get("statistic"), *column.get("aggregates", ()))
    }
    return {term: meaning for term, meaning in TERMS.items() if term in used}


def _scale_ends(ends: tuple[float, float], target: Target) -> list[str]:
    """The ends of a colour scale, with the digits that it takes to tell them apart."""
    for n_digits in range(2, 9):
        texts = [
            f"{100 * e:.{n_digits + 1}g}%" if target.classes else f"{e:,.{n_digits + 3}g}"
            for e in ends
        ]
        if texts[0] != texts[1]:
            break
    return texts


def _class_name(target: Target, index: int) -> str:
    return dict(target.spellings).get(target.classes[index], target.classes[index])


def _percent(share: float, decimals: int = 1) -> str:
    return f"{100 * share:+z.{decimals}f}%"


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tabray.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"bytes": size, "commas": "{:,}".format, "figure": format}
TEMPLATES.filters |= {"percent": _percent, "digits": summary.digits}
TEMPLATES.globals |= {"summary": summary, "max_listed": _MAX_LISTED, "n_open": _N_OPEN}
