"""The options that describe a table: how it is written, and what its columns are."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, cast, get_args

import pandas as pd

from tabray.errors import InputError, suggestion
from tabray.objectives import LOSSES
from tabray.objectives.base import LogLinked
from tabray.table.dialect import DELIMITERS, Dialect

Task = Literal["binary", "multiclass", "regression"]
Kind = Literal["categorical", "numeric", "time", "text", "image", "history", "vector"]
# Those that a flag of the same name gives to a column.
KINDS: tuple[Kind, ...] = ("categorical", "numeric", "text", "image", "history", "vector")
_NO_CLASH = {(flag, "--categorical") for flag in ("--group", "--query", "--user", "--item")}
_NO_CLASH |= {("--weight", "--numeric"), ("--group", "--query"), ("--query", "--ignore")}
_NO_CLASH |= {("--exposure", "--numeric")}
_NOT_FOR_LOGS: tuple[str, ...] = ("target", "task", "loss", "group", "weight", "query", "exposure")
_NOT_FOR_LOGS += ("quantiles", "tweedie_power")
_NO_FEATURES = ("--group", "--weight", "--exposure")
_QUANTILES, _MOST_QUANTILES = (0.1, 0.5, 0.9), 99


@dataclass(frozen=True)
class CsvOptions:
    """How the cells are written."""

    delimiter: str | None = None
    skip_rows: int | None = None  # lines above the header
    header: bool | None = None  # None: there is one, unless `names` are given
    names: tuple[str, ...] = ()
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    quote: str | None = None  # a character, or "none"
    escape: str | None = None
    null: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        elif self.delimiter is not None and len(self.delimiter.strip()) == 1:
            object.__setattr__(self, "delimiter", self.delimiter.strip())
        if (mark := self.delimiter) is not None and (
            len(mark) != 1 or not mark.isascii() or mark in '"\r\n'
        ):
            raise InputError(f'--delimiter is "{mark}". Give one ASCII character, or "tab".')
        for flag, mark in (("--quote", self.quote), ("--escape", self.escape)):
            if mark not in (None, "", "none") and not re.fullmatch(r"[!-~]", mark or ""):
                raise InputError(f'{flag} is "{mark}". Give one ASCII character, or "none".')
            if mark and mark in (self.delimiter or DELIMITERS):
                raise InputError(f'{flag} is "{mark}", which separates cells. Give another.')
        if self.decimal not in (None, ".", ","):
            raise InputError(f'--decimal is "{self.decimal}". Use "." or ",".')
        if (self.skip_rows or 0) < 0:
            raise InputError(f"--skip-rows is {self.skip_rows}. Give a number of lines, from 0.")
        try:
            "x".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f'--encoding "{self.encoding}" is unknown. Try cp1252, latin-1 or utf-16.'
            ) from None
        if self.date_format is not None:
            try:
                for one in set(self.date_format.split("|")) - {"%s"}:
                    pd.to_datetime(["x"], format=one, errors="coerce")
                    one.index("%")
            except Exception:  # pandas raises ValueError or re.error
                raise InputError(
                    f'--date-format "{self.date_format}" is not a strptime format, like %d/%m/%Y.'
                ) from None

    @property
    def of_another_table(self) -> "CsvOptions":
        """These options, without those that describe one table's header."""
        return replace(self, skip_rows=None, header=None, names=())

    def laid_over(self, found: Dialect) -> Dialect:
        """The dialect that was found, but with --quote and --escape where they are given."""
        quote, escape = _mark(self.quote, found.quote), _mark(self.escape, found.escape)
        return Dialect(found.delimiter, quote, None if escape == quote else escape)


@dataclass(frozen=True)
class TableOptions:
    """The columns' roles and kinds."""

    target: tuple[str, ...] = ()
    task: tuple[str, ...] = ()  # "regression" for every target, or "rating=regression" for one
    loss: str | None = None  # of every regression target: one of `LOSSES`
    time: str | None = None
    valid_from: str | None = None  # a time, written as that column's cells may be
    test_from: str | None = None
    group: str | None = None
    weight: str | None = None
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    image: tuple[str, ...] = ()
    history: tuple[str, ...] = ()
    vector: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    text_model: str | None = None  # a name, a folder or "none"
    image_model: str | None = None
    query: str | None = None
    user: str | None = None  # of a log, as is the item
    item: str | None = None
    quantiles: tuple[float, ...] = ()
    tweedie_power: float | None = None
    exposure: str | None = None

    def __post_init__(self) -> None:
        if (self.user is None) != (self.item is None):
            raise InputError("--user and --item go together. Name both columns of the log.")
        for name in _NOT_FOR_LOGS if self.is_log else ():
            if getattr(self, name):
                raise InputError(
                    f"--{name.replace('_', '-')} does not go with --user and --item, which are for "
                    "a log of positives. Drop it, or rank labelled rows with --target and --query."
                )
        self._settle_loss()
        for name, task in self._tasks.items():
            if task not in get_args(Task):
                raise InputError(f'--task is "{task}". Use one of {", ".join(get_args(Task))}.')
            if name and self.target and name not in self.target:
                raise InputError(
                    f'--task names "{name}", which is no --target.{suggestion(name, self.target)}'
                )
        if self.time is None and (self.valid_from or self.test_from):
            raise InputError(
                "--valid-from and --test-from are times. Name their column with --time."
            )
        if self.time is not None and self.group is not None:
            raise InputError(
                "A split by --time would cut the groups of --group. Keep --time to predict the "
                "future, or --group to predict groups never seen."
            )
        flag_of: dict[str, str] = {}
        for flag, names in (
            ("--target", self.target),
            *((flag, (name,)) for flag, name in self._roles.items()),
            *((f"--{kind}", getattr(self, kind)) for kind in KINDS),
            ("--ignore", self.ignore),
        ):
            for name in names:
                earlier = flag_of.setdefault(name, flag)
                if earlier != flag and (earlier, flag) not in _NO_CLASH:
                    raise InputError(
                        f'Column "{name}" is given to both {earlier} and {flag}. Keep one.'
                    )

    def _settle_loss(self) -> None:
        """Checks the loss and its own flags, which imply it."""
        if self.loss is not None:
            LOSSES.check(self.loss, "loss")
        has_flag = {"quantile": bool(self.quantiles), "tweedie": self.tweedie_power is not None}
        for loss, flag in (("quantile", "--quantiles"), ("tweedie", "--tweedie-power")):
            if has_flag[loss]:
                if self.loss not in (None, loss):
                    raise InputError(f"{flag} goes with --loss {loss}, not {self.loss}. Drop one.")
                object.__setattr__(self, "loss", loss)
        if self.loss == "quantile":
            object.__setattr__(self, "quantiles", tuple(sorted({*(self.quantiles or _QUANTILES)})))
            if self.query:
                raise InputError("--query orders rows by one score, so it takes no quantiles.")
        for level in self.quantiles:
            if not 0.0001 <= level <= 0.9999:
                raise InputError(f"--quantiles has {level:g}. Give shares from 0.0001 to 0.9999.")
        if (count := len(self.quantiles)) > _MOST_QUANTILES:
            raise InputError(f"--quantiles has {count} values; {_MOST_QUANTILES} is the most.")
        if (power := self.tweedie_power) is not None and not 1.01 <= power <= 1.99:
            raise InputError(
                f"--tweedie-power is {power:g}, but must be from 1.01 to 1.99. For 1, use --loss "
                "poisson."
            )
        if self.exposure and not (self.loss and issubclass(LOSSES[self.loss], LogLinked)):
            raise InputError("--exposure needs --loss poisson, or --loss tweedie.")

    @property
    def is_log(self) -> bool:
        return self.user is not None

    @property
    def named(self) -> tuple[str, ...]:
        """The columns that every file must have. An ignored column may be absent from some."""
        return tuple(dict.fromkeys((*self.essential, *self.kinds)))

    @property
    def essential(self) -> tuple[str, ...]:
        """The columns that training needs, be they features or not."""
        return (*self.target, *self._roles.values())

    @property
    def set_aside(self) -> dict[str, str]:
        """The columns that are no features, each with the flag that names it."""
        roles = {n: flag for flag, n in self._roles.items() if flag in _NO_FEATURES}
        return dict.fromkeys(self.ignore, "--ignore") | roles

    @property
    def kinds(self) -> dict[str, Kind]:
        kinds: dict[str, Kind] = dict.fromkeys(self.id_flags, "categorical")
        return kinds | {name: kind for kind in KINDS for name in getattr(self, kind)}

    @property
    def id_flags(self) -> dict[str, str]:
        """The columns that are read as ids, each with the flag that says so."""
        roles = {n: f for f, n in self._roles.items() if f in ("--query", "--user", "--item")}
        return dict.fromkeys(self.categorical, "--categorical") | roles

    def about(self, is_named: Callable[[str], bool]) -> "TableOptions":
        """These options, with kinds and --ignore for only some columns."""
        lists: dict[str, Any] = {
            flag: tuple(filter(is_named, getattr(self, flag))) for flag in (*KINDS, "ignore")
        }
        return replace(self, **lists)

    def by_default(self, kind: Kind, names: Iterable[str]) -> "TableOptions":
        """These options, with `kind` for each of `names` that no flag names."""
        spoken_for = {*self.named, *self.ignore}
        given: Any = (*getattr(self, kind), *(name for name in names if name not in spoken_for))
        return replace(self, **{str(kind): given})

    def task_of(self, target: str) -> Task | None:
        return cast(Task | None, self._tasks.get(target, self._tasks.get("")))

    @property
    def _tasks(self) -> dict[str, str]:
        return dict(entry.rpartition("=")[::2] for entry in self.task)

    @property
    def _roles(self) -> dict[str, str]:
        roles = {"--time": self.time, "--group": self.group, "--weight": self.weight}
        roles |= {"--query": self.query, "--user": self.user, "--item": self.item}
        roles["--exposure"] = self.exposure
        return {flag: name for flag, name in roles.items() if name is not None}


def _mark(given: str | None, found: str | None) -> str | None:
    return None if given in ("", "none") else given or found
