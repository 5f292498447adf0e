"""Saved models' raw scores on labelled rows, and the figures that they come to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from uuid import UUID, uuid4

import numpy as np
import pyarrow as pa

from tabray.features.block import Block
from tabray.features.fields import pack
from tabray.features.labels import Label
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.features.tally import frequencies
from tabray.models.members import Members
from tabray.models.saved import Answer
from tabray.report.result import TargetResult
from tabray.scoring.losses import loss
from tabray.scoring.metrics import side_metrics
from tabray.scoring.mixture import Mixture
from tabray.scoring.verdict import paired_difference
from tabray.storage import Location
from tabray.table.split import Part
from tabray.workflows.engine import Engine
from tabray.workflows.outcome import DEFAULT_CATBOOST

_N_DIAGNOSED_COLUMNS = 3


@dataclass(frozen=True)
class Scored:
    """One target, on rows that have it."""

    label: Label
    targets: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    scores: dict[str, np.ndarray]  # raw, by member
    counts: dict[str, np.ndarray]  # by column: the training rows that had each row's id

    @classmethod
    def of(cls, block: Block, index: int, profile: Profile, members: Sequence[str]) -> "Scored":
        """`block` comes from `score_block`."""
        block, label = block[~np.isnan(block.targets[:, index])], profile.labels[index]
        first = sum(earlier.n_outputs for earlier in profile.labels[:index])
        by_member = zip(members, np.split(block.numbers, len(members), axis=1), strict=True)
        scores = {m: raw[:, first : first + label.n_outputs].astype("f8") for m, raw in by_member}
        counts = dict(zip(_largest_ids(profile), block.places.T, strict=True))
        return cls(label, block.targets[:, index], block.weight, block.group, scores, counts)

    def loss(self, scores: np.ndarray) -> float:
        return loss(self.label, scores, self.targets, self.weights)

    def mixed(self, mixtures: Mapping[str, Mixture]) -> dict[str, np.ndarray]:
        """All that is reported. The untuned CatBoost is in no mixture, so it is never shipped."""
        scores = {"constant": np.tile(self.label.constant, (len(self.targets), 1))}
        if DEFAULT_CATBOOST in self.scores:
            scores[DEFAULT_CATBOOST] = self.scores[DEFAULT_CATBOOST]
        return scores | {name: mixture.apply(self.scores) for name, mixture in mixtures.items()}

    def result(self, answer: Answer, valid: dict[str, float]) -> TargetResult:
        label, scores, rows = self.label, self.mixed(answer.mixtures), (self.targets, self.weights)
        difference = None
        if "catboost" in scores:
            rivals = (scores["network"], scores["catboost"])
            difference = paired_difference(label, *rivals, *rows, self.groups)
        return TargetResult(
            task=label.task,
            metric=label.metric,
            test={name: self.loss(raw) for name, raw in scores.items()},
            valid=valid,
            metrics={name: side_metrics(label, raw, *rows) for name, raw in scores.items()},
            difference=difference,
            verdict=difference.verdict if difference else None,
            shipped=answer.shipped,
        )


def score_held_out(folder: Location, members: Sequence[str], rows: Rows, engine: Engine) -> Rows:
    """From the files that `predict` will load, so the two cannot differ."""
    scored = engine.map(rows, partial(_score_held_out, folder, members, uuid4()))
    _load.cache_clear()
    return scored


def score_block(loaded: Members, members: Sequence[str], block: Block) -> Block:
    """With raw scores in place of its numbers, and id counts in place of its places."""
    scores = np.hstack([raw for name in members for raw in loaded.scores(name, block)], dtype="f4")
    profile, counts = loaded.profile, []
    for position in map(list(profile.ids).index, _largest_ids(profile)):
        totals = loaded.id_totals[position]
        values = totals.find(block.hashes[:, position])
        counts.append(frequencies(totals.sums[values], len(profile.labels)).astype("i4"))
    unused = {name: getattr(block, name)[:, :0].copy() for name in ("hashes", "bags", "vectors")}
    return replace(block, numbers=scores, places=pack(counts, len(block), "i4"), **unused)


def _score_held_out(
    folder: Location, members: Sequence[str], token: UUID, table: pa.Table
) -> pa.Table:
    block = Block.from_arrow(table)
    held_out = block[(block.part != Part.TRAIN) & block.is_labelled]
    return score_block(_load(folder, token), members, held_out).to_arrow()


def _largest_ids(profile: Profile) -> list[str]:
    ids = profile.ids
    return sorted(ids, key=lambda name: -ids[name].n_values)[:_N_DIAGNOSED_COLUMNS]


@lru_cache(maxsize=1)
def _load(folder: Location, token: UUID) -> Members:
    """Once in each process. The token tells apart two runs that had the same folder."""
    return Members(folder)
