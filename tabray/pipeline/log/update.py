"""The steps that only an update of a log has: its job, and what the earlier run scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tabray.config.job import Job
from tabray.models import LOG_BASELINES
from tabray.models.saved import ListSpec, SavedModel
from tabray.pipeline.log.score import ListScores
from tabray.pipeline.update import earlier_job
from tabray.report.result import Before, TargetResult
from tabray.report.summary import digits


def log_update_job(earlier: SavedModel, flags: Mapping[str, Any], sets: Sequence[str]) -> Job:
    """The earlier run's columns and its baselines' tuned settings, on new files."""
    job = earlier_job(earlier, flags, sets, ("towers", *LOG_BASELINES))
    has_baselines = job.options.baseline and "ials" in earlier.lists.models
    # Every column's kind is settled, and the new files need not have them all.
    table = job.table.about(lambda name: False)
    return replace(job, table=table, options=replace(job.options, baseline=has_baselines))


def compared_with_earlier(result: TargetResult, old: ListScores, spec: ListSpec) -> TargetResult:
    before, after = old.figures[spec.shipped], result.test[result.shipped]
    note = (
        f"On the new test rows, the shipped model's {result.metric} is {digits(before, 5)} before "
        f"the update, and {digits(after, 5)} after it."
    )
    return replace(
        result, before=Before(old.figures, spec.shipped, {}), notes=(note, *result.notes)
    )
