"""What the user says about a table's columns."""

from dataclasses import dataclass
from typing import Literal, cast, get_args

from tabray.errors import InputError, suggestion

Task = Literal["binary", "multiclass", "regression"]
Kind = Literal["categorical", "numeric", "time", "text", "image", "history", "vector"]
# Those that a flag of the same name gives to a column.
KINDS: tuple[Kind, ...] = ("categorical", "numeric", "text", "image", "history", "vector")


@dataclass(frozen=True)
class TableOptions:
    target: tuple[str, ...] = ()
    task: tuple[str, ...] = ()  # "regression" for every target, or "rating=regression" for one
    time: str | None = None
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    image: tuple[str, ...] = ()
    history: tuple[str, ...] = ()
    vector: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    text_model: str | None = None  # a name, a folder or "none"
    image_model: str | None = None

    def __post_init__(self) -> None:
        for name, task in self._tasks.items():
            if task not in get_args(Task):
                raise InputError(f'--task is "{task}". Use one of {", ".join(get_args(Task))}.')
            if name and self.target and name not in self.target:
                raise InputError(
                    f'--task names "{name}", which is no --target.{suggestion(name, self.target)}'
                )
        flag_of: dict[str, str] = {}
        for flag, names in (
            ("--target", self.target),
            ("--time", self._time),
            *((f"--{kind}", getattr(self, kind)) for kind in KINDS),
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
        return tuple(dict.fromkeys((*self.essential, *self.kinds)))

    @property
    def essential(self) -> tuple[str, ...]:
        """The columns that training needs, be they features or not."""
        return (*self.target, *self._time)

    @property
    def kinds(self) -> dict[str, Kind]:
        return {name: kind for kind in KINDS for name in getattr(self, kind)}

    def task_of(self, target: str) -> Task | None:
        return cast(Task | None, self._tasks.get(target, self._tasks.get("")))

    @property
    def _tasks(self) -> dict[str, str]:
        return dict(entry.rpartition("=")[::2] for entry in self.task)

    @property
    def _time(self) -> tuple[str, ...]:
        return () if self.time is None else (self.time,)
