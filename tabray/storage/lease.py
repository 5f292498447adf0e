"""A lock for object stores: its holder keeps rewriting a file. One that stands still is free."""

import os
import threading
import time
from contextlib import suppress

from filelock import Timeout

from tabray.storage import Remote

_N_BYTES = 16


class Lease:
    """A lock whose file is rewritten every `seconds`: the holder's name, then random bytes."""

    def __init__(self, file: Remote, seconds: float) -> None:
        self._file, self._seconds, self._name = file, seconds, os.urandom(_N_BYTES)
        self._released = threading.Event()
        self._renewing = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> "Lease":
        if held := self._read():
            time.sleep(3 * self._seconds)
            if self._read() not in (held, b""):
                raise Timeout(str(self._file))
        self._write()
        time.sleep(self._seconds / 3)  # of two that found it free, the later writer has it
        if not self.is_held():
            raise Timeout(str(self._file))
        self._renewing.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewing.join()
        with suppress(OSError):  # it lapses anyway
            if self.is_held():
                self._file.write_bytes(b"")  # still there, to mark the folder as tabray's

    def is_held(self) -> bool:
        """Whether this holder still has it. Another may take it from one that was suspended."""
        return self._read().startswith(self._name)

    def _renew(self) -> None:
        while not self._released.wait(self._seconds):
            with suppress(OSError):
                if self.is_held():
                    self._write()

    def _read(self) -> bytes:
        try:
            return self._file.read_bytes()
        except FileNotFoundError:
            return b""

    def _write(self) -> None:
        self._file.write_bytes(self._name + os.urandom(_N_BYTES))
