"""Trains boosted trees for each target in one process: the only step that collects the rows."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tabray.features.block import Block
from tabray.features.runs import run_starts
from tabray.models.trees.boosting import (
    PATIENCE,
    Boosting,
    TargetRows,
    TreeFit,
    TreeLibrary,
    TreeMonitor,
    TreeSettings,
)
from tabray.models.trees.id_offsets import IdOffsets
from tabray.models.trees.model import OFFSETS_SUFFIX, TreeModel, load_stages, stage_file
from tabray.storage import Location, writing
from tabray.table.hashing import uniform
from tabray.training.job import Limit, TrainingData

_LONGEST_WHOLE_QUERY = 1024


@dataclass(frozen=True)
class TreeTrainer:
    """Adds one stage for each target to `folder`, which in an update holds the earlier stages."""

    library: TreeLibrary
    folder: Location
    data: TrainingData
    settings: TreeSettings
    seed: int
    threads: int

    def fit(self, limit: Limit, report: Callable[[int, int, float], None]) -> list[TreeFit]:
        """Grows the trees. After each, `report` gets the target, the count and the loss."""
        settings, labels, started, fits = self.settings, self.data.profile.labels, time.time(), []
        allowed = math.inf if settings.max_seconds is None else settings.max_seconds
        allowed = min(allowed, limit.deadline - started)
        train, valid = self._training_rows(), self.data.valid.block()
        for target, label in enumerate(labels):
            deadline = started + allowed * (target + 1) / len(labels)
            rows, until = self._rows(target, valid), replace(limit, deadline=deadline)
            monitor = TreeMonitor(rows.truth(label, target), until, partial(report, target))
            with self._boosting(target, train) as boosting:
                rate = self.library.boost(boosting, rows, monitor)
            limits, curve = {}, monitor.curve
            if len(train) < len(self.data.train):
                limits["max_rows"] = f"it saw a sample of {len(train):,} of the training rows"
            limits |= self.library.other_limits(label, settings) | self._stopped_early(curve)
            reasons, is_cut = list(limits.values()), "max_seconds" in limits
            fits.append(TreeFit(min(curve), curve, reasons, is_cut, rate, list(limits)))
        return fits

    def refit(self, fits: Sequence[TreeFit]) -> None:
        """Grows as many trees as `fits` kept, at the same learning rate."""
        train = self._training_rows()
        for target, fit in enumerate(fits):
            with self._boosting(target, train) as boosting:
                self.library.boost_again(boosting, 1 + int(np.argmin(fit.curve)), fit.rate)

    def fit_offsets(self, targets: Sequence[int]) -> None:
        """Fits an offset for each id, in place of any new trees for those targets."""
        train, stage = self._training_rows(), self.data.profile.n_updates
        for target in targets:
            block = train[~np.isnan(train.targets[:, target])]
            offsets = IdOffsets({})  # for a ranker, whose scores are not on the loss's scale
            if block.query is None:
                offsets = IdOffsets.fit(block, self._start(target, block), self.data, target)
            offsets.save(stage_file(self.folder, target, stage, OFFSETS_SUFFIX))
            stage_file(self.folder, target, stage, self.library.suffix).unlink(missing_ok=True)

    def _training_rows(self) -> Block:
        """About `max_rows` at most, in order of time under --time. Short queries stay whole."""
        rows, share = self.data.train.blocks(), self.settings.max_rows / len(self.data.train)
        sampled = [b[uniform(_units(b), self.seed, "baseline") < share] for b in rows]
        block, position = Block.concatenate(sampled), self.data.profile.time_position
        if position is None:
            return block
        times = np.nan_to_num(block.numbers[:, position], nan=-np.inf)
        if (queries := block.query) is not None:
            starts = run_starts(queries)
            times = np.minimum.reduceat(times, starts[:-1]).repeat(np.diff(starts))
        return block[np.argsort(times, kind="stable")]

    @contextmanager
    def _boosting(self, target: int, block: Block) -> Iterator[Boosting]:
        profile, rows = self.data.profile, self._rows(target, block)
        label, stage = profile.labels[target], profile.n_updates
        seed = (self.seed + self.settings.seed_offset) % 2**31
        self.folder.mkdir(parents=True, exist_ok=True)
        with writing(stage_file(self.folder, target, stage, self.library.suffix)) as file:
            yield Boosting(profile, label, rows, self.settings, seed, self.threads, file)

    def _rows(self, target: int, block: Block) -> TargetRows:
        rows = TargetRows.of(block, self.data.profile.labels[target], target)
        is_update = self.data.profile.n_updates > 0
        return replace(rows, start=self._start(target, rows.block)) if is_update else rows

    def _start(self, target: int, block: Block) -> np.ndarray:
        """The earlier stages' scores."""
        stages = load_stages(self.library, self.folder, target, self.data.profile.n_updates)
        return TreeModel(self.library, self.data.profile, [stages]).scores(block)[0]

    def _stopped_early(self, curve: Sequence[float]) -> dict[str, str]:
        if (n_trees := len(curve)) - 1 - int(np.argmin(curve)) >= PATIENCE:
            return {}
        cap, cause = "max_seconds", "its share of the time"
        if n_trees == self.settings.max_trees:
            cap, cause = "max_trees", "its cap"
        trees = f"{n_trees:,} tree{'s' * (n_trees > 1)}"
        return {cap: f"it was stopped by {cause} at {trees}, while it was still improving"}


def _units(block: Block) -> np.ndarray:
    """What each row is sampled by: its query, or if that is long or absent its own number."""
    if (queries := block.query) is None:
        return block.row_number
    sizes = np.diff(run_starts(queries))
    return np.where(sizes.repeat(sizes) > _LONGEST_WHOLE_QUERY, block.row_number, queries)
