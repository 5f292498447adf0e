"""What the user says about a table's columns."""

from dataclasses import dataclass
from typing import Literal, get_args

from tabray.errors import InputError

Task = Literal["binary", "multiclass", "regression"]
Kind = Literal["categorical", "numeric", "time"]


@dataclass(frozen=True)
class TableOptions:
    target: tuple[str, ...] = ()
    task: Task | None = None  # of every target
    time: str | None = None
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.task is not None and self.task not in get_args(Task):
            raise InputError(f'--task is "{self.task}". Use one of {", ".join(get_args(Task))}.')
        flag_of: dict[str, str] = {}
        for flag, names in (
            ("--target", self.target),
            ("--time", self._time),
            ("--categorical", self.categorical),
            ("--numeric", self.numeric),
            ("--ignore", self.ignore),
        ):
            for name in names:
                if flag_of.setdefault(name, flag) != flag:
                    raise InputError(
                        f'Column "{name}" is given to both {flag_of[name]} and {flag}. Keep one.'
                    )

    @property
    def named(self) -> tuple[str, ...]:
        """The columns that every file must have. An ignored column may be absent from some."""
        return tuple(dict.fromkeys((*self.target, *self._time, *self.categorical, *self.numeric)))

    @property
    def _time(self) -> tuple[str, ...]:
        return () if self.time is None else (self.time,)
