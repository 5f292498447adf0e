"""Reads the files of a `model` folder, checking each one and loading it only when it is needed."""

import zlib
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import cast

from tabray.features.id_stats import Totals
from tabray.features.profile import Profile
from tabray.formats.records import read_document, reading
from tabray.models import FAMILIES, family_of
from tabray.models.family import Scorer
from tabray.models.network.model import NetworkModel
from tabray.models.network.totals import TOTALS_FILE, load_totals
from tabray.storage import Location, fetched, find

MANIFEST_FILE, PROFILE_FILE = "model.json", "profile.json"
_CHUNK_BYTES = 1 << 20


class ModelFolder:
    """The models in a folder. `elsewhere` has the folders of any outside it."""

    def __init__(
        self,
        folder: Location,
        checksums: Mapping[str, int] | None = None,
        elsewhere: Mapping[str, Location] | None = None,
    ) -> None:
        self._folder, self._checksums, self._elsewhere = folder, checksums or {}, elsewhere or {}
        self.profile = read_document(self.verified(PROFILE_FILE), Profile)
        self._loaded: dict[str, Scorer] = {}

    def unopened(self) -> "ModelFolder":
        return ModelFolder(self._folder, self._checksums, self._elsewhere)

    def verified(self, name: str) -> Location:
        """A file or folder of the model, once it is known to be whole."""
        for path, expected in self._checksums.items():  # a model of format 1 has none
            if name in (path, path.split("/")[0]):
                with reading(self._folder / path):
                    if ".." in path.split("/") or checksum(self._folder / path) != expected:
                        raise ValueError("wrong checksum")
        return self._elsewhere.get(name, self._folder / name)

    def load(self, name: str) -> Scorer:
        if name not in self._loaded:
            family = FAMILIES[family_of(name)]
            self._loaded[name] = family.load(self.verified(name), self.profile)
        return self._loaded[name]

    @cached_property
    def id_totals(self) -> list[Totals]:
        """What training saw of each id, whichever model predicts."""
        file = self.verified(f"network/{TOTALS_FILE}")
        return load_totals(file.parent, range(len(self.profile.ids)))

    def network(self) -> NetworkModel:
        return cast(NetworkModel, self.load("network"))


def model_files(folder: Location) -> dict[str, Location]:
    """A model's files, by their paths within it."""
    nested = {f"{file.parent.name}/{file.name}": file for file in find(folder, "*/*")}
    return {file.name: file for file in find(folder, "*") if file.is_file()} | nested


def checksum(file: Location) -> int:
    """A file's CRC. Without it, damaged weights would load as well as whole ones."""
    status = (local := fetched(file)).stat()
    # A download is named after its version, and touched each time that it is used.
    return _crc(local, (status.st_ino, status.st_size, status.st_ctime_ns) if local == file else ())


@lru_cache(maxsize=1024)
def _crc(path: Path, version: tuple[int, ...]) -> int:
    """Cached, so that a process which loads one model many times reads it through only once."""
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
    return crc
