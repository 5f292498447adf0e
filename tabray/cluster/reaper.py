"""Ends every process of an embedded Ray, however the command that started it ends.

Ray's workers and agents can outlive their raylet by minutes, or hang as they exit. So they all
inherit a mark in their environment, and this file, run as a process of its own, kills what bears
it once the command asks for it or is gone.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

import psutil

_MARK = "TABRAY_EMBEDDED_RAY"


@contextmanager
def reaping() -> Iterator[dict[str, str]]:
    """Starts the reaper, and yields the environment variables to start Ray with."""
    mark = uuid4().hex
    reaper = subprocess.Popen(
        [sys.executable, "-P", __file__, mark],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of a signal to the command's whole group
    )
    try:
        # Without the second, a worker writes its title over its environment.
        yield {_MARK: mark, "SPT_NOENV": "1"}
    finally:
        reaper.communicate(b"\n")


def _kill_marked(mark: str) -> bool:
    """Kills the processes that bear the mark, and tells whether there were any."""
    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK) == mark:
                process.kill()
                found = True
    return found


if __name__ == "__main__":
    sys.stdin.readline()
    while _kill_marked(sys.argv[1]):  # one may have started another meanwhile
        pass
