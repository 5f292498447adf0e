"""Writes a run's `result.json`, `best.yaml` and `report.html`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tabray.config.job import write_job
from tabray.engine.protocol import run_one
from tabray.models import EXTRA_BASELINES
from tabray.models.folder import ModelFolder
from tabray.pipeline.best_trials import SearchSummary
from tabray.pipeline.next_steps import next_step
from tabray.pipeline.run import RunContext
from tabray.pipeline.run_folder import REPORT_FILE, RESULT_FILE, SETTINGS_FILE
from tabray.pipeline.settings import ModelSettings
from tabray.pipeline.train import TrainedModels
from tabray.pipeline.verdict import TargetVerdict
from tabray.preprocess.encode import PreparedTable
from tabray.report.embedding_map import EmbeddingMap, map_largest_embedding
from tabray.report.page import ReportData, render_page
from tabray.report.result import TargetResult, result_document, search_entries
from tabray.storage import Location
from tabray.tuning.family_spaces import front_of

_AFTER_AN_UPDATE = "For a verdict, train afresh with `tabray fit` and higher caps."
_REFIT_NOTES = {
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


def write_results(
    run: RunContext,
    table: PreparedTable,
    settings: ModelSettings,
    models: TrainedModels,
    verdicts: Sequence[TargetVerdict],
    is_refitted: bool | None,
    search: SearchSummary | None = None,
    update: str | None = None,
) -> dict[str, Any]:
    """Returns the contents of `result.json`. `is_refitted` is None if no refit was tried."""
    job, work, network, search = run.job, run.folder.work, models.network, search or SearchSummary()
    summary = replace(table.summary, profile=ModelFolder(run.model.folder).profile)
    notes = [_UPDATE_NOTES[update]] if update else []
    notes += [] if is_refitted is None else [_REFIT_NOTES[is_refitted]]
    targets = {}
    for index, verdict in enumerate(verdicts):
        caps = {
            cap
            for name, trees in models.trees.items()
            for cap in trees.fits[index].caps
            if name not in EXTRA_BASELINES
        }
        remedy = partial(
            next_step,
            job,
            settings.of("catboost"),
            bool(search.trials),
            caps,
            summary.profile.n_rows,
        )
        leaks = summary.leaks.get(name := verdict.spec.target.name, [])
        more = [*network.notes, *summary.warnings, *leaks, *notes]
        targets[name] = _annotated(verdict, search.notes, more, None if update else remedy)

    tuned = {name: model.settings for name, model in models.by_family.items() if name != "network"}
    seconds = {
        name: run.cpu.seconds.get(name, 0) + search.cpu_seconds.get(name, 0)
        for name in models.by_family
    }
    result = result_document(summary, network.settings, network.importances, targets, seconds)
    devices = {"network": run.engine.device, "catboost": None} | dict.fromkeys(tuned, "cpu")
    result |= {"version": version("tabray"), "devices": devices, "refit": bool(is_refitted)}
    result |= search_entries(search.trials, tuned) if search.trials else {}
    result |= {"update": update} if update else {}
    best = replace(settings, baselines=settings.baselines | tuned).baseline_overrides
    write_job(work / SETTINGS_FILE, job, {**network.settings.as_overrides(), **best})
    text = json.dumps(result, indent=2, allow_nan=False) + "\n"
    (work / RESULT_FILE).write_bytes(text.encode())
    result = json.loads(text)
    if job.has_report:
        shown = ReportData(
            data=Path(job.paths.data or "").name,
            summary=summary,
            history=network.history,
            epochs=network.settings.training.epochs,
            fits={name: trees.fits for name, trees in models.trees.items()},
            diagnoses={v.spec.target.name: v.diagnosis for v in verdicts if v.diagnosis},
            embedding=run_one(run.engine, partial(_map_embedding, run.model.folder)),
            trials=search.trials,
            best_trials=search.best_trials,
            front=settings.size_front or front_of(search.trials),
        )
        # A file's name need not be valid Unicode.
        (work / REPORT_FILE).write_bytes(render_page(result, shown).encode(errors="replace"))
    return result


def _annotated(
    verdict: TargetVerdict,
    search_notes: Sequence[str],
    other_notes: Sequence[str],
    remedy: Callable[[], str] | None,
) -> TargetResult:
    """The result with all its notes. Without a `remedy` it is an update's, whose own come first."""
    result, caveats = verdict.result, verdict.result.caveats
    held_back = [reason for reasons in verdict.spec.held_back.values() for reason in reasons]
    if set(held_back) & set(caveats):
        caveats += (remedy() if remedy else _AFTER_AN_UPDATE,)
    notes = [*held_back, *search_notes, *result.notes] if remedy else [*result.notes, *held_back]
    return replace(result, notes=(*notes, *other_notes), caveats=caveats)


def _map_embedding(folder: Location) -> EmbeddingMap | None:
    return map_largest_embedding(ModelFolder(folder).network())
