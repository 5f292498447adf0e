"""The commands as functions. An argument that is None is like a flag that is not given.

Commands are imported late, so that `tabray.load` need not wait for them.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tabray.api.jobs import as_table, job_of, keywords, run_command, showing_progress, update_flags
from tabray.api.loaded import LoadedModel, folder_of
from tabray.api.results import ColumnProfile, Run, Scores
from tabray.config.job import Job
from tabray.config.prediction import EngineChoice, Prediction, validated_flags
from tabray.errors import InputError
from tabray.machine.hardware import Device
from tabray.models.own_outputs import own_output
from tabray.storage import locate
from tabray.table.source import Data
from tabray.training.plan import Placement

if TYPE_CHECKING:
    from optuna.pruners import BasePruner
    from optuna.samplers import BaseSampler

Address: TypeAlias = str | Path
Names: TypeAlias = str | Sequence[str]
When: TypeAlias = str | float | date
Settings: TypeAlias = Mapping[str, Any] | Names


def profile(
    data: Data | None = None,
    *,
    target: Names | None = None,
    query: str | None = None,
    time: str | None = None,
    group: str | None = None,
    weight: str | None = None,
    loss: str | None = None,
    quantiles: Sequence[float] | None = None,
    tweedie_power: float | None = None,
    exposure: str | None = None,
    metric: str | None = None,
    task: Names | None = None,
    categorical: Names | None = None,
    numeric: Names | None = None,
    text: Names | None = None,
    image: Names | None = None,
    history: Names | None = None,
    vector: Names | None = None,
    ignore: Names | None = None,
    text_model: Address | None = None,
    image_model: Address | None = None,
    config: Address | None = None,
    user: str | None = None,
    item: str | None = None,
    items: Data | None = None,
    valid: Data | None = None,
    test: Data | None = None,
    valid_from: When | None = None,
    test_from: When | None = None,
    set: Settings | None = None,
    seed: int | None = None,
    engine: EngineChoice | None = None,
    threads: int | None = None,
    device: Device | None = None,
    nodes: Names | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    null: Names | None = None,
    skip_rows: int | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> ColumnProfile:
    """Show each column's kind, and the signs that favour a network. Trains nothing.

    The arguments are those of `fit`.
    """
    options = keywords(locals())
    from tabray.commands.profile import profile

    with showing_progress(quiet):
        return ColumnProfile(profile(job_of(data, options)))


def fit(
    data: Data | None = None,
    *,
    target: Names | None = None,
    query: str | None = None,
    time: str | None = None,
    group: str | None = None,
    weight: str | None = None,
    loss: str | None = None,
    quantiles: Sequence[float] | None = None,
    tweedie_power: float | None = None,
    exposure: str | None = None,
    metric: str | None = None,
    task: Names | None = None,
    categorical: Names | None = None,
    numeric: Names | None = None,
    text: Names | None = None,
    image: Names | None = None,
    history: Names | None = None,
    vector: Names | None = None,
    ignore: Names | None = None,
    text_model: Address | None = None,
    image_model: Address | None = None,
    config: Address | None = None,
    user: str | None = None,
    item: str | None = None,
    items: Data | None = None,
    valid: Data | None = None,
    test: Data | None = None,
    valid_from: When | None = None,
    test_from: When | None = None,
    out: Address | None = None,
    workers: int | None = None,
    placement: Placement | None = None,
    servers: int | None = None,
    baseline: bool | None = None,
    refit: bool | None = None,
    extra_baseline: Names | None = None,
    cv: int | None = None,
    set: Settings | None = None,
    seed: int | None = None,
    engine: EngineChoice | None = None,
    threads: int | None = None,
    device: Device | None = None,
    nodes: Names | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    null: Names | None = None,
    skip_rows: int | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train one network and CatBoost, compare them, and pick the model to predict with.

    `data`, `valid`, `test` and `items` are paths, Ray Datasets, or frames: of pandas, polars, Arrow
    or any library with the Arrow stream interface. The other arguments are the flags that `tabray
    fit --help` explains. Settings go in `set={"categorical.dim": 32}`, or by section, as in
    `training={"epochs": 4}`. `quiet` hides the progress.

    Without `out`, the run goes to a new folder in `runs/`. If `out` is on a disk and holds a run,
    the new one takes its place once it is whole. The old one moves to `earlier/` in that folder,
    or with `overwrite` is deleted.
    """
    options = keywords(locals())
    from tabray.commands.fit import fit

    job = job_of(data, options)
    return run_command(partial(_into, fit, job), "fit", job.paths.out, quiet, overwrite)


def search(
    data: Data | None = None,
    *,
    target: Names | None = None,
    query: str | None = None,
    time: str | None = None,
    group: str | None = None,
    weight: str | None = None,
    loss: str | None = None,
    quantiles: Sequence[float] | None = None,
    tweedie_power: float | None = None,
    exposure: str | None = None,
    metric: str | None = None,
    task: Names | None = None,
    categorical: Names | None = None,
    numeric: Names | None = None,
    text: Names | None = None,
    image: Names | None = None,
    history: Names | None = None,
    vector: Names | None = None,
    ignore: Names | None = None,
    text_model: Address | None = None,
    image_model: Address | None = None,
    config: Address | None = None,
    user: str | None = None,
    item: str | None = None,
    items: Data | None = None,
    valid: Data | None = None,
    test: Data | None = None,
    valid_from: When | None = None,
    test_from: When | None = None,
    out: Address | None = None,
    workers: int | None = None,
    placement: Placement | None = None,
    servers: int | None = None,
    baseline: bool | None = None,
    refit: bool | None = None,
    extra_baseline: Names | None = None,
    space: Address | None = None,
    trials: int | None = None,
    budget: float | None = None,
    resume: bool | None = None,
    trials_at_once: int | None = None,
    trial_workers: int | None = None,
    set: Settings | None = None,
    seed: int | None = None,
    engine: EngineChoice | None = None,
    threads: int | None = None,
    device: Device | None = None,
    nodes: Names | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    null: Names | None = None,
    skip_rows: int | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    callbacks: Sequence[Any] | None = None,
    sampler: "BaseSampler | None" = None,
    pruner: "BasePruner | None" = None,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """`fit`, after tuning the network and CatBoost for `budget` seconds, or for so many `trials`.

    It starts afresh, unless `resume`. `callbacks` are Ray Tune's. `sampler` and `pruner` are
    Optuna's, for the network's trials.
    """
    options = keywords(locals())
    from tabray.commands.search import search
    from tabray.pipeline.tune import Extensions

    command = partial(search, extensions=Extensions(callbacks or (), sampler, pruner))
    job = job_of(data, options, searches=True)
    if job.options.resume and not job.paths.out:
        raise InputError("resume needs the `out` of the search to continue.")
    return run_command(partial(_into, command, job), "search", job.paths.out, quiet, overwrite)


def update(
    run: Run | Address,
    data: Data,
    *,
    items: Data | None = None,
    valid: Data | None = None,
    test: Data | None = None,
    valid_from: When | None = None,
    test_from: When | None = None,
    out: Address | None = None,
    workers: int | None = None,
    placement: Placement | None = None,
    servers: int | None = None,
    baseline: bool | None = None,
    refit: bool | None = None,
    set: Settings | None = None,
    seed: int | None = None,
    engine: EngineChoice | None = None,
    threads: int | None = None,
    device: Device | None = None,
    nodes: Names | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    null: Names | None = None,
    skip_rows: int | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Fine-tune a run on the new rows in `data`, into a new run. The rest is as for `fit`."""
    options = keywords(locals())
    from tabray.commands.update import update

    earlier = folder_of(run)
    flags, sets = update_flags(earlier, data, options)

    def into(out: str) -> dict[str, Any]:
        return update(earlier, flags | {"out": out}, sets)

    return run_command(into, "update", flags.get("out"), quiet, overwrite)


def evaluate(
    run: Run | LoadedModel | Address,
    data: Data,
    *,
    out: Address | None = None,
    engine: EngineChoice | None = None,
    threads: int | None = None,
    device: Device | None = None,
    nodes: Names | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    null: Names | None = None,
    skip_rows: int | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Scores:
    """Score the models of a run, or of a loaded model, on labelled rows.

    `out` is a JSON file for the scores. A repeated call replaces its own; others need `overwrite`.
    """
    flags = {key: value for key, value in keywords(locals()).items() if value is not None}
    from tabray.commands.evaluate import report_scores

    with showing_progress(quiet), ExitStack() as stack:
        if out is not None:
            is_own = stack.enter_context(own_output(locate(out), "evaluate", data))
            flags |= {"out": os.fspath(out), "overwrite": overwrite or is_own}
        wanted = validated_flags(flags | {"run": folder_of(run)}, Prediction)
        return Scores(report_scores(wanted, as_table(data)))


def _into(command: Callable[[Job], dict[str, Any]], job: Job, out: str) -> dict[str, Any]:
    return command(replace(job, paths=replace(job.paths, out=out)))
