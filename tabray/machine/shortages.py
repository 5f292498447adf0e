"""Telling a full disk or a lack of memory from a bug, whichever library met it.

Few of them raise an `OSError` or a `MemoryError`, so their words are read too.
"""

import errno
import os
from collections.abc import Iterator

_DISK_WORDS = (
    *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)),
    "OutOfDiskError",  # Ray, when it spills
)
_MEMORY_WORDS = (
    os.strerror(errno.ENOMEM),  # torch and safetensors
    "MemoryError",  # with NumPy's, Arrow's, Ray's and CUDA's own
    "OutOfMemoryException",  # DuckDB
    "ObjectStoreFullError",
    "bad_alloc",
    "bad allocation",  # CatBoost
    # Under `ulimit -v`, the next thing that needs room may be a library or a thread's stack.
    "failed to map segment",
    "can't start new thread",
    "Failed to launch worker thread",
    "failed to create thread",
)


def is_out_of_disk(error: BaseException) -> bool:
    return _mentions(error, _DISK_WORDS)


def is_out_of_memory(error: BaseException) -> bool:
    return _mentions(error, _MEMORY_WORDS)


def _mentions(error: BaseException, words: tuple[str, ...]) -> bool:
    """Whether the error or a cause has one of `words`. A `ValueError` may quote the user's."""
    texts = (f"{type(e).__name__}: {e}" for e in _chain(error) if not isinstance(e, ValueError))
    return any(word in text for text in texts for word in words)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ if error.__suppress_context__ else error.__context__
