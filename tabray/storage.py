"""Where runs are kept: a path on a disk, or an object on S3 that answers to the same calls."""

import hashlib
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from tabray.errors import InputError

if TYPE_CHECKING:
    from pyarrow import fs  # imported late, so that embeddings need only torch and NumPy

_LARGEST_SERVER_COPY = 5 * 10**9  # S3's limit for one request
_CHUNK_BYTES = 32 << 20
_CACHE_SECONDS = 24 * 3600


@dataclass(frozen=True, order=True)
class Remote:
    """The part of `Path` that tabray uses. An object appears whole, when it is closed."""

    bucket: str
    key: PurePosixPath  # from the bucket's root, "/"
    options: str = ""  # the URI's query, such as `?region=eu-west-1`

    def __str__(self) -> str:
        return f"s3://{self.path}{self.options}"

    def __truediv__(self, name: str) -> "Remote":
        return replace(self, key=self.key / name)

    @property
    def filesystem(self) -> "fs.FileSystem":
        return _filesystem(f"s3://{self.bucket}{self.options}")

    @property
    def path(self) -> str:
        return f"{self.bucket}{self.key}".rstrip("/")

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def parent(self) -> "Remote":
        return replace(self, key=self.key.parent)

    def info(self) -> "fs.FileInfo":
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type.name != "NotFound")

    def is_dir(self) -> bool:
        return bool(self.info().type.name == "Directory")

    def is_file(self) -> bool:
        return bool(self.info().is_file)

    def glob(self, pattern: str) -> list["Remote"]:
        from pyarrow import fs

        selector = fs.FileSelector(self.path, allow_not_found=True, recursive="/" in pattern)
        below = (
            info.path[len(self.path) + 1 :] for info in self.filesystem.get_file_info(selector)
        )
        return [self / name for name in below if PurePosixPath("/", name).match(f"/{pattern}")]

    def iterdir(self) -> list["Remote"]:
        return self.glob("*")

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A folder is there as soon as something is in it."""

    def open(self, mode: str) -> Any:
        if mode == "rb":
            return self.filesystem.open_input_file(self.path)
        return self.filesystem.open_output_stream(self.path, compression=None)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return bytes(file.read())

    def write_bytes(self, content: bytes) -> None:
        with self.open("wb") as file:
            file.write(content)

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            self.filesystem.delete_file(self.path)


Location = Path | Remote


def locate(address: str | Path) -> Location:
    """Absolute, so that it means the same in any process."""
    if "://" not in str(address):
        return Path(address).expanduser().absolute()
    parts = urlsplit(str(address), allow_fragments=False)
    if parts.scheme == "file":
        return Path(unquote(parts.path))
    if "@" in parts.netloc:  # it would be printed, and saved with the run
        raise InputError(
            "An address must not hold credentials. Set AWS_ACCESS_KEY_ID and the like."
        )
    if parts.scheme != "s3" or not parts.netloc:
        raise InputError(f"{address} is neither a path nor of the form s3://BUCKET/NAME.")
    key = PurePosixPath("/", unquote(parts.path).lstrip("/"))
    return Remote(parts.netloc, key, f"?{parts.query}" if parts.query else "")


@contextmanager
def reaching(location: object, advice: str, verb: str = "read") -> Iterator[None]:
    """A missing bucket, a refused key or a read-only disk is the user's to mend."""
    try:
        yield
    except OSError as error:
        reason = str(error.strerror or error).rstrip(".")
        raise InputError(f"Cannot {verb} {location}: {reason}. {advice}") from error


def find(folder: Location, pattern: str) -> set[Location]:
    return {*folder.glob(pattern)}


def remove_tree(folder: Location) -> None:
    with suppress(FileNotFoundError):
        if isinstance(folder, Path):
            shutil.rmtree(folder)
        else:
            folder.filesystem.delete_dir(folder.path)


def copy_file(source: Location, target: Location) -> None:
    if (
        isinstance(source, Remote)
        and isinstance(target, Remote)
        and (source.info().size or 0) < _LARGEST_SERVER_COPY
    ):
        source.filesystem.copy_file(source.path, target.path)
        return
    with source.open("rb") as reader:
        try:
            with target.open("wb") as writer:
                shutil.copyfileobj(reader, writer, _CHUNK_BYTES)
        except BaseException:
            with suppress(OSError):
                target.unlink()  # closing it has published the half that was written
            raise


def share_file(source: Location, target: Location) -> None:
    """A copy of a file that never changes. On one disk it takes no time or room."""
    if isinstance(source, Path) and isinstance(target, Path):
        with suppress(OSError):
            return target.hardlink_to(source)
    copy_file(source, target)


def move(source: Location, target: Location) -> None:
    """A file replaces `target` in one step. So does a folder, except on S3."""
    if isinstance(source, Path) and isinstance(target, Path):
        source.replace(target)
    elif source.is_dir():
        # Folders first: a model does not load until the files at its top are there.
        for child in sorted(find(source, "*"), key=lambda child: (child.is_file(), child.name)):
            move(child, target / child.name)
        remove_tree(source)
    else:
        copy_file(source, target)
        source.unlink()


@contextmanager
def writing(location: Location) -> Iterator[Path]:
    """For libraries that write only to a disk. What they wrote is kept even if they then fail."""
    if isinstance(location, Path):
        yield location
        return
    with TemporaryDirectory(prefix="tabray-") as scratch:
        local = Path(scratch) / location.name
        try:
            yield local
        finally:
            if local.exists():
                copy_file(local, location)


def fetched(location: Location) -> Path:
    """A file to map. A machine's processes share one download, kept for a day or until
    its room is needed.
    """
    if isinstance(location, Path):
        return location
    from filelock import FileLock
    from platformdirs import user_cache_path

    info, folder = location.info(), user_cache_path("tabray", ensure_exists=True)
    version = repr((str(location), info.size, info.mtime_ns))
    local = folder / f"{hashlib.sha256(version.encode()).hexdigest()}.fetched"
    with FileLock(folder / "lock"):
        if not local.exists():
            for old in sorted(folder.glob("*.fetched"), key=lambda file: file.stat().st_mtime):
                is_full = shutil.disk_usage(folder).free < 2 * (info.size or 0)
                if is_full or time.time() - old.stat().st_mtime > _CACHE_SECONDS:
                    old.unlink()
            copy_file(location, folder / "partial")
            (folder / "partial").replace(local)
        local.touch()
    return local


@cache
def _filesystem(uri: str) -> "fs.FileSystem":
    from pyarrow import fs

    try:
        return fs.FileSystem.from_uri(uri)[0]
    except ValueError as error:
        raise InputError(f"{uri} is not a valid address: {error}.") from error
