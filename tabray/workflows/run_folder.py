"""The run's folder. Results are made in a folder inside it, and moved out once all are whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tabray.errors import InputError

RESULT_FILE, SETTINGS_FILE = "result.json", "best.yaml"
_WORK = ".tabray-unfinished"
_RESULTS = ("model", SETTINGS_FILE, RESULT_FILE)  # the last one marks the run as finished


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
        """All of an unfinished run that the next one keeps."""
        return self.work / "checkpoints"

    @property
    def trials(self) -> Path:
        return self.path / "trials"

    @property
    def log(self) -> Path:
        return self.path / "ray.log"


@contextmanager
def claim(out: str | None) -> Iterator[RunFolder]:
    """Take a new or empty folder, or one that an unfinished run left, and publish on success."""
    if not out:
        raise InputError("There is nowhere to put the run. Name a new folder with --out.")
    if "://" in out:
        raise InputError(f"--out {out} is a URI. Give a folder that every node can reach.")
    folder = RunFolder(Path(out).expanduser().absolute())
    try:
        _refuse_if_in_use(folder)
        folder.work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.work / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another tabray is writing to {out}. Choose another --out.") from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from error
    with lock:
        earlier = [folder.trials, folder.path / "model", *folder.work.iterdir()]
        for leftover in filter(Path.is_dir, set(earlier) - {folder.checkpoints}):
            shutil.rmtree(leftover)
        yield folder
        for name in _RESULTS:
            (folder.work / name).replace(folder.path / name)
        shutil.rmtree(folder.work)


def _refuse_if_in_use(folder: RunFolder) -> None:
    present = sorted(entry.name for entry in folder.path.iterdir()) if folder.path.exists() else []
    if RESULT_FILE in present and "model" in present:
        raise InputError(f"{folder.path} holds a finished run. Choose another --out, or remove it.")
    own = {_WORK, folder.trials.name, folder.log.name, *_RESULTS} if _WORK in present else set()
    if others := [name for name in present if name not in own]:
        raise InputError(
            f"{folder.path} holds other files, such as {others[0]}. Choose another --out."
        )
