"""`--cv`: a whole fit for each fold, side by side if each fits a node, and one pooled verdict."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from tabray.config.job import Job
from tabray.engine.local import LocalEngine
from tabray.engine.protocol import CpuMeter, Engine, run_one
from tabray.features.rows import Handle, Held
from tabray.logs import logger
from tabray.models.writer import ModelWriter
from tabray.pipeline.pooling import FoldScores, pooled_verdict, time_span
from tabray.pipeline.results import Results
from tabray.pipeline.run import RunContext
from tabray.pipeline.run_folder import RunFolder
from tabray.pipeline.score import HeldOutScores
from tabray.preprocess.sources import Sources
from tabray.report.result import FoldResult
from tabray.storage import remove_tree
from tabray.table.split import Fold

Steps: TypeAlias = Callable[[RunContext], tuple[Results, HeldOutScores]]


@dataclass(frozen=True)
class _FinishedFold:
    results: Results
    scores: Sequence[Handle[FoldScores]]  # by target
    cpu_seconds: dict[str, float]


def cross_validate(run: RunContext, steps: Steps) -> Results:
    """The last fold's results and model, with the verdicts of all folds' test rows."""
    options, n_bytes = run.job.options, run.sources.working_bytes
    folds = [Fold(index, options.cv or 1) for index in range(options.cv or 1)]
    start = partial(_run_fold, steps, run.job, run.sources, run.folder)
    finished: Sequence[Handle[_FinishedFold]]
    if options.needs_processes or not run.engine.resources.with_room_for(n_bytes).cpus:
        finished = [Held(start(fold, run.engine)) for fold in folds]
    else:
        tasks = [partial(start, fold, LocalEngine()) for fold in folds]
        finished = run.engine.run_side_by_side(tasks, n_bytes)
    results, run.cpu.seconds = run_one(run.engine, partial(_pooled, finished))
    run.model.move_in(_folder_of(run.folder, folds[-1]).model)
    return results


def _folder_of(run: RunFolder, fold: Fold) -> RunFolder:
    """Among the checkpoints, so that a repeated command goes on with each fold's network."""
    return RunFolder(run.checkpoints / f"fold-{fold.index + 1}")


def _run_fold(
    steps: Steps, job: Job, sources: Sources, of_run: RunFolder, fold: Fold, engine: Engine
) -> _FinishedFold:
    folder = _folder_of(of_run, fold)
    folder.clear_leftovers()
    job, cpu = replace(job, fold=fold), CpuMeter(engine)
    with _prefixed(f"Fold {fold.index + 1} of {fold.count}: "):
        results, scores = steps(
            RunContext(job, sources, engine, folder, ModelWriter(folder.model), cpu)
        )
    tasks = [
        partial(FoldScores.of, scores, at, one.spec) for at, one in enumerate(results.verdicts)
    ]
    if not fold.is_last:
        remove_tree(folder.model)
    return _FinishedFold(results, engine.run(tasks), cpu.seconds)


def _pooled(handles: Sequence[Handle[_FinishedFold]]) -> tuple[Results, dict[str, float]]:
    """The pooled results, and each family's CPU time."""
    folds = [handle.get() for handle in handles]
    last = folds[-1].results
    verdicts = [
        pooled_verdict([fold.scores[index].get() for fold in folds], verdict)
        for index, verdict in enumerate(last.verdicts)
    ]
    seconds = {
        name: sum(fold.cpu_seconds[name] for fold in folds) for name in folds[-1].cpu_seconds
    }
    caps = [set().union(*(f.results.models.caps(at) for f in folds)) for at in range(len(verdicts))]
    return replace(last, verdicts=verdicts, folds=list(map(_described, folds)), caps=caps), seconds


def _described(fold: _FinishedFold) -> FoldResult:
    results = fold.results
    return FoldResult(
        rows=dict(zip(("train", "valid", "test"), results.summary.n_rows, strict=True)),
        test_times=time_span(fold.scores[0].get(), results.summary.profile),
        targets={v.spec.target.name: replace(v.result, diagnosis=None) for v in results.verdicts},
    )


@contextmanager
def _prefixed(prefix: str) -> Iterator[None]:
    """Puts the prefix before each message that is logged meanwhile."""

    def change(record: logging.LogRecord) -> bool:
        record.msg, record.args = prefix + record.getMessage().lstrip(), ()
        return True

    logger.addFilter(change)
    try:
        yield
    finally:
        logger.removeFilter(change)
