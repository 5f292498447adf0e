"""The one file that holds a search's Optuna studies."""

import json
import math
import os
import time
from contextlib import suppress
from typing import Any

from optuna.storages.journal import (
    BaseJournalBackend,
    JournalFileBackend,
    JournalFileSymlinkLock,
    JournalStorage,
)

from tabray.storage import Location, Remote

JOURNAL_FILE = "optuna.journal"
_STALE_LOCK_SECONDS = 3  # a killed search can leave its lock behind
_SYNC_SECONDS = 5


def open_journal(path: Location) -> JournalStorage:
    if isinstance(path, Remote):
        return JournalStorage(_RemoteJournal(path))
    lock = JournalFileSymlinkLock(str(path), grace_period=_STALE_LOCK_SECONDS)
    return JournalStorage(JournalFileBackend(str(path), lock))


def drop_torn_line(path: Location) -> None:
    """Cuts off half a line that a full disk or a power cut left, before the writer appends."""
    if not isinstance(path, Remote) and path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


class _RemoteJournal(BaseJournalBackend):
    """A journal in an object store. An object cannot grow, so its one writer rewrites it."""

    def __init__(self, path: Remote) -> None:
        self._path, self._lines = path, list[bytes]()
        self._synced, self._is_writer = -math.inf, False

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        if not self._is_writer and self._is_due():
            with suppress(FileNotFoundError):
                self._lines = self._path.read_bytes().splitlines(keepends=True)
            self._synced = time.monotonic()
        return [json.loads(line) for line in self._lines[log_number_from:]]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._is_writer = True
        self._lines += [json.dumps(log).encode() + b"\n" for log in logs]
        # A trial's end is saved at once, before the models that it has beaten are removed.
        if self._is_due() or any("datetime_complete" in log for log in logs):
            self._path.write_bytes(b"".join(self._lines))
            self._synced = time.monotonic()

    def _is_due(self) -> bool:
        return time.monotonic() - self._synced > _SYNC_SECONDS
