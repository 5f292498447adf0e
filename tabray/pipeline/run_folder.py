"""The run's folder. Results are made in a folder inside it, and moved out once all are whole."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from filelock import FileLock, Timeout

from tabray.cluster.session import refuse_if_temporary
from tabray.errors import InputError
from tabray.storage import Location, Remote, locate, move, reaching, remove_tree
from tabray.storage.lease import Lease

RESULT_FILE, SETTINGS_FILE, REPORT_FILE = "result.json", "best.yaml", "report.html"
_LEASE_SECONDS = 3.0
_WORK = ".tabray-unfinished"
_RESULTS = ("model", SETTINGS_FILE, REPORT_FILE, RESULT_FILE)  # the last marks the run as finished


class RunFolder:
    """The paths within `--out`."""

    def __init__(self, path: Location) -> None:
        self.path, self.trials, self.log = path, path / "trials", path / "ray.log"
        self.work = work = path / _WORK
        self.model, self.lock = work / "model", work / "lock"
        self.checkpoints = work / "checkpoints"  # of an unfinished fit, which the next continues


@contextmanager
def open_run_folder(out: str | None, resume: bool = False) -> Iterator[RunFolder]:
    """Takes a new or empty folder, or one that an unfinished run left, and publishes on success.

    A folder with trials, finished or not, is taken only to `resume` them.
    """
    if not out:
        raise InputError("There is nowhere to put the run. Name a new folder with --out.")
    folder = RunFolder(locate(out))
    refuse_if_temporary(folder.path)
    with ExitStack() as stack:
        with reaching(out, "Choose another --out.", "write to"):
            _refuse_if_in_use(folder, resume)
            folder.work.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(lock := _lock(folder))
            except Timeout:
                raise _taken(folder) from None
            try:
                _refuse_if_in_use(folder, resume)  # the last holder may have finished since
            except InputError:
                if list(folder.work.iterdir()) in ([], [folder.lock]) and _is_finished(folder):
                    stack.close()
                    remove_tree(folder.work)
                raise
        for leftover in folder.work.iterdir():
            if leftover != folder.checkpoints and leftover.is_dir():
                remove_tree(leftover)
        yield folder
        with reaching(out, "Give the same command again.", "write to"):
            if isinstance(lock, Lease) and not lock.is_held():
                raise _taken(folder)
            _publish(folder)
    remove_tree(folder.work)


def _lock(folder: RunFolder) -> AbstractContextManager[object]:
    if isinstance(folder.lock, Remote):
        return Lease(folder.lock, _LEASE_SECONDS)
    return FileLock(folder.lock, timeout=0)


def _taken(folder: RunFolder) -> InputError:
    return InputError(f"Another tabray is writing to {folder.path}. Choose another --out.")


def _publish(folder: RunFolder) -> None:
    (folder.path / RESULT_FILE).unlink(missing_ok=True)
    remove_tree(folder.path / folder.model.name)
    for name in _RESULTS:
        if name != REPORT_FILE or (folder.work / name).exists():
            move(folder.work / name, folder.path / name)


def _is_finished(folder: RunFolder) -> bool:
    return (folder.path / RESULT_FILE).exists() and (folder.path / folder.model.name).exists()


def _refuse_if_in_use(folder: RunFolder, resume: bool) -> None:
    present = sorted(entry.name for entry in folder.path.iterdir()) if folder.path.exists() else []
    is_finished = _is_finished(folder)
    if (is_finished or _WORK in present) and any(folder.trials.glob("*.journal")):
        if resume:
            return
        raise InputError(
            f"{folder.path} holds {'a finished' if is_finished else 'an unfinished'} search. "
            "Continue it with `tabray search --resume`, or choose another --out."
        )
    if is_finished:
        raise InputError(f"{folder.path} holds a finished run. Choose another --out, or remove it.")
    known = {_WORK, folder.trials.name, folder.log.name, *_RESULTS}
    if others := [name for name in present if name not in known or _WORK not in present]:
        raise InputError(
            f"{folder.path} holds other files, such as {others[0]}. Choose another --out."
        )
