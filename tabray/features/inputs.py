"""What the encoders give the network."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from tabray.features.bags import Bag


@dataclass(frozen=True)
class Inputs:
    """Some rows, as the network takes them, on its device."""

    # For each fused table, int64 [n, n_lookups], then its bags' slots. To be routed to shards, they
    # are on the host.
    ids: list[Tensor]
    filled: Tensor  # [n, n_slots]: 1 for each slot of the bags that holds an id
    widened: Tensor  # [n, n_widened]: numbers that have a layer in the network
    dense: Tensor  # [n, d_dense]
    targets: Tensor  # [n, n_targets], in model units; NaN where there is no loss
    weights: Tensor  # [n, 1], or [n, 0] if rows have none
    queries: Tensor  # int64 [n, 1], or [n, 0] if rows have none
    draws: Tensor | None = None  # int64 [n]: picks each training row's dropout masks

    @property
    def tensors(self) -> list[Tensor]:
        """All but the ids, in order."""
        return [value for value in vars(self).values() if isinstance(value, Tensor)]

    def weighted(self, values: Tensor) -> Tensor:
        """Multiplies values [..., n] by their rows' weights."""
        return values * self.weights[:, 0] if self.weights.shape[1] else values

    @property
    def ids_and_tensors(self) -> list[Tensor]:
        return [*self.ids, *self.tensors]

    def with_tensors(self, tensors: Iterable[Tensor]) -> "Inputs":
        """Other rows, given a tensor for each of `ids_and_tensors`."""
        rest = iter(tensors)
        return Inputs([next(rest) for _ in self.ids], *rest)

    def split(self, sizes: list[int]) -> list["Inputs"]:
        """Consecutive batches of these sizes."""
        return list(
            map(
                self.with_tensors,
                zip(*(each.split(sizes) for each in self.ids_and_tensors), strict=True),
            )
        )


@dataclass(frozen=True)
class InputShape:
    lookups: dict[int, list[tuple[str, int]]]  # see `Encodings.lookups`
    bags: list[Bag]
    widened: list[tuple[str, int]]  # each widened number's layer and bin count
    d_dense: int
    d_combinations: int  # the last of the dense inputs
    counted: list[int]  # the target of each id's class counts, which are the first of them
    d_statistics: int  # the last of the dense inputs too: those of the ids, then the combinations'
    d_for_noisy: int  # just before those: the aggregates that need noise

    @property
    def row_bytes(self) -> int:
        """About the size of one row's inputs."""
        n_ids = sum(map(len, self.lookups.values()))
        n_slots = sum(bag.n_slots for bag in self.bags)
        return 8 * n_ids + 12 * n_slots + 4 * (len(self.widened) + self.d_dense)
