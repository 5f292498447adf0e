"""Runs a trial of any family, and keeps its validation scores for the ensemble."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from tabray.engine.protocol import T
from tabray.features.block import Block
from tabray.models import FAMILIES
from tabray.models.family import SCORES_FILE, Report, TrialResult, TrialRunner, TrialSpec
from tabray.scoring.blend import fit_blend
from tabray.scoring.truth import JointTruth
from tabray.storage import Location, fetched, writing
from tabray.training.history import Evaluation
from tabray.training.job import TrainingData, TrainingJob
from tabray.training.loop import train
from tabray.training.workers import Workers

_FEWEST_ROWS = 2048
_MOST_ROWS, _MOST_CELLS = 1 << 15, 1 << 18  # the ensemble is chosen anew after each trial


class InThisProcess:
    """The trial runner of a trial that has one worker."""

    def __init__(self, threads: int) -> None:
        self.threads, self._started = threads, time.process_time()

    def train(self, job: TrainingJob, report: Callable[[Sequence[Evaluation]], None]) -> None:
        train(job, Workers.alone(), report)

    def call(self, task: Callable[[Report], T], report: Report) -> T:
        return task(report)

    def cpu_seconds(self) -> float:
        return time.process_time() - self._started


def run_trial(
    spec: TrialSpec, data: TrainingData, runner: TrialRunner, report: Report
) -> TrialResult:
    result = FAMILIES[spec.family].trial(spec, data, runner, report)
    if not (spec.keeps_scores and math.isfinite(result.loss)):
        return result
    costs = runner.call(partial(_save_scores, spec, data), report)
    return replace(result, measured=result.measured | costs)


def scored_rows(data: TrainingData) -> Block:
    """The validation rows on which every trial is scored."""
    n_outputs = sum(label.n_outputs for label in data.profile.labels)
    return data.valid.sample(min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // n_outputs)))


def load_scores(trial: Location) -> list[np.ndarray]:
    """The calibrated scores on those rows, for each target, of the trial in that folder."""
    arrays = load_file(fetched(trial / SCORES_FILE))
    return [arrays[str(target)] for target in range(len(arrays))]


def _save_scores(spec: TrialSpec, data: TrainingData, _: Report) -> dict[str, Any]:
    """Returns what the model would cost an ensemble."""
    model, n_bytes = FAMILIES[spec.family].load_trial(spec, data)
    block = scored_rows(data)
    # A few rows are repeated, or the fixed cost of a call would pass for theirs.
    timed = block[np.arange(max(len(block), _FEWEST_ROWS)) % len(block)]
    started = time.process_time()
    scores = [each[: len(block)] for each in model.scores(timed)]
    row_seconds = (time.process_time() - started) / len(timed)
    for target, (truth, rows) in JointTruth.of(block, data.profile.labels).by_target.items():
        calibration = fit_blend(truth, {"": scores[target][rows].astype(np.float64)})
        scores[target] = calibration.apply({"": scores[target]})
    with writing(spec.folder / SCORES_FILE) as local:
        save_file({str(at): np.ascontiguousarray(s, "f4") for at, s in enumerate(scores)}, local)
    return {"model_bytes": n_bytes, "row_seconds": row_seconds}
