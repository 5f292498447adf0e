"""Writes a graph as an ONNX file, with its large constants inside it or beside it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from tabray.models.onnx.graph import ML_DOMAIN, subgraphs

MOST_BYTES = 2**31 - 2**24  # a file is one message of Protocol Buffers, which ends at 2 GB
DATA_SUFFIX = ".data"
_OPSETS = {"": 20, ML_DOMAIN: 4}  # the first with operators for strings
_IR_VERSION = 9
_ALIGNMENT = 2**16  # so that the constants can be mapped on any system


def write_model(graph: onnx.GraphProto, arrays: Mapping[str, np.ndarray], path: Path) -> list[Path]:
    """Returns the files, with `path` last."""
    opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tabray"
    )
    large = [(each, arrays[each.name]) for each in _constants(model.graph) if each.name in arrays]
    files = [path]
    if model.ByteSize() + sum(array.nbytes for _, array in large) <= MOST_BYTES:
        for constant, array in large:
            constant.raw_data = array.tobytes()
    else:
        files.insert(0, beside := path.with_name(path.name + DATA_SUFFIX))
        with beside.open("wb") as file:
            for constant, array in large:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                place = {"location": beside.name, "offset": file.tell(), "length": array.nbytes}
                file.write(np.ascontiguousarray(array).data)
                constant.data_location = onnx.TensorProto.EXTERNAL
                for key, value in place.items():
                    constant.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return files


def _constants(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _constants(inner)
