"""The embedding rows that a block's ids and bags look up, in each fused table."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tabray.features.bags import Bag, word_pairs
from tabray.features.block import Block
from tabray.features.encodings import Encodings
from tabray.features.id_stats import UNSEEN_ROW, IdStats, Totals
from tabray.features.ids import IdEncoder, hashed_rows
from tabray.features.padding import PADDING
from tabray.features.profile import Profile
from tabray.machine.transfer import to_device
from tabray.table.hashing import mix, uniform
from tabray.table.ids import NULL_HASH

Columns = list[np.ndarray] | list[Tensor]  # an id's row [n] in each of the tables that it decides


class Lookups:
    """Finds the rows, as tensors on `device`: the worker's, or the host if they are routed."""

    def __init__(
        self, profile: Profile, encodings: Encodings, totals: Sequence[Totals], device: torch.device
    ) -> None:
        self._profile, self._encodings, self.device = profile, encodings, device
        self.tables, self.first_rows = encodings.lookups(profile), encodings.first_rows(profile)
        self.bags = encodings.bags(profile)
        self.ids = {
            name: IdEncoder(key, encodings.ids[name], totals[position])
            for position, (name, key) in enumerate(profile.ids.items())
        }

    def with_totals(self, totals: Mapping[int, Totals]) -> "Lookups":
        """The same lookups, with other totals for the ids at some positions."""
        other = copy(self)
        other.ids = {
            name: replace(encoder, totals=totals[at]) if at in totals else encoder
            for at, (name, encoder) in enumerate(self.ids.items())
        }
        return other

    def unseen_row(self, name: str) -> int:
        """The row of the fused table that this column's rare and unseen ids share."""
        return self.first_rows[name][0] + UNSEEN_ROW

    def id_rows(self, name: str, hashes: np.ndarray) -> list[np.ndarray]:
        """The rows of the fused table that ids of this column decide, each shaped as `hashes`."""
        encoder, flat = self.ids[name], hashes.ravel()
        rows, firsts = encoder.rows(flat, encoder.totals.find(flat)), self.first_rows[name]
        return [fused.reshape(hashes.shape) for fused in map(np.add, rows, firsts)]

    def by_entry(
        self, id_stats: Sequence[IdStats], but: Collection[int]
    ) -> dict[int, list[Tensor]]:
        """By an id's position, the rows of each of its entries, if they do not depend on hashes."""
        found, no_hashes = {}, np.zeros(0, np.uint64)
        for at, encoder in enumerate(self.ids.values()):
            if encoder.width and not encoder.uses_hashes and at not in but:
                tables = encoder.rows(no_hashes, id_stats[at].values)
                found[at] = [to_device(rows.astype(np.int32), self.device) for rows in tables]
        return found

    def of_ids(
        self, block: Block, rows_of: Callable[[int, IdEncoder], Columns], draws: Tensor | None
    ) -> dict[int, list[Tensor]]:
        """By width, the rows [n] of the ids. With `draws`, some are dropped."""
        found: dict[int, list[Tensor]] = {width: [] for width in self.tables}
        for at, (name, encoder) in enumerate(self.ids.items()):
            if not encoder.width:
                continue
            rows = [to_device(each, self.device) for each in rows_of(at, encoder)]
            if draws is not None:
                is_kept = encoder.is_kept(draws)
                rows = [each.long() * is_kept for each in rows]  # or `UNSEEN_ROW`, which is 0
            if encoder.settings.encoder == "semantic":
                content = self._encodings.content(name)
                vectors = block.vectors[:, self._profile.fields.vector_spans[content]]
                rows += (
                    to_device(p, self.device)
                    for p in self._profile.spaces[content].prefixes(vectors)
                )
            found[encoder.width] += map(torch.add, rows, self.first_rows[name])
        return found

    def of_bag(
        self, index: int, block: Block, seed: int | None
    ) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """A bag's rows [n, n_slots], which of them count after dropout, and its length before."""
        hashes = self.bag_hashes(bag := self.bags[index], block)
        if bag.owner in self.ids:
            rows = self.id_rows(bag.owner, hashes)[0]
        else:
            n_rows = dict(self.tables[bag.d])[bag.field]
            rows = self.first_rows[bag.field][0] + hashed_rows(hashes, n_rows)
        is_filled = hashes != NULL_HASH
        lengths = is_filled.sum(axis=1)
        if seed is not None:
            by_slot = mix(block.row_number)[:, None] + np.arange(bag.n_slots, dtype=np.uint64)
            is_filled &= uniform(by_slot, seed, f"bag {index}") >= bag.dropout
        return to_device(np.where(is_filled, rows, PADDING), self.device), is_filled, lengths

    def bag_hashes(self, bag: Bag, block: Block) -> np.ndarray:
        if bag.of_id:
            return block.hashes[:, [self._profile.ids[bag.field].key[0].position]]
        hashes = block.bags[:, self._profile.fields.bag_spans[bag.field]]
        return word_pairs(hashes) if bag.of_pairs else hashes
