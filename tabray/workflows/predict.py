"""`tabray predict`: streams a table through a saved model, on Ray Data if there is a cluster."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, Literal

import pyarrow as pa

from tabray.cluster.errors import plain_input_errors
from tabray.cluster.session import is_in_cluster, output_to, ray_session, refuse_if_temporary
from tabray.errors import InputError, naming
from tabray.machine.hardware import Device, Hardware, using
from tabray.models.predictor import Predictor
from tabray.models.saved import Saved
from tabray.storage import locate
from tabray.table.csv import CsvOptions
from tabray.table.output import check_output, write_table
from tabray.table.source import Table
from tabray.tuning.choices import validated
from tabray.tuning.yaml_file import read_yaml

_SECONDS_BETWEEN_REPORTS = 10
_LISTS = ("keep", "names", "null")


@dataclass(frozen=True)
class Prediction:
    run: str = ""
    data: str = ""
    out: str = ""
    model: str = "best"
    keep: tuple[str, ...] = ()
    threshold: float | None = None
    overwrite: bool = False
    engine: Literal["auto", "ray", "local"] = "auto"
    threads: int | None = None
    device: Device = "auto"
    csv: CsvOptions = field(default_factory=CsvOptions)
    escape_formulas: bool = True

    def predictor(self, say: Callable[[str], None]) -> Predictor:
        warn = partial(_warn, say)
        return Predictor(Saved(self.run), self.model, self.keep, warn, self.csv, self.threshold)


def make_prediction(flags: Mapping[str, Any], config: str | None = None) -> Prediction:
    """The flags win over the job file."""
    written: dict[str, Any] = {}
    if config is not None:
        document = read_yaml(locate(config))
        written = {key.replace("-", "_"): v for key, v in document.items() if v is not None}
        with naming(config):
            _validated(written)
    wanted = _validated({**written, **flags})
    for key, name in {"run": "RUN", "data": "DATA", "out": "--out"}.items():
        if not getattr(wanted, key):
            raise InputError(f"{name} is missing. Give it, or `{key}:` in the job file.")
    return wanted


def _validated(options: dict[str, Any]) -> Prediction:
    options = {k: [v] if k in _LISTS and type(v) is str else v for k, v in options.items()}
    csv = {key: options.pop(key) for key in vars(CsvOptions()) if key in options}
    return replace(validated(Prediction, options), csv=validated(CsvOptions, csv))


def predict(wanted: Prediction, say: Callable[[str], None]) -> None:
    on_a_cluster = wanted.engine != "local" and is_in_cluster()
    with using(Hardware(wanted.threads, wanted.device), on_a_cluster):
        _predict(wanted, say)


def _predict(wanted: Prediction, say: Callable[[str], None]) -> None:
    out = locate(wanted.out)
    refuse_if_temporary(out)
    check_output(out, wanted.overwrite)
    predictor = wanted.predictor(say)
    table = predictor.open(wanted.data)
    on_ray = wanted.engine == "ray" or (wanted.engine == "auto" and is_in_cluster())
    with ExitStack() as stack:
        if on_ray and table.pieces:
            say("Predicting on Ray Data")
            stack.enter_context(output_to(Path(os.devnull)))  # Ray keeps logs of its own
            stack.enter_context(ray_session())
            from tabray.cluster.engine import connect

            engine = stack.enter_context(connect(say, out.parent))
            stack.enter_context(plain_input_errors())
            anywhere = (
                wanted if "://" in wanted.run else replace(wanted, run=str(locate(wanted.run)))
            )
            parts = [replace(table, pieces=(piece,)) for piece in table.pieces]
            batches = engine.stream(
                [partial(_predict_part, anywhere, p, engine.say) for p in parts]
            )
        else:
            batches = predictor.stream(table)
        batches = _counted(batches, say)
        write_table(batches, out, wanted.overwrite, wanted.escape_formulas, partial(_warn, say))
    say(f"Wrote {wanted.out}")


def _warn(say: Callable[[str], None], message: str) -> None:
    say(f"Warning: {message}")


def _predict_part(
    wanted: Prediction, part: Table, say: Callable[[str], None]
) -> Iterator[pa.Table]:
    """Each task maps the model's files itself."""
    return wanted.predictor(say).stream(part)


def _counted(batches: Iterator[pa.Table], say: Callable[[str], None]) -> Iterator[pa.Table]:
    n_rows, reported = 0, monotonic()
    for batch in batches:
        yield batch
        n_rows += len(batch)
        if monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            say(f"  {n_rows:,} rows")
            reported = monotonic()
    say(f"Predicted {n_rows:,} rows")
