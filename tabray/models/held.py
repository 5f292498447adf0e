"""A loaded model's files, which stay its own whatever becomes of their folder."""

import shutil
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import pyarrow as pa

from tabray.models.folder import MANIFEST_FILE, model_files
from tabray.models.saved import SavedModel
from tabray.storage import reaching


class HeldFiles:
    """Maps each file on a disk, which reads nothing, but keeps it even if it is deleted.

    Once the folder is gone or holds another model, the files go to a temporary one.
    """

    def __init__(self, source: str | Path | Mapping[str, bytes]) -> None:
        """`source` is a run, the `model` folder of one, or what `contents` returned."""
        self._lock = threading.Lock()
        self._hold(self._written(source) if isinstance(source, Mapping) else SavedModel(source))

    @property
    def saved(self) -> SavedModel:
        with self._lock:
            if self._mapped and _version(self._manifest) != self._version:
                self._hold(self._written(self._mapped))
            return self._saved

    def contents(self) -> dict[str, bytes]:
        """Each file's bytes, by its path in the folder."""
        files = own_files(saved := self.saved)
        return {name: saved.files.verified(name).read_bytes() for name in files}

    def _hold(self, saved: SavedModel) -> None:
        self._saved, self._mapped = saved, dict[str, pa.Buffer]()
        if isinstance(saved.folder, Path):
            self._manifest = saved.folder / MANIFEST_FILE
            self._version = _version(self._manifest)
            for name in own_files(saved):
                # One that cannot be read is reported when it is needed.
                with suppress(OSError), pa.memory_map(str(saved.folder / name)) as file:
                    self._mapped[name] = file.read_buffer()

    def _written(self, contents: Mapping[str, bytes | pa.Buffer]) -> SavedModel:
        folder = Path(mkdtemp(prefix="tabray-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        with reaching(folder, "Make room there, or load the model again.", "copy the model to"):
            for name, content in contents.items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(content)
        return SavedModel(folder)


def own_files(saved: SavedModel) -> list[str]:
    """The files that are there, without any that someone else has put beside them."""
    listed = saved.manifest.checksums  # format 1 lists none
    found = sorted(model_files(saved.folder))
    return [name for name in found if not listed or name in listed or name == MANIFEST_FILE]


def _version(file: Path) -> tuple[int, int] | None:
    """What tells a file from a later one of its name: a mapped file's number is not reused."""
    with suppress(OSError):
        status = file.stat()
        return status.st_dev, status.st_ino
    return None
