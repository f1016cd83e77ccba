"""Dynamic time warping between rollouts (Coblin 6.1.3), in bounded memory."""

from itertools import pairwise
from math import ceil

import numpy as np

from raycal.errors import InputError, unknown

PATTERNS = ("symmetric2", "asymmetric", "symmetricP1", "rabiner-juang")
PIECE_STEPS = 3_000


def dtw_distance(
    a: np.ndarray, b: np.ndarray, pattern: str = "symmetric2", piece_steps: int = PIECE_STEPS
) -> float:
    """dtw-python's normalised distance from the query `a` to the reference `b`, each [steps] or [steps, n].

    dtw-python holds 24 bytes for every pair of steps, so both series are cut into the same number of equal
    pieces of at most `piece_steps`, and the pieces' distances are averaged. That is warping whose path must
    pass through the cuts: exact for one piece, and for more it never forgives a lag longer than a piece.
    """
    import dtw

    if pattern not in PATTERNS:
        raise unknown("step pattern", pattern, PATTERNS)
    a, b = (np.asarray(series, float) for series in (a, b))
    if not (
        a.size and b.size and a.shape[1:] == b.shape[1:] and np.isfinite(a).all() and np.isfinite(b).all()
    ):
        raise InputError(f"DTW needs two finite series of the same columns, not {a.shape} and {b.shape}.")
    steps = dtw.rabinerJuangStepPattern(4, "c", True) if pattern == "rabiner-juang" else getattr(dtw, pattern)
    pieces = ceil(max(len(a), len(b)) / piece_steps)

    def cut(series: np.ndarray) -> list[np.ndarray]:
        cuts = np.linspace(0, len(series), pieces + 1).round().astype(int)
        return [series.reshape(len(series), -1)[start:stop] for start, stop in pairwise(cuts)]

    try:
        pairs = zip(cut(a), cut(b), strict=True)
        distances = [
            dtw.dtw(x, y, step_pattern=steps, distance_only=True).normalizedDistance for x, y in pairs
        ]
    except (ValueError, IndexError) as error:
        raise InputError(
            f"The step pattern {pattern!r} cannot align {len(a):,} steps with {len(b):,}. "
            "Give series of similar lengths."
        ) from error
    return float(np.mean(distances))
