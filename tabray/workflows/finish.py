"""Writes a judged run's results into the work folder."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tabray.models.catboost_fit import CatBoostSettings
from tabray.models.members import Members
from tabray.report.embedding_map import EmbeddingMap, map_largest_embedding
from tabray.report.findings import Findings
from tabray.report.page import Evidence, render_page
from tabray.report.result import TargetResult, result_document, search_entries
from tabray.report.summary import NAMES
from tabray.report.trials import was_searched
from tabray.storage import Location
from tabray.workflows.engine import Engine, run_one
from tabray.workflows.job import Job, write_job
from tabray.workflows.judge import Judged
from tabray.workflows.next_steps import next_step
from tabray.workflows.outcome import Outcome
from tabray.workflows.run_folder import REPORT_FILE, RESULT_FILE, SETTINGS_FILE, RunFolder

_AFTER_AN_UPDATE = "For a verdict, train afresh with `tabray fit` and higher caps."


def finish(
    job: Job,
    untuned: CatBoostSettings,
    findings: Findings,
    outcome: Outcome,
    judged: Sequence[Judged],
    folder: RunFolder,
    engine: Engine,
) -> dict[str, Any]:
    """`findings` have the profile of the rows that were trained on, with its combinations."""
    network = outcome.network
    targets = {
        one.answer.target.name: _annotated(one, index, job, findings, outcome)
        for index, one in enumerate(judged)
    }
    result = result_document(
        findings, network.recipe, network.importances, targets, outcome.cpu_seconds
    )
    devices = {"network": engine.device, "catboost": "cpu" if outcome.catboost else None}
    result |= {"version": version("tabray"), "devices": devices, "refit": outcome.is_refitted}
    tuned = outcome.catboost.settings if outcome.catboost else None
    if outcome.trials:
        result |= search_entries(outcome.trials, tuned)
    if outcome.update:
        result["update"] = outcome.update
    write_job(folder.work / SETTINGS_FILE, job, network.recipe, tuned or untuned)
    text = json.dumps(result, indent=2, allow_nan=False) + "\n"
    (folder.work / RESULT_FILE).write_bytes(text.encode())
    result = json.loads(text)
    if not job.has_report:
        return result

    evidence = Evidence(
        data=Path(job.paths.data or "").name,
        findings=findings,
        history=network.history,
        epochs=network.recipe.training.epochs,
        fits=outcome.fits,
        diagnoses={one.answer.target.name: one.diagnosis for one in judged if one.diagnosis},
        embedding=run_one(engine, partial(_map_embedding, folder.model)),
        trials=outcome.trials,
        winners=outcome.winners,
        front=outcome.front,
    )
    # A file's name need not be valid Unicode.
    (folder.work / REPORT_FILE).write_bytes(render_page(result, evidence).encode(errors="replace"))
    return result


def _annotated(
    judged: Judged, index: int, job: Job, findings: Findings, outcome: Outcome
) -> TargetResult:
    result, caveats = judged.result, judged.result.caveats
    held_back = [reason for own in judged.answer.held_back.values() for reason in own]
    if set(held_back) & set(caveats):
        caps = {cap for fits in outcome.fits.values() for cap in fits[index].caps}
        remedy = next_step(job, bool(outcome.trials), caps, findings.profile.n_rows)
        caveats += (_AFTER_AN_UPDATE if outcome.update else remedy,)
    unsearched = [NAMES[side] for side in outcome.winners if not was_searched(outcome.trials, side)]
    notes = [
        *(result.notes if outcome.update else ()),
        *held_back,
        *([_nothing_searched(unsearched)] if unsearched else ()),
        *(() if outcome.update else result.notes),
        *outcome.network.notes,
        *findings.warnings,
        *findings.leaks.get(judged.answer.target.name, []),
        *outcome.notes,
    ]
    return replace(result, notes=tuple(notes), caveats=caveats)


def _nothing_searched(sides: Sequence[str]) -> str:
    which = "" if len(sides) > 1 else f" for {'the ' * (sides[0] == 'network')}{sides[0]}"
    return (
        f"Nothing was searched{which}: only the defaults ran. To search, give the command again "
        "with --resume, and a larger --budget or more --trials."
    )


def _map_embedding(folder: Location) -> EmbeddingMap | None:
    return map_largest_embedding(Members(folder).network())
