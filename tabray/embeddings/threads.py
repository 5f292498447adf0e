"""Spreading compiled work over the threads that torch already has.

A second pool would fight them for the cores, and need a limit of its own. Asking their OpenMP
runtime directly puts them to work instead.
"""

import ctypes
import os
from collections.abc import Callable

import torch

_MIN_FLOATS = 1 << 17  # Less than this is done before another thread has joined in.
_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_parallel = getattr(ctypes.CDLL(None), "GOMP_parallel", None) if os.name == "posix" else None


def spread(work: Callable[[int, int], None], n_rows: int, d: int) -> None:
    """Call `work(start, stop)` on ranges that cover `n_rows`. It should release the GIL."""
    n_threads = torch.get_num_threads()
    n_parts = min(4 * n_threads, n_rows, n_rows * d // _MIN_FLOATS)
    if _parallel is None or n_threads == 1 or n_parts < 2:
        work(0, n_rows)
        return
    parts = iter(range(n_parts))  # shared, so a thread that is held up takes fewer
    errors: list[BaseException] = []

    def take_parts(_: object) -> None:
        try:
            for part in parts:
                work(n_rows * part // n_parts, n_rows * (part + 1) // n_parts)
        except BaseException as error:  # ctypes would swallow it, even Ctrl-C.
            errors.append(error)

    _parallel(_Body(take_parts), None, n_threads, 0)
    if errors:
        raise errors[0]
