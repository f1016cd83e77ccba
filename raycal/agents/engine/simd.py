"""Vector code for the matrix products, as numba intrinsics: its own loops cannot keep a tile in registers.

Each takes one tuple of integers. Addresses and strides are in bytes, and the numbers are float32.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")  # what numba compiles for
SUPPORTED = "+avx2" in _FEATURES and "+fma" in _FEATURES
# A wide tile's sums and operands just fill the vector registers: 32 of 16 floats, or 16 of 8.
LANES, WIDE_VECTORS = (16, 4) if "+avx512f" in _FEATURES else (8, 2)
WIDE, WIDE_ROWS, NARROW_ROWS = LANES * WIDE_VECTORS, 6, 8
PLAIN, RELU, RELU_GRAD = range(3)  # the epilogue: what is applied to a tile before it is stored

I32, I64, FLOAT = ir.IntType(32), ir.IntType(64), ir.FloatType()
FLOATS, INDICES = ir.VectorType(FLOAT, LANES), ir.VectorType(I32, LANES)
ZEROS, ALL, VECTOR_BYTES = FLOATS(None), ir.VectorType(ir.IntType(1), LANES)([1] * LANES), I64(4 * LANES)
LANE_NUMBERS = INDICES(list(range(LANES)))


class VectorBuilder:
    """LLVM's instructions, in the terms that the products need."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.ir = builder

    def call(self, name: str, result: ir.Type, *values: Any, fastmath: tuple[str, ...] = ()) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.ir.module, kind, f"llvm.{name}")
        return self.ir.call(function, values, fastmath=fastmath)

    def at(self, address: Any, index: Any, stride: Any) -> Any:
        return self.ir.add(address, self.ir.mul(I64(index) if isinstance(index, int) else index, stride))

    def broadcast(self, value: Any) -> Any:
        vector = self.ir.insert_element(ir.VectorType(value.type, LANES)(None), value, I32(0))
        return self.ir.shuffle_vector(vector, vector, INDICES(None))

    def mask(self, count: Any) -> Any:
        """The mask of that many lanes."""
        return self.ir.icmp_signed("<", LANE_NUMBERS, self.broadcast(self.ir.trunc(count, I32)))

    def pointer(self, address: Any) -> Any:
        return self.ir.inttoptr(address, FLOAT.as_pointer())

    def load(self, address: Any, mask: Any = ALL) -> Any:
        pointer = self.ir.inttoptr(address, FLOATS.as_pointer())
        return self.call(f"masked.load.v{LANES}f32.p0", FLOATS, pointer, I32(4), mask, ZEROS)

    def store(self, value: Any, address: Any, mask: Any = ALL) -> None:
        pointer = self.ir.inttoptr(address, FLOATS.as_pointer())
        self.call(f"masked.store.v{LANES}f32.p0", ir.VoidType(), value, pointer, I32(4), mask)

    def accumulator(self) -> Any:
        return cgutils.alloca_once_value(self.ir, ZEROS)

    def add_product(self, total: Any, left: Any, right: Any) -> None:
        self.ir.store(self.call(f"fma.v{LANES}f32", FLOATS, left, right, self.ir.load(total)), total)

    def clamped_rows(self, height: int, rows: Any) -> list[Any]:
        """Rows past the edge repeat the last one, which keeps a loop free of branches."""
        return [self.call("smin.i64", I64, I64(row), self.ir.sub(rows, I64(1))) for row in range(height)]


def _compiled(write: Callable[..., None]) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, kind: Any, arguments: Any) -> None:
        write(VectorBuilder(builder), *cgutils.unpack_tuple(builder, arguments[0]))

    return intrinsic(lambda context, job: (types.void(types.UniTuple(types.int64, len(job))), generate))


def _tile(height: int, vectors: int, code: VectorBuilder, *job: Any) -> None:
    """A tile of `a @ b`, where the rows of `b` are contiguous. Only one of a single vector may be partial."""
    a, a_row, a_step, b, b_step, out, out_row, depth, rows, columns, epilogue = job
    mask = code.mask(columns) if vectors == 1 else ALL
    starts = [code.at(a, row, a_row) for row in code.clamped_rows(height, rows)]
    totals = [[code.accumulator() for _ in range(vectors)] for _ in range(height)]
    with cgutils.for_range(code.ir, depth) as loop:
        b_row = code.at(b, loop.index, b_step)
        rights = [code.load(code.at(b_row, vector, VECTOR_BYTES), mask) for vector in range(vectors)]
        for start, row_totals in zip(starts, totals, strict=True):
            left = code.broadcast(code.ir.load(code.pointer(code.at(start, loop.index, a_step))))
            for right, total in zip(rights, row_totals, strict=True):
                code.add_product(total, left, right)

    def write(kind: int, row: int, vector: int) -> None:
        target = code.at(code.at(out, row, out_row), vector, VECTOR_BYTES)
        value = code.ir.load(totals[row][vector])
        if kind != PLAIN:  # NaN passes, as in torch, so that divergence shows
            sign = value if kind == RELU else code.load(target, mask)
            value = code.ir.select(code.ir.fcmp_ordered("<=", sign, ZEROS), ZEROS, value)
        code.store(value, target, mask)

    for kind in (PLAIN, RELU, RELU_GRAD):
        with code.ir.if_then(code.ir.icmp_signed("==", epilogue, I64(kind))):
            for row in range(height):
                with code.ir.if_then(code.ir.icmp_signed("<", I64(row), rows)):
                    for vector in range(vectors):
                        write(kind, row, vector)


def _dots(code: VectorBuilder, *job: Any) -> None:
    """Up to NARROW_ROWS contiguous rows of `a`, each times the contiguous vector `b`."""
    a, a_row, b, out, out_row, depth, rows = job
    numbers = code.clamped_rows(NARROW_ROWS, rows)
    totals = [code.accumulator() for _ in numbers]

    def add(start: Any, mask: Any) -> None:
        right = code.load(code.at(b, start, I64(4)), mask)
        for row, total in zip(numbers, totals, strict=True):
            code.add_product(total, code.load(code.at(code.at(a, row, a_row), start, I64(4)), mask), right)

    odd = code.ir.srem(depth, I64(LANES))  # taken first: a layer's inputs are aligned after their leading 1
    add(I64(0), code.mask(odd))
    with cgutils.for_range_slice(code.ir, odd, depth, I64(LANES)) as (start, _):
        add(start, ALL)
    for row, total in zip(numbers, totals, strict=True):
        name = f"vector.reduce.fadd.v{LANES}f32"
        value = code.call(name, FLOAT, FLOAT(-0.0), code.ir.load(total), fastmath=("reassoc",))
        code.ir.store(value, code.pointer(code.at(out, row, out_row)))


def _transpose(code: VectorBuilder, *job: Any) -> None:
    """A square of LANES rows. Interleaving its two halves log2(LANES) times transposes it."""
    source, source_row, target, target_row = job
    rows, half = [code.load(code.at(source, row, source_row)) for row in range(LANES)], LANES // 2
    orders = [INDICES([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [
            code.ir.shuffle_vector(rows[i], rows[half + i], order) for i in range(half) for order in orders
        ]
    for row, value in enumerate(rows):
        code.store(value, code.at(target, row, target_row))


def _move(code: VectorBuilder, source: Any, target: Any) -> None:
    code.ir.store(code.ir.load(code.pointer(source)), code.pointer(target))


wide_tile = _compiled(partial(_tile, WIDE_ROWS, WIDE_VECTORS))
low_tile = _compiled(partial(_tile, 2, WIDE_VECTORS))
narrow_tile = _compiled(partial(_tile, NARROW_ROWS, 1))
dots = _compiled(_dots)
transpose = _compiled(_transpose)
move = _compiled(_move)
