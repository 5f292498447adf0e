"""Gives each part of a random split its share of a rare class, which chance may not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.preprocess.context import TableContext
from tabray.table.schema import Target
from tabray.table.split import MAX_VALID_ROWS, VALID_SHARE, Part, stratified_parts

_RARE_ROWS = 100  # with more, chance gives each part enough, until the parts are capped


def stratify(
    run: TableContext, rows: Rows, sample: Block, targets: Sequence[Target]
) -> tuple[Rows, Block]:
    """Returns the rows and their training sample anew. A split by time or group is left alone."""
    job, sources = run.job, run.sources
    held_out = [part for part in (Part.VALID, Part.TEST) if part not in sources.held_out]
    n_classes = [len(target.classes) for target in targets]
    is_random = not job.table.time and not job.table.group
    if job.resumes_format_1 or not (is_random and held_out and any(n_classes)):
        return rows, sample
    firsts = np.cumsum([0, *n_classes])

    def classes(block: Block) -> tuple[Block, np.ndarray]:
        """The rows that were split, and their classes numbered over all targets; -1 for none."""
        block = block[np.isin(block.part, [Part.TRAIN, *held_out])]
        is_class = ~np.isnan(block.targets) & (np.array(n_classes) > 0)
        return block, np.where(is_class, block.targets + firsts[:-1], -1).astype(np.int64)

    def count(block: Block) -> np.ndarray:
        return np.bincount(classes(block)[1].ravel() + 1, minlength=firsts[-1] + 1)[1:]

    counts = run.reduce(rows, count, lambda parts: np.sum(parts, axis=0))
    enough = _RARE_ROWS * max(1, len(rows) * VALID_SHARE / MAX_VALID_ROWS)
    # A class of one or two rows cannot be in every part, and stays where it fell.
    is_rare = (len(held_out) < counts) & (counts < enough)
    sizes = np.append(np.where(is_rare, counts, np.inf), np.inf)
    if not is_rare.any():
        return rows, sample

    def rare_rows(block: Block) -> np.ndarray:
        """[n, 2]: the row's number, and the row's rarest class."""
        block, by_target = classes(block)
        rarest = by_target[np.arange(len(block)), sizes[by_target].argmin(axis=1)]
        pairs = np.column_stack([block.row_number.astype(np.int64), rarest])
        return pairs[np.isfinite(sizes[rarest])]

    row_numbers, strata = run.reduce(rows, rare_rows, np.concatenate).T
    row_numbers, n_rows = row_numbers.astype(np.uint64), len(rows)
    parts = stratified_parts(row_numbers, strata, job.run.seed, n_rows, held_out)

    def moved(block: Block) -> Block:
        indices = row_numbers.searchsorted(block.row_number).clip(max=len(row_numbers) - 1)
        is_moved = row_numbers[indices] == block.row_number
        return replace(block, part=np.where(is_moved, parts[indices], block.part))

    stratified = run.map(rows, moved)
    sampled = sample.row_number
    if len(sample) / n_rows > 0.5:  # it held all training rows, and so gets the moved ones too
        sampled = np.concatenate([sampled, row_numbers])

    def resample(block: Block) -> Block:
        return block[np.isin(block.row_number, sampled)].labelled(Part.TRAIN)

    return stratified, run.reduce(stratified, resample, Block.concatenate)
