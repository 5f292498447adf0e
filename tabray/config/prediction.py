"""What `tabray predict`, `recommend` and `evaluate` were asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from tabray.config.overrides import validated
from tabray.config.yaml_file import read_yaml
from tabray.errors import InputError, naming
from tabray.machine.hardware import Device, Hardware
from tabray.storage import locate
from tabray.table.options import CsvOptions

EngineChoice = Literal["auto", "ray", "local"]
_LISTS = ("keep", "names", "null", "nodes")


@dataclass(frozen=True)
class Prediction:
    """The arguments and flags of `tabray predict`. `tabray evaluate` has some of them."""

    run: str = ""
    data: str = ""
    out: str = ""
    model: str = "best"
    keep: tuple[str, ...] = ()
    threshold: float | None = None
    overwrite: bool = False
    engine: EngineChoice = "auto"
    threads: int | None = None
    device: Device = "auto"
    csv: CsvOptions = field(default_factory=CsvOptions)
    escape_formulas: bool = True
    nodes: tuple[str, ...] = ()

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.threads, self.device, self.nodes)


@dataclass(frozen=True)
class Recommendation(Prediction):
    """The arguments and flags of `tabray recommend`, whose `data` are the users."""

    k: int = 10
    items: str | None = None
    include_seen: bool = False
    exact: bool = False


Wanted = TypeVar("Wanted", bound=Prediction)


def make_prediction(flags: Mapping[str, Any], job_file: str | None = None) -> Prediction:
    """Builds the request from the job file and the flags, which win over it."""
    written: dict[str, Any] = {}
    if job_file is not None:
        document = read_yaml(locate(job_file))
        written = {key.replace("-", "_"): v for key, v in document.items() if v is not None}
        with naming(job_file):
            validated_flags(written, Prediction)
    wanted = validated_flags({**written, **flags}, Prediction)
    for key, name in {"run": "RUN", "data": "DATA", "out": "--out"}.items():
        if not getattr(wanted, key):
            raise InputError(f"{name} is missing. Give it, or `{key}:` in the job file.")
    return wanted


def validated_flags(options: dict[str, Any], kind: type[Wanted]) -> Wanted:
    options = {k: [v] if k in _LISTS and type(v) is str else v for k, v in options.items()}
    csv = {key: options.pop(key) for key in vars(CsvOptions()) if key in options}
    return replace(validated(kind, options), csv=validated(CsvOptions, csv))
