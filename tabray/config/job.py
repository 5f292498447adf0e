"""What a command was asked to do: its job file, with the flags laid over it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from tabray.config.log_settings import check_log_settings, refuse_log_settings
from tabray.config.overrides import SECTIONS, check_override, flatten, parse_path, validated
from tabray.config.yaml_file import read_yaml, write_yaml
from tabray.errors import InputError, naming, require_range, suggestion
from tabray.machine.hardware import MOST_THREADS, Device, Hardware
from tabray.models import EXTRA_BASELINES
from tabray.models.network.sizes import SizeSettings
from tabray.storage import Location, locate, refuse_credentials
from tabray.table.options import KINDS, CsvOptions, TableOptions
from tabray.table.source import Data
from tabray.table.split import Fold
from tabray.training.config import Overrides, section
from tabray.training.plan import Placement, WorkerOptions
from tabray.training.shuffle import N_LANES

SEARCH_ONLY = ("space", "trials", "budget", "resume", "trials_at_once", "trial_workers")
_LISTS = ("target", "task", "ignore", "names", "null", "extra_baseline", "nodes", *KINDS)


@dataclass(frozen=True)
class Paths:
    """Where the tables are, and where the run goes."""

    data: str | None = None
    valid: str | None = None
    test: str | None = None
    out: str | None = None
    items: str | None = None


@dataclass(frozen=True)
class RunOptions:
    """How a command runs: the flags that are not about the table."""

    seed: int = 0
    metric: str | None = None
    workers: int = 1
    placement: Placement | None = None
    servers: int | None = None
    engine: Literal["auto", "ray", "local"] = "auto"
    baseline: bool = True
    extra_baseline: tuple[str, ...] = ()
    refit: bool = False
    max_ids: int = 4_000_000  # values kept for each column or combination
    space: str = "default"
    trials: int | None = None
    budget: float | None = None
    resume: bool = False
    trials_at_once: int | None = None
    trial_workers: int = 1
    threads: int | None = None
    device: Device = "auto"
    cv: int | None = None
    nodes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_range(
            self,
            seed=(0, 2**31 - 1),
            workers=(1, N_LANES),
            servers=(1, 4096),
            max_ids=(1, 60_000_000),  # times 32 subfolds, an entry's index must fit 32 bits
            trials=(1, 100_000),
            budget=(1, 10**9),
            trials_at_once=(1, 1024),
            trial_workers=(1, N_LANES),
            threads=(1, MOST_THREADS),
            cv=(2, 50),
        )
        for name in set(self.extra_baseline) - set(EXTRA_BASELINES):
            known = ", ".join(EXTRA_BASELINES)
            raise InputError(f"--extra-baseline is {name!r:.80}, but must be one of {known}.")
        if self.workers > 1 and self.engine == "local":
            raise InputError("--engine local has one worker. Drop it, or drop --workers.")
        if self.workers > 1 and self.placement == "local":
            raise InputError("--placement local is for one worker. Use --placement sharded.")
        if self.servers and self.placement not in (None, "servers"):
            raise InputError(f"--servers does not go with --placement {self.placement}. Drop one.")
        if (self.servers or 1) > 1 and self.engine == "local":
            raise InputError("--engine local has one process. Drop it, or drop --servers.")

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.threads, self.device, self.nodes)

    @property
    def worker_options(self) -> WorkerOptions:
        return WorkerOptions(self.workers, self.placement, self.servers)

    @property
    def families(self) -> list[str]:
        """The names of the model families to train, the network's first."""
        extras = [name for name in EXTRA_BASELINES if name in self.extra_baseline]
        return ["network", *["catboost"] * self.baseline, *extras]

    @property
    def n_trial_workers(self) -> int:
        """How many trial workers need a CPU or a GPU each. Trials of one worker can share."""
        return self.trial_workers * (self.trials_at_once or 1) if self.trial_workers > 1 else 1

    @property
    def needs_processes(self) -> bool:
        return self.workers > 1 or self.placement == "servers" or self.servers is not None


@dataclass(frozen=True)
class Job:
    """All that `fit`, `search`, `update` or `profile` was asked to do."""

    paths: Paths
    table: TableOptions
    csv: CsvOptions = field(default_factory=CsvOptions)
    options: RunOptions = field(default_factory=RunOptions)
    overrides: Overrides = field(default_factory=dict)
    in_memory: Mapping[str, Data] = field(default_factory=dict)  # instead of some `paths`
    has_report: bool = True
    # A run of format 1 goes on only if the table is prepared as it was then.
    resumes_format_1: bool = False
    is_search: bool = False
    fold: Fold | None = None  # under --cv
    n_gpus: int = 0  # that trained one network when the run was begun, which sets its default batch

    @property
    def sizes(self) -> SizeSettings:
        return SizeSettings(**section(self.overrides, "sizes"))

    def uses_statistic(self, kind: str, column: str = "") -> bool:
        """Whether a column of ids, or the combinations, may get a statistic."""
        of_kind = self.overrides.get((kind, "statistic"))
        is_off = self.overrides.get(("columns", column, "statistic"), of_kind) == "none"
        return not self.table.is_log and (not is_off or self.is_search or self.resumes_format_1)


_GROUPS: tuple[type, ...] = (Paths, TableOptions, CsvOptions, RunOptions)
_GROUP_OF = {field.name: group for group in _GROUPS for field in fields(group)}


def make_job(
    flags: Mapping[str, Any],
    job_file: str | None = None,
    sets: Sequence[str] = (),
    in_memory: Mapping[str, Data] | None = None,
) -> Job:
    """Builds a job from the job file, the flags and each `--set`, of which the later wins."""
    in_memory = in_memory or {}
    options: dict[str, Any] = {}
    overrides: dict[tuple[str, ...], Any] = {}
    if job_file is not None:
        document = read_yaml(locate(job_file))
        with naming(job_file):
            _sort_entries(dict(flatten(document)), options, overrides)
            _groups(options)  # so that the file is named in its own mistakes
    _sort_entries(flags, options, overrides)
    for assignment in sets:
        key, equals, value = assignment.rpartition("=")
        if not equals:
            raise InputError(f'--set "{assignment}" needs the form KEY=VALUE.')
        _sort_entries({key.strip(): value.strip()}, options, overrides)

    paths, table, csv, run = _groups(options | dict.fromkeys(in_memory))
    for model in filter(None, (table.text_model, table.image_model)):
        refuse_credentials(model)  # it is saved even if no column needs it
    given = [part for part in ("valid", "test") if getattr(paths, part) or part in in_memory]
    for part in given:
        if getattr(table, f"{part}_from"):
            raise InputError(f"--{part} and --{part}-from both say which rows those are. Keep one.")
    if run.cv:
        _check_folds(table, given)
    if table.is_log:
        check_log_settings(overrides, run.metric, run.extra_baseline)
    elif not table.target:
        raise InputError(
            "There is nothing to predict. Name a column with --target, or for a log of positives "
            "its --user and --item."
        )
    elif paths.items or "items" in in_memory:
        raise InputError("--items is for a log, with --user and --item. Join it to the table.")
    else:
        refuse_log_settings(overrides)
    for path, value in overrides.items():
        for kind in KINDS:
            if path[0] == "columns" and path[1] in getattr(table, kind):
                check_override(path, value, "vector" if kind == "image" else kind)
    return Job(paths, table, csv, run, overrides, in_memory)


def _check_folds(table: TableOptions, given: Sequence[str]) -> None:
    if table.is_log:
        raise InputError("--cv is for a table with a target, and not for a log. Drop it.")
    if flags := [*given, *["valid-from"] * bool(table.valid_from)]:
        raise InputError(f"--cv makes splits of its own, so it takes no --{flags[0]}. Drop one.")


def take_tables(flags: dict[str, Any]) -> dict[str, Data]:
    """Takes the tables that are in memory out of the flags."""
    keys = ("data", "valid", "test", "items")
    return {key: flags.pop(key) for key in keys if not isinstance(flags.get(key), str | None)}


def write_job(path: Location, job: Job, settings: Overrides) -> None:
    """Writes a job file for `tabray fit`, with the models' `settings` spelled out."""
    document: dict[str, Any] = {
        key: value if "://" in value else str(Path(value).expanduser().absolute())
        for key, value in vars(job.paths).items()
        if value and key != "out"
    }
    for key, value in (vars(job.table) | vars(job.csv)).items():
        if value not in (None, ()) and key not in KINDS:
            document[key] = list(value) if isinstance(value, tuple) else value
    document |= {
        "seed": job.options.seed,
        "max_ids": job.options.max_ids,
        "refit": job.options.refit,
    }
    kinds = {("columns", name, "kind"): kind for kind in KINDS for name in getattr(job.table, kind)}
    document |= {key: value for key in ("metric", "cv") if (value := getattr(job.options, key))}
    if job.options.extra_baseline:
        document["extra_baseline"] = list(job.options.extra_baseline)
    for (*sections, key), value in (*kinds.items(), *settings.items()):
        nested = document
        for name in sections:
            nested = nested.setdefault(name, {})
        if value is not None:
            nested[key] = value
    write_yaml(path, document)


def _sort_entries(
    entries: Mapping[str, Any], options: dict[str, Any], overrides: dict[tuple[str, ...], Any]
) -> None:
    """Adds each entry to the `options` or to the `overrides`, whichever it belongs to."""
    earlier = {role: options.get(role, ()) for role in (*KINDS, "ignore")}
    roles: dict[str, list[str]] = {role: [] for role in earlier}
    for key, value in entries.items():
        option = key.replace("-", "_")
        if value is None:
            continue
        if option in _GROUP_OF:
            value = _as_list(value) if option == "quantiles" else value
            value = [value] if option in _LISTS and isinstance(value, str) else value
            if option in roles:
                roles[option] += getattr(validated(TableOptions, {option: value}), option)
            else:
                options[option] = value
        elif "." not in key and key not in (*SECTIONS, "columns"):
            raise InputError(f'"{key}" is not a setting.{suggestion(key, [*_GROUP_OF, *SECTIONS])}')
        elif (path := parse_path(key))[0] == "columns" and path[2] == "kind":
            if value not in KINDS:
                raise InputError(f"{key} is {value!r}, but must be one of {', '.join(KINDS)}.")
            roles[value].append(path[1])
        else:
            overrides[path] = check_override(path, value)
    # A flag changes the role of the columns it names, and leaves the file's other columns be.
    named = {name for names in roles.values() for name in names}
    for role, names in roles.items():
        options[role] = [*(name for name in earlier[role] if name not in named), *names]


def _as_list(numbers: Any) -> Any:
    """Numbers that are given as `0.1,0.9`, or as a lone one."""
    if isinstance(numbers, str):
        return [number.strip() for number in numbers.split(",")]
    return [numbers] if isinstance(numbers, Real) else numbers


def _groups(options: Mapping[str, Any]) -> list[Any]:
    return [
        validated(group, {key: v for key, v in options.items() if _GROUP_OF[key] is group})
        for group in _GROUPS
    ]
