"""The `report.html` of a run on a log."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabray.models.recommenders.family import Fitted
from tabray.report.log_summary import LogSummary
from tabray.report.page import TEMPLATES, best_first
from tabray.report.summary import NAMES
from tabray.scoring.metrics import error_title
from tabray.tuning.records import TrialRecord


def render_log_page(
    result: Mapping[str, Any],
    title: str,
    summary: LogSummary,
    network: Fitted,
    trials: Sequence[TrialRecord],
) -> str:
    from tabray.report import model_charts, search_charts
    from tabray.report.drawing import COLOURS

    name, search = error_title(result["targets"][summary.item]["metric"]), result.get("search")
    best = (
        {family: numbers[0] for family, numbers in search["best_trials"].items()} if search else {}
    )
    error, epochs = f"validation {name}", network.settings.training.epochs
    return TEMPLATES.get_template("report.html").render(
        title=title,
        command="search" if search else "update" if summary.profile.n_updates else "fit",
        parts=["verdict", "search", "log"],
        colours=COLOURS,
        result=result,
        names=NAMES,
        detailed=[{"name": summary.item}],
        others=[],
        is_timed=summary.profile.time is not None,
        error_name=name,
        trials=best_first(search) if search else [],
        time_chart=search_charts.time_chart(trials, best, error),
        bytes_chart=search_charts.bytes_chart(trials, best, error),
        estimate_chart=None,
        learning_charts=model_charts.learning_charts(network.history, epochs, {}, NAMES, error),
    )
