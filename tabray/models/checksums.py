"""Checksums of a saved model's files, since damaged weights load as well as whole ones."""

import zlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from tabray.formats.documents import reading
from tabray.storage import Location, fetched, find

_CHUNK_BYTES = 1 << 20


def model_files(folder: Location) -> dict[str, Location]:
    """By their path within the model."""
    nested = {f"{file.parent.name}/{file.name}": file for file in find(folder, "*/*")}
    return {file.name: file for file in find(folder, "*") if file.is_file()} | nested


def checksums_of(folder: Location) -> dict[str, int]:
    return {name: _checksum(file) for name, file in sorted(model_files(folder).items())}


def verify(folder: Location, checksums: Mapping[str, int], part: str) -> None:
    """`part` is a file or a folder of the model. One of format 1 has no checksums."""
    for name, expected in checksums.items():
        if part in (name, name.split("/")[0]):
            with reading(folder / name):
                if ".." in name.split("/") or _checksum(folder / name) != expected:
                    raise ValueError("wrong checksum")


def _checksum(file: Location) -> int:
    status = (local := fetched(file)).stat()
    # A download is named after its version, and touched each time that it is used.
    return _crc(local, (status.st_ino, status.st_size, status.st_ctime_ns) if local == file else ())


@lru_cache(maxsize=1024)
def _crc(path: Path, version: tuple[int, ...]) -> int:
    """A process may load one model many times, and reads it through only once."""
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
    return crc
