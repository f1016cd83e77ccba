"""Many small float32 matrix products, which is where a batch of runs spends its time.

The BLAS in torch's wheels uses half of an AMD core's vector width, and oneDNN costs more per call than a
small product does. So x86 CPUs get a register-tiled kernel, and other devices get `torch.bmm`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from raycal.agents.engine import simd
from raycal.agents.engine.simd import LANES, NARROW_ROWS, PLAIN, RELU, WIDE, WIDE_ROWS
from raycal.kernels import kernel

HAS_KERNEL = simd.SUPPORTED
FEW_COLUMNS = 4  # up to here, dot products beat a tile whose vectors are mostly empty
Matrix = tuple[int, int, int]  # its address, and the bytes from one row and from one column to the next


class Product(NamedTuple):
    """`out[run] = a[run] @ b[run]`, where the rows or the columns of `out` are contiguous."""

    a: torch.Tensor
    b: torch.Tensor
    out: torch.Tensor
    epilogue: int = PLAIN  # RELU zeroes negative results, and RELU_GRAD those where `out` was not positive


class Products:
    """Calling it works out these products, in order, from what their buffers hold at the time."""

    def __init__(self, products: Sequence[Product]) -> None:
        self._products, self._plan = products, None
        if HAS_KERNEL and products[0].out.is_cpu:
            self._plan = np.array([_describe(product) for product in products])
            self._panel = torch.empty(int(self._plan[:, 3, 1].max()), WIDE).numpy()  # torch aligns it
            self._runs = len(products[0].out)

    def __call__(self) -> None:
        if self._plan is not None:
            _multiply(self._plan, self._runs, self._panel)
            return
        for a, b, out, epilogue in self._products:
            result = torch.bmm(a, b)
            if epilogue != PLAIN:
                result.masked_fill_((result if epilogue == RELU else out) <= 0, 0)
            out.copy_(result)


def _describe(product: Product) -> list[list[int]]:
    """The address and strides of each operand, then the sizes and the epilogue."""
    a, b, out, epilogue = product
    if out.stride(2) != 1:
        a, b, out = b.mT, a.mT, out.mT
    # The kernel works on bare addresses, so nothing else would notice a mismatch.
    assert (
        out.stride(2) == 1 and b.shape == (len(a), a.shape[2], out.shape[2]) and a.shape[:2] == out.shape[:2]
    )
    assert a.dtype == b.dtype == out.dtype == torch.float32
    operands = [[tensor.data_ptr(), *(4 * stride for stride in tensor.stride())] for tensor in (a, b, out)]
    return [*operands, [*a.shape[1:], out.shape[2], epilogue]]


@kernel(inline="always")
def _at(matrix: Matrix, row: int, column: int) -> int:
    return matrix[0] + row * matrix[1] + column * matrix[2]


@kernel(inline="always")
def _matrix(plan: np.ndarray, i: int, operand: int, run: int) -> Matrix:
    return plan[i, operand, 0] + run * plan[i, operand, 1], plan[i, operand, 2], plan[i, operand, 3]


@kernel
def _multiply(plan: np.ndarray, runs: int, panel: np.ndarray) -> None:
    packed = (np.int64(panel.ctypes.data), panel.strides[0], 4)
    for run in range(runs):  # outermost, so that a product finds the one before it in the cache
        for i in range(len(plan)):
            a, b, out = _matrix(plan, i, 0, run), _matrix(plan, i, 1, run), _matrix(plan, i, 2, run)
            rows, depth, columns, epilogue = plan[i, 3, 0], plan[i, 3, 1], plan[i, 3, 2], plan[i, 3, 3]
            if columns <= FEW_COLUMNS and epilogue == PLAIN and a[2] == b[1] == 4:
                for row in range(0, rows, NARROW_ROWS):
                    for j in range(columns):
                        simd.dots(
                            (_at(a, row, 0), a[1], _at(b, 0, j), _at(out, row, j), out[1], depth, rows - row)
                        )
                continue
            j = 0
            while j < columns:
                width = WIDE if columns - j >= WIDE else min(LANES, columns - j)
                right = (_at(b, 0, j), b[1], b[2])
                if b[2] != 4:  # a tile reads contiguous rows
                    _copy(right, packed, depth, width)
                    right = packed
                _tiles(a, right, (_at(out, 0, j), out[1], 4), rows, depth, width, epilogue)
                j += width


@kernel
def _copy(source: Matrix, target: Matrix, rows: int, columns: int) -> None:
    """In whole squares, as far as they go, where the source is a transposed matrix."""
    squared = rows - rows % LANES if source[1] == 4 and columns >= LANES else 0
    for j in range(0, columns, LANES):
        for row in range(0, squared, LANES):
            simd.transpose((_at(source, row, j), source[2], _at(target, row, j), target[1]))
    for row in range(squared, rows):
        for j in range(columns):
            simd.move((_at(source, row, j), _at(target, row, j)))


@kernel
def _tiles(a: Matrix, b: Matrix, out: Matrix, rows: int, depth: int, width: int, epilogue: int) -> None:
    for row in range(0, rows, WIDE_ROWS if width == WIDE else NARROW_ROWS):
        operands = (_at(a, row, 0), a[1], a[2], b[0], b[1], _at(out, row, 0), out[1])
        job = (*operands, depth, rows - row, width, epilogue)
        if width < WIDE:
            simd.narrow_tile(job)
        elif rows - row > 2:
            simd.wide_tile(job)
        else:
            simd.low_tile(job)
