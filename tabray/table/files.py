"""Finding the files behind a path, folder, glob or URI."""

import csv
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from tabray.errors import InputError, suggestion

_TABLE_NAME = re.compile(r"\.(parquet|parq|pq|csv|tsv|psv|tab)(\.(gz|bz2|zst|lz4|zip))?$", re.I)
_NOT_TABLE_NAME = re.compile(r"\.(xlsx?|ods|jsonl?|ndjson|feather|arrow|orc|pkl|md|ya?ml)$", re.I)
MAX_COLUMNS = 10_000


@dataclass(frozen=True)
class File:
    filesystem: fs.FileSystem
    path: str  # absolute, so that a worker in another folder finds it
    name: str  # as the user would write it
    size: int
    partition: tuple[tuple[str, str | None], ...] = ()  # from folders such as day=3/

    @property
    def folders(self) -> tuple[str, ...]:
        """Where a relative path in one of its cells may start: its folder, or the one above."""
        scheme = "" if isinstance(self.filesystem, fs.LocalFileSystem) else "s3://"
        return tuple(f"{scheme}{folder}" for folder in PurePosixPath(self.path).parents[:2])

    def is_parquet(self) -> bool:
        if self.path.lower().endswith((".parquet", ".parq", ".pq")):
            return True
        with self.filesystem.open_input_file(self.path) as stream:
            return bool(stream.read(5) == b"PAR1\x15")

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """The file's bytes, decompressed as its extension says."""
        if not self.path.lower().endswith(".zip"):
            with self.filesystem.open_input_stream(self.path) as stream:
                yield stream
            return
        with self.filesystem.open_input_file(self.path) as raw, zipfile.ZipFile(raw) as archive:
            members = [m for m in archive.namelist() if m[-1] != "/" and not _is_hidden(m)]
            if len(members) != 1:
                raise InputError(f"{self.name} holds {len(members)} files. Unpack it first.")
            with archive.open(members[0]) as member:
                yield pa.PythonFile(member, mode="r")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report a failure to read as a mistake in the input called `name`."""
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException, zipfile.BadZipFile, zlib.error, csv.Error) as error:
        raise InputError(
            f"{name} cannot be read: {str(error).rstrip('.')}. "
            "Check that it is a complete Parquet or CSV file, and that you may read it."
        ) from error


def check_width(name: str, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer, or "
            "pack numbers that belong together into one column of vectors."
        )


def find_files(location: str) -> list[File]:
    """The table's files, in order of their paths."""
    with reading(location):
        if "://" in location:
            filesystem, path = fs.FileSystem.from_uri(location)
        else:
            filesystem, path = (
                fs.LocalFileSystem(),
                Path(location).expanduser().resolve().as_posix(),
            )
        info = filesystem.get_file_info(path)
        root = path.rstrip("/")
        pattern: list[str] = []
        if info.type == fs.FileType.NotFound:
            while re.search(r"[*?\[]", root):
                root, _, part = root.rpartition("/")
                pattern.insert(0, part)
            info = filesystem.get_file_info(root or "/")
        if info.type == fs.FileType.NotFound:
            siblings = _children(filesystem, str(PurePosixPath(root).parent))
            hint = suggestion(info.base_name, (sibling.base_name for sibling in siblings))
            raise InputError(f"{location} does not exist.{hint or ' Check the path.'}")
        found = {match.path: match for match in _matches(filesystem, info, pattern)}
    if not found:
        raise InputError(f"{location} has no Parquet or CSV files. Check the path.")
    prefix = location.rstrip("/").rsplit("/", len(pattern))[0] if pattern else location.rstrip("/")
    if pattern and location.count("/") < len(pattern):
        prefix = "."
    files = []
    for path in sorted(found):
        relative = path[len(root) :]
        if _NOT_TABLE_NAME.search(path):
            raise InputError(f"{prefix}{relative} is not Parquet or CSV. Save it as one of them.")
        size = found[path].size or 0
        files.append(File(filesystem, path, prefix + relative, size, _partition(relative)))
    return files


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _children(filesystem: fs.FileSystem, folder: str) -> list[fs.FileInfo]:
    children = filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True))
    return [child for child in children if not _is_hidden(child.base_name)]


def _matches(filesystem: fs.FileSystem, info: fs.FileInfo, pattern: list[str]) -> list[fs.FileInfo]:
    """The files at or below `info` that the parts of a glob select."""
    if info.type != fs.FileType.Directory:
        return [info] if info.is_file and pattern in ([], ["**"]) else []
    if not pattern:
        # A folder may also hold notes about its table.
        files = _matches(filesystem, info, ["**"])
        tables = [file for file in files if _TABLE_NAME.search(file.path)]
        return tables or [file for file in files if not _NOT_TABLE_NAME.search(file.path)]
    head, *rest = pattern
    found = _matches(filesystem, info, rest) if head == "**" and rest else []
    for child in _children(filesystem, info.path):
        if fnmatchcase(child.base_name, head):
            found += _matches(filesystem, child, pattern if head == "**" else rest)
    return found


def _partition(relative: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.split("=", 1) for folder in relative.split("/")[:-1] if "=" in folder)
    return tuple(
        (unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for key, value in pairs
    )
