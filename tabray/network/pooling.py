"""Pools the embeddings in each bag, so that it joins the ids' as one more."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tabray.features.inputs import InputShape
from tabray.network.precision import autocast

_ATTENTION_GAIN = 30.0  # embeddings are small, so the weights of their products have far to go


class Pooling(nn.Module):
    """Pools each fused table's rows, [n, n_lookups + n_slots, d] to [n, n_lookups + n_bags, d]."""

    def __init__(self, shape: InputShape) -> None:
        super().__init__()
        self._bags = shape.bags
        self._owners: list[list[str]] = []  # for each fused table, of its single lookups
        self.table_sizes: dict[int, list[int]] = {}  # by width, behind each output
        pooled = {bag.field for bag in shape.bags if not bag.of_id}
        for d, fused in shape.lookups.items():
            self._owners.append([name for name, _ in fused if name not in pooled])
            self.table_sizes[d] = [size for name, size in fused if name not in pooled]
            self.table_sizes[d] += [dict(fused[::-1])[b.owner] for b in shape.bags if b.d == d]
        # At zero, attention is the mean.
        self.attention = nn.ParameterDict(
            {str(index): torch.zeros(bag.d) for index, bag in enumerate(shape.bags) if bag.attends}
        )

    def forward(self, embeddings: Sequence[Tensor], filled: Tensor) -> Sequence[Tensor]:
        if not self._bags:
            return embeddings
        masks, tables = filled.split([bag.n_slots for bag in self._bags], dim=1), []
        for rows, owners in zip(embeddings, self._owners, strict=True):
            bags = {index: bag for index, bag in enumerate(self._bags) if bag.d == rows.shape[2]}
            singles, *parts = rows.split([len(owners), *(b.n_slots for b in bags.values())], dim=1)
            pooled = []
            for (index, bag), slots in zip(bags.items(), parts, strict=True):
                weights, counts = masks[index], masks[index].sum(dim=1, keepdim=True).clamp(min=1)
                if bag.attends:
                    query = singles[:, owners.index(bag.owner)] * self.attention[str(index)]
                    scores = _ATTENTION_GAIN * (slots * query.unsqueeze(1)).sum(dim=2)
                    weights = weights * counts * (scores - 1e4 * (1 - weights)).softmax(dim=1)
                # Over the root of the count, a long bag is no fainter than a short one.
                with autocast(rows.device, to_bfloat16=False):
                    pooled.append(torch.bmm((weights * counts.rsqrt()).unsqueeze(1), slots))
            tables.append(torch.cat([singles, *pooled], dim=1) if pooled else rows)
        return tables
