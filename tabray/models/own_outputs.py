"""The outputs that this process has written, which a call that is repeated may replace."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tabray.storage import Location, entries, info

_written: dict[Location, object] = {}


@contextmanager
def own_output(path: Location, call: str, data: object = None) -> Iterator[bool]:
    """Gives whether `path` is as that call left it, for the same path or type of `data`."""
    origin = call, str(data) if isinstance(data, str | Path) else type(data)
    yield path in _written and _written[path] == (origin, _state(path))
    _written[path] = origin, _state(path)


def _state(path: Location) -> dict[str, tuple[int, int]]:
    """The size and the time of a file, or of each one in a folder."""
    with suppress(OSError):  # which the writer reports
        files = entries(path) if path.is_dir() else {"": info(path)}
        return {name: (entry.size, entry.mtime_ns) for name, entry in files.items()}
    return {}
