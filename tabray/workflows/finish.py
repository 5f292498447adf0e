"""Judges the trained models, and writes the results into the work folder."""

import json
from dataclasses import replace
from typing import Any

from tabray.features.profile import Profile
from tabray.models.documents import write_document
from tabray.models.members import PROFILE_FILE
from tabray.models.model import MODEL_FILE, Manifest
from tabray.report.result import result_document
from tabray.workflows.engine import Engine
from tabray.workflows.job import Job, write_job
from tabray.workflows.judge import judge
from tabray.workflows.outcome import Outcome
from tabray.workflows.run_folder import RESULT_FILE, SETTINGS_FILE, RunFolder
from tabray.workflows.survey import Survey


def finish(
    job: Job, survey: Survey, profile: Profile, outcome: Outcome, folder: RunFolder, engine: Engine
) -> dict[str, Any]:
    """`profile` is the survey's, with the combinations."""
    engine.say("Scoring the validation and test rows")
    findings, recipe = survey.findings, outcome.network.recipe
    write_document(folder.model / PROFILE_FILE, profile)
    members = ["network", "catboost"] if outcome.catboost else ["network"]
    judged = judge(folder.model, members, survey.rows, findings.targets, profile.labels, engine)
    write_document(folder.model / MODEL_FILE, Manifest(tuple(answer for answer, _ in judged)))
    targets = {
        answer.target.name: replace(result, notes=_notes(outcome, index))
        for index, (answer, result) in enumerate(judged)
    }
    n_trials = sum(trial.side == "network" for trial in outcome.trials)
    result = result_document(findings, profile, recipe, targets, n_trials, outcome.cpu_seconds)
    trees = outcome.catboost.settings if outcome.catboost else job.catboost
    write_job(folder.work / SETTINGS_FILE, job, recipe, trees)
    (folder.work / RESULT_FILE).write_text(json.dumps(result, indent=2, allow_nan=False) + "\n")
    return result


def _notes(outcome: Outcome, index: int) -> tuple[str, ...]:
    limits = outcome.catboost.fits[index].limits if outcome.catboost else []
    return (*(f"CatBoost was held back: {limit}." for limit in limits), *outcome.network.notes)
