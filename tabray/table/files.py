"""Finding the files behind a path, folder, glob or URI."""

import csv
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from tabray.credentials import redacted
from tabray.errors import InputError, suggestion
from tabray.storage import Location, Remote, entries, in_arrow, info, locate
from tabray.table.delta import DELTA_LOG, LoggedFile, read_log

_TABLE_NAME = re.compile(r"\.(parquet|parq|pq|csv|tsv|psv|tab)(\.(gz|bz2|zst|lz4|zip))?$", re.I)
_NOT_TABLE_NAME = re.compile(r"\.(xlsx?|ods|jsonl?|ndjson|feather|arrow|orc|pkl|md|ya?ml)$", re.I)
_HUDI_LOG, _ICEBERG_LOG = ".hoodie", "metadata"
_ICEBERG_VERSION = re.compile(r"v?\d+(-[\da-f-]+)?(\.gz)?\.metadata\.json")
MAX_COLUMNS = 10_000


@dataclass(frozen=True)
class File:
    location: Location  # absolute, so that a worker in another folder finds it
    name: str  # as the user would write it
    size: int
    partition: tuple[tuple[str, str | None], ...] = ()  # from folders such as day=3/
    logged: LoggedFile | None = None  # its entry in a Delta table's log

    @property
    def filesystem(self) -> fs.FileSystem:
        return in_arrow(self.location)[0]

    @property
    def path(self) -> str:
        """The file's name in `filesystem`."""
        return in_arrow(self.location)[1]

    @property
    def folders(self) -> tuple[str, ...]:
        """Where a relative path in one of its cells may start: its folder, or the one above."""
        return tuple(map(str, self.location.parents[:2]))

    def is_parquet(self) -> bool:
        if self.path.lower().endswith((".parquet", ".parq", ".pq")):
            return True
        with self.filesystem.open_input_file(self.path) as stream:
            return bool(stream.read(5) == b"PAR1\x15")

    @property
    def is_compressed(self) -> bool:
        return self.path.lower().endswith((".gz", ".bz2", ".zst", ".lz4", ".zip"))

    def read(self, span: range) -> bytes:
        """Some of the bytes, as they are stored."""
        with self.filesystem.open_input_file(self.path) as stream:
            return bytes(stream.read_at(len(span), span.start))

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """The file's bytes, decompressed by its extension."""
        if not self.path.lower().endswith(".zip"):
            with self.filesystem.open_input_stream(self.path) as stream:
                yield stream
            return
        with self.filesystem.open_input_file(self.path) as raw, zipfile.ZipFile(raw) as archive:
            packed = [m for m in archive.namelist() if m[-1] != "/" and not _is_hidden(m)]
            if len(packed) != 1:
                raise InputError(f"{self.name} holds {len(packed)} files. Unpack it first.")
            with archive.open(packed[0]) as stream:
                yield pa.PythonFile(stream, mode="r")


@dataclass(frozen=True)
class Excerpt(File):
    """Bytes of a file that have been read already, and stand in for it."""

    content: bytes = b""

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        yield pa.BufferReader(self.content)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report a failure to read as a mistake in the input called `name`."""
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException, zipfile.BadZipFile, zlib.error, csv.Error) as error:
        reason = redacted(str(error))
        raise InputError(
            f"{name} cannot be read: {reason.rstrip('.')}. "
            "Check that it is a complete Parquet or CSV file, and that you may read it."
        ) from (error if reason == str(error) else None)


def check_width(name: str, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer, or "
            "pack numbers that belong together into one column of vectors."
        )


def find_files(location: str) -> list[File]:
    """The table's files, in order of their paths. In a Delta table, those that its log lists."""
    root = locate(location, is_table=True)
    written = location.removesuffix(root.options) if isinstance(root, Remote) else location
    pattern: list[str] = []
    with reading(location):
        root = root.resolve() if isinstance(root, Path) else root
        if (entry := info(root)).type == fs.FileType.NotFound:
            while root != root.parent and re.search(r"[*?\[]", in_arrow(root)[1]):
                pattern.insert(0, root.name)
                root = root.parent
            entry = info(root)
        if entry.type == fs.FileType.NotFound:
            siblings = (name for name in entries(root.parent) if not _is_hidden(name))
            hint = suggestion(root.name, siblings)
            raise InputError(f"{location} does not exist.{hint or ' Check the path.'}")
        table = None if entry.is_file else _delta_table_above(root)
        matches = _logged(table, root, pattern) if table else _matches(root, entry, pattern)
    if table and not matches:
        raise InputError(f"{location} is in the Delta table {table}, which has no rows there.")
    if not matches:
        raise InputError(f"{location} has no Parquet or CSV files. Check the path.")
    prefix = written.rstrip("/").rsplit("/", len(pattern))[0] if pattern else written.rstrip("/")
    if pattern and written.count("/") < len(pattern):
        prefix = "."
    found, files = {match.path: match for match in matches}, []
    start = len(in_arrow(root)[1].rstrip("/"))
    for path, file in sorted(found.items()):
        relative = path[start:]
        if _NOT_TABLE_NAME.search(path):
            raise InputError(f"{prefix}{relative} is not Parquet or CSV. Save it as one of them.")
        partition = file.logged.partition if file.logged else _partition(relative)
        files.append(replace(file, name=prefix + relative, partition=partition))
    return files


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _matches(location: Location, entry: fs.FileInfo, pattern: list[str]) -> list[File]:
    """The files at or below `location` that the parts of a glob select."""
    if entry.type != fs.FileType.Directory:
        is_match = entry.is_file and pattern in ([], ["**"])
        return [File(location, location.name, entry.size or 0)] if is_match else []
    if not pattern:
        # A folder may also hold notes about its table.
        files = _matches(location, entry, ["**"])
        tables = [file for file in files if file.logged or _TABLE_NAME.search(file.name)]
        return tables or [file for file in files if not _NOT_TABLE_NAME.search(file.name)]
    children = entries(location)
    if _is_delta_table(location, children):
        return _logged(location, location, pattern)
    head, *rest = pattern
    found = _matches(location, entry, rest) if head == "**" and rest else []
    for name, child in children.items():
        if not _is_hidden(name) and fnmatchcase(name, head):
            found += _matches(location / name, child, pattern if head == "**" else rest)
    return found


def _is_delta_table(folder: Location, names: Collection[str]) -> bool:
    """Whether a folder that holds `names` is a Delta table. Iceberg and Hudi are refused."""
    if DELTA_LOG in names:
        return True
    is_iceberg = _ICEBERG_LOG in names and (folder / _ICEBERG_LOG).is_dir()
    is_iceberg = is_iceberg and any(map(_ICEBERG_VERSION.match, entries(folder / _ICEBERG_LOG)))
    if is_iceberg or _HUDI_LOG in names:
        raise InputError(
            f"{folder} is {'an Iceberg' if is_iceberg else 'a Hudi'} table, whose files also hold "
            "rows that were changed or deleted. Export it to Parquet, or pass it from Python as an "
            "Arrow table."
        )
    return False


def _delta_table_above(folder: Location) -> Location | None:
    above: Location
    for above in folder.parents:
        with suppress(OSError):  # a key may open one folder and nothing above it
            logs = (DELTA_LOG, _HUDI_LOG, _ICEBERG_LOG)
            if _is_delta_table(above, [name for name in logs if (above / name).is_dir()]):
                return above
    return None


def _logged(table: Location, folder: Location, pattern: list[str]) -> list[File]:
    """The files of a Delta table that are below `folder`, and that the parts of a glob select."""
    start, files = in_arrow(folder)[1].rstrip("/") + "/", []
    for logged in read_log(table):
        file = File(table / logged.path, logged.path, logged.size, logged=logged)
        if file.path.startswith(start) and _selects(pattern, file.path[len(start) :].split("/")):
            files.append(file)
    return files


def _selects(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    if not pattern or not parts:
        return list(pattern) in ([], ["**"])
    if pattern[0] == "**":
        return _selects(pattern[1:], parts) or _selects(pattern, parts[1:])
    return fnmatchcase(parts[0], pattern[0]) and _selects(pattern[1:], parts[1:])


def _partition(relative: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.split("=", 1) for folder in relative.split("/")[:-1] if "=" in folder)
    return tuple(
        (unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for key, value in pairs
    )
