"""Judges the trained models, and writes the results into the work folder."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tabray.features.profile import Profile
from tabray.models.catboost_fit import CatBoostFit
from tabray.models.catboost_model import CatBoostModel
from tabray.models.documents import write_document
from tabray.models.members import PROFILE_FILE
from tabray.models.network_model import NetworkModel
from tabray.models.saved import MODEL_FILE, Manifest
from tabray.report.embedding_map import EmbeddingMap, map_largest_embedding
from tabray.report.page import MAX_DETAILED_TARGETS, Evidence, render_page
from tabray.report.result import TargetResult, result_document, search_entries
from tabray.storage import Location, remove_tree
from tabray.workflows.engine import Engine, run_one
from tabray.workflows.job import Job, write_job
from tabray.workflows.judge import Judged, judge
from tabray.workflows.outcome import DEFAULT_CATBOOST, Outcome
from tabray.workflows.refit import REFIT_NOTE
from tabray.workflows.run_folder import REPORT_FILE, RESULT_FILE, SETTINGS_FILE, RunFolder
from tabray.workflows.survey import Survey

_HELD_BACK = {CatBoostModel.FOLDER: "CatBoost", DEFAULT_CATBOOST: "The default CatBoost"}


def finish(
    job: Job, survey: Survey, profile: Profile, outcome: Outcome, folder: RunFolder, engine: Engine
) -> dict[str, Any]:
    """`profile` is the survey's, with the combinations."""
    engine.say("Scoring the validation and test rows")
    findings, network, fits = survey.findings, outcome.network, _catboost_fits(outcome)
    write_document(folder.model / PROFILE_FILE, profile)
    members = [NetworkModel.FOLDER, *fits]
    judged = judge(
        folder.model, members, survey.rows, findings.targets, profile, engine, MAX_DETAILED_TARGETS
    )
    if outcome.default_catboost:
        remove_tree(folder.model / DEFAULT_CATBOOST)
    write_document(folder.model / MODEL_FILE, Manifest(tuple(one.answer for one in judged)))

    def remarks(one: Judged) -> list[str]:
        return findings.leaks.get(one.answer.target.name, []) + [REFIT_NOTE] * job.run.refit

    targets = {
        one.answer.target.name: _annotated(one.result, outcome, index, remarks(one))
        for index, one in enumerate(judged)
    }
    result = result_document(
        findings, profile, network.recipe, network.importances, targets, outcome.cpu_seconds
    )
    result["refit"] = job.run.refit
    tuned = outcome.catboost.settings if outcome.catboost else None
    if outcome.trials:
        result |= search_entries(outcome.trials, tuned)
    write_job(folder.work / SETTINGS_FILE, job, network.recipe, tuned or job.catboost)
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
        fits=fits,
        diagnoses={one.answer.target.name: one.diagnosis for one in judged if one.diagnosis},
        embedding=run_one(engine, partial(_map_embedding, folder.model, profile)),
        trials=outcome.trials,
        winners=outcome.winners,
        front=outcome.front,
    )
    # A file's name need not be valid Unicode.
    (folder.work / REPORT_FILE).write_bytes(render_page(result, evidence).encode(errors="replace"))
    return result


def _catboost_fits(outcome: Outcome) -> dict[str, list[CatBoostFit]]:
    trained = {DEFAULT_CATBOOST: outcome.default_catboost, CatBoostModel.FOLDER: outcome.catboost}
    return {model: own.fits for model, own in trained.items() if own}


def _annotated(
    result: TargetResult, outcome: Outcome, index: int, remarks: list[str]
) -> TargetResult:
    held_back = [
        f"{_HELD_BACK[model]} was held back: {limit}."
        for model, fits in reversed(_catboost_fits(outcome).items())
        for limit in fits[index].limits
    ]
    notes = (*held_back, *outcome.network.notes, *remarks)
    if before := outcome.before[index] if outcome.before else None:
        old, new = before.test[before.shipped], result.test[result.shipped]
        change = f"{old:#.5g} before the update, and {new:#.5g} after it"
        notes = (f"On the new test rows, the shipped model's {result.metric} is {change}.", *notes)
    return replace(result, notes=notes, before=before)


def _map_embedding(folder: Location, profile: Profile) -> EmbeddingMap | None:
    return map_largest_embedding(NetworkModel.load(folder / NetworkModel.FOLDER, profile))
