"""`Network` in a graph: its inputs in, each target's raw scores out."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tabray.models.network.model import NetworkModel
from tabray.models.onnx.encoder import GraphInputs
from tabray.models.onnx.graph import Value, joined, traced, unsupported
from tabray.models.onnx.values import Part
from tabray.network.interactions import MAX_INTERACTING, Interactions
from tabray.network.network import Network
from tabray.network.number_layers import NumberLayers
from tabray.network.trunk import MemberBatchNorm, Trunk

_ACTIVATIONS = {"relu": lambda x: x.then("Relu"), "silu": lambda x: x * x.then("Sigmoid")}


def raw_scores(model: NetworkModel, inputs: GraphInputs) -> list[Value]:
    """[n, n_outputs] for each target."""
    network, shape = model.network, model.encoder.shape
    embeddings = {d: _embeddings(model, d, rows) for d, rows in inputs.rows.items()}
    learned = [rows.flatten() for rows in embeddings.values()]
    d_learned = sum(d * len(sizes) for d, sizes in network.pooling.table_sizes.items())
    if network.interactions:
        learned.append(_dot_products(network, network.interactions, embeddings))
        d_learned += len(network.interactions.pairs)
    learned += _widened(network.number_layers, inputs.widened)
    d_learned += len(shape.widened) * model.config.network.number_dim

    counts, dense = inputs.dense[: len(shape.counted)], inputs.dense[len(shape.counted) :]
    if not (parts := [*learned, *(part for part, _ in dense)]):
        raise unsupported("a network that uses no column", "Turn an encoder on.")
    first_dense = d_learned - sum(len(positions) for _, positions in counts)
    order = [*range(d_learned), *(first_dense + at for _, positions in dense for at in positions)]
    members = network.member_weights.any(dim=0).numpy()
    by_member = _trunk(
        network.trunk, model.config.network.activation, joined(parts), order, members
    )

    weights = np.repeat(network.member_weights.numpy(), network.n_outputs, axis=0).T[members]
    mixed = (by_member * weights[:, None]).sum(axis=0) + network.constant.numpy() * weights.sum(0)
    spans = np.split(range(len(network.constant)), np.cumsum(network.n_outputs)[:-1])
    scores = [mixed[:, span] for span in spans] if spans[1:] else [mixed]
    for name, layer in network.class_scores.items():
        own = [part for (part, _), at in zip(counts, shape.counted, strict=True) if at == int(name)]
        counted = joined(own).reshape(0, len(own), network.n_outputs[int(name)])
        scores[int(name)] += traced(layer.of_ids, counted)  # type: ignore[arg-type]
    return scores


def _embeddings(model: NetworkModel, d: int, rows: Value) -> Value:
    """[n, n_lookups, d]. The row -1 is zeros."""
    n_rows = sum(size for _, size in model.encoder.lookups.tables[d])
    table = np.pad(model.rows.of_width(d).take(np.arange(n_rows)), ((0, 1), (0, 0)))
    if model.config.network.embedding_dtype != "int8":
        return rows.rows_of(table)
    # The saved scales are powers of two, so that rounding again loses nothing.
    largest = np.abs(table).max(axis=1, keepdims=True).clip(1e-20).astype(np.float64)
    scales = (2 ** np.ceil(np.log2(largest / 127))).astype(np.float32)
    return rows.rows_of(np.rint(table / scales).astype(np.int8)) * rows.rows_of(scales)


def _dot_products(network: Network, layer: Interactions, embeddings: dict[int, Value]) -> Value:
    widest = max(embeddings)
    tables = [
        rows if d == widest else rows.then("Pad", [0, 0, 0, 0, 0, widest - d])
        for d, rows in embeddings.items()
    ]
    rows = joined(tables)
    if sum(map(len, network.pooling.table_sizes.values())) > MAX_INTERACTING:
        rows = rows[:, layer.chosen.numpy()]
    return (rows @ rows.transpose(0, 2, 1)).flatten()[:, layer.pairs.numpy()]


def _widened(layers: NumberLayers, parts: Sequence[Part]) -> Iterator[Value]:
    if not parts:
        return
    values = joined([part for part, _ in parts]).transpose(1, 0)
    columns = np.argsort(np.concatenate([positions for _, positions in parts]))
    groups = np.split(columns[layers.order.numpy()], np.cumsum(layers.sizes)[:-1])
    layer: Any
    for layer, group in zip(layers.layers, groups, strict=True):
        basis = traced(layer.basis, values[group[:, None]])
        yield (layer.maps.numpy() @ basis).transpose(2, 0, 1).flatten()


def _trunk(
    trunk: Trunk, activation: str, inputs: Value, order: Sequence[int], members: np.ndarray
) -> Value:
    """The scores [n_members, n, n_outputs] of those members. `order` has each input's position."""
    weight = (trunk.first.weight * trunk.first.masks).numpy()[:, members]
    bias = weight[len(order) :].sum(axis=0)
    x = inputs.then("Gemm", weight[order].reshape(len(order), bias.size), bias.ravel())
    x = x.reshape(0, *bias.shape).transpose(1, 0, 2)
    layer: Any
    for norm, layer in zip(trunk.norms, trunk.layers, strict=True):
        if isinstance(norm, MemberBatchNorm):  # which in prediction is a scale and a shift
            ones = torch.ones(len(members), 1, norm.num_features // len(members))
            shift = norm(0 * ones).numpy()[members]
            x = x * (norm(ones).numpy()[members] - shift) + shift
        x = _ACTIVATIONS[activation](x) @ layer.weight.numpy()[members]
        x += layer.bias.numpy()[members]
    return x
