"""Where tables and runs are kept: a path on a disk, or an object with the same methods."""

import hashlib
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote
from uuid import uuid4

from tabray.credentials import holds_credentials, redacted
from tabray.errors import InputError

if TYPE_CHECKING:
    from pyarrow import fs  # imported late, so that embeddings need only torch and NumPy

_STORES = {"s3": "S3", "gs": "GCS", "gcs": "GCS", "abfs": "Azure", "abfss": "Azure"}
_ONLY_FOR_TABLES = ("hdfs", "viewfs", "hf", "fsspec+")
# A question mark that starts no option is a glob's.
_ADDRESS = re.compile(r"([a-z][\w+.-]*)://([^/?]*)(.*?)(\?[\w.-]+=.*)?", re.I | re.S)
_LARGEST_SERVER_COPY = 5 * 10**9  # S3's limit for one request
_CHUNK_BYTES = 32 << 20
_CACHE_SECONDS = 24 * 3600


@dataclass(frozen=True, order=True)
class Remote:
    """An object or folder in a store, with the methods of `Path` that tabray uses."""

    root: str  # such as `s3://bucket`
    key: PurePosixPath  # from the root, "/"
    options: str = ""  # the URI's query, such as `?region=eu-west-1`; never credentials

    def __str__(self) -> str:
        """The address, which `locate` reads back."""
        key = re.sub(r"%(?=[\da-fA-F]{2})|\?(?=[\w.-]+=)", lambda m: quote(m[0]), str(self.key))
        return f"{self.root}{key.rstrip('/')}{self.options}"

    def __truediv__(self, name: str) -> "Remote":
        return replace(self, key=self.key / name)

    @property
    def store(self) -> str | None:
        return _STORES.get(self.root.partition(":")[0])

    @property
    def filesystem(self) -> "fs.FileSystem":
        return _filesystem(self.root, self.options)[0]

    @property
    def path(self) -> str:
        """The object's name in `filesystem`."""
        path = f"{_filesystem(self.root, self.options)[1]}{self.key}"
        return path.strip("/") if self.store else path

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def parent(self) -> "Remote":
        return replace(self, key=self.key.parent)

    @property
    def parents(self) -> tuple["Remote", ...]:
        return tuple(replace(self, key=key) for key in self.key.parents)

    def exists(self) -> bool:
        return bool(info(self).type.name != "NotFound")

    def is_dir(self) -> bool:
        return bool(info(self).type.name == "Directory")

    def is_file(self) -> bool:
        return bool(info(self).is_file)

    def glob(self, pattern: str) -> list["Remote"]:
        below = entries(self, recursive="/" in pattern)
        return [self / name for name in below if PurePosixPath("/", name).match(f"/{pattern}")]

    def iterdir(self) -> list["Remote"]:
        return self.glob("*")

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing: a folder is there as soon as something is in it."""

    @contextmanager
    def open(self, mode: str) -> Iterator[Any]:
        """Open the object. What is written appears when it is closed."""
        with _errors_redacted():
            if mode == "rb":
                stream = self.filesystem.open_input_file(self.path)
            else:
                stream = self.filesystem.open_output_stream(self.path, compression=None)
            with stream:
                yield stream

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return bytes(file.read())

    def write_bytes(self, content: bytes) -> None:
        """Replace the object in one step: a reader finds the old content or the new."""
        # Azure empties an object as soon as it is opened.
        first = partial_beside(self) if self.store == "Azure" else self
        with first.open("wb") as file:
            file.write(content)
        if first != self:
            move(first, self)

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            with _errors_redacted():
                self.filesystem.delete_file(self.path)


Location = Path | Remote


def locate(address: str | Path, *, is_table: bool = False) -> Location:
    """The location at an address: absolute, so that it means the same in any process.

    A table is only read, so it may be on any file system that Arrow knows.
    """
    refuse_credentials(address := str(address))
    if "://" not in address:
        return Path(address).expanduser().absolute()
    if match := _ADDRESS.fullmatch(address):
        scheme, authority, path, options = match[1].lower(), *match.groups("")[1:]
        if scheme == "file":
            return Path(unquote(path))
        if (scheme in _STORES and authority) or (is_table and scheme.startswith(_ONLY_FOR_TABLES)):
            key = PurePosixPath("/", unquote(path).lstrip("/"))
            return Remote(f"{scheme}://{authority}", key, options)
    raise InputError(
        f"{address.partition('?')[0]} is neither a path nor of the form s3://BUCKET/NAME, "
        "gs://BUCKET/NAME or abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/NAME."
    )


def refuse_credentials(address: str) -> None:
    """Refuse an address with secrets, which would be printed and saved. It is not quoted."""
    if holds_credentials(address):
        raise InputError(
            "An address must not hold credentials. Give them in the environment: "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, GOOGLE_APPLICATION_CREDENTIALS, "
            "AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN, or HF_TOKEN."
        )


def in_arrow(location: Location) -> tuple["fs.FileSystem", str]:
    """The file system, and the location's name in it."""
    from pyarrow import fs

    if isinstance(location, Path):
        return fs.LocalFileSystem(), location.as_posix()
    return location.filesystem, location.path


def info(location: Location) -> "fs.FileInfo":
    filesystem, path = in_arrow(location)
    with _errors_redacted():
        return filesystem.get_file_info(path)


def entries(folder: Location, recursive: bool = False) -> dict[str, "fs.FileInfo"]:
    """The files and folders in `folder`, by their paths from it. Empty if it is missing."""
    from pyarrow import fs

    filesystem, path = in_arrow(folder)
    # On GCS, Arrow lists only the folders that it made itself. The others show in files' names.
    is_gcs = isinstance(filesystem, fs.GcsFileSystem)
    selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive or is_gcs)
    with _errors_redacted():
        listed = filesystem.get_file_info(selector)
    found = {entry.path.removeprefix(path).strip("/"): entry for entry in listed}
    if is_gcs:
        for above in {str(parent) for name in found for parent in PurePosixPath(name).parents[:-1]}:
            found.setdefault(above, fs.FileInfo(f"{path}/{above}", fs.FileType.Directory))
    return {name: entry for name, entry in found.items() if name and (recursive or "/" not in name)}


def partial_beside(location: Location) -> Location:
    """A new hidden name in the same folder."""
    return location.parent / f".tabray-{uuid4().hex}"


@contextmanager
def reaching(location: object, advice: str, verb: str = "read") -> Iterator[None]:
    """Report a missing bucket, refused credentials or a read-only disk as an `InputError`."""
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
        elif folder.exists():
            with _errors_redacted():
                folder.filesystem.delete_dir(folder.path)


def copy_file(source: Location, target: Location) -> None:
    if (
        isinstance(source, Remote)
        and isinstance(target, Remote)
        and (source.root, source.options) == (target.root, target.options)
        and (info(source).size or 0) < _LARGEST_SERVER_COPY
    ):
        with _errors_redacted():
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
            if source.stat().st_mode == _new_file_mode(target):  # a link has no mode of its own
                return target.hardlink_to(source)
    copy_file(source, target)


def move(source: Location, target: Location) -> None:
    """Move a file, or a folder on a disk, in one step. Other folders move file by file."""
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
    """A local path for libraries that write only to a disk. It is kept even if they fail."""
    if isinstance(location, Path):
        yield location
        with suppress(OSError):  # safetensors makes files that only their owner may read
            location.chmod(_new_file_mode(location))
        return
    with TemporaryDirectory(prefix="tabray-") as scratch:
        local = Path(scratch) / location.name
        try:
            yield local
        finally:
            if local.exists():
                copy_file(local, location)


def fetched(location: Location) -> Path:
    """A local copy to map. A machine's processes share one download, kept for a day or until
    its room is needed.
    """
    if isinstance(location, Path):
        return location
    from filelock import FileLock
    from platformdirs import user_cache_path

    entry, folder = info(location), user_cache_path("tabray", ensure_exists=True)
    version = repr((str(location), entry.size, entry.mtime_ns))
    local = folder / f"{hashlib.sha256(version.encode()).hexdigest()}.fetched"
    with FileLock(folder / "lock"):
        if not local.exists():
            for old in sorted(folder.glob("*.fetched"), key=lambda file: file.stat().st_mtime):
                is_full = shutil.disk_usage(folder).free < 2 * (entry.size or 0)
                if is_full or time.time() - old.stat().st_mtime > _CACHE_SECONDS:
                    old.unlink()
            copy_file(location, folder / "partial")
            (folder / "partial").replace(local)
        local.touch()
    return local


def _new_file_mode(file: Path) -> int:
    """What the umask, or the folder's default ACL, gives a file made there."""
    scratch = Path(str(partial_beside(file)))
    try:
        scratch.touch()
        return scratch.stat().st_mode
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def _errors_redacted() -> Iterator[None]:
    """Hide secrets in errors, since Azure's quote the request with its SAS token."""
    try:
        yield
    except OSError as error:
        error.args = tuple(redacted(arg) if isinstance(arg, str) else arg for arg in error.args)
        if error.strerror:
            error.strerror = redacted(error.strerror)
        raise


@cache
def _filesystem(root: str, options: str) -> tuple["fs.FileSystem", str]:
    from tabray.storage.filesystems import open_filesystem

    try:
        return open_filesystem(root, options)
    except (ValueError, ImportError) as error:
        reason = (str(error).replace(options, "") if options else str(error)).rstrip(".")
        raise InputError(f"{root} is not a valid address: {reason}.") from None
