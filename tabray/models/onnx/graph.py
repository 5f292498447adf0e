"""Builds an ONNX graph from code that is written for arrays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper

from tabray.errors import InputError

NAMESPACE = "tabray/"  # of the values that are neither inputs nor outputs
ML_DOMAIN = "ai.onnx.ml"
_SHARED_BYTES = 256  # a constant up to this size is stored once, however often it is used

# By the name of NumPy's function.
_SAME_NAMES = ("add", "sign", "floor", "sqrt", "exp", "log", "sin", "cos", "tanh")
_OPERATORS = {name: name.title() for name in (*_SAME_NAMES, "equal", "less", "greater")}
_OPERATORS |= {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "matmul": "MatMul"}
_OPERATORS |= {"power": "Pow", "negative": "Neg", "absolute": "Abs"}
_OPERATORS |= {"maximum": "Max", "minimum": "Min", "isnan": "IsNaN"}
_OPERATORS |= {"less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual"}
_OPERATORS |= {f"logical_{name}": name.title() for name in ("and", "or", "not")}
_OPERATORS |= {f"bitwise_{name}": f"Bitwise{name.title()}" for name in ("and", "or", "xor")}
_FORMULAS: dict[str, Callable[..., Any]] = {
    "square": lambda x: x * x,
    "log1p": lambda x: np.log(x + 1),
    "expm1": lambda x: np.exp(x) - 1,
    "logaddexp": lambda x, y: np.log(np.exp(x) + np.exp(y)),
    "arcsinh": lambda x: x.astype("f4").then("Asinh").astype(x.dtype),  # onnxruntime has no other
    "right_shift": lambda x, y: x.then("BitShift", y, direction="RIGHT"),
    "remainder": lambda x, y: x - np.floor(x / y) * y if x.dtype.kind == "f" else x.then("Mod", y),
    "floor_divide": lambda x, y: np.floor(x / y) if x.dtype.kind == "f" else x.then("Div", y),
}
_TORCH_NAMES = {"asinh": "arcsinh", "neg": "negative"}


@dataclass
class Scope:
    """The nodes and constants of a graph, or of a loop's body or a branch."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)
    known: dict[object, str] = field(default_factory=dict)  # what was made already, and its name

    def proto(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        """The graph, without what its outputs do not need."""
        needed, kept = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(_names_read(node))
        constants = [constant for constant in self.constants if constant.name in needed]
        return helper.make_graph(kept[::-1], "tabray", inputs, outputs, constants)


class Graph:
    """Collects nodes. Its large constants stay in `arrays`, until the file is written."""

    def __init__(self) -> None:
        self.scope, self.arrays, self._numbers = Scope(), dict[str, np.ndarray](), count()

    def new_name(self) -> str:
        return f"{NAMESPACE}{next(self._numbers)}"

    @contextmanager
    def nested(self) -> Iterator[Scope]:
        """Meanwhile, nodes go to a subgraph."""
        outer, self.scope = self.scope, Scope()
        yield self.scope
        self.scope = outer

    def constant(self, values: Any, dtype: Any = None) -> "Value":
        array = np.asarray(values, dtype)
        if array.dtype.kind in "UO":
            array = array.astype(object)
        elif array.nbytes > _SHARED_BYTES:
            self.arrays[name := self.new_name()] = array
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            self.scope.constants.append(
                onnx.TensorProto(name=name, data_type=kind, dims=array.shape)
            )
            return Value(self, name, array.dtype)
        tensor = onnx.numpy_helper.from_array(array)
        if (key := tensor.SerializeToString()) not in self.scope.known:
            self.scope.known[key] = tensor.name = self.new_name()
            self.scope.constants.append(tensor)
        return Value(self, self.scope.known[key], array.dtype)

    def node(self, operator: str, inputs: Sequence[Any], dtype: Any, **attributes: Any) -> "Value":
        """The one output of an operator. Inputs that are not values become constants."""
        return self.nodes(operator, inputs, [dtype], **attributes)[0]

    def nodes(
        self, operator: str, inputs: Sequence[Any], dtypes: Sequence[Any], **attributes: Any
    ) -> list["Value"]:
        names = [(each if isinstance(each, Value) else self.constant(each)).name for each in inputs]
        node = helper.make_node(operator, names, [], **attributes)
        if (key := node.SerializeToString()) not in self.scope.known:
            self.scope.known[key] = self.new_name()
            node.output.extend(f"{self.scope.known[key]}.{at}" for at in range(len(dtypes)))
            self.scope.nodes.append(node)
        return [Value(self, f"{self.scope.known[key]}.{at}", t) for at, t in enumerate(dtypes)]


class Value(NDArrayOperatorsMixin):
    """A tensor in a graph. It has as much of NumPy's and torch's interface as tracing needs."""

    def __init__(self, graph: Graph, name: str, dtype: Any) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    def described(self, shape: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, shape)

    def then(self, operator: str, *others: Any, dtype: Any = None, **attributes: Any) -> "Value":
        return self.graph.node(operator, [self, *others], dtype or self.dtype, **attributes)

    def astype(self, dtype: Any, copy: bool = True) -> "Value":
        if self.dtype == dtype:
            return self
        return self.then("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def rows_of(self, table: np.ndarray) -> "Value":
        """`table[self]`"""
        return self.graph.node("Gather", [table, self], table.dtype)

    def reshape(self, *shape: int) -> "Value":
        """A size of 0 stands for the one that the axis has."""
        return self.then("Reshape", shape)

    def transpose(self, *axes: int) -> "Value":
        return self.then("Transpose", perm=axes)

    def flatten(self) -> "Value":
        """[n, ...] to [n, d]."""
        return self.then("Flatten")

    def clip(self, min: float | None = None, max: float | None = None) -> "Value":
        low, high = -np.inf if min is None else min, np.inf if max is None else max
        return self.then("Clip", self.dtype.type(low), self.dtype.type(high))

    def sum(self, axis: int | None = None, keepdims: bool = False, **torch_names: Any) -> "Value":
        axes, keeps = [torch_names.get("dim", axis)], torch_names.get("keepdim", keepdims)
        return self.then("ReduceSum", np.array(axes, "i8"), keepdims=int(keeps))

    def max(self, axis: int, keepdims: bool = False) -> "Value":
        return self.then("ReduceMax", [axis], keepdims=int(keepdims))

    def any(self) -> "Value":
        return self.then("ReduceMax", keepdims=0)

    def matches(self, pattern: str) -> "Value":
        return self.then("RegexFullMatch", dtype=bool, pattern=pattern)

    def sort(self, axis: int = -1) -> "Value":
        size = self.then("Shape", dtype="i8")[[axis]]
        return self.graph.nodes("TopK", [self, size], [self.dtype, "i8"], axis=axis, largest=0)[0]

    to, clamp, clamp_ = astype, clip, clip
    sub_ = NDArrayOperatorsMixin.__sub__

    def __getattr__(self, name: str) -> Callable[..., "Value"]:
        """A method of torch's, such as `tanh`."""
        if not isinstance(function := getattr(np, _TORCH_NAMES.get(name, name), None), np.ufunc):
            raise AttributeError(f"`{name}` cannot be traced")
        return lambda *others: function(self, *others)

    def __getitem__(self, index: Any) -> "Value":
        """Takes indices along one axis, or adds one, as in `[:, [2, 0]]` and `[:, None]`."""
        *whole, last = index if isinstance(index, tuple) else (index,)
        if any(each != slice(None) for each in whole):
            raise TypeError("only one axis can be indexed")
        if last is None:
            return self.then("Unsqueeze", [len(whole)])
        indices = last if isinstance(last, Value) else np.asarray(last, "i8")
        return self.then("Gather", indices, axis=len(whole))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or not (name in _OPERATORS or name in _FORMULAS):
            return NotImplemented
        *dtypes, dtype = ufunc.resolve_dtypes((*map(_type_of, inputs), None))
        values = [self._as_value(each, kind) for each, kind in zip(inputs, dtypes, strict=True)]
        if name in _FORMULAS:
            return _FORMULAS[name](*values)
        return self.graph.node(_OPERATORS[name], values, dtype)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function is np.where:
            condition, *choices = arguments
            dtype = next(each.dtype for each in choices if hasattr(each, "dtype"))
            values = [self._as_value(each, dtype) for each in choices]
            return self.graph.node("Where", [condition, *values], dtype)
        if function in (np.sort, np.clip, np.sum, np.max):
            return getattr(self, function.__name__)(*arguments[1:], **options)
        return NotImplemented

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: Sequence[Any] = (), options: Any = None
    ) -> Any:
        if function is torch.cat:
            return joined(arguments[0], options["dim"])
        if isinstance(first := arguments[0], Value):
            return getattr(first, function.__name__)(*arguments[1:], **options or {})
        return NotImplemented  # so that Python tries the value's own operator

    def __bool__(self) -> bool:
        raise TypeError("a graph cannot branch on its values")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("a graph has no values yet")

    def _as_value(self, operand: Any, dtype: Any) -> "Value":
        is_value = isinstance(operand, Value)
        return operand.astype(dtype) if is_value else self.graph.constant(operand, dtype)


def joined(values: Sequence[Value], axis: int = 1) -> Value:
    return values[0].then("Concat", *values[1:], axis=axis) if values[1:] else values[0]


def where(condition: Any, chosen: Any, otherwise: Any) -> Value:
    return traced(np.where, condition, chosen, otherwise)


def either(condition: Value, chosen: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """Runs only one of two parts of the graph, by a single boolean."""
    branches = {}
    for name, make in (("then_branch", chosen), ("else_branch", otherwise)):
        with condition.graph.nested() as scope:
            result = make().then("Identity")  # a branch must make its output itself
        branches[name] = scope.proto([], [result.described()])
    return condition.then("If", dtype=result.dtype, **branches)


def traced(function: Callable[..., Any], *arguments: Any) -> Value:
    """Runs a function of arrays on values."""
    return function(*arguments)


def unsupported(what: str, advice: str) -> InputError:
    return InputError(f"ONNX cannot carry {what}. {advice}")


@contextmanager
def tracing(what: str, advice: str) -> Iterator[None]:
    """Refuses an added variant by name, if its code does what values cannot."""
    try:
        yield
    except (TypeError, AttributeError, KeyError) as error:
        raise unsupported(f"{what} ({error!s:.100})", advice) from error


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from _names_read(inner)


def _type_of(operand: Any) -> Any:
    if type(operand) in (int, float):
        return type(operand)
    return operand.dtype if isinstance(operand, Value) else np.asarray(operand).dtype
