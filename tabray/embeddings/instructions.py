"""Processor instructions for moving memory that Numba has no word for. They take addresses."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

LINE = 64  # bytes in a cache line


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
        line = ir.VectorType(ir.FloatType(), LINE // 4)
        target, source = (builder.inttoptr(address, ir.PointerType()) for address in arguments[:2])
        scales = line(None)
        for lane in range(line.count):
            scales = builder.insert_element(scales, arguments[2], ir.IntType(32)(lane))
        scaled = builder.fmul(builder.load(source, typ=line, align=LINE), scales)
        store = builder.store(scaled, target, align=LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return numba.void(numba.intp, numba.intp, numba.float32), generate


@intrinsic
def fence(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return numba.void(), generate
