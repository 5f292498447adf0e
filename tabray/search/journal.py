"""The one file that holds a search's Optuna studies."""

from pathlib import Path

from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock, JournalStorage

JOURNAL_FILE = "optuna.journal"
_STALE_LOCK_SECONDS = 3  # a killed search can leave its lock behind


def open_journal(path: Path) -> JournalStorage:
    lock = JournalFileSymlinkLock(str(path), grace_period=_STALE_LOCK_SECONDS)
    return JournalStorage(JournalFileBackend(str(path), lock))
