"""Writes the `result.json`, `best.yaml` and `report.html` of a run on a log."""

from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

from tabray.formats.records import as_stored
from tabray.models import LOG_FAMILIES
from tabray.models.recommenders.family import Fitted
from tabray.pipeline.log.train import LogSettings
from tabray.pipeline.results import REFIT_NOTES, data_name, write_result_files
from tabray.pipeline.run import RunContext
from tabray.report.log_page import render_log_page
from tabray.report.log_summary import LogSummary
from tabray.report.result import FORMAT, TargetResult
from tabray.report.search_result import SearchSummary, search_entries
from tabray.retrieval.config import TowerConfig
from tabray.retrieval.data import items_of

_NOT_REFITTED = (
    "The saved models know only the training rows. To recommend from all of the log, and leave "
    "out all that a user has had, add --refit."
)
_MORE_TIME = "For a verdict, give it more time: a larger --budget, or its max_seconds with --set."


@dataclass(frozen=True)
class LogResults:
    """What the steps of a run on a log came to."""

    summary: LogSummary
    settings: LogSettings
    models: dict[str, Fitted]
    result: TargetResult
    is_refitted: bool
    search: SearchSummary = field(default_factory=SearchSummary)


def write_log_results(run: RunContext, results: LogResults) -> dict[str, Any]:
    """Writes the three files, and returns the contents of `result.json`."""
    spelled = (LOG_FAMILIES[n].as_overrides(model.settings) for n, model in results.models.items())
    overrides = {path: value for settings in spelled for path, value in settings.items()}
    network, trials = results.models["network"], results.search.trials
    return write_result_files(
        run,
        overrides,
        _document(run, results),
        lambda document: render_log_page(
            document, data_name(run.job), results.summary, network, trials
        ),
    )


def _document(run: RunContext, results: LogResults) -> dict[str, Any]:
    summary, models, search = results.summary, results.models, results.search
    config: TowerConfig = models["network"].settings
    seconds = {
        name: run.cpu.seconds.get(name, 0) + search.cpu_seconds.get(name, 0) for name in models
    }
    return {
        "format": FORMAT,
        "rows": dict(zip(("train", "valid", "test"), summary.n_rows, strict=True)),
        "users": summary.n_users,
        "items": items_of(summary.profile).n_rows,
        "columns": _columns(summary, config),
        "dropped": summary.dropped,
        "targets": {summary.item: as_stored(_with_notes(results))},
        "baselines": {name: vars(models[name].settings) for name in results.settings.baselines},
        "trials": 0,
        "embedding_bytes": config.embedding_bytes(summary.profile),
        "cpu_seconds": {name: round(value, 2) for name, value in seconds.items()},
        "version": version("tabray"),
        "devices": dict.fromkeys(models, "cpu") | {"network": run.engine.device},
        "refit": results.is_refitted,
        **(search_entries(search, {}) if search.trials else {}),
    }


def _columns(summary: LogSummary, config: TowerConfig) -> dict[str, dict[str, Any]]:
    columns, settings = {}, config.as_overrides()
    for column, role, side in summary.roles():
        encoder = settings.get(("columns", column.name, "encoder"))
        columns[column.name] = entry = {"role": role, "kind": column.kind, "encoder": encoder}
        if key := side.ids.get(column.name):
            ids = (config.encodings if side is summary.profile else config.items).ids
            entry |= {"cardinality": key.n_values, "dim": ids[column.name].width(key.n_values)}
    return columns


def _with_notes(results: LogResults) -> TargetResult:
    result, summary = results.result, results.summary
    held_back = [text for model in results.models.values() for text in model.limits]
    notes = [*result.notes, *held_back, *results.settings.left_out, *results.search.notes]
    if context := [f'"{column.name}"' for column, role, _ in summary.roles() if role == "context"]:
        notes.append(
            f"The network is given {', '.join(context):.500} as context. Pass --ignore for any "
            "that is not known before the item is."
        )
    notes += [*results.models["network"].notes, *summary.warnings]
    notes.append(REFIT_NOTES[True] if results.is_refitted else _NOT_REFITTED)
    caveats = result.caveats + (_MORE_TIME,) * bool(set(held_back) & set(result.caveats))
    return replace(result, notes=tuple(notes), caveats=caveats)
