"""Daylight saving time (DST), in a log of local times without UTC offsets."""

import numpy as np

from raycal.logs.time.parsing import DAY

HOUR = 3600.0


def undo_dst(local: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, list[tuple[float, float]]]:
    """Local times with DST undone, and each change as (corrected time, seconds added from then on).

    A change shows on a Sunday night in spring or autumn, as an hour that is missing or logged twice.
    Only neighbouring rows of the same `series` are compared.
    """
    steps = np.diff(local)
    step = float(np.median(steps)) if len(steps) else 0
    if not 0 < step <= HOUR:
        return local, []
    jumps = np.flatnonzero(((steps <= 0) | (steps > HOUR)) & (series[1:] == series[:-1]))
    before = local[jumps]
    month = before.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12 + 1
    jumps = jumps[(before // DAY % 7 == 3) & (before % DAY < 4 * HOUR) & np.isin(month, (3, 4, 9, 10, 11))]
    corrected, changes = local.copy(), {}
    for hour in np.unique(local[jumps] // HOUR * HOUR):
        rows = jumps[local[jumps] // HOUR * HOUR == hour]
        back = rows[(steps[rows] <= min(0, step - HOUR / 2)) & (local[rows + 1] >= hour)]
        jumps_ahead = np.any(np.abs(steps[rows] - step - HOUR) < step / 2)
        if len(back) and len(back) == len(set(series[back])):
            later = local >= hour + HOUR
            for row in back:
                later[row + 1 :] |= (series[row + 1 :] == series[row]) & (local[row + 1 :] >= hour)
            corrected += HOUR * later
            changes[hour + HOUR] = HOUR
        elif jumps_ahead and not np.any(local // HOUR == hour / HOUR + 1):
            corrected -= HOUR * (local >= hour + 2 * HOUR)
            changes[hour + HOUR] = -HOUR
    added = np.cumsum([0.0, *changes.values()])
    return corrected, [(at + added[i], added[i + 1]) for i, at in enumerate(changes)]
