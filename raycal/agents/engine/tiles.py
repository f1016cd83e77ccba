"""Hashed tile coding. It needs no bounds, so states beyond the logged range get tiles of their own."""

import numpy as np

from raycal.kernels import kernel
from raycal.logs.scaling import Scaling

COLUMNS_PER_TILING = 6  # a grid over many more would never meet the same tile twice
TILES_PER_TILING, MAX_WEIGHTS_PER_TILING = 4096, 65_536
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def tile_coding(scaling: Scaling, tilings: int, tiles: float, choices: int) -> tuple[np.ndarray, int]:
    """[tilings, columns of a tiling, 3] of column, gain and offset; and the number of weights."""
    total = len(scaling.centre)
    span = min(total, max(COLUMNS_PER_TILING, -(-total // tilings)))
    tiling, place = np.ogrid[:tilings, :span]
    columns = np.sort((tiling * span + place) % total, axis=1)
    gain = tiles / 2 / scaling.radius[columns].astype(float)
    # Odd multiples keep the grids from lining up along the diagonal (Sutton and Barto, 9.5.4).
    offset = (tiling * (2 * place + 1) + 0.5) / tilings - scaling.centre[columns] * gain
    size = tilings * (min(TILES_PER_TILING * choices, MAX_WEIGHTS_PER_TILING) + choices)
    return np.stack([columns, gain, offset], 2), size


@kernel
def activate(state: np.ndarray, coding: np.ndarray, size: int, choices: int, tiles: np.ndarray) -> None:
    """Writes, for each tiling, where the weights of the state's tile begin: one for each choice."""
    share = size // len(coding)
    slots = np.uint64(share // choices - 1)
    for tiling in range(len(coding)):
        code = np.uint64(tiling)
        for i in range(coding.shape[1]):
            column, gain, offset = coding[tiling, i, 0], coding[tiling, i, 1], coding[tiling, i, 2]
            cell = np.int64(np.floor(state[int(column)] * gain + offset))
            code = (code ^ (code >> np.uint64(29)) ^ np.uint64(cell)) * HASH_MULTIPLIER + np.uint64(1)
        tiles[tiling] = tiling * share + choices * np.int64((code >> np.uint64(32)) * slots >> np.uint64(32))
