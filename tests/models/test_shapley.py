"""The Shapley arithmetic, on scores whose exact values are known."""

from itertools import permutations

import numpy as np
import pytest

from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.models import shapley
from tabray.models.shapley import Shapley
from tabray.table.schema import Column

FIELDS = Fields.of([Column(name, "numeric", "") for name in "abcd"], None)


def block_of(numbers):
    return Block.of(numbers=np.asarray(numbers, "f4"))


def with_pairs(block):
    a, b, c, _ = np.nan_to_num(block.numbers.astype("f8")).T
    return np.column_stack([a * b + np.sin(c), a - b * c])


def exact(row, background):
    values = np.zeros((4, 2))
    for order in (orders := list(permutations(range(4)))):
        mixed = background.copy()
        for column in order:
            before = with_pairs(block_of(mixed)).mean(axis=0)
            mixed[:, column] = row[column]
            values[column] += with_pairs(block_of(mixed)).mean(axis=0) - before
    return values / len(orders)


@pytest.mark.parametrize("cells_at_once", [30, 1 << 19])
def test_an_order_and_its_reverse_are_exact_for_pairs_of_columns(cells_at_once, monkeypatch):
    monkeypatch.setattr(shapley, "_CELLS_AT_ONCE", cells_at_once)
    rng = np.random.default_rng(0)
    distinct = rng.choice([0, 1, 2.5, np.nan], (5, 4))
    background = distinct.repeat(2, axis=0)
    rows = np.vstack([rng.choice([0, 1, -3, np.nan], (20, 4)), distinct])
    values = Shapley(FIELDS, with_pairs, block_of(background)).values(block_of(rows))
    np.testing.assert_allclose(values, [exact(row, background) for row in rows], atol=1e-12)


def test_a_row_like_all_the_background_gets_nothing():
    row = block_of([[1, 2, np.nan, 4]])
    explained = Shapley(FIELDS, with_pairs, row[np.zeros(4, int)])
    assert not explained.values(row).any()
    np.testing.assert_allclose(explained.base, with_pairs(row)[0])
    assert explained.values(row[:0]).shape == (0, 4, 2)
