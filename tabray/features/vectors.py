"""Vectors as principal components, and as semantic codes."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from tabray.errors import require_range
from tabray.formats.records import stored_as

MAX_COMPONENTS = 128
N_LEVELS, N_CODES = 3, 32
_CODED_COMPONENTS = 32
_MAX_FITTED = 20_000
_MAX_DEVIATIONS = 10.0

Matrix = tuple[tuple[float, ...], ...]


@stored_as("VectorSettings")
@dataclass(frozen=True)
class VectorSettings:
    encoder: Literal["components", "none"] = "components"
    dim: int = MAX_COMPONENTS

    def __post_init__(self) -> None:
        require_range(self, dim=(1, MAX_COMPONENTS))


@stored_as("VectorSpace")
@dataclass(frozen=True)
class VectorSpace:
    """Principal axes and k-means codebooks, fitted on a sample's distinct vectors."""

    means: tuple[float, ...]
    deviations: tuple[float, ...]
    axes: Matrix  # [n_components, d], the widest first
    codebooks: tuple[Matrix, ...] = ()  # [n_levels, n_codes, at most _CODED_COMPONENTS]

    @classmethod
    def of(cls, sample: np.ndarray) -> "VectorSpace":
        from scipy.cluster.vq import kmeans2
        from scipy.linalg import eigh

        rng, d = np.random.default_rng(0), sample.shape[1]
        known = sample[~is_missing(sample)]
        _, first = np.unique(np.nan_to_num(known) @ rng.normal(size=d), return_index=True)
        fitted = rng.permutation(np.sort(first))[:_MAX_FITTED]
        known = known[fitted] if len(known) else np.zeros((1, d))
        masked = np.ma.masked_invalid(known.astype(np.float64))
        means, deviations = masked.mean(axis=0).filled(0), masked.std(axis=0).filled(0)
        deviations[deviations == 0] = 1
        scaled = _standardised(known, means, deviations)
        wanted = [max(0, d - min(MAX_COMPONENTS, len(known))), d - 1]
        variances, axes = eigh(scaled.T @ scaled / len(known), subset_by_index=wanted)
        # Halfway to whitening: narrow components can be learned from, yet stay the smaller.
        variances = np.maximum(variances, 1e-3 * max(variances[-1], 1))
        axes = (axes / (variances * variances[-1]) ** 0.25).T[::-1]

        residuals, codebooks = scaled @ axes[:_CODED_COMPONENTS].T, []
        for _ in range(N_LEVELS):
            starts = residuals[rng.permutation(len(residuals))[:N_CODES]]
            with warnings.catch_warnings(action="ignore"):  # an empty cluster does no harm
                centres, _ = kmeans2(residuals, starts, iter=20, minit="matrix")
            codebooks.append(_rounded(centres))
            residuals = residuals - centres[_nearest(residuals, centres)]
        centre, spread = _rounded(np.array([means, deviations]))
        return cls(centre, spread, _rounded(axes), tuple(codebooks))

    def components(self, vectors: np.ndarray, n_components: int) -> np.ndarray:
        """The projections [n, at most n_components]; zeros where the vector is missing."""
        means, deviations, axes = self._arrays
        return _standardised(vectors, means, deviations) @ axes[:n_components].T

    def prefixes(self, vectors: np.ndarray) -> list[np.ndarray]:
        """Each prefix of the residual k-means code as a row [n] from 1; 0 if missing."""
        residuals, code = self.components(vectors, _CODED_COMPONENTS), np.zeros(len(vectors), int)
        prefixes, missing = [], is_missing(vectors)
        for centres in map(np.array, self.codebooks):
            nearest = _nearest(residuals, centres)
            residuals, code = residuals - centres[nearest], code * N_CODES + nearest
            prefixes.append(np.where(missing, 0, 1 + code))
        return prefixes

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.array(self.means), np.array(self.deviations), np.array(self.axes)


def is_missing(vectors: np.ndarray) -> np.ndarray:
    return np.isnan(vectors).all(axis=1)


def _standardised(vectors: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    scaled = ((vectors - means) / deviations).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
    return np.where(np.isnan(scaled), 0, scaled)


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (np.square(centres).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)


def _rounded(matrix: np.ndarray) -> Matrix:
    """Keeps only the digits of a float32, which halves the JSON."""
    return tuple(tuple(float(f"{value:.8g}") for value in row) for row in matrix.tolist())
