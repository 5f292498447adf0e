"""The command to run next: for a verdict, for more trials, or to predict."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import fields, replace
from typing import Any

from tabray.config.job import SEARCH_ONLY, Job
from tabray.models.trees.boosting import TreeSettings
from tabray.storage import locate

_GROWTH = 4  # of whatever was too little
_LEAST_BUDGET, _LEAST_TREES, _LEAST_SECONDS = 600, 5000, 3600


def next_step(
    job: Job, trees: TreeSettings, is_search: bool, caps: Collection[str], n_rows: int
) -> str:
    """Advice to raise the `caps` that held CatBoost back. A budget shows as `max_seconds`."""
    raised: dict[str, Any] = {}
    if "max_trees" in caps:
        raised["max_trees"] = min(10**6, max(_LEAST_TREES, _GROWTH * trees.max_trees))
    if "max_seconds" in caps and trees.max_seconds is not None:
        raised["max_seconds"] = round(max(_LEAST_SECONDS, _GROWTH * trees.max_seconds))
    if "max_rows" in caps:
        raised["max_rows"] = n_rows
    if "max_classes" in caps:
        raised["max_classes"] = 1000
    overrides = dict(job.overrides)
    overrides.update((("catboost", key), value) for key, value in raised.items())
    budget = job.options.budget and round(max(_LEAST_BUDGET, _GROWTH * job.options.budget))
    # Trials are resumed only under the settings that they ran with.
    resumes = is_search and not raised
    options = replace(job.options, budget=budget, resume=resumes)
    if job.in_memory:  # which no command can name
        changes = [f"catboost.{key}={value}" for key, value in raised.items()]
        changes += [f"budget={budget}"] * bool(is_search and budget) + ["resume=True"] * resumes
        return f"For a verdict, run it again with {', '.join(changes) or 'higher caps'}."
    paths = job.paths if resumes else replace(job.paths, out=_beside(job.paths.out or ""))
    command = _command_line(
        replace(job, paths=paths, options=options, overrides=overrides), is_search
    )
    return f"For a verdict, run: {command}"


def resuming_step(job: Job, n_trials: int) -> str:
    """Advice to search for as long again. A budget is for one command, and trials for all."""
    options = job.options
    trials = 2 * n_trials if options.trials or not options.budget else None
    if job.in_memory:
        more = f" and trials={trials}" if trials else ""
        return f"To search further, run it again with resume=True{more}."
    again = replace(job, options=replace(options, trials=trials, resume=True))
    return f"To search further, run: {_command_line(again, is_search=True)}"


def predicting_step(job: Job) -> str:
    verb, rows, out = ("predict", "rows", "predictions.csv")
    if job.table.is_log:
        verb, rows, out = ("recommend", "users", "lists.csv")
    if job.in_memory:
        return f"To {verb}, call tabray.load(run.path).{verb}({rows})."
    table = "USERS" if job.table.is_log else "DATA"
    return (
        f"To {verb}, run: {shlex.join(['tabray', verb, job.paths.out or '', table, '--out', out])}"
    )


def _beside(out: str) -> str:
    folder = locate(out)
    is_plain = out.endswith(folder.name)
    return f"{out}-2" if is_plain else str(folder.parent / f"{folder.name}-2")


def _command_line(job: Job, is_search: bool) -> str:
    paths = job.paths
    words = ["tabray", "search" if is_search else "fit", paths.data or ""]
    for options in (job.table, job.csv, replace(paths, data=None), job.options):
        for field in fields(options):
            value = getattr(options, field.name)
            if value != field.default and (is_search or field.name not in SEARCH_ONLY):
                words += _flag(field.name, value)
    for path, value in job.overrides.items():
        words += ["--set", f"{'.'.join(path)}={value}"]
    return shlex.join(words)


def _flag(name: str, value: Any) -> Iterator[str]:
    flag = name.replace("_", "-")
    if name == "max_ids":
        yield from ("--set", f"{name}={value}")
    elif isinstance(value, bool):
        yield f"--{flag}" if value else f"--no-{flag}"
    elif name in ("names", "quantiles"):
        yield from (f"--{flag}", ",".join(map(str, value)))
    else:
        for one in value if isinstance(value, tuple) else [value]:
            yield from (f"--{flag}", str(one))
