"""A saved model's folder: how each target is predicted, and from which models."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from tabray.errors import InputError
from tabray.features.block import Block
from tabray.formats.records import read_document, stored_as
from tabray.models import FAMILIES, LOG_FAMILIES, family_of
from tabray.models.folder import MANIFEST_FILE, ModelFolder
from tabray.scoring.blend import Blend
from tabray.storage import Location, locate, reaching
from tabray.table.csv import CsvOptions
from tabray.table.schema import Target


@stored_as("Answer", mixtures="blends")
@dataclass(frozen=True)
class TargetSpec:
    """How one target is predicted."""

    target: Target
    blends: dict[str, Blend]  # by the name that `--model` takes
    shipped: str
    # By family: how its training was cut short, which any later verdict must mention as well.
    held_back: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A model's name is a folder's, and must not lead out of `model`.
        families = set(map(family_of, models_of(self.blends.values())))
        if families - set(FAMILIES) or self.shipped not in self.blends:
            raise ValueError("unknown model")

    @cached_property
    def labels(self) -> pa.Array:
        return self.target.labels()


@stored_as("Lists")
@dataclass(frozen=True)
class ListSpec:
    """How a run on a log recommends."""

    models: tuple[str, ...]
    shipped: str
    metric: str
    baseline: str  # the best one, which the verdict is against
    held_back: dict[str, list[str]]  # as in `TargetSpec`

    def __post_init__(self) -> None:
        if set(self.models) - set(LOG_FAMILIES) or {self.shipped, self.baseline} - set(self.models):
            raise ValueError("unknown model")


@stored_as("Manifest", answers="target_specs")
@dataclass(frozen=True)
class Manifest:
    """The contents of `model.json`."""

    target_specs: tuple[TargetSpec, ...]
    is_refitted: bool = False
    # The id columns whose validation rows seldom had a known value. Format 1 did not note them.
    mostly_new: tuple[str, ...] | None = None
    checksums: dict[str, int] = field(default_factory=dict)  # of the model's other files
    lists: ListSpec | None = None  # of a run on a log, which has no targets


class SavedModel:
    """A finished run's model: each model's files, and how they combine for each target."""

    def __init__(self, path: str | Location) -> None:
        """`path` is a run, or the `model` folder of one."""
        self.run = run = locate(str(path))
        with reaching(run, "Check the address, and that you may read it."):
            self.folder = run / "model" if (run / "model").is_dir() else run
            is_there = (self.folder / MANIFEST_FILE).exists()
        if not is_there:
            raise InputError(
                f"{path} holds no model: {self.folder / MANIFEST_FILE} is missing. "
                "Give the --out folder of a finished run."
            )
        self.manifest = manifest = read_document(self.folder / MANIFEST_FILE, Manifest)
        self.target_specs, self.is_refitted = manifest.target_specs, manifest.is_refitted
        self.files = ModelFolder(self.folder, manifest.checksums)
        self.profile = self.files.profile

    @property
    def models(self) -> list[str]:
        """The names of its models: one for each family, and any others of an ensemble."""
        return sorted(models_of(b for spec in self.target_specs for b in spec.blends.values()))

    @property
    def lists(self) -> ListSpec:
        assert self.manifest.lists is not None
        return self.manifest.lists

    def targets(self, csv: CsvOptions) -> tuple[Target, ...]:
        """The targets as they are read from a file that may be written unlike the training data."""
        targets = (spec.target for spec in self.target_specs)
        return tuple(replace(target, decimal=csv.decimal or target.decimal) for target in targets)

    def blends(self, model: str) -> list[Blend]:
        """Each target's blend under the name that `--model` takes."""
        if self.manifest.lists:
            raise InputError("This run learned from a log, and has no target. Use `recommend`.")
        check_model(model, self.target_specs[0].blends)
        return [s.blends[s.shipped if model == "best" else model] for s in self.target_specs]

    def can_use_a_gpu(self, model: str) -> bool:
        """Only a table's network and the pretrained encoders predict on one."""
        names = () if self.manifest.lists else models_of(self.blends(model))
        is_pretrained = any(column.model for column in self.profile.fields.columns)
        return is_pretrained or "network" in map(family_of, names)

    def scores(self, model: str, block: Block) -> list[np.ndarray]:
        """Calibrated raw scores [n, n_outputs] for each target."""
        return self.scores_of([model], block)[model]

    def scores_of(self, models: Iterable[str], block: Block) -> dict[str, list[np.ndarray]]:
        """`scores` under each of these names. What they share runs once."""
        blends = {model: self.blends(model) for model in models}
        needed = models_of(blend for by_target in blends.values() for blend in by_target)
        raw = {name: self.files.load(name).scores(block) for name in needed}
        return {
            model: [
                blend.apply({name: scores[index] for name, scores in raw.items()}, len(block))
                for index, blend in enumerate(by_target)
            ]
            for model, by_target in blends.items()
        }


def check_model(model: str, names: Iterable[str]) -> None:
    if model not in (known := ["best", *names]):
        raise InputError(f'This run has no model "{model}". It has {", ".join(known)}.')


def models_of(blends: Iterable[Blend]) -> set[str]:
    return {model for blend in blends for model in blend.weights}
