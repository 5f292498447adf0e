"""Turns a function's arguments into a job, and runs a command without disturbing its caller."""

import logging
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import fields, replace
from datetime import date
from itertools import count
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from tabray.api.results import Run
from tabray.config.job import SEARCH_ONLY, Job, Paths, RunOptions, make_job, take_tables
from tabray.config.overrides import SECTIONS, flatten, validated
from tabray.errors import InputError, suggestion
from tabray.logs import ProgressLines, handled_by, logger
from tabray.models.saved import SavedModel
from tabray.pipeline.run_folder import replacing_runs
from tabray.storage import Location, locate, reaching, remove_tree
from tabray.table.frames import as_arrow, categories, is_frame
from tabray.table.options import CsvOptions, TableOptions
from tabray.table.source import is_ray_dataset

_TABLES = ("data", "valid", "test", "items")
_NO_FLAGS = ("run", "data", "quiet", "overwrite", "callbacks", "sampler", "pruner", "settings")
_OPTIONS = [f.name for kind in (Paths, TableOptions, CsvOptions, RunOptions) for f in fields(kind)]
_DEFAULT_PARENT = "runs"


def keywords(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The flags and settings among a function's `locals()`. Refuses a misspelt one."""
    known = [*arguments.keys() - {"settings"}, *_OPTIONS, *SECTIONS, "columns"]
    for key in (settings := arguments.get("settings", {})):
        if "." not in key and key.replace("-", "_") not in known:
            raise InputError(f'"{key}" is not a setting.{suggestion(key, known)}')
    return {key: value for key, value in arguments.items() if key not in _NO_FLAGS} | settings


def job_of(data: Any, options: Mapping[str, Any], searches: bool = False) -> Job:
    flags, sets = _flags_and_sets(data, options)
    in_memory, job_file = take_tables(flags), flags.pop("config", None)
    job = make_job(flags, job_file, sets, in_memory)
    if not searches:
        _refuse_search_options(flags, sets)
    ids = categories(data, in_memory.get("data"))
    return replace(job, table=job.table.by_default("categorical", ids))


def update_flags(
    earlier: str, data: Any, options: Mapping[str, Any]
) -> tuple[dict[str, Any], Sequence[str]]:
    """An update's flags and each `--set`."""
    flags, sets = _flags_and_sets(data, options)
    _refuse_search_options(flags, sets)
    if "out" in flags and _is_same(locate(flags["out"]), SavedModel(earlier).folder.parent):
        raise InputError(f"{flags['out']} is the run to update. Give another `out`.")
    return flags, sets


def as_table(data: Any) -> Any:
    """A path as text, and anything else as a table that can be read many times."""
    if isinstance(data, os.PathLike):
        return os.fspath(data)
    if not is_ray_dataset(data):
        is_stream = is_frame(data) and not isinstance(data, pd.DataFrame)
        return as_arrow(data, None) if is_stream else data
    from tabray.cluster.data import as_sharded

    return as_sharded(data)


def run_command(
    command: Callable[[str], dict[str, Any]],
    name: str,
    out: str | None,
    quiet: bool,
    overwrite: bool,
) -> Run:
    """Runs a command that writes a run to the folder that it is given: `out`, or a new one."""
    with (
        showing_progress(quiet),
        replacing_runs(overwrite),
        _new_folder(name) if out is None else nullcontext(out) as folder,
    ):
        return Run(str(locate(folder)), command(folder))


@contextmanager
def showing_progress(quiet: bool) -> Iterator[None]:
    # A caller who has turned tabray's log on gets the progress there, and not twice. `quiet`
    # gives way only to a level set on tabray's logger itself, not to the root logger's.
    is_logged = bool(logger.level) if quiet else logger.isEnabledFor(logging.INFO)
    handler = logging.NullHandler() if quiet else ProgressLines()
    with _random_state_kept(), nullcontext() if is_logged else handled_by(handler):
        yield


@contextmanager
def _new_folder(name: str) -> Iterator[str]:
    """The first free one of `runs/NAME-1` and so on. A mistake in the input leaves none."""
    with reaching(_DEFAULT_PARENT, "Give another folder as `out`.", "write to"):
        Path(_DEFAULT_PARENT).mkdir(exist_ok=True)
        for number in count(1):
            with suppress(FileExistsError):
                (folder := Path(_DEFAULT_PARENT, f"{name}-{number}")).mkdir()
                break
    try:
        yield str(folder)
    except InputError:
        if not (folder / "trials").exists():
            remove_tree(folder)
        raise


def _flags_and_sets(data: Any, options: Mapping[str, Any]) -> tuple[dict[str, Any], Sequence[str]]:
    given = {key: value for key, value in {**options, "data": data}.items() if value is not None}
    flags = {key: _as_written(key, value) for key, value in given.items()}
    sections = {
        key: flags.pop(key) for key in (*SECTIONS, "columns") if isinstance(flags.get(key), Mapping)
    }
    flags, sets = flags | dict(flatten(sections)), flags.get("set") or ()
    flags.pop("set", None)
    if isinstance(sets, Mapping):
        settings = dict(flatten(dict(sets)))
        validated(Paths, {key: settings[key] for key in _TABLES if key in settings})  # no frames
        return flags | settings, ()
    return flags, [sets] if isinstance(sets, str) else sets


def _refuse_search_options(flags: Mapping[str, Any], sets: Sequence[str]) -> None:
    """Refuses them as arguments. A job file may hold them, since it serves both commands."""
    given = [key for key, value in flags.items() if value is not None and value is not False]
    for key in (*given, *(text.rpartition("=")[0].strip() for text in sets)):
        if key.replace("-", "_") in SEARCH_ONLY:
            raise InputError(
                f'"{key}" is an option of tabray.search, not of fit or update. Drop it, or search.'
            )


def _as_written(key: str, value: Any) -> Any:
    if key in _TABLES:
        return as_table(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_time = key in ("valid_from", "test_from") and isinstance(value, Real | date | np.datetime64)
    return str(value) if is_time else value


def _is_same(one: Location, other: Location) -> bool:
    if isinstance(one, Path) and isinstance(other, Path):
        return one.resolve() == other.resolve()
    return one == other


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
