"""`tabray.fit` and `tabray.search`: the commands of those names, from Python."""

import html
import logging
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import optuna
import pandas as pd
import torch
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from tabray.commands import fit as fit_command
from tabray.commands import search as search_command
from tabray.config.job import SEARCH_ONLY, Job, make_job
from tabray.config.overrides import flatten
from tabray.errors import InputError
from tabray.logs import ProgressLines, handled_by, logger, printable
from tabray.pipeline.run_folder import REPORT_FILE, RunFolder
from tabray.pipeline.tune import Extensions
from tabray.report.summary import describe_result
from tabray.storage import locate
from tabray.table.frames import as_arrow, categories, is_frame
from tabray.table.source import is_ray_dataset
from tabray.tuning.journal import JOURNAL_FILE, open_journal


@dataclass(frozen=True, repr=False)
class Run:
    """A finished run. It shows as its verdict, and `tabray.load(run.path)` opens its model."""

    path: str
    result: dict[str, Any]  # `result.json`

    @property
    def trials(self) -> pd.DataFrame:
        """A search's trials, one in each row, with a column for each setting. A fit has none."""
        trials = self.result.get("search", {}).get("trials", [])
        settings = pd.DataFrame([trial["settings"] for trial in trials])
        return pd.DataFrame(trials).drop(columns="settings", errors="ignore").join(settings)

    @property
    def study(self) -> optuna.Study:
        """The Optuna study of a search's networks, to read and to plot."""
        if "search" not in self.result:
            raise InputError(f"{self.path} has no study. Only `tabray.search` makes one.")
        journal = open_journal(RunFolder(locate(self.path)).trials / JOURNAL_FILE)
        return optuna.load_study(study_name="network", storage=journal)

    def __repr__(self) -> str:
        return printable(describe_result(self.result, locate(self.path) / REPORT_FILE))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def fit(data: Any = None, *, quiet: bool = False, **options: Any) -> Run:
    """Train one network and CatBoost, compare them, and pick the model to predict with.

    `data`, `valid`, `test` and `items` are paths, Ray Datasets, or frames: of pandas, polars, Arrow
    or any library with the Arrow stream interface. The options are the command's flags, such as
    `target="late", out="runs/late", set={"categorical.dim": 32}`. `quiet` hides the progress.
    """
    return run_command(fit_command.fit, job_of(data, options), quiet)


def search(
    data: Any = None,
    *,
    quiet: bool = False,
    callbacks: Sequence[Any] | None = None,
    sampler: BaseSampler | None = None,
    pruner: BasePruner | None = None,
    **options: Any,
) -> Run:
    """`fit`, after tuning the network and CatBoost. It also takes `budget`, `trials`, `space`.

    `callbacks` are Ray Tune's. `sampler` and `pruner` are Optuna's, for the network's trials.
    """
    command = partial(
        search_command.search, extensions=Extensions(callbacks or (), sampler, pruner)
    )
    return run_command(command, job_of(data, options, searches=True), quiet)


def job_of(data: Any, options: Mapping[str, Any], searches: bool = False) -> Job:
    flags = {key: _as_written(key, value) for key, value in {**options, "data": data}.items()}
    in_memory = {
        key: _as_table(flags.pop(key))
        for key in ("data", "valid", "test", "items")
        if not isinstance(flags.get(key), str | None)
    }
    job_file, sets = flags.pop("config", None), flags.pop("set", None) or ()
    if isinstance(sets, Mapping):
        flags, sets = flags | dict(flatten(dict(sets))), ()
    sets = [sets] if isinstance(sets, str) else sets
    job = make_job(flags, job_file, sets, in_memory)
    if not searches:
        given = [key for key, value in flags.items() if value is not None and value is not False]
        _refuse_search_options([*given, *(text.rpartition("=")[0].strip() for text in sets)])
    ids = categories(data, in_memory.get("data"))
    return replace(job, table=job.table.by_default("categorical", ids))


def run_command(command: Callable[[Job], dict[str, Any]], job: Job, quiet: bool) -> Run:
    # A caller who has turned tabray's log on gets the progress there, and not twice. `quiet`
    # gives way only to a level set on tabray's logger itself, not to the root logger's.
    is_logged = bool(logger.level) if quiet else logger.isEnabledFor(logging.INFO)
    handler = logging.NullHandler() if quiet else ProgressLines()
    with _random_state_kept(), nullcontext() if is_logged else handled_by(handler):
        result = command(job)
    return Run(str(locate(job.paths.out or "")), result)


def _refuse_search_options(keys: list[str]) -> None:
    """Refuses them as arguments. A job file may hold them, since it serves both commands."""
    for key in keys:
        if key.replace("-", "_") in SEARCH_ONLY:
            raise InputError(
                f'"{key}" is an option of tabray.search, not of fit. Drop it, or search.'
            )


def _as_written(key: str, value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_time = key in ("valid_from", "test_from") and isinstance(value, Real | date | np.datetime64)
    return str(value) if is_time else value


def _as_table(data: Any) -> Any:
    if not is_ray_dataset(data):
        is_stream = is_frame(data) and not isinstance(data, pd.DataFrame)
        return as_arrow(data, None) if is_stream else data  # a stream may be read only once
    from tabray.cluster.data import as_sharded

    return as_sharded(data)


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """Restores the global generators, which tabray leaves alone but its libraries may not."""
    python, numpy, of_torch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(of_torch)
