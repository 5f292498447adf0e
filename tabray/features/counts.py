"""Exact counts over the whole table: rows, labels and missing values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.features.labels import count_labels
from tabray.table.hashing import combine, mix
from tabray.table.schema import Target
from tabray.table.split import Part


@dataclass(frozen=True)
class TableCounts:
    rows: np.ndarray  # [n_parts]: rows with at least one target
    labelled: np.ndarray  # [n_parts, n_targets]
    unlabelled: np.ndarray  # [n_targets]: rows of any part with no label, or an unknown class
    missing: np.ndarray  # [n_numbers], in training rows
    lowest: np.ndarray  # [n_numbers], in training rows
    highest: np.ndarray
    labels: list[np.ndarray]  # see `count_labels`
    checksum: int  # of all rows, however they are cut

    @classmethod
    def of(
        cls, block: Block, fields: Fields, targets: Sequence[Target], origins: Sequence[float]
    ) -> "TableCounts":
        known, train = ~np.isnan(block.targets), block.labelled(Part.TRAIN)
        return cls(
            rows=np.bincount(block.part[block.is_labelled], minlength=len(Part)),
            labelled=np.stack([known[block.part == part].sum(axis=0) for part in Part]),
            unlabelled=(~known).sum(axis=0),
            missing=np.isnan(train.numbers).sum(axis=0),
            lowest=np.fmin.reduce(train.numbers, axis=0, initial=np.inf),
            highest=np.fmax.reduce(train.numbers, axis=0, initial=-np.inf),
            labels=[
                count_labels(target, values, train.weight, origin)
                for target, values, origin in zip(targets, train.targets.T, origins, strict=True)
            ],
            checksum=_checksum(block, fields),
        )

    @classmethod
    def merge(cls, parts: Sequence["TableCounts"]) -> "TableCounts":
        return cls(
            rows=np.sum([part.rows for part in parts], axis=0),
            labelled=np.sum([part.labelled for part in parts], axis=0),
            unlabelled=np.sum([part.unlabelled for part in parts], axis=0),
            missing=np.sum([part.missing for part in parts], axis=0),
            lowest=np.min([part.lowest for part in parts], axis=0),
            highest=np.max([part.highest for part in parts], axis=0),
            labels=[np.sum(c, axis=0) for c in zip(*(part.labels for part in parts), strict=True)],
            checksum=sum(part.checksum for part in parts) % 2**64,
        )


def _checksum(block: Block, fields: Fields) -> int:
    bits = [block.targets.view("u8"), block.numbers.view("u4"), block.hashes, block.bags]
    bits += [block.groups, block.weights.view("u4"), block.queries]
    bits += [block.vectors[:, span].view("u4") for span in fields.given_vector_spans]
    by_row = np.column_stack([block.row_number, block.part.view("u1"), block.subfold, *bits])
    return int(mix(combine(by_row)).sum())
