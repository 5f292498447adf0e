"""The one writer of a run's `model` folder."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import pyarrow as pa

from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.formats.records import write_document
from tabray.models.background import write_background
from tabray.models.folder import MANIFEST_FILE, PROFILE_FILE, checksum, model_files
from tabray.models.saved import Manifest, SavedModel
from tabray.models.vocabulary import VOCABULARY_FILE, write_vocabulary
from tabray.storage import Location, copy_file, move, remove_tree


@dataclass(frozen=True)
class ModelWriter:
    """Fills a folder that `SavedModel` opens. A family writes only in the folder it is given."""

    folder: Location

    def folder_for(self, model: str) -> Location:
        return self.folder / model

    def write_encoders(self, profile: Profile, vocabulary: Iterable[pa.Table] = ()) -> None:
        """Writes what all families share: how the table is read, and its ids' texts."""
        self.folder.mkdir(parents=True, exist_ok=True)
        write_document(self.folder / PROFILE_FILE, profile)
        write_vocabulary(self.folder / VOCABULARY_FILE, vocabulary)

    def write_background(self, rows: Block) -> None:
        write_background(self.folder, rows)

    def write_manifest(self, manifest: Manifest) -> None:
        """Writes `model.json`. It must come last, since the model loads once it is there."""
        (file := self.folder / MANIFEST_FILE).unlink(missing_ok=True)
        checksums = {
            name: checksum(path) for name, path in sorted(model_files(self.folder).items())
        }
        write_document(file, replace(manifest, checksums=checksums))

    def move_in(self, source: Location, family: str | None = None) -> None:
        """Replaces one family's model, or else the whole model, with the folder `source`."""
        remove_tree(target := self.folder_for(family) if family else self.folder)
        move(source, target)

    def restore(self, saved: SavedModel) -> None:
        """Replaces the whole model with a copy of a saved one."""
        remove_tree(self.folder)
        for name, file in model_files(saved.folder).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            copy_file(file, self.folder / name)
