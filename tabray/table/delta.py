"""A Delta table's log, read by the `deltalake` library: which files count, and how."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from tabray.errors import InputError
from tabray.storage import Location, copy_file, entries

DELTA_LOG = "_delta_log"
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
_PHYSICAL_NAME = b"delta.columnMapping.physicalName"
_N_COPIES_AT_ONCE = 8


@dataclass(frozen=True)
class LoggedFile:
    path: str  # from the table's folder
    size: int
    partition: tuple[tuple[str, str | None], ...]  # as text, like those from folders' names
    columns: tuple[tuple[str, str], ...]  # the table's name for each other column, and the file's
    deleted: np.ndarray = field(compare=False)  # positions of rows, in order


def read_log(folder: Location) -> list[LoggedFile]:
    """The files of the table's latest version."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError as error:
        raise InputError(
            f"{folder} is a Delta table: only its {DELTA_LOG} says which files count. That needs "
            "tabray's `delta` extra. Install it with `pip install deltalake`."
        ) from error
    with TemporaryDirectory(prefix="tabray-") as scratch:
        local = Path(scratch)
        try:
            # `deltalake` gets a copy, since it has ways of its own with addresses and credentials.
            _copy_log(folder / DELTA_LOG, local / DELTA_LOG)
            return _files(DeltaTable(local), folder, local)
        except (DeltaError, OSError, pa.ArrowException, json.JSONDecodeError) as error:
            reason = str(error).replace(str(local), str(folder)).strip().partition("\n")[0]
            raise InputError(
                f"{folder / DELTA_LOG} cannot be read: {reason.rstrip('.'):.300}. "
                "Copy the whole Delta table again, or export it to Parquet."
            ) from error


def _files(table: Any, folder: Location, local: Path) -> list[LoggedFile]:
    features = {name.removesuffix("-preview") for name in table.protocol().reader_features or ()}
    if unknown := features - _READER_FEATURES:
        raise _unsupported(folder, f"the feature {min(unknown)}")
    physical, partitioned_by = _physical_names(table, folder), table.metadata().partition_columns
    columns = tuple(pair for pair in physical.items() if pair[0] not in partitioned_by)
    actions = pa.table(table.get_add_actions()).flatten()
    if not len(actions):
        return []
    paths = [unquote(path) for path in actions["path"].to_pylist()]
    sizes = actions["size_bytes"].to_pylist()
    if any(":/" in path or path.startswith("/") or ".." in path.split("/") for path in paths):
        raise _unsupported(folder, "files outside its folder, as a shallow clone does")
    values = {}
    for name in partitioned_by:
        stored = {f"partition.{physical[name]}", f"partition.{name}"} & set(actions.column_names)
        values[name] = actions[stored.pop()].cast(pa.string()).to_pylist()
    counts = actions["deletion_vector.cardinality"] if "deletionVectors" in features else None
    n_deleted = sum(counts.drop_null().to_pylist()) if counts else 0
    deleted = _deleted_rows(table, folder, local) if n_deleted else {}
    if sum(len(deleted.get(PurePosixPath(path), ())) for path in paths) != n_deleted:
        raise _unsupported(folder, "deletion vectors that do not match its files")
    files = []
    for index, path in enumerate(paths):
        partition = tuple((name, cells[index]) for name, cells in values.items())
        rows = deleted.get(PurePosixPath(path), np.zeros(0, np.int64))
        files.append(LoggedFile(path, sizes[index], partition, columns, rows))
    return files


def _physical_names(table: Any, folder: Location) -> dict[str, str]:
    """The name that each of the table's columns has in its files."""
    schema = pa.schema(table.schema().to_arrow())
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    if mode == "none":
        return {name: name for name in schema.names}
    if mode != "name":
        raise _unsupported(folder, f"column mapping by {mode}")
    for column in schema:
        if "struct<" in str(column.type):
            raise _unsupported(folder, f'column mapping inside the column "{column.name}"')
    return {column.name: column.metadata[_PHYSICAL_NAME].decode() for column in schema}


def _deleted_rows(table: Any, folder: Location, local: Path) -> dict[PurePosixPath, np.ndarray]:
    names = (name for name in entries(folder, recursive=True) if "deletion_vector_" in name)
    _copy([name for name in names if name.endswith(".bin")], folder, local)
    deleted = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for address, is_kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            path = PurePosixPath(unquote(address.as_py().removeprefix("file://")))
            rows = np.flatnonzero(~is_kept.values.to_numpy(zero_copy_only=False))
            deleted[path.relative_to(local.resolve())] = rows
    return deleted


def _copy_log(log: Location, target: Path) -> None:
    names = [name for name, entry in entries(log, recursive=True).items() if entry.is_file]
    if "_last_checkpoint" in names:  # which sums up all earlier versions
        first = json.loads((log / "_last_checkpoint").read_bytes())["version"]
        names = [name for name in names if not name[:20].isdigit() or int(name[:20]) >= first]
    _copy(names, log, target)


def _copy(names: list[str], source: Location, target: Path) -> None:
    def copy(name: str) -> None:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        copy_file(source / name, target / name)

    with ThreadPoolExecutor(_N_COPIES_AT_ONCE) as pool:  # an object's name may lead out of `target`
        list(pool.map(copy, (name for name in names if ".." not in name.split("/"))))


def _unsupported(folder: Location, what: str) -> InputError:
    return InputError(
        f"The Delta table {folder} uses {what}, which tabray cannot read. Export it to Parquet."
    )
