"""Gives each part of a random split its share of a rare class, which chance may not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.preprocess.context import TableContext
from tabray.table.schema import Target
from tabray.table.split import MAX_VALID_ROWS, VALID_SHARE, Part, stratified_parts

_RARE_ROWS = 100  # with more, chance gives each part enough, until the parts are capped


def stratify(
    run: TableContext, rows: Rows, sample: Block, targets: Sequence[Target]
) -> tuple[Rows, Block]:
    """The rows and their training sample again. A split by time or group moves no single rows."""
    job, sources, engine = run.job, run.sources, run.engine
    held_out = [part for part in (Part.VALID, Part.TEST) if part not in sources.held_out]
    n_classes = [len(target.classes) for target in targets]
    if (
        job.table.time
        or job.table.group
        or job.resumes_format_1
        or not (held_out and any(n_classes))
    ):
        return rows, sample
    firsts = np.cumsum([0, *n_classes])

    def classes(block: Block) -> tuple[Block, np.ndarray]:
        """The rows that were split, and their classes numbered over all targets; -1 for none."""
        block = block[np.isin(block.part, [Part.TRAIN, *held_out])]
        is_class = ~np.isnan(block.targets) & (np.array(n_classes) > 0)
        return block, np.where(is_class, block.targets + firsts[:-1], -1).astype(np.int64)

    def count(block: Block) -> list[np.ndarray]:
        return [np.bincount(classes(block)[1].ravel() + 1, minlength=firsts[-1] + 1)[1:]]

    counts = engine.gather(rows, count, lambda parts: np.sum(parts, axis=0))[0].get()
    # A class of one or two rows cannot be in every part, and stays where it fell.
    is_rare = (len(held_out) < counts) & (
        counts < _RARE_ROWS * max(1, len(rows) * VALID_SHARE / MAX_VALID_ROWS)
    )
    sizes = np.append(np.where(is_rare, counts, np.inf), np.inf)
    if not is_rare.any():
        return rows, sample

    def rare_rows(block: Block) -> list[np.ndarray]:
        """[n, 2]: the row's number, and the row's rarest class."""
        block, own = classes(block)
        rarest = own[np.arange(len(own)), sizes[own].argmin(axis=1)]
        return [
            np.column_stack([block.row_number.astype(np.int64), rarest])[np.isfinite(sizes[rarest])]
        ]

    row_numbers, strata = engine.gather(rows, rare_rows, np.concatenate)[0].get().T
    row_numbers, n_rows = row_numbers.astype(np.uint64), len(rows)
    parts = stratified_parts(row_numbers, strata, job.run.seed, n_rows, held_out)

    def moved(block: Block) -> Block:
        indices = row_numbers.searchsorted(block.row_number).clip(max=len(row_numbers) - 1)
        return replace(
            block,
            part=np.where(row_numbers[indices] == block.row_number, parts[indices], block.part),
        )

    def move(table: pa.Table) -> pa.Table:
        return moved(Block.from_arrow(table)).to_arrow()

    stratified = engine.map(rows, move)
    share, sampled = len(sample) / n_rows, sample.row_number

    def resample(block: Block) -> list[Block]:
        """The same rows as before, and the moved ones if it held the whole table."""
        is_kept = np.isin(block.row_number, sampled) | (
            np.isin(block.row_number, row_numbers) & (share > 0.5)
        )
        return [block[is_kept].labelled(Part.TRAIN)]

    return stratified, engine.gather(stratified, resample, Block.concatenate)[0].get()
