"""Trains one model of each family on a log, and again on all of it for --refit."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tabray.config.overrides import check_against_kind
from tabray.engine.protocol import run_one
from tabray.logs import logger
from tabray.models import LOG_BASELINES, LOG_FAMILIES
from tabray.models.family import FitTask
from tabray.models.network.family import plan_training
from tabray.models.recommenders.family import Fitted
from tabray.models.recommenders.network import continued_config, write_grown
from tabray.models.recommenders.saved import LogModels, save_log
from tabray.models.saved import ListSpec, Manifest
from tabray.models.writer import ModelWriter
from tabray.pipeline.run import RunContext
from tabray.preprocess.log import PreparedLog, prepare_whole_log
from tabray.preprocess.log_columns import ParsedLog
from tabray.report.log_summary import describe_log
from tabray.training.job import Limit


@dataclass(frozen=True)
class LogSettings:
    """The settings of each family that is trained, and why any other is not."""

    by_family: dict[str, Any]
    left_out: tuple[str, ...]

    @property
    def baselines(self) -> list[str]:
        return [name for name in self.by_family if name in LOG_BASELINES]


def resolve_log_settings(
    run: RunContext, log: PreparedLog, earlier: LogModels | None = None
) -> LogSettings:
    """Each family's defaults for this log, with the user's overrides. Refuses unsuitable ones."""
    job, data, settings, left_out = run.job, log.data, {}, []
    logger.info(describe_log(log.summary))
    for path, value in job.overrides.items():
        for side in (data.profile, data.items):
            check_against_kind(path, value, side)
    for name in LOG_FAMILIES if job.options.baseline else ("popularity", "network"):
        chosen = LOG_FAMILIES[name].settings(data.profile, job.overrides)
        if reason := LOG_FAMILIES[name].why_not(data.profile, chosen):
            left_out.append(reason)
        else:
            settings[name] = chosen
    if earlier:
        settings["network"] = continued_config(earlier, data.profile).with_overrides(job.overrides)
    workers = job.options.worker_options
    plan_training(settings["network"], data.profile, data.id_stats, workers, run.engine)
    return LogSettings(settings, tuple(left_out))


def save_shared_files(run: RunContext, log: PreparedLog) -> None:
    """Saves how the log is read, its catalogue and its histories."""
    model, data = run.model, log.data
    run_one(run.engine, lambda: model.write_encoders(data.profile))
    run_one(run.engine, partial(save_log, model.folder, data))


def train_log_models(
    run: RunContext,
    log: PreparedLog,
    settings: LogSettings,
    names: Iterable[str],
    earlier: LogModels | None = None,
    limit: Limit = Limit(),  # noqa: B008 (it is frozen)
) -> dict[str, Fitted]:
    """Trains and saves those families. In an update, the network goes on from the `earlier` one."""
    run.cpu.charge("network")  # which bears all of the preprocessing
    models = {}
    for name in names:
        task = _task(run, log, name, settings.by_family[name], earlier)
        models[name] = LOG_FAMILIES[name].fit(replace(task, limit=limit), settings.by_family[name])
        run.cpu.charge(name)
    return models


def save_choice(run: RunContext, spec: ListSpec, is_refitted: bool = False) -> None:
    """Completes the saved model."""
    run_one(run.engine, partial(run.model.write_manifest, Manifest((), is_refitted, lists=spec)))


def refit_on_whole_log(
    run: RunContext,
    parsed: ParsedLog,
    models: dict[str, Fitted],
    spec: ListSpec,
    earlier: LogModels | None = None,
) -> None:
    """Trains each model again on every row, as the validation rows chose."""
    logger.info("Training again on all rows, so no validation rows are left to score")
    log = prepare_whole_log(run, parsed, earlier)
    again = replace(run, model=ModelWriter(run.folder.work / "refit"))
    save_shared_files(again, log)
    for name in spec.models:
        task = _task(again, log, name, models[name].settings, earlier)
        task = replace(task, checkpoints=run.folder.checkpoints / "refit")
        LOG_FAMILIES[name].refit(task, models[name])
    save_choice(again, spec, is_refitted=True)
    run.model.move_in(again.model.folder)


def _task(
    run: RunContext, log: PreparedLog, name: str, settings: Any, earlier: LogModels | None
) -> FitTask:
    task, profile = run.task(log, name), log.data.profile
    if not earlier or name != "network":
        return task
    start = task.scratch / f"grown-{log.identity}"
    run_one(run.engine, partial(write_grown, earlier, settings, profile, start))
    return replace(task, start=start)
