"""Saved models' raw scores on labelled rows, and the figures that they come to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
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
from tabray.scoring import caveats
from tabray.scoring.gate import Gate
from tabray.scoring.losses import loss
from tabray.scoring.metrics import side_metrics
from tabray.scoring.mixture import Mixture, cross_fitted_scores, fit_mixture
from tabray.scoring.verdict import paired_difference, time_blocks
from tabray.storage import Location
from tabray.table.split import Part
from tabray.workflows.engine import Engine
from tabray.workflows.outcome import DEFAULT_CATBOOST

_N_COUNTED_COLUMNS = 8
_MOSTLY = 0.8
_FEWEST_TIME_BLOCKS = 4  # for the gate, which otherwise takes each row for a draw


@dataclass(frozen=True)
class Scored:
    """The rows that have one target, with each model's scores for it."""

    label: Label
    targets: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    scores: dict[str, np.ndarray]  # raw, by member
    counts: dict[str, np.ndarray]  # by column: the training rows that had each row's id
    times: np.ndarray | None  # under --time
    unit: caveats.Unit  # what the verdict resamples, if not single rows

    @classmethod
    def of(cls, block: Block, index: int, profile: Profile, members: Sequence[str]) -> "Scored":
        """`block` comes from `score_block`."""
        block, label = block[~np.isnan(block.targets[:, index])], profile.labels[index]
        first = sum(earlier.n_outputs for earlier in profile.labels[:index])
        by_member = zip(members, np.split(block.vectors, len(members), axis=1), strict=True)
        scores = {m: raw[:, first : first + label.n_outputs].astype("f8") for m, raw in by_member}
        counts = dict(zip(_largest_ids(profile), block.places.T, strict=True))
        times = block.numbers[:, 0] if block.numbers.shape[1] else None
        rows = (block.targets[:, index], block.weight, block.group)
        return cls(label, *rows, scores, counts, times, _unit(profile))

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
        return Gate(self.label, self.targets, self.weights, blocks if has_blocks else self.groups)

    def loss(self, scores: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        weights = None if self.weights is None else self.weights[rows]
        return loss(self.label, scores[rows], self.targets[rows], weights)

    def apply(self, mixture: Mixture) -> np.ndarray:
        return mixture.apply(self.scores, len(self.targets))

    def fit(self, members: Sequence[str]) -> tuple[Mixture, np.ndarray]:
        """Their best mixture, and its cross-fitted scores."""
        scores = {name: self.scores[name] for name in members}
        rows = (self.label, scores, self.label.clipped(self.targets), self.weights, self.groups)
        return fit_mixture(*rows), cross_fitted_scores(*rows)

    def mixed(self, mixtures: Mapping[str, Mixture]) -> dict[str, np.ndarray]:
        """All that is reported. The untuned CatBoost is in no mixture, so it is never shipped."""
        scores = {"constant": self.apply(Mixture.constant(self.label))}
        if DEFAULT_CATBOOST in self.scores:
            scores[DEFAULT_CATBOOST] = self.scores[DEFAULT_CATBOOST]
        return scores | {name: self.apply(mixture) for name, mixture in mixtures.items()}

    def result(self, answer: Answer, valid: dict[str, float]) -> TargetResult:
        label, scores, rows = self.label, self.mixed(answer.mixtures), (self.targets, self.weights)
        losses = {name: self.loss(raw) for name, raw in scores.items()}
        difference, verdict, doubts = None, None, [caveats.NO_BASELINE]
        if "catboost" in scores:
            rivals, draws = (scores["network"], scores["catboost"]), self.draws
            difference = paired_difference(label, *rivals, *rows, draws)
            doubts = [
                *caveats.sides_held_back(answer.held_back, difference.verdict),
                *caveats.too_few_rows(label, *rows, draws, self.unit),
                *caveats.sides_below_constant(losses),
            ]
            verdict = "tie" if doubts else difference.verdict
        return TargetResult(
            task=label.task,
            metric=label.metric,
            test=losses,
            valid=valid,
            metrics={name: side_metrics(label, raw, *rows) for name, raw in scores.items()},
            difference=difference,
            verdict=verdict,
            conclusive=not doubts,
            caveats=tuple(doubts),
            shipped=answer.shipped,
        )


@dataclass(frozen=True)
class HeldOut:
    """A saved model's scores on the held-out rows, wherever the engine keeps them."""

    rows: Rows
    profile: Profile
    members: Sequence[str]

    def scored(self, index: int, part: Part | None = Part.VALID) -> Scored:
        block = self.rows.block() if part is None else self.rows.block().labelled(part)
        return Scored.of(block, index, self.profile, self.members)


def score_held_out(
    folder: Location,
    members: Sequence[str],
    rows: Rows,
    engine: Engine,
    parts: Collection[Part] = (Part.VALID, Part.TEST),
) -> HeldOut:
    """From the files that `predict` will load, so the two cannot differ."""
    scored = engine.map(rows, partial(_score_held_out, folder, members, parts, uuid4()))
    _load.cache_clear()
    return HeldOut(scored, Members(folder).profile, members)


def score_block(loaded: Members, members: Sequence[str], block: Block) -> Block:
    """With raw scores for its vectors, id counts for its places, and only the time for numbers."""
    scores = np.hstack([raw for name in members for raw in loaded.scores(name, block)], dtype="f4")
    profile, counts = loaded.profile, []
    for position in map(list(profile.ids).index, _largest_ids(profile)):
        totals = loaded.id_totals[position]
        values = totals.find(block.hashes[:, position])
        counts.append(frequencies(totals.sums[values], len(profile.labels)).astype("i4"))
    times = block.numbers[:, [] if (at := profile.time_position) is None else [at]]
    unused = {name: getattr(block, name)[:, :0].copy() for name in ("hashes", "bags")}
    places = pack(counts, len(block), "i4")
    return replace(block, vectors=scores, numbers=times, places=places, **unused)


def _score_held_out(
    folder: Location, members: Sequence[str], parts: Collection[Part], token: UUID, table: pa.Table
) -> pa.Table:
    block = Block.from_arrow(table)
    held_out = block[np.isin(block.part, list(parts)) & block.is_labelled]
    return score_block(_load(folder, token), members, held_out).to_arrow()


def _unit(profile: Profile) -> caveats.Unit:
    """Whole days, since a day's rows share its weather, unless all of training took under two."""
    if (position := profile.time_position) is None:
        return "groups"
    first, *_, last = profile.distributions[position].quantiles
    return "days" if profile.fields.numbers[position].aspect and last - first >= 2 else "times"


def _largest_ids(profile: Profile) -> list[str]:
    ids = profile.ids
    return sorted(ids, key=lambda name: -ids[name].n_values)[:_N_COUNTED_COLUMNS]


@lru_cache(maxsize=1)
def _load(folder: Location, token: UUID) -> Members:
    """Once in each process. The token tells apart two runs that had the same folder."""
    return Members(folder)
