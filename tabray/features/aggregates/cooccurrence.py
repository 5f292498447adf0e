"""Co-occurrence: an id is described by the ids that it appears with. No labels are used.

The most frequent ids of the partner column get spectral vectors, from a sample's co-occurrence
matrix. An id's vector is the mean over its rows of their partners' vectors. So new rows and new ids
fold in, and a training row's own partner is left out, as a new row's is.
"""

from base64 import b64decode, b64encode
from dataclasses import replace
from functools import cached_property

import numpy as np

from tabray.features.aggregates.base import AggregateEncoder, Sample
from tabray.features.aggregates.spec import Aggregate
from tabray.features.block import Block
from tabray.features.id_stats import find_values, value_hashes
from tabray.features.keys import Factor, Key

N_COMPONENTS = 24
_MOST_PARTNERS = 8192
_FEWEST_VALUES = 50
_PRIOR_ROWS = 2.0
_DEVIATION = 0.5  # of each component, over the rows
_NEGLIGIBLE = 1e-6  # a component this much weaker than the first is only rounding


class Cooccurrence(AggregateEncoder):
    """Its constants are the shape of the partners' vectors. It packs their hashes, then those."""

    @classmethod
    def propose(cls, key: Key, named: str | None, sample: Sample) -> list[list[Aggregate]]:
        (one,), hashes = key, sample.block.hashes
        for partner in partners(one, named, sample)[:1]:
            known, vectors = _spectral(hashes[:, one.position], hashes[:, partner.position])
            if vectors.size:
                packed = b64encode(known.astype("<u8").tobytes() + vectors.astype("<f2").tobytes())
                found = Aggregate(one.name, "cooccurrence", key, (partner,), packed=packed.decode())
                return [[replace(found, constants=tuple(map(float, vectors.shape)))]]
        return []

    def row_sums(self, block: Block) -> np.ndarray:
        known, vectors = self._partners
        found = find_values(known, block.hashes[:, self.aggregate.sources[0].position])
        return vectors.take(found, axis=0)

    def inputs(self, sums: np.ndarray, block: Block) -> np.ndarray:
        return sums[:, 1:] / (sums[:, :1] + np.float32(_PRIOR_ROWS))

    @cached_property
    def _partners(self) -> tuple[np.ndarray, np.ndarray]:
        """Their hashes, and what a row with each adds: a count of one, then the vector."""
        (n, d), packed = map(int, self.aggregate.constants), b64decode(self.aggregate.packed)
        vectors = np.zeros((n + 1, 1 + d), np.float32)
        vectors[:, 0] = 1
        vectors[:-1, 1:] = np.frombuffer(packed, "<f2", offset=8 * n).reshape(n, d)
        return np.frombuffer(packed, "<u8", n), vectors


def partners(one: Factor, named: str | None, sample: Sample) -> list[Factor]:
    """The columns, largest first, of which an id meets several values: not its own attributes."""
    ids = sample.profile.ids
    if named:
        return [ids[named].key[0]]
    if ids[one.name].n_values < _FEWEST_VALUES:
        return []
    hashes = sample.block.hashes
    order = np.argsort(hashes[:, one.position], kind="stable")
    is_same = np.diff(hashes[order, one.position]) == 0
    return [
        other
        for other in sample.profile.largest_ids
        if ids[other.name].n_values >= _FEWEST_VALUES
        and (np.diff(hashes[order, other.position])[is_same] != 0).sum() > 0.05 * is_same.sum()
    ]


def _spectral(ids: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The frequent partners, and their leading singular vectors [n, d] in the pairs' matrix."""
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import aslinearoperator, eigsh

    known, columns, counts = np.unique(
        value_hashes(others), return_inverse=True, return_counts=True
    )
    too_rare = np.sort(np.append(counts, np.ones(_MOST_PARTNERS + 1)))[-_MOST_PARTNERS - 1]
    rows, is_kept = np.unique_inverse(ids).inverse_indices, counts > too_rare
    matrix = csr_array((np.ones(len(rows)), (rows, columns)))[:, is_kept]
    if (d := min(N_COMPONENTS, min(matrix.shape) // 3)) < 1:
        return known[:0], np.zeros((0, 0))
    # Degrees are raised by their mean, or each small island of ids would take a component.
    row_scales, column_scales = ((n + n.mean()) ** -0.5 for n in (matrix.sum(1), matrix.sum(0)))
    normalised = aslinearoperator((matrix * row_scales[:, None] * column_scales).tocsr())
    # Not `svds`, which leaves ARPACK's restarts unseeded.
    strengths, vectors = eigsh(normalised.T @ normalised, d, rng=0, tol=1e-9)
    order = np.argsort(-strengths)[: np.sum(strengths > _NEGLIGIBLE * strengths.max())]
    vectors = vectors[:, order] * column_scales[:, None]
    scales = np.abs(vectors).max(axis=0)
    vectors -= np.average(vectors, axis=0, weights=counts[is_kept])
    means = (matrix @ vectors / (np.bincount(rows)[:, None] + _PRIOR_ROWS))[rows]
    varies = (deviations := means.std(axis=0)) > _NEGLIGIBLE * scales
    skews = np.where((means * means * means).sum(axis=0) < 0, -1, 1)  # a component has no sign
    return known[is_kept], (_DEVIATION * (vectors * skews)[:, varies] / deviations[varies]).clip(
        -1e3, 1e3
    )
