"""The run's folder. Results are made in a folder inside it, and moved out once all are whole."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from tabray.cluster.session import refuse_if_temporary
from tabray.errors import InputError
from tabray.logs import logger
from tabray.storage import Location, Remote, locate, move, reaching, remove_tree
from tabray.storage.lease import Lease

RESULT_FILE, SETTINGS_FILE, REPORT_FILE = "result.json", "best.yaml", "report.html"
FORMAT_FILE = "format.json"  # beside a run's trials or checkpoints; format 1 wrote none
_LEASE_SECONDS = 3.0
_WORK = ".tabray-unfinished"
_RESULTS = ("model", SETTINGS_FILE, REPORT_FILE, RESULT_FILE)  # the last marks the run as finished

# What becomes of a run that is in the folder already. A command refuses to start.
IfTaken = Literal["refuse", "keep", "overwrite"]
_if_taken: ContextVar[IfTaken] = ContextVar("if_taken", default="refuse")


class RunFolder:
    """The paths within `--out`. A run that `replaces` another leaves it whole until the end."""

    def __init__(self, path: Location, replaces: bool = False) -> None:
        self.path, self.replaces = path, replaces
        self.work = work = path / _WORK
        self.trials, self.log = ((work if replaces else path) / n for n in ("trials", "ray.log"))
        self.model, self.lock = work / "model", work / "lock"
        self.checkpoints = work / "checkpoints"  # of an unfinished fit, which the next continues
        self.earlier = path / "earlier"  # the runs that were replaced, by number

    @property
    def has_trials(self) -> bool:
        return any(self.trials.glob("*.journal"))

    def clear_leftovers(self) -> None:
        """Removes the folders of an unfinished run, except those that the next goes on from."""
        for leftover in self.work.iterdir() if self.work.exists() else ():
            if leftover not in (self.checkpoints, self.trials) and leftover.is_dir():
                remove_tree(leftover)


@contextmanager
def replacing_runs(overwrite: bool) -> Iterator[None]:
    """Meanwhile a run on a disk gives way to a new one. It is kept, unless `overwrite`."""
    token = _if_taken.set("overwrite" if overwrite else "keep")
    try:
        yield
    finally:
        _if_taken.reset(token)


@contextmanager
def open_run_folder(out: str | None, resume: bool = False) -> Iterator[RunFolder]:
    """Takes a new or empty folder, or one that an unfinished run left, and publishes on success.

    A folder with trials, finished or not, is taken only to `resume` them, or in `replacing_runs`.
    """
    if not out:
        raise InputError("There is nowhere to put the run. Name a new folder with --out.")
    folder = RunFolder(locate(out))
    refuse_if_temporary(folder.path)
    # A store cannot move a run aside in one step, nor keep its files for a model that is loaded.
    if_taken = _if_taken.get() if isinstance(folder.path, Path) else "refuse"
    with ExitStack() as stack:
        with reaching(out, "Choose another --out.", "write to"):
            _refuse_if_in_use(folder, resume, if_taken)
            folder.work.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(lock := _lock(folder))
            except Timeout:
                raise _taken(folder) from None
            try:
                _refuse_if_in_use(folder, resume, if_taken)  # the last holder may have finished
            except InputError:
                if list(folder.work.iterdir()) in ([], [folder.lock]) and _is_finished(folder):
                    stack.close()
                    remove_tree(folder.work)
                raise
            if if_taken != "refuse":
                folder = _make_way(folder, resume)
        folder.clear_leftovers()
        yield folder
        with reaching(out, "Give the same command again.", "write to"):
            if isinstance(lock, Lease) and not lock.is_held():
                raise _taken(folder)
            if folder.replaces:
                _replace(folder, if_taken)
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


def _make_way(folder: RunFolder, resume: bool) -> RunFolder:
    """The paths beside any finished run. Unfinished trials that are not resumed are set aside."""
    beside = RunFolder(folder.path, replaces=True)
    continues_it = resume and folder.has_trials and not beside.has_trials
    if _is_finished(folder) and not continues_it:
        folder = beside
    if folder.has_trials and not resume:
        (kept := _set_aside(folder, [folder.trials, folder.log])).work.mkdir()
        logger.warning(
            f"An unfinished search has moved to {kept.path}. To continue it, give that as `out`, "
            "with resume=True."
        )
    return folder


def _replace(folder: RunFolder, if_taken: IfTaken) -> None:
    """Sets the finished run aside, and puts the new one's trials and log in its place."""
    old = RunFolder(folder.path)
    entries = [folder.path / name for name in _RESULTS] + [old.trials, old.log]
    if if_taken == "keep":
        logger.warning(f"The run that was there has moved to {_set_aside(folder, entries).path}.")
    else:
        _move_all(entries, folder.work / "replaced")
    _move_all([folder.trials, folder.log], folder.path)


def _set_aside(folder: RunFolder, entries: list[Location]) -> RunFolder:
    numbered = (folder.earlier / str(number) for number in count(1))
    _move_all(entries, kept := next(path for path in numbered if not path.exists()))
    return RunFolder(kept)


def _move_all(entries: list[Location], target: Location) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for entry in entries:
        if entry.exists():
            move(entry, target / entry.name)


def _is_finished(folder: RunFolder) -> bool:
    return (folder.path / RESULT_FILE).exists() and (folder.path / folder.model.name).exists()


def _refuse_if_in_use(folder: RunFolder, resume: bool, if_taken: IfTaken) -> None:
    present = sorted(entry.name for entry in folder.path.iterdir()) if folder.path.exists() else []
    is_finished = _is_finished(folder)
    is_search = (is_finished or _WORK in present) and folder.has_trials
    if is_search and resume:
        return
    if if_taken != "refuse" and (is_finished or is_search):
        others = _foreign_files(folder) if is_finished else []
    elif is_search:
        raise InputError(
            f"{folder.path} holds {'a finished' if is_finished else 'an unfinished'} search. "
            "Continue it with `tabray search --resume`, or choose another --out."
        )
    elif is_finished:
        raise InputError(f"{folder.path} holds a finished run. Choose another --out, or remove it.")
    else:
        known = {_WORK, folder.trials.name, folder.log.name, folder.earlier.name, *_RESULTS}
        others = [name for name in present if name not in known or _WORK not in present]
    if others:
        raise InputError(
            f"{folder.path} holds other files, such as {others[0]}. Choose another --out."
        )


def _foreign_files(folder: RunFolder) -> list[str]:
    """What tabray did not write, among the entries that a new run would replace."""
    # Imported here, since these load torch, which the dashboard does without.
    from tabray.formats.records import read_document
    from tabray.models.folder import MANIFEST_FILE, model_files
    from tabray.models.saved import Manifest

    model = folder.path / folder.model.name
    if not (model / MANIFEST_FILE).is_file():
        return [model.name]
    written = read_document(model / MANIFEST_FILE, Manifest).checksums  # format 1 lists none
    added = model_files(model).keys() - {MANIFEST_FILE, *written} if written else set()
    foreign = [f"{model.name}/{name}" for name in sorted(added)]
    if folder.trials.exists() and not (folder.has_trials or (folder.trials / FORMAT_FILE).exists()):
        foreign.append(folder.trials.name)
    return foreign
