"""Processor instructions that Numba has no word for. They take addresses.

Numba vectorises a loop for long runs, and leaves one as short as a row to its scalar remainder.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

LINE = 64  # bytes in a cache line
LANES = 8  # floats in the vectors that are added and squared


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start loading a cache line, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.PointerType(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        # For reading, into every cache level, as data.
        builder.call(function, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return numba.void(numba.intp), generate


@intrinsic
def stream(typing: Any, target: Any, source: Any, scale: Any) -> Any:
    """Copy an aligned line of floats, scaled, past the cache. Other threads need a `fence`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        scaled = _scaled(builder, _load(builder, arguments[1], LINE // 4), arguments[2])
        store = builder.store(scaled, builder.inttoptr(arguments[0], ir.PointerType()), align=LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return numba.void(numba.intp, numba.intp, numba.float32), generate


@intrinsic
def fence(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return numba.void(), generate


@intrinsic
def add_scaled(typing: Any, target: Any, base: Any, source: Any, scale: Any) -> Any:
    """target = base + source * scale, for `LANES` floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        base, source = (_load(builder, address, LANES) for address in arguments[1:3])
        total = builder.fadd(base, _scaled(builder, source, arguments[3]))
        builder.store(total, builder.inttoptr(arguments[0], ir.PointerType()), align=4)

    return numba.void(numba.intp, numba.intp, numba.intp, numba.float32), generate


@intrinsic
def sum_of_squares(typing: Any, source: Any) -> Any:
    """Of `LANES` floats, always added in the same order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _load(builder, arguments[0], LANES)
        sums = builder.fmul(values, values)
        while (half := sums.type.count // 2) > 0:
            lanes = ir.VectorType(ir.IntType(32), half)
            halves = (lanes(list(range(first, first + half))) for first in (0, half))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, part) for part in halves))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return numba.float32(numba.intp), generate


def _load(builder: Any, address: Any, n_floats: int) -> Any:
    vector = ir.VectorType(ir.FloatType(), n_floats)
    return builder.load(builder.inttoptr(address, ir.PointerType()), typ=vector, align=4)


def _scaled(builder: Any, vector: Any, scale: Any) -> Any:
    scales = vector.type(None)
    for lane in range(vector.type.count):
        scales = builder.insert_element(scales, scale, ir.IntType(32)(lane))
    return builder.fmul(vector, scales)
