"""Makes idle threads sleep.

By default OpenMP's and OpenBLAS's threads spin for milliseconds after each operation. On a busy
machine they then hold the core that the thread they wait for needs, and a fit costs many times
the CPU.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_OPENMP_SETTINGS = {
    "GOMP_SPINCOUNT": "1000",  # tens of microseconds, which bridges two operations
    "KMP_BLOCKTIME": "0",  # for LLVM's OpenMP, as on macOS
}
_is_too_late = False


def shorten_spins() -> None:
    """Set the variables that each library reads once, as it loads. The user's values win."""
    global _is_too_late
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # as a power of two, in cycles
    if not {"OMP_WAIT_POLICY", *_OPENMP_SETTINGS} & set(os.environ):
        os.environ.update(_OPENMP_SETTINGS)
        _is_too_late = "torch" in sys.modules


@contextmanager
def short_spins() -> Iterator[None]:
    """Shorten the spins in a process that loaded torch before tabray.

    GNU OpenMP spins only 100 times while it has more threads than there are CPUs (see
    GOMP_SPINCOUNT in its manual). So it is given that many more, which sleep.
    """
    parallel = getattr(ctypes.CDLL(None), "GOMP_parallel", None) if _is_too_late else None
    if parallel is None:
        yield
        return
    done = threading.Event()

    def hold_a_team() -> None:
        nothing = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
        parallel(nothing, None, (os.cpu_count() or 1) + 1, 0)
        done.wait()  # a team lasts as long as the thread that started it

    (holder := threading.Thread(target=hold_a_team, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        holder.join()
