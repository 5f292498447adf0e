"""A saved model's folder: how each target is predicted, and from which models."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from tabray.errors import InputError
from tabray.features.block import Block
from tabray.models.checksums import checksums_of
from tabray.models.documents import read_document, write_document
from tabray.models.members import Members
from tabray.scoring.mixture import Mixture
from tabray.storage import Location, locate, reaching
from tabray.table.csv import CsvOptions
from tabray.table.schema import Target

MODEL_FILE = "model.json"


@dataclass(frozen=True)
class Answer:
    """How one target is predicted."""

    target: Target
    mixtures: dict[str, Mixture]  # by the name that `--model` takes
    shipped: str
    # By side: how its training was cut short, which any later verdict must own up to as well.
    held_back: dict[str, list[str]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        # A member's name is a folder's, and must not lead out of the model.
        members = members_of(self.mixtures.values())
        if members - {"network", "catboost"} or self.shipped not in self.mixtures:
            raise ValueError("unknown model")

    @cached_property
    def labels(self) -> pa.Array:
        return self.target.labels()

    @cached_property
    def output_names(self) -> list[str]:
        name = self.target.name
        return [name, *(f"{name}_proba_{label}" for label in self.labels.to_pylist())]


@dataclass(frozen=True)
class Manifest:
    answers: tuple[Answer, ...]
    is_refitted: bool = False
    # The id columns whose validation rows seldom had a known value. Format 1 did not note them.
    mostly_new: tuple[str, ...] | None = None
    checksums: dict[str, int] = field(default_factory=dict)  # of the model's other files


def write_manifest(folder: Location, manifest: Manifest) -> None:
    """Last of all, since the model loads once it is there."""
    (folder / MODEL_FILE).unlink(missing_ok=True)
    write_document(folder / MODEL_FILE, replace(manifest, checksums=checksums_of(folder)))


class Saved:
    def __init__(self, path: str | Location) -> None:
        """`path` is a run, or the `model` folder of one."""
        run = locate(str(path))
        with reaching(run, "Check the address, and that you may read it."):
            self.folder = run / "model" if (run / "model").is_dir() else run
            is_there = (self.folder / MODEL_FILE).exists()
        if not is_there:
            raise InputError(
                f"{path} holds no model: {self.folder / MODEL_FILE} is missing. "
                "Give the --out folder of a finished run."
            )
        self.manifest = manifest = read_document(self.folder / MODEL_FILE, Manifest)
        self.answers, self.is_refitted = manifest.answers, manifest.is_refitted
        self.members = Members(self.folder, manifest.checksums)
        self.profile = self.members.profile

    @property
    def member_names(self) -> list[str]:
        return sorted(members_of(self.answers[0].mixtures.values()))

    def targets(self, csv: CsvOptions) -> tuple[Target, ...]:
        """For a file that may be written unlike the training data."""
        targets = (answer.target for answer in self.answers)
        return tuple(replace(own, decimal=csv.decimal or own.decimal) for own in targets)

    def mixtures(self, model: str) -> list[Mixture]:
        """For each target."""
        known = ["best", *self.answers[0].mixtures]
        if model not in known:
            raise InputError(f'This run has no model "{model}". It has {", ".join(known)}.')
        return [a.mixtures[a.shipped if model == "best" else model] for a in self.answers]

    def scores(self, model: str, block: Block) -> list[np.ndarray]:
        """Calibrated raw scores [n, n_outputs] for each target."""
        mixtures = self.mixtures(model)
        raw = {member: self.members.scores(member, block) for member in members_of(mixtures)}
        return [
            mixture.apply({member: scores[index] for member, scores in raw.items()}, len(block))
            for index, mixture in enumerate(mixtures)
        ]


def members_of(mixtures: Iterable[Mixture]) -> set[str]:
    return {member for mixture in mixtures for member in mixture.weights}
