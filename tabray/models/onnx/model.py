"""The whole graph: one input for each column, and one output for each column of predictions."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import onnx
import pyarrow as pa
from onnx import helper

from tabray.errors import InputError
from tabray.features.profile import Profile
from tabray.models.onnx.aggregates import check_aggregates
from tabray.models.onnx.encoder import encode
from tabray.models.onnx.fields import INPUT_TYPES, columns_of
from tabray.models.onnx.graph import (
    NAMESPACE,
    Graph,
    Value,
    either,
    joined,
    traced,
    tracing,
    unsupported,
)
from tabray.models.onnx.network import raw_scores
from tabray.models.onnx.vocabulary import Vocabulary
from tabray.models.predictor import output_names
from tabray.models.saved import SavedModel

CHUNK_ROWS = 256  # that are scored at a time, so that memory does not grow with a batch


def check_exportable(saved: SavedModel) -> None:
    """Refuses what ONNX cannot carry, as far as that shows before the weights are read."""
    if saved.manifest.lists:
        raise InputError(
            f"{saved.run} learned from a log, and ONNX cannot carry its lists. Use `recommend`, or "
            "`embeddings` for the items' vectors."
        )
    columns = saved.profile.fields.columns
    if others := [f'"{c.name}" ({c.kind})' for c in columns if c.kind not in INPUT_TYPES]:
        raise unsupported(
            f"the column{'s' * (len(others) > 1)} {', '.join(others):.500}",
            "It takes ids, numbers and times. Train with --ignore for each, or use the HTTP "
            "server (docs/serving.md).",
        )
    outputs = map(output_names, saved.target_specs, saved.profile.labels)
    taken = {"", *(name for names in outputs for name in names)}
    for name in (c.name for c in columns if c.name in taken or c.name.startswith(NAMESPACE)):
        raise unsupported(f'a column named "{name}"', "Rename it, and train again.")


def build(
    saved: SavedModel, known: Mapping[str, pa.Array], most_text_bytes: int
) -> tuple[onnx.GraphProto, dict[str, np.ndarray]]:
    """The graph, and its large constants by name, which it has no values for."""
    graph, profile, model = Graph(), saved.profile, saved.files.network()
    check_aggregates(model.encoder)
    vocabulary = Vocabulary(profile, model.encoder, known, most_text_bytes)

    def predictions(cells: Mapping[str, Value]) -> Value:
        scores = raw_scores(model, encode(profile, model.encoder, vocabulary, cells))
        return joined(list(_predictions(saved, scores)))

    inputs = {c.name: Value(graph, c.name, INPUT_TYPES[c.kind]) for c in profile.fields.columns}
    n_rows = next(iter(inputs.values())).then("Shape", dtype="i8")
    cells = {}
    for kind in INPUT_TYPES:
        if columns := [inputs[column.name] for column in columns_of(profile, kind)]:
            shape = joined([graph.constant([len(columns)]), n_rows], axis=0)
            cells[kind] = joined(columns, axis=0).then("Reshape", shape, allowzero=1)
    described = [value.described(["n"]) for value in inputs.values()]
    d = sum(map(len, map(output_names, saved.target_specs, profile.labels)))
    predicted, outputs = _in_chunks(predictions, cells, n_rows, d), []
    if exposure := profile.fields.exposure:
        exposures, optional = _exposures(profile, graph, exposure.column.name)
        predicted, described = predicted * exposures[:, None], described + optional
    for name, value in _outputs(saved, predicted):
        graph.scope.nodes.append(helper.make_node("Identity", [value.name], [name]))
        outputs.append(Value(graph, name, value.dtype).described(["n"]))
    return graph.scope.proto(described, outputs), graph.arrays


def _exposures(
    profile: Profile, graph: Graph, name: str
) -> tuple[Value, list[onnx.ValueInfoProto]]:
    """The column [n], or a 1 if it is left out; and its input, unless it is a feature's too."""
    given = Value(graph, name, "f8")
    for column in (column for column in profile.fields.columns if column.name == name):
        if column.kind != "numeric":
            raise unsupported(f'"{name}" as both {column.kind} and exposure', "Make it --numeric.")
        return given, []
    is_given = given.then("OptionalHasElement", dtype=bool)
    exposures = either(
        is_given, lambda: given.then("OptionalGetElement"), lambda: graph.constant([1.0])
    )
    optional = helper.make_optional_type_proto(given.described(["n"]).type)
    return exposures, [helper.make_value_info(name, optional)]


def _predictions(saved: SavedModel, scores: list[Value]) -> Iterator[Value]:
    for label, blend, raw in zip(
        saved.profile.labels, saved.blends("network"), scores, strict=True
    ):
        with tracing(f'the loss {label.loss_name} of "{label.name}"', "Train with another."):
            calibrated = traced(blend.apply, {"network": raw})
            yield traced(label.objective.predictions, calibrated).astype("f8")


def _outputs(saved: SavedModel, predictions: Value) -> Iterator[tuple[str, Value]]:
    """`predict`'s columns, but for a class that is text."""
    first = 0
    for spec, label in zip(saved.target_specs, saved.profile.labels, strict=True):
        names = output_names(spec, label)
        if label.shares and spec.labels.type != pa.string():
            shares = predictions[:, range(first, first + len(names))]
            chosen = shares.then("ArgMax", dtype="i8", axis=1, keepdims=0)
            yield label.name, chosen.rows_of(spec.labels.to_numpy(zero_copy_only=False))
        yield from ((name, predictions[:, at]) for at, name in enumerate(names, first))
        first += len(names)


def _in_chunks(
    function: Callable[[Mapping[str, Value]], Value],
    cells: Mapping[str, Value],
    n_rows: Value,
    d: int,
) -> Value:
    """Loops over `cells` [n_columns, n], which the function maps from [n, n_columns] to [n, d].

    The last chunk is filled up with its last row. Chunks of unequal sizes would need a sequence,
    with which onnxruntime does not plan its memory, and one row takes a quarter longer.
    """
    graph, n = n_rows.graph, n_rows[0]
    chunk, goes_on = (Value(graph, graph.new_name(), dtype) for dtype in ("i8", bool))
    firsts = graph.node("Range", [0, np.minimum(n, CHUNK_ROWS), 1], "i8")
    with graph.nested() as body:
        rows = np.minimum(chunk * CHUNK_ROWS + firsts, n - 1)
        results = function({kind: each[:, rows].transpose(1, 0) for kind, each in cells.items()})
    proto = body.proto(
        [chunk.described([]), goes_on.described([])],
        [goes_on.described([]), results.described(["rows", d])],
    )
    chunks = graph.node("Loop", [(n + (CHUNK_ROWS - 1)) // CHUNK_ROWS, True], "f8", body=proto)
    return chunks.reshape(-1, d).then("Slice", [0], n_rows)
