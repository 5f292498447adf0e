"""A folder of shards that many processes write, and that appears once all of them are there."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tabray.errors import InputError
from tabray.storage import Location, entries, move, partial_beside, reaching, remove_tree
from tabray.table.output import ADVICE, is_csv, write_batches

# Readers of tables skip names that start with an underscore.
_SIZES_FILE = "_tabray.json"  # the size of each file that tabray wrote, and so may replace
_DONE_FILE = "_SUCCESS"  # comes last, since a store cannot move a folder in one step


def names_a_folder(address: str) -> bool:
    return (address.partition("?")[0] if "://" in address else address).endswith("/")


@dataclass(frozen=True)
class ShardWriter:
    """Writes one shard from any process, and again if that process was lost."""

    file: Location
    escape_formulas: bool

    def write(self, batches: Iterator[pa.Table]) -> Counter[str]:
        """Returns how many formulas were escaped in each column."""
        if not (self.file.parent / _SIZES_FILE).exists():
            raise InputError(
                f"Other nodes of the cluster cannot see {self.file.parent.parent}. Give --out an "
                "s3:// address, or a path on a disk that every node shares."
            )
        return write_batches(batches, self.file, is_csv(self.file), self.escape_formulas)


class OutputFolder:
    """Where the shards are to go. They are CSV if its name ends in .csv, and else Parquet."""

    def __init__(self, path: Location, overwrite: bool, escape_formulas: bool = True) -> None:
        self._suffix = "csv" if is_csv(path) else "parquet"
        self._overwrite, self._escape_formulas = overwrite, escape_formulas
        self.path = path = path.resolve() if isinstance(path, Path) else path
        if not path.name or (isinstance(path, Path) and (path.is_mount() or path == Path.cwd())):
            raise InputError(f"--out cannot be {path} itself. Name a new folder in it.")
        self._files_to_replace()

    @contextmanager
    def writing(self, n_shards: int) -> Iterator[list[ShardWriter]]:
        """The writers, into a hidden folder that is moved in if the block ends without an error."""
        hidden, width = partial_beside(self.path), max(5, len(str(n_shards - 1)))
        names = [f"part-{number:0{width}}.{self._suffix}" for number in range(n_shards)]
        with reaching(self.path, ADVICE, "write"):
            hidden.mkdir(parents=True)
            (hidden / _SIZES_FILE).write_bytes(b"")  # fails before any work is done
        try:
            yield [ShardWriter(hidden / name, self._escape_formulas) for name in names]
            with reaching(self.path, ADVICE, "write"):
                found = entries(hidden)
                sizes = {name: found[name].size for name in names} | {_DONE_FILE: 0}
                (hidden / _SIZES_FILE).write_bytes(json.dumps(sizes, indent=0).encode())
                self._move_in(hidden)
        finally:
            with suppress(OSError):  # an actor that is being stopped may still add its file
                (hidden / _SIZES_FILE).unlink(missing_ok=True)
                remove_tree(hidden)

    def _move_in(self, hidden: Location) -> None:
        names, old = self._files_to_replace(), self.path  # anyone may have written there since
        if names and isinstance(old, Path):
            move(self.path, old := partial_beside(old))  # so that no reader finds half of it
        for name in sorted(names, key=lambda name: (name != _DONE_FILE, name == _SIZES_FILE)):
            (old / name).unlink()
        if names and isinstance(old, Path):
            old.rmdir()
        move(hidden, self.path)
        (self.path / _DONE_FILE).write_bytes(b"")

    def _files_to_replace(self) -> list[str]:
        """What is in the folder. Refuses it unless all of that is as an earlier call wrote it."""
        with reaching(self.path, ADVICE, "write"):
            if self.path.is_file():
                raise InputError(f"{self.path} is a file, and no folder. {ADVICE}")
            found = entries(self.path)
        sizes = {}
        with suppress(OSError, ValueError, TypeError):
            sizes = dict(json.loads((self.path / _SIZES_FILE).read_bytes()))
            sizes[_SIZES_FILE] = found[_SIZES_FILE].size
        for name, entry in sorted(found.items()):
            if not entry.is_file or sizes.get(name) != entry.size:
                raise InputError(
                    f'{self.path} holds "{name}", which tabray did not write or which has changed, '
                    f"so even --overwrite leaves it alone. {ADVICE}"
                )
        if found and not self._overwrite:
            raise InputError(f"{self.path} exists. Choose another --out, or pass --overwrite.")
        return list(found)
