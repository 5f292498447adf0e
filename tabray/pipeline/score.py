"""Saved models' raw scores on labelled rows, and the figures that they come to."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar
from uuid import UUID, uuid4

import numpy as np
import pyarrow as pa

from tabray.engine.protocol import Engine
from tabray.features.block import Block
from tabray.features.fields import pack
from tabray.features.id_stats import frequencies
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.logs import logger
from tabray.models.folder import ModelFolder
from tabray.models.saved import SavedModel
from tabray.objectives.base import LogLinked
from tabray.pipeline.run import RunContext
from tabray.pipeline.train import TrainedModels
from tabray.preprocess.encode import PreparedTable
from tabray.scoring import caveats
from tabray.scoring.blend import Blend, balanced, cross_fitted_scores, fit_blend
from tabray.scoring.gate import Gate
from tabray.scoring.truth import GroundTruth
from tabray.scoring.verdict import time_blocks
from tabray.storage import Location
from tabray.table.split import Part

_N_COUNTED_COLUMNS = 8
T = TypeVar("T")

_MOSTLY = 0.8
_FEWEST_TIME_BLOCKS = 4  # for the gate, which otherwise takes each row for a draw


@dataclass(frozen=True, kw_only=True)
class TargetScores(GroundTruth):
    """The rows that have one target, with each model's scores for it."""

    scores: dict[str, np.ndarray]  # raw, by model
    counts: dict[str, np.ndarray]  # by column: the training rows that had each row's id
    times: np.ndarray | None  # under --time
    unit: caveats.Unit  # what the verdict resamples, if not single rows
    n_alike: int = 0  # the training rows, unless a time, a group or an update sets these apart

    @classmethod
    def of(
        cls, block: Block, index: int, profile: Profile, models: Sequence[str]
    ) -> "TargetScores":
        """Takes the target of that index out of a block that `score_block` made."""
        block, label = block[~np.isnan(block.targets[:, index])], profile.labels[index]
        first = sum(earlier.n_outputs for earlier in profile.labels[:index])
        by_model = zip(models, np.split(block.vectors, len(models), axis=1), strict=True)
        scores = {m: raw[:, first : first + label.n_outputs].astype("f8") for m, raw in by_model}
        counts = dict(zip(_largest_ids(profile), block.indices.T, strict=True))
        # A spell of time would cut through queries, which are resampled whole.
        times = block.numbers[:, 0] if block.numbers.shape[1] and block.query is None else None
        rows: tuple[Any, ...] = (block.targets[:, index], *cls.context(block))
        is_apart = profile.time or profile.n_updates or rows[2] is not None
        of_rows: dict[str, Any] = {"scores": scores, "counts": counts, "times": times}
        return cls(
            label, *rows, **of_rows, unit=_unit(profile), n_alike=0 if is_apart else profile.n_rows
        )

    @property
    def draws(self) -> np.ndarray | None:
        """Which rows the verdict's interval resamples together."""
        if self.times is None:
            return self.groups
        return time_blocks(np.floor(self.times) if self.unit == "days" else self.times)

    @property
    def mostly_new(self) -> tuple[str, ...]:
        return tuple(name for name, seen in self.counts.items() if np.mean(seen == 0) > _MOSTLY)

    @cached_property
    def gate(self) -> Gate:
        blocks = None if self.times is None else time_blocks(self.times)
        has_blocks = blocks is not None and len(np.unique(blocks)) >= _FEWEST_TIME_BLOCKS
        return Gate(replace(self, groups=blocks) if has_blocks else self)

    def subset(self, rows: np.ndarray) -> "TargetScores":
        """`take`, with the scores, counts and times."""
        truth = self.take(rows)
        return replace(
            self,
            **{field.name: getattr(truth, field.name) for field in fields(truth)},
            scores={name: raw[rows] for name, raw in self.scores.items()},
            counts={name: seen[rows] for name, seen in self.counts.items()},
            times=None if self.times is None else self.times[rows],
        )

    def apply(self, blend: Blend) -> np.ndarray:
        return blend.apply(self.scores, len(self.targets))

    def fit(self, models: Sequence[str]) -> tuple[Blend, np.ndarray]:
        """The best blend of these models, and its cross-fitted scores."""
        scores = {name: self.scores[name] for name in models}
        blend = fit_blend(self.clipped(), scores)
        if self.n_alike and isinstance(self.label.objective, LogLinked):
            blend = balanced(blend, self, self.apply(blend), self.n_alike)
        return blend, cross_fitted_scores(self.clipped(), scores)


@dataclass(frozen=True)
class HeldOutScores:
    """A saved model's scores on the held-out rows, wherever the engine keeps them."""

    rows: Rows
    profile: Profile
    models: Sequence[str]

    def scored(self, index: int, part: Part | None = Part.VALID) -> TargetScores:
        """The scores for the target of that index, on one part's rows or (for None) on all."""
        block = self.rows.block() if part is None else self.rows.block().labelled(part)
        return TargetScores.of(block, index, self.profile, self.models)


def score_held_out_rows(
    run: RunContext, table: PreparedTable, models: TrainedModels
) -> HeldOutScores:
    """Each trained model's raw scores on the validation and test rows."""
    logger.info("Scoring the validation and test rows")
    folders = {name: model.folder for name, model in models.by_name.items()}
    return score_rows(run.engine, table.rows, run.model.folder, folders)


def score_saved(engine: Engine, rows: Rows, saved: SavedModel) -> HeldOutScores:
    folders = {name: saved.files.verified(name) for name in saved.models}
    return score_rows(engine, rows, saved.folder, folders)


def score_rows(
    engine: Engine,
    rows: Rows,
    model: Location,
    folders: Mapping[str, Location],
    parts: Collection[Part] = (Part.VALID, Part.TEST),
) -> HeldOutScores:
    """Scores the models in `folders` with the encoders in `model`, as `predict` will load them."""
    named, token = tuple(folders.items()), uuid4()

    def score(table: pa.Table) -> pa.Table:
        block = Block.from_arrow(table)
        held_out = block[np.isin(block.part, list(parts)) & block.is_labelled]
        return score_block(_load(model, named, token), list(dict(named)), held_out).to_arrow()

    scored = engine.map(rows, score)
    _load.cache_clear()
    return HeldOutScores(scored, ModelFolder(model).profile, list(folders))


def for_each_target(task: Callable[[int], T], scores: HeldOutScores, engine: Engine) -> list[T]:
    tasks = [partial(task, index) for index in range(len(scores.profile.labels))]
    return [done.get() for done in engine.run(tasks)]


def score_block(files: ModelFolder, models: Sequence[str], block: Block) -> Block:
    """A block with raw scores as its `vectors`, id counts as `indices`, and times as `numbers`."""
    scores = np.hstack(
        [raw for name in models for raw in files.load(name).scores(block)], dtype="f4"
    )
    profile, counts = files.profile, []
    for position in map(list(profile.ids).index, _largest_ids(profile)):
        totals = files.id_totals[position]
        values = totals.find(block.hashes[:, position])
        counts.append(frequencies(totals.sums[values], len(profile.labels)).astype("i4"))
    times = block.numbers[:, [] if (at := profile.time_position) is None else [at]]
    unused = {name: getattr(block, name)[:, :0].copy() for name in ("hashes", "bags")}
    indices = pack(counts, len(block), "i4")
    return replace(block, vectors=scores, numbers=times, indices=indices, **unused)


def _unit(profile: Profile) -> caveats.Unit:
    """What the interval resamples: under --time, days if training spans two, or else times."""
    if (position := profile.time_position) is None or profile.fields.query:
        return "groups"
    first, *_, last = profile.distributions[position].quantiles
    return "days" if profile.fields.numbers[position].aspect and last - first >= 2 else "times"


def _largest_ids(profile: Profile) -> list[str]:
    ids = profile.ids
    return sorted(ids, key=lambda name: -ids[name].n_values)[:_N_COUNTED_COLUMNS]


@lru_cache(maxsize=1)
def _load(model: Location, folders: tuple[tuple[str, Location], ...], token: UUID) -> ModelFolder:
    """Opens a model once in each process. The token tells apart two runs in the same folder."""
    return ModelFolder(model, elsewhere=dict(folders))
