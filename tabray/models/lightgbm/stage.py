"""One stage of LightGBM's trees, with the codes that it gave to each column's ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from tabray.features.block import Block
from tabray.features.fields import pack
from tabray.features.profile import Profile
from tabray.machine.hardware import current_threads
from tabray.models.trees.boosting import numeric_columns
from tabray.table.ids import NULL_HASH


def number_matrix(block: Block, profile: Profile) -> np.ndarray:
    """float32 [n, d]. LightGBM reads no words or histories, so it gets only their lengths."""
    bags = (block.bags[:, span] for span in profile.fields.bag_spans.values())
    lengths = [(hashes != NULL_HASH).sum(axis=1) for hashes in bags]
    return pack([*numeric_columns(block, profile), *lengths], len(block), "f4")


@dataclass(frozen=True)
class LightGbmStage:
    """A booster whose first features are the ids, as their indices in `vocabularies`."""

    vocabularies: Sequence[np.ndarray]  # for each id column, ascending hashes
    start: np.ndarray  # [n_outputs]: what the trees' scores are added to
    booster: Any = None

    def matrix(self, block: Block, numbers: np.ndarray) -> np.ndarray:
        """The ids' codes, NaN for an unseen one, and then the numbers."""
        codes = []
        for known, hashes in zip(self.vocabularies, block.hashes.T, strict=True):
            indices = known.searchsorted(hashes)
            codes.append(np.where(known.take(indices, mode="clip") == hashes, indices, np.nan))
        return pack([*codes, numbers], len(block), "f4")

    def scores(self, block: Block, inputs: np.ndarray) -> np.ndarray:
        matrix = self.matrix(block, inputs)
        raw = self.booster.predict(matrix, raw_score=True, num_threads=current_threads())
        return raw.reshape(len(block), -1) + self.start

    def save(self, file: Path, n_trees: int) -> None:
        text = self.booster.model_to_string(num_iteration=n_trees)
        arrays = {f"ids.{column}": known for column, known in enumerate(self.vocabularies)}
        save_file(
            {**arrays, "start": self.start, "booster": np.frombuffer(text.encode(), "u1")}, file
        )

    @classmethod
    def load(cls, file: Path) -> "LightGbmStage":
        from lightgbm import Booster

        arrays = load_file(file)
        booster = Booster(model_str=arrays.pop("booster").tobytes().decode())
        start = arrays.pop("start")
        return cls([arrays[f"ids.{column}"] for column in range(len(arrays))], start, booster)
