"""The run's folder. Results are made in a folder inside it, and moved out once all are whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tabray.errors import InputError

RESULT_FILE, SETTINGS_FILE, REPORT_FILE = "result.json", "best.yaml", "report.html"
_WORK = ".tabray-unfinished"
_RESULTS = ("model", SETTINGS_FILE, REPORT_FILE, RESULT_FILE)  # the last marks the run as finished


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def work(self) -> Path:
        return self.path / _WORK

    @property
    def model(self) -> Path:
        return self.work / "model"

    @property
    def checkpoints(self) -> Path:
        """Of an unfinished fit, which the next one continues."""
        return self.work / "checkpoints"

    @property
    def trials(self) -> Path:
        return self.path / "trials"

    @property
    def log(self) -> Path:
        return self.path / "ray.log"


@contextmanager
def claim(out: str | None, resume: bool = False) -> Iterator[RunFolder]:
    """Take a new or empty folder, or one that an unfinished run left, and publish on success.

    A folder with trials, finished or not, is taken only to `resume` them.
    """
    if not out:
        raise InputError("There is nowhere to put the run. Name a new folder with --out.")
    if "://" in out:
        raise InputError(f"--out {out} is a URI. Give a folder that every node can reach.")
    folder = RunFolder(Path(out).expanduser().absolute())
    try:
        _refuse_if_in_use(folder, resume)
        folder.work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.work / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another tabray is writing to {out}. Choose another --out.") from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from error
    with lock:
        for leftover in filter(Path.is_dir, set(folder.work.iterdir()) - {folder.checkpoints}):
            shutil.rmtree(leftover)
        yield folder
        (folder.path / RESULT_FILE).unlink(missing_ok=True)
        for name in _RESULTS:
            if (folder.path / name).is_dir():
                (folder.path / name).rename(folder.work / f"earlier-{name}")
            (folder.work / name).replace(folder.path / name)
        shutil.rmtree(folder.work)


def _refuse_if_in_use(folder: RunFolder, resume: bool) -> None:
    present = sorted(entry.name for entry in folder.path.iterdir()) if folder.path.exists() else []
    is_finished = RESULT_FILE in present and "model" in present
    if (is_finished or _WORK in present) and any(folder.trials.glob("*.journal")):
        if resume:
            return
        raise InputError(
            f"{folder.path} holds {'a finished' if is_finished else 'an unfinished'} search. "
            "Continue it with `tabray search --resume`, or choose another --out."
        )
    if is_finished:
        raise InputError(f"{folder.path} holds a finished run. Choose another --out, or remove it.")
    own = {_WORK, folder.trials.name, folder.log.name, *_RESULTS} if _WORK in present else set()
    if others := [name for name in present if name not in own]:
        raise InputError(
            f"{folder.path} holds other files, such as {others[0]}. Choose another --out."
        )
