"""Finding outliers: a few isolated readings far outside the range of the rest of their column."""

from typing import Any, Literal

import numpy as np

from raycal.logs.formats.raw_table import RawTable
from raycal.logs.names import find_columns, matching_columns

Kind = Literal["sensor", "action", "reward"]
Interval = tuple[float, float]
MIN_READINGS = 12
MAX_BURST = 5  # successive readings
FAR = 3.0  # spans of the other readings, where those have light tails
VERY_FAR = 20.0  # the same, where they have heavy ones
ABSURD = 1e12  # no reading, and no reward
SAMPLE = 1000
# What instruments write for no reading: all nines or eights, or the end of an integer type.
ERROR_CODES = np.array(
    [
        float(f"{digit * count}.{digit * tenths}")
        for digit in "98"
        for count in range(3, 10)
        for tenths in range(3)
    ]
    + [limit for bits in (15, 16, 31, 32) for limit in (2**bits - 1, 2**bits)]
    + [3276.7, 3276.8, 6553.5],
    np.float32,
)


def extremes_of(values: np.ndarray) -> Interval:
    return float(np.fmin.reduce(values, initial=np.nan)), float(np.fmax.reduce(values, initial=np.nan))


def find_outliers(
    values: np.ndarray,
    kind: Kind = "sensor",
    plausible: Interval | None = None,
    may_jump: np.ndarray | None = None,
    lasting: np.ndarray | None = None,
    extremes: Interval | None = None,
) -> np.ndarray:
    """The positions of the outliers among readings in order of time, with NaN for missing ones.

    Readings within `plausible` are real. Unless they are error codes, so are `lasting` ones, and where
    `may_jump`, those that recur or are not very far.
    """
    nothing = np.empty(0, int)
    if _is_compact(values, extremes or extremes_of(values)):
        return nothing
    positions = np.flatnonzero(~np.isnan(values))
    x = values[positions]
    if len(x) < (MIN_READINGS if plausible is None else 3):
        return nothing
    most = min(max(1, len(x) // 12), max(10, len(x) // 1000))  # at either end of the range
    middle = len(x) // 2
    ordered = np.partition(x, [most, middle, -most - 1]).astype(float)
    core, median = (ordered[most], ordered[-most - 1]), ordered[middle]
    tails = np.concatenate([ordered[:most], ordered[-most:]])
    rests = bool(np.mean(x == median) > 0.8)  # at one value, such as a pump that is nearly always off
    idles = abs(median) <= (core[1] - core[0]) / 2 and (rests or core[0] < 0 < core[1])
    low, high = min(core[0], *plausible or core), max(core[1], *plausible or core)
    while True:
        far = _is_far(tails, (low, high), core, kind, rests)
        real = tails[~far & ((tails < low) | (tails > high))]
        if not len(real):
            outside = np.flatnonzero((x < low) | (x > high))
            events = _events(x, outside, (low, high), idles)
            rows, found = positions[outside], x[outside].astype(float)
            if may_jump is not None:
                is_near = np.maximum(low - found, found - high) < VERY_FAR * (high - low)
                events |= may_jump[rows] & ~_is_code(found) & (is_near | (may_jump[rows].sum() > 1))
            if lasting is not None:
                events |= lasting[rows] & ~_is_code(found)
            real = found[events]
            if not len(real):
                return rows
        elif low == high:  # Nothing gave a scale, and the nearest reading does.
            real = real[[np.abs(real - low).argmin()]]
        low, high = min(low, real.min()), max(high, real.max())


def _is_compact(values: np.ndarray, extremes: Interval) -> bool:
    """A cheap test that most columns pass: no reading is far from the middle half of a sample."""
    sample = np.sort(values[:: 1 + len(values) // SAMPLE])
    sample = sample[~np.isnan(sample)]
    if not extremes[0] < extremes[1] or not len(sample):
        return not extremes[0] < extremes[1]
    low, high = float(sample[len(sample) // 6]), float(sample[-1 - len(sample) // 6])
    return max(low - extremes[0], extremes[1] - high) <= FAR * (high - low)


def _is_code(values: np.ndarray) -> np.ndarray:
    return np.isin(np.abs(values).astype(np.float32), ERROR_CODES) | (np.abs(values) >= ABSURD)


def _is_far(values: np.ndarray, real: Interval, core: Interval, kind: Kind, rests: bool) -> np.ndarray:
    """Whether each value is far outside the `real` readings, of which `core` leaves out the extreme ones."""
    span, size = real[1] - real[0], max(map(abs, real))
    gap = np.maximum(real[0] - values, values - real[1])
    if kind == "reward":  # A bonus or a penalty may have any size.
        return (np.abs(values) >= ABSURD) & (gap > VERY_FAR * span)
    # The further the extreme readings reach beyond the core, the further the next one may.
    heavy = rests or core[0] == core[1]
    factor: Any = VERY_FAR if heavy else min(VERY_FAR, FAR * (span / (core[1] - core[0])) ** 2)
    if kind == "action" or heavy:
        span = max(span, size)  # An operator may shut a valve, or start a pump, at any time.
    if kind == "action":
        factor = np.where(np.abs(values) <= 100, VERY_FAR, factor)  # a percentage, or a rare choice
    return np.where(_is_code(values), gap > FAR * span, (gap > factor * span) & (span > 0))


def _events(x: np.ndarray, outside: np.ndarray, real: Interval, idles: bool) -> np.ndarray:
    """For each far reading, whether it belongs to something that happened in the plant."""
    events = np.zeros(len(outside), bool)
    if not len(outside):
        return events
    bursts = np.split(np.arange(len(outside)), np.flatnonzero(np.diff(outside) > 1) + 1)
    elsewhere = np.delete(x, (outside[:, None] + np.arange(-MAX_BURST, MAX_BURST + 1)).clip(0, len(x) - 1))
    low, high = map(float, extremes_of(elsewhere))
    for burst in bursts:
        rows = outside[burst]
        values, margin = x[rows].astype(float), (high - low) / 2
        excess = np.maximum(real[0] - values, values - real[1])
        beside = x[[row for row in (rows[0] - 1, rows[-1] + 1) if 0 <= row < len(x)]]
        # A pulse rises or decays, within the burst or beside it, while a fault comes and goes at once.
        is_shaped = np.ptp(np.sign(values - real[0])) == 0 and excess.max() > 2 * excess.min()
        has_flank = np.any(beside > high + margin if values[0] > real[1] else beside < low - margin)
        # A column that idles at zero and returns to one level is being switched on.
        recurs = idles and np.sum(np.isclose(x[outside], values[0], rtol=0.2)) > len(burst)
        is_event = is_shaped or has_flank or recurs
        events[burst] = len(burst) > MAX_BURST or (is_event and not _is_code(values).any())
    return events


class OutlierFilter:
    """Makes the outliers in a table's columns missing, and notes them."""

    def __init__(self, table: RawTable, names: list[str], ranges: dict[str, list[float]]) -> None:
        self._table = table
        self._plausible = table.training_ranges | {name: (a, b) for name, (a, b) in ranges.items()}
        # A later log need not have every column that the option names.
        find = matching_columns if table.training_ranges else find_columns
        self._kept = find(table.options.keep_outliers, names)
        self._found: dict[str, list[float]] = {}

    def find(self, name: str, values: np.ndarray, kind: Kind, **evidence: Any) -> np.ndarray:
        """The positions of a column's outliers; `evidence` is for `find_outliers`."""
        if name in self._kept:
            return np.empty(0, int)
        positions = find_outliers(values, kind, self._plausible.get(name), **evidence)
        if len(positions):
            self._found.setdefault(name, []).extend(values[positions].tolist())
        return positions

    def add_notes(self) -> None:
        for name, values in self._found.items():
            distinct = list(dict.fromkeys(f"{value:g}" for value in values))
            shown = ", ".join(distinct[:3]) + (", ..." if distinct[3:] else "")
            count = "1 reading" if len(values) == 1 else f"{len(values):,} readings"
            self._table.note(
                f"{name!r} has {count} far outside its other ones ({shown}), taken as missing. "
                f"To keep such readings, give --keep-outliers {name!r}."
            )
