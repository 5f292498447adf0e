"""What the user says about a table's columns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, cast, get_args

from tabray.errors import InputError, suggestion
from tabray.objectives import LOSSES

Task = Literal["binary", "multiclass", "regression"]
Kind = Literal["categorical", "numeric", "time", "text", "image", "history", "vector"]
# Those that a flag of the same name gives to a column.
KINDS: tuple[Kind, ...] = ("categorical", "numeric", "text", "image", "history", "vector")
_NO_CLASH = (("--group", "--categorical"), ("--weight", "--numeric"))


@dataclass(frozen=True)
class TableOptions:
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

    def __post_init__(self) -> None:
        if self.loss is not None:
            LOSSES.check(self.loss, "loss")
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
        """The columns that are no features, each with the flag that says so."""
        roles = {name: flag for flag, name in self._roles.items() if flag != "--time"}
        return dict.fromkeys(self.ignore, "--ignore") | roles

    @property
    def kinds(self) -> dict[str, Kind]:
        return {name: kind for kind in KINDS for name in getattr(self, kind)}

    def by_default(self, kind: Kind, names: Iterable[str]) -> "TableOptions":
        """With that kind for those of these columns that no flag names."""
        spoken_for = {*self.named, *self.ignore}
        own: Any = (*getattr(self, kind), *(name for name in names if name not in spoken_for))
        return replace(self, **{str(kind): own})

    def task_of(self, target: str) -> Task | None:
        return cast(Task | None, self._tasks.get(target, self._tasks.get("")))

    @property
    def _tasks(self) -> dict[str, str]:
        return dict(entry.rpartition("=")[::2] for entry in self.task)

    @property
    def _roles(self) -> dict[str, str]:
        roles = {"--time": self.time, "--group": self.group, "--weight": self.weight}
        return {flag: name for flag, name in roles.items() if name is not None}
