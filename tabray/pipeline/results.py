"""Writes a run's `result.json`, `best.yaml` and `report.html`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tabray.config.job import Job, write_job
from tabray.engine.protocol import run_one
from tabray.formats.records import as_stored
from tabray.models.folder import ModelFolder
from tabray.pipeline.importances import Importances
from tabray.pipeline.next_steps import next_step
from tabray.pipeline.run import RunContext
from tabray.pipeline.run_folder import REPORT_FILE, RESULT_FILE, SETTINGS_FILE
from tabray.pipeline.settings import ModelSettings
from tabray.pipeline.train import TrainedModels
from tabray.pipeline.verdict import TargetVerdict
from tabray.report.embedding_map import map_largest_embedding
from tabray.report.page import ReportData, render_page
from tabray.report.result import FoldResult, TargetResult, result_document
from tabray.report.search_result import SearchSummary, search_entries
from tabray.report.table_summary import TableSummary
from tabray.training.config import Overrides
from tabray.tuning.family_spaces import front_of

_AFTER_AN_UPDATE = "For a verdict, train afresh with `tabray fit` and higher caps."
REFIT_NOTES = {
    True: "The saved models were then trained again on all rows. These scores are from before.",
    False: "Training again on all rows gave a worse model, so the one scored here is saved.",
}
_UPDATE_NOTES = {
    "rejected": (
        "The update did worse on the validation rows, so the old model is saved as it was. Check "
        "the new rows, or train afresh with `tabray fit`."
    ),
    "ids": (
        "Each id has learned from its new rows. Fine-tuning the whole network is left out: it "
        "showed no gain beyond noise on the validation rows of known ids."
    ),
    "fine-tuned": "The whole network was fine-tuned.",
}


@dataclass(frozen=True)
class Results:
    """What the steps of a run came to."""

    summary: TableSummary
    settings: ModelSettings  # before any search
    models: TrainedModels
    verdicts: Sequence[TargetVerdict]
    importances: Importances
    is_refitted: bool | None  # None if no refit was tried
    update: str | None = None  # how much an update changed: a key of `_UPDATE_NOTES`
    search: SearchSummary = field(default_factory=SearchSummary)
    folds: Sequence[FoldResult] = ()
    caps: Sequence[set[str]] = ()  # by target, the settings that held CatBoost back in any fold


def write_results(run: RunContext, results: Results) -> dict[str, Any]:
    """Writes the three files, and returns the contents of `result.json`."""
    models = results.models
    best = replace(results.settings, baselines=results.settings.baselines | models.baselines)
    overrides = {**models.network.settings.as_overrides(), **best.baseline_overrides}
    return write_result_files(
        run,
        overrides,
        _document(run, results),
        lambda document: render_page(document, _report_data(run, results)),
    )


def write_result_files(
    run: RunContext,
    settings: Overrides,
    document: dict[str, Any],
    render: Callable[[dict[str, Any]], str],
) -> dict[str, Any]:
    """Writes the three files of any kind of run, and returns the document as JSON has it."""
    write_job((work := run.folder.work) / SETTINGS_FILE, run.job, settings)
    text = json.dumps(document, indent=2, allow_nan=False) + "\n"
    (work / RESULT_FILE).write_bytes(text.encode())
    document = json.loads(text)
    if run.job.has_report:
        page = render(document)
        (work / REPORT_FILE).write_bytes(page.encode(errors="replace"))  # a name may not be Unicode
    return document


def data_name(job: Job) -> str:
    return Path(data).name or data if (data := job.paths.data) else "a table in memory"


def _document(run: RunContext, results: Results) -> dict[str, Any]:
    models, search, network = results.models, results.search, results.models.network
    targets = {
        verdict.spec.target.name: _with_notes(run.job, results, index)
        for index, verdict in enumerate(results.verdicts)
    }
    seconds = {
        name: run.cpu.seconds.get(name, 0) + search.cpu_seconds.get(name, 0)
        for name in models.by_family
    }
    devices = {"network": run.engine.device, "catboost": None}
    return {
        **result_document(results.summary, network.settings, results.importances, targets, seconds),
        "version": version("tabray"),
        "devices": devices | dict.fromkeys(models.baselines, "cpu"),
        "refit": bool(results.is_refitted),
        **(search_entries(search, models.baselines) if search.trials else {}),
        **({"update": results.update} if results.update else {}),
        **({"folds": as_stored(results.folds)} if results.folds else {}),
    }


def _with_notes(job: Job, results: Results, index: int) -> TargetResult:
    """One target's result, with all its notes, and a remedy if training was cut short."""
    verdict, summary, update = results.verdicts[index], results.summary, results.update
    result, caveats = verdict.result, verdict.result.caveats
    held_back = [reason for reasons in verdict.spec.held_back.values() for reason in reasons]
    if set(held_back) & set(caveats):
        caveats += (_AFTER_AN_UPDATE if update else _remedy(job, results, index),)
    notes = [*held_back, *results.search.notes]
    notes = [*result.notes, *notes] if update else [*notes, *result.notes]
    notes += [*results.models.network.notes, *summary.warnings]
    notes += summary.leaks.get(verdict.spec.target.name, [])
    if update:
        notes.append(_UPDATE_NOTES[update])
    if results.is_refitted is not None:
        notes.append(REFIT_NOTES[results.is_refitted])
    return replace(result, notes=tuple(notes), caveats=caveats)


def _remedy(job: Job, results: Results, index: int) -> str:
    caps = results.caps[index] if results.folds else results.models.caps(index)
    is_search, n_rows = bool(results.search.trials), results.summary.profile.n_rows
    return next_step(job, results.settings.of("catboost"), is_search, caps, n_rows)


def _report_data(run: RunContext, results: Results) -> ReportData:
    network, search, folder = results.models.network, results.search, run.model.folder
    return ReportData(
        data=data_name(run.job),
        summary=results.summary,
        history=network.history,
        epochs=network.settings.training.epochs,
        fits={name: trees.fits for name, trees in results.models.trees.items()},
        embedding=run_one(run.engine, lambda: map_largest_embedding(ModelFolder(folder))),
        trials=search.trials,
        best_trials={name: numbers[0] for name, numbers in search.best_trials.items()},
        front=results.settings.size_front or front_of(search.trials),
    )
