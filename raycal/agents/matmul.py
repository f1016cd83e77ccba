"""Many small float32 matrix products, which is where a batch of runs spends its time.

The BLAS in torch's wheels uses half of an AMD core's vector width, and oneDNN costs more per call than a
small product does. So x86 CPUs get the register-tiled kernel below, and other devices get `torch.bmm`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")  # what numba compiles for
HAS_KERNEL = "+avx2" in _FEATURES and "+fma" in _FEATURES
# A wide tile's sums and operands just fill the vector registers: 32 of 16 floats, or 16 of 8.
LANES, WIDE_VECTORS = (16, 4) if "+avx512f" in _FEATURES else (8, 2)
WIDE, WIDE_ROWS, NARROW_ROWS = LANES * WIDE_VECTORS, 6, 8
PLAIN, RELU, GATE = range(3)


def product(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, relu: bool = False, gate: torch.Tensor | None = None
) -> Callable[[], None]:
    """A function that sets `out[run] = a[run] @ b[run]` from what these buffers hold when it is called.

    `relu` zeroes the negative results, and `gate` those where it is not positive itself.
    The rows of `out` are contiguous, and `gate` is laid out like `out`.
    """
    if HAS_KERNEL and out.device.type == "cpu":
        finish = RELU if relu else PLAIN if gate is None else GATE
        arrays = (tensor.numpy() for tensor in (a, b, out, out if gate is None else gate))
        panel = torch.empty(b.shape[1], WIDE).numpy()  # torch aligns it to cache lines
        return partial(_multiply, *arrays, panel, finish)  # type: ignore[call-arg, arg-type]

    def multiply() -> None:
        result = torch.bmm(a, b)
        out.copy_(result.relu_() if relu else result if gate is None else result.masked_fill_(gate <= 0, 0))

    return multiply


def _tile(height: int, vectors: int, masked: bool) -> Any:
    """Compiled code for one tile of the result, whose sums stay in registers over the whole depth."""
    i32, i64, f32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
    floats, flags = ir.VectorType(f32, LANES), ir.VectorType(ir.IntType(1), LANES)
    zeros = floats([0.0] * LANES)

    def generate(context: Any, code: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        # Addresses and strides in bytes, then the tile's real size, which is smaller at an edge.
        a, a_row, a_step, b, b_step, out, gate, out_row, depth, rows, columns, finish = cgutils.unpack_tuple(
            code, arguments[0]
        )

        def call(name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
            kind = ir.FunctionType(result, [value.type for value in values])
            return code.call(cgutils.get_or_insert_function(code.module, kind, f"llvm.{name}"), values)

        def spread(value: ir.Value) -> ir.Value:
            vector = code.insert_element(ir.VectorType(value.type, LANES)(None), value, i32(0))
            return code.shuffle_vector(vector, vector, ir.VectorType(i32, LANES)(None))

        def at(address: ir.Value, index: ir.Value, stride: ir.Value) -> ir.Value:
            return code.add(address, code.mul(index, stride))

        def vector_at(address: ir.Value, vector: int) -> ir.Value:
            return code.inttoptr(code.add(address, i64(4 * LANES * vector)), floats.as_pointer())

        lanes = ir.VectorType(i32, LANES)(list(range(LANES)))
        mask = (
            code.icmp_signed("<", lanes, spread(code.trunc(columns, i32))) if masked else flags([1] * LANES)
        )

        def load(address: ir.Value, vector: int) -> ir.Value:
            return call(
                f"masked.load.v{LANES}f32.p0", floats, vector_at(address, vector), i32(4), mask, zeros
            )

        # Rows past the edge repeat the last one, which keeps the loop free of branches.
        row_numbers = [call("smin.i64", i64, i64(row), code.sub(rows, i64(1))) for row in range(height)]
        sums = [[cgutils.alloca_once_value(code, zeros) for _ in range(vectors)] for _ in range(height)]
        with cgutils.for_range(code, depth) as loop:
            right = [load(at(b, loop.index, b_step), vector) for vector in range(vectors)]
            for row, row_sums in zip(row_numbers, sums, strict=True):
                address = at(at(a, row, a_row), loop.index, a_step)
                left = spread(code.load(code.inttoptr(address, f32.as_pointer())))
                for factor, total in zip(right, row_sums, strict=True):
                    code.store(call(f"fma.v{LANES}f32", floats, left, factor, code.load(total)), total)

        for kind in (PLAIN, RELU, GATE):
            for row, row_sums in enumerate(sums):
                wanted = code.and_(
                    code.icmp_signed("==", finish, i64(kind)), code.icmp_signed("<", i64(row), rows)
                )
                with code.if_then(wanted):
                    for vector, total in enumerate(row_sums):
                        value = code.load(total)
                        if kind != PLAIN:  # NaN passes, as in torch, so that divergence shows
                            sign = value if kind == RELU else load(at(gate, i64(row), out_row), vector)
                            value = code.select(code.fcmp_ordered("<=", sign, zeros), zeros, value)
                        target = vector_at(at(out, i64(row), out_row), vector)
                        call(f"masked.store.v{LANES}f32.p0", ir.VoidType(), value, target, i32(4), mask)

    return intrinsic(lambda context, job: (types.void(types.UniTuple(types.int64, 12)), generate))


_wide_tile = _tile(WIDE_ROWS, WIDE_VECTORS, masked=False)
_narrow_tile = _tile(NARROW_ROWS, 1, masked=True)


@njit(cache=True, inline="always")
def _address(array: np.ndarray, run: int, row: int, column: int) -> int:
    strides = array.strides
    return np.int64(array.ctypes.data) + run * strides[0] + row * strides[1] + column * strides[2]  # type: ignore[return-value]


@njit("void(f4[:, :, :], f4[:, :, :], f4[:, :, :], f4[:, :, :], f4[:, ::1], i8)", cache=True)
def _multiply(
    a: np.ndarray, b: np.ndarray, out: np.ndarray, gate: np.ndarray, panel: np.ndarray, finish: int
) -> None:
    runs, rows, depth = a.shape
    for run in range(runs):
        column = 0
        while column < out.shape[2]:
            wide = out.shape[2] - column >= WIDE
            columns = WIDE if wide else min(LANES, out.shape[2] - column)
            right, right_step = _address(b, run, 0, column), b.strides[1]
            if b.strides[2] != 4:  # a tile reads whole rows, so a transposed operand is copied first
                for k in range(depth):
                    for j in range(columns):
                        panel[k, j] = b[run, k, np.uint64(column + j)]
                right, right_step = np.int64(panel.ctypes.data), panel.strides[0]  # type: ignore[assignment]
            for row in range(0, rows, WIDE_ROWS if wide else NARROW_ROWS):
                left = (_address(a, run, row, 0), a.strides[1], a.strides[2])
                result = (_address(out, run, row, column), _address(gate, run, row, column), out.strides[1])
                job = left + (right, right_step) + result + (depth, rows - row, columns, finish)  # noqa: RUF005
                if wide:
                    _wide_tile(job)
                else:
                    _narrow_tile(job)
            column += columns
