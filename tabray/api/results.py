"""What the functions return. Each shows as the text that its command prints."""

import html
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tabray.errors import InputError
from tabray.formats.records import reading
from tabray.logs import printable
from tabray.pipeline.run_folder import REPORT_FILE, RESULT_FILE, RunFolder
from tabray.report.log_summary import LogSummary, describe_profile
from tabray.report.summary import describe_result, describe_targets
from tabray.report.table_summary import TableSummary
from tabray.storage import Location, locate, reaching

if TYPE_CHECKING:
    import optuna

_NOT_IN_FORMAT_1 = {"conclusive": True, "caveats": [], "baseline": "catboost"}


class _Printed:
    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


@dataclass(frozen=True, repr=False, init=False)
class Run(_Printed):
    """A finished run. It shows as its verdict, and `tabray.load(run)` opens its model."""

    path: str  # The folder that it was written to.
    result: dict[str, Any]  # The contents of `result.json`.

    def __init__(self, path: str | Path, result: dict[str, Any] | None = None) -> None:
        """Opens the run in that folder."""
        object.__setattr__(self, "path", str(folder := locate(path)))
        object.__setattr__(self, "result", _read_result(folder) if result is None else result)

    @property
    def folder(self) -> str:
        """Where the run is now: `path`, or a folder in `earlier/` if another has replaced it."""
        if not isinstance(path := locate(self.path), Path):  # a store never moves a run
            return self.path
        first = RunFolder(path)
        for folder in (first.path, *first.earlier.glob("*")):
            if (folder / RESULT_FILE).is_file() and _read_result(folder) == self.result:
                return str(folder)
        return self.path

    @property
    def scores(self) -> pd.DataFrame:
        """The figures on the test rows, with a row for each target and model."""
        return _score_frame(self.result)

    @property
    def trials(self) -> pd.DataFrame:
        """A search's trials, one in each row, with a column for each setting. A fit has none."""
        trials = self.result.get("search", {}).get("trials", [])
        settings = pd.DataFrame([trial["settings"] for trial in trials])
        return pd.DataFrame(trials).drop(columns="settings", errors="ignore").join(settings)

    @property
    def study(self) -> "optuna.Study":
        """The Optuna study of a search's networks, to read and to plot."""
        import optuna

        from tabray.tuning.journal import JOURNAL_FILE, open_journal

        if "search" not in self.result:
            raise InputError(f"{self.path} has no study. Only `tabray.search` makes one.")
        journal = open_journal(RunFolder(locate(self.folder)).trials / JOURNAL_FILE)
        return optuna.load_study(study_name="network", storage=journal)

    def dashboard(self, *, port: int = 0) -> str:
        """Serve a search's trials on this machine until Python ends, and return the address.

        Port 0 is any free one.
        """
        from tabray.commands.dashboard import start_dashboard

        return start_dashboard(self.folder, port)

    def __repr__(self) -> str:
        targets = {name: _NOT_IN_FORMAT_1 | one for name, one in self.result["targets"].items()}
        result = self.result | {"targets": targets}
        return printable(describe_result(result, locate(self.folder) / REPORT_FILE))


@dataclass(frozen=True, repr=False)
class Scores(_Printed):
    """A run's scores on other rows. They show as a verdict."""

    result: dict[str, Any]  # What `--out` writes: `targets`, as in `result.json`.

    @property
    def scores(self) -> pd.DataFrame:
        """The figures, with a row for each target and model."""
        return _score_frame(self.result)

    def __repr__(self) -> str:
        return printable(describe_targets(self.result))


class ColumnProfile(_Printed):
    """What tabray makes of a table. It shows as the columns, and the signs for a network."""

    def __init__(self, summary: TableSummary | LogSummary) -> None:
        self._summary = summary

    @property
    def rows(self) -> dict[str, int]:
        """How many are for `train`, `valid` and `test`."""
        return dict(zip(("train", "valid", "test"), self._summary.n_rows, strict=True))

    @property
    def columns(self) -> pd.DataFrame:
        """Each column's `kind`, its number of `values` if they are ids or classes, and `why`."""
        rows: dict[str, tuple[str, int | None, str]] = {}
        if isinstance(summary := self._summary, LogSummary):
            used = [(column, side) for column, _, side in summary.roles()]
        else:
            used = [(column, summary.profile) for column in summary.profile.fields.columns]
            for target in summary.targets:
                n_classes = len(target.classes) or None
                rows[target.name] = f"{target.task} target", n_classes, target.reason
        for column, profile in used:
            key = profile.ids.get(column.name)
            rows[column.name] = column.kind, key.n_values if key else None, column.reason
        rows |= {name: ("dropped", None, why) for name, why in summary.dropped.items()}
        frame = pd.DataFrame(rows.values(), list(rows), ["kind", "values", "why"])
        return frame.astype({"values": "Int64"}).rename_axis("column")

    def __repr__(self) -> str:
        return printable(describe_profile(self._summary))


def _read_result(folder: Location) -> dict[str, Any]:
    with reaching(folder, "Check the address, and that you may read it."):
        if not (file := folder / RESULT_FILE).is_file():
            raise InputError(f"{folder} holds no finished run: {file} is missing.")
    with reading(file):
        return dict(json.loads(file.read_bytes()))


def _score_frame(result: dict[str, Any]) -> pd.DataFrame:
    rows = [
        {"target": name, "model": model, "shipped": model == target["shipped"]}
        | {target["metric"]: figure, **target["metrics"].get(model, {})}
        for name, target in result["targets"].items()
        for model, figure in target["test"].items()
    ]
    return pd.DataFrame(rows).set_index(["target", "model"])
