"""Gives each part of a random split its share of a rare class, which chance may not."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tabray.features.block import Block
from tabray.table.split import MAX_VALID_ROWS, VALID_SHARE, Part, stratified_parts
from tabray.workflows.engine import Engine
from tabray.workflows.ingest import Ingested
from tabray.workflows.job import Job
from tabray.workflows.sources import Sources

_RARE_ROWS = 100  # with more, chance gives each part enough, until the parts are capped


def stratify(table: Ingested, job: Job, sources: Sources, engine: Engine) -> Ingested:
    """A split by time or by group cannot move single rows."""
    held_out = [part for part in (Part.VALID, Part.TEST) if part not in sources.held_out]
    n_classes = [len(target.classes) for target in table.layout.targets]
    if (
        job.table.time
        or job.table.group
        or job.resumes_format_1
        or not (held_out and any(n_classes))
    ):
        return table
    firsts = np.cumsum([0, *n_classes])

    def classes(block: Block) -> tuple[Block, np.ndarray]:
        """The rows that were split, and their classes numbered over all targets; -1 for none."""
        block = block[np.isin(block.part, [Part.TRAIN, *held_out])]
        is_class = ~np.isnan(block.targets) & (np.array(n_classes) > 0)
        return block, np.where(is_class, block.targets + firsts[:-1], -1).astype(np.int64)

    def count(block: Block) -> list[np.ndarray]:
        return [np.bincount(classes(block)[1].ravel() + 1, minlength=firsts[-1] + 1)[1:]]

    counts = engine.gather(table.rows, count, lambda parts: np.sum(parts, axis=0))[0].get()
    # A class of one or two rows cannot be in every part, and stays where it fell.
    is_rare = (len(held_out) < counts) & (
        counts < _RARE_ROWS * max(1, len(table.rows) * VALID_SHARE / MAX_VALID_ROWS)
    )
    sizes = np.append(np.where(is_rare, counts, np.inf), np.inf)
    if not is_rare.any():
        return table

    def rare_rows(block: Block) -> list[np.ndarray]:
        """[n, 2]: the key, and the row's rarest class."""
        block, own = classes(block)
        rarest = own[np.arange(len(own)), sizes[own].argmin(axis=1)]
        return [np.column_stack([block.key.astype(np.int64), rarest])[np.isfinite(sizes[rarest])]]

    keys, strata = engine.gather(table.rows, rare_rows, np.concatenate)[0].get().T
    keys, n_rows = keys.astype(np.uint64), len(table.rows)
    parts = stratified_parts(keys, strata, job.run.seed, n_rows, held_out)

    def moved(block: Block) -> Block:
        places = keys.searchsorted(block.key).clip(max=len(keys) - 1)
        return replace(block, part=np.where(keys[places] == block.key, parts[places], block.part))

    def move(rows: pa.Table) -> pa.Table:
        return moved(Block.from_arrow(rows)).to_arrow()

    rows = engine.map(table.rows, move)
    share = len(table.sample) / n_rows
    sampled = table.sample.key

    def sample(block: Block) -> list[Block]:
        """The same rows as before, and the moved ones if it held the whole table."""
        is_kept = np.isin(block.key, sampled) | (np.isin(block.key, keys) & (share > 0.5))
        return [block[is_kept].labelled(Part.TRAIN)]

    return replace(table, rows=rows, sample=engine.gather(rows, sample, Block.concatenate)[0].get())
