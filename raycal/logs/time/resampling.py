"""Resampling onto regular steps by zero-order hold, so that no step sees a reading from its future."""

from dataclasses import dataclass

import numpy as np

from raycal.errors import InputError
from raycal.logs.formats.cells import has_nan
from raycal.logs.formats.raw_table import RawTable, check_size
from raycal.logs.time.dst import undo_dst
from raycal.logs.time.parsing import Timestamps

HOLD_STEPS = 10
GAP_STEPS = 1.5
JITTER = 0.3  # of a step
IRREGULAR_SHARE = 0.25
Ids = np.ndarray | None  # an id for each row, where the log has them


@dataclass(frozen=True)
class Signal:
    """One sensor's readings in order of time. NaN is a missing or bad reading."""

    times: np.ndarray
    values: np.ndarray


@dataclass
class Resampler:
    """The steps of a log, and the ways to put a signal on them: last value, time average or sum."""

    rows: np.ndarray  # the table's rows, sorted by run and time
    times: np.ndarray  # the time of each of those, with DST undone and overlapping runs shifted apart
    grid: np.ndarray  # the time of each step; the same object as `times` if each row is a step
    follows: np.ndarray  # whether each step follows the one before without a gap
    timestamps: np.ndarray | None  # the time of each step on the log's own clock
    period: float | None  # seconds per step; None in a log without time
    hold: float  # the greatest age of a reading that is filled forward
    on_change: bool  # whether readings are stored on change, so that each holds until the next
    tolerance: float  # how late a jittering row may be for its step
    restarts: np.ndarray  # the times at which a new run begins

    def resample(self, signal: Signal, zero: bool = False) -> np.ndarray:
        """The last good reading at each step (forward fill); NaN, or zero, where it is older than `hold`."""
        times, values = signal.times, signal.values
        if times is not self.grid:
            latest = np.searchsorted(times, self.grid + self.tolerance, side="right") - 1
            good = np.maximum.accumulate(np.where(np.isnan(values), -1, np.arange(len(times))))[latest]
            return self._forward_fill(signal, self.grid, latest, good, zero)
        if not has_nan(values):
            return values
        # Each row is a step, so only the missing readings need work.
        missing, sampled = np.flatnonzero(np.isnan(values)), values.copy()
        good = np.maximum.accumulate(np.where(np.diff(missing, prepend=-2) > 1, missing - 1, -1))
        sampled[missing] = self._forward_fill(signal, times[missing], missing, good, zero)
        return sampled

    def _forward_fill(
        self, signal: Signal, steps: np.ndarray, latest: np.ndarray, good: np.ndarray, zero: bool
    ) -> np.ndarray:
        """The values at the times `steps`, given the index of the latest and latest good reading, or -1."""
        current, good_times = good == latest, signal.times[good]
        fresh = steps - good_times <= self.hold * 1.01
        if self.on_change:
            fresh |= current
        if len(self.restarts):
            run = np.searchsorted(self.restarts, [steps + self.tolerance, good_times], side="right")
            fresh &= run[0] == run[1]
        usable = fresh & (latest >= 0) & (current if zero else good >= 0)
        return np.where(usable, signal.values[good], np.float32(0 if zero else "nan"))

    def goes_stale(self, signal: Signal) -> bool:
        """Whether a signal stops early, so that its last reading is held far longer than any before it."""
        if not self.on_change or len(signal.times) <= HOLD_STEPS:
            return False
        silence = self.grid[-1] - signal.times[-1]
        return bool(silence > max(self.hold, HOLD_STEPS * np.diff(signal.times).max()))

    def mean(self, signal: Signal) -> np.ndarray:
        """The time average of the zero-order-held signal from each step to the next."""
        valid = ~np.isnan(signal.values)
        times, values = signal.times[valid], signal.values[valid].astype(float)
        held = self.resample(signal)
        if self.period is None or not len(times):
            return held
        ends = self.grid + self.period
        first, after = np.searchsorted(times, [self.grid + self.tolerance, ends - self.tolerance - 1e-6])
        area = np.append(0, np.cumsum(values[:-1] * np.diff(times)))
        knots = np.append(times, max(times[-1], self.grid[-1]) + 2 * self.period)
        area = np.append(area, area[-1] + values[-1] * (knots[-1] - times[-1]))
        mean = (np.interp(ends, knots, area) - np.interp(self.grid, knots, area)) / self.period
        changes = np.append(0, np.cumsum(np.diff(values, prepend=values[0]) != 0))
        steady = changes[np.maximum(first, after)] == changes[first]
        return np.where(steady | np.isnan(held), held, mean).astype(np.float32)

    def sum(self, signal: Signal, trailing: bool) -> np.ndarray:
        """The sum of the readings in [step, next step), or if `trailing` in (step, next step]."""
        edges = np.append(self.grid, np.inf) + (self.tolerance + 1e-6) * (1 if trailing else -1)
        first = np.searchsorted(signal.times, edges)
        sums, counts = (
            np.diff(np.append(0, np.cumsum(values, dtype=float))[first])
            for values in (np.nan_to_num(signal.values), ~np.isnan(signal.values))
        )
        return np.where(counts > 0, sums, np.nan).astype(np.float32)


def plan_resampling(
    table: RawTable, stamps: Timestamps | None, rows: np.ndarray, runs: Ids, tags: Ids, period: float | None
) -> Resampler:
    """Sort the rows and choose the period and steps. `runs` and `tags` are each row's episode and tag."""
    if stamps is None:
        runs = table.source_of[rows] if runs is None else runs
        order = np.argsort(runs, kind="stable")
        rows, begins = rows[order], np.diff(runs[order], prepend=-2) != 0
        times = np.arange(len(rows), dtype=float)
        return Resampler(rows, times, times, ~begins, None, None, HOLD_STEPS, False, 0, times[begins][1:])

    times = stamps.seconds[rows]
    steps = np.diff(times)
    if np.sum(steps < 0) > np.sum(steps > 0):
        rows, times = rows[::-1], times[::-1]
        runs, tags = (None if ids is None else ids[::-1] for ids in (runs, tags))
    changes: list[tuple[float, float]] = []
    if stamps.dated and stamps.utc_offset is None:
        groups = np.zeros(len(rows), int) if tags is None else tags
        by_tag = np.argsort(groups, kind="stable")
        times[by_tag], changes = undo_dst(times[by_tag], groups[by_tag])
        if changes:
            table.note(f"The clock changes {len(changes)} time(s) for daylight saving; that is no gap.")
    elif not stamps.dated and runs is None and tags is None:
        runs = _timer_runs(times, table.source_of[rows])
    runs = np.zeros(len(rows), int) if runs is None else runs
    if np.any(np.diff(times) < 0) or np.any(np.diff(runs) < 0):
        order = np.lexsort((times, runs))
        rows, times, runs = rows[order], times[order], runs[order]

    begins = np.diff(runs, prepend=-2) != 0
    steps = np.diff(times)[~begins[1:]]
    steps = steps[steps > 0]
    if not len(steps):
        raise InputError(f"{table.name} needs rows at two different times at least.")
    step = _nominal_step(steps)
    regular = np.mean(np.abs(steps - step) > step * JITTER) <= IRREGULAR_SHARE or len(steps) < 4
    off_period = period is not None and (not regular or abs(step - period) > period / 20)
    resample = table.options.period is not None or off_period
    if not regular and not resample:
        low, high = np.percentile(steps, [10, 90])
        raise InputError(
            f"The rows of {table.name} come at uneven times, mostly {low:.3g} to {high:.3g} s apart. "
            f"Choose a step to resample them to, such as --period {float(f'{high:.1g}'):g}s."
        )
    period = period or step
    typical = step if regular else float(np.percentile(steps, 90, method="lower"))
    sparse = tags is not None or not regular or (resample and table.is_sparse())
    on_change = sparse and table.options.hold is None
    hold = table.options.hold or max(HOLD_STEPS * typical, HOLD_STEPS * period if on_change else period)

    # Runs may overlap in time, so each is moved past the one before, by whole steps.
    first = np.flatnonzero(begins)
    overlap = np.maximum(0, times[first[1:] - 1] - times[first[1:]] + 3 * max(period, step))
    shift = np.append(0, np.cumsum(np.ceil(overlap / period) * period))
    times = times + shift[np.cumsum(begins) - 1]
    restarts = times[first[1:]]
    tolerance = 0.0
    if resample:
        tolerance = min(step, period) / 4 if regular else 1e-6
        if regular and step > GAP_STEPS * period:
            table.note(
                f"The period of {period:g} s is shorter than the log's step of {step:g} s, "
                "so many steps only repeat a reading."
            )
        if on_change:
            table.note(
                f"Each reading holds until its column's next one, and {hold:g} s without any is a gap. "
                "To limit the age of every reading, give --hold."
            )
        breaks = begins | (np.diff(times, prepend=-np.inf) > hold * 1.01)
        grid, follows = _grid(times, breaks, period, tolerance, stamps.dated, len(table.columns))
    else:
        is_new = np.diff(times, prepend=-np.inf) > 0
        grid = times if is_new.all() else times[is_new]
        follows = (np.diff(grid, prepend=-np.inf) <= GAP_STEPS * period) & ~begins[is_new]
    timestamps = grid - shift[np.searchsorted(restarts, grid + tolerance, side="right")]
    if changes:
        at, added = np.array([(-np.inf, 0), *changes]).T
        timestamps = timestamps - added[np.searchsorted(at, timestamps, side="right") - 1]
    return Resampler(rows, times, grid, follows, timestamps, period, hold, on_change, tolerance, restarts)


def _nominal_step(steps: np.ndarray) -> float:
    """The sampling interval without its jitter, in the fewest digits that the jitter allows."""
    middle = float(np.quantile(steps, 0.5, method="lower"))
    near = steps[np.abs(steps - middle) <= middle / 2]
    mean, error = near.mean(), max(near.std() / 2, middle * 1e-4)
    return next(step for digits in range(1, 9) if abs((step := float(f"{mean:.{digits}g}")) - mean) <= error)


def _timer_runs(times: np.ndarray, files: np.ndarray) -> Ids:
    """Each row's run, where a timer starts again from its beginning or in a new file."""
    steps = np.diff(times)
    if not np.any(steps < 0) or np.mean(steps < 0) > IRREGULAR_SHARE:
        return None
    from_zero = times[1:] <= times.min() + np.median(steps) / 2
    return np.append(0, np.cumsum((steps < 0) & (from_zero | (np.diff(files) != 0))))


def _grid(
    times: np.ndarray, breaks: np.ndarray, period: float, tolerance: float, dated: bool, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The multiples of the period between one break and the next, and whether each follows another."""
    first = np.flatnonzero(breaks)
    last = np.append(first[1:], len(times)) - 1
    origin = 0.0 if dated else times[0]
    low = np.ceil((times[first] - origin - tolerance) / period)
    counts = np.maximum(0, np.floor((times[last] - origin + tolerance) / period) - low + 1)
    check_size(counts.sum() * width)
    counts = counts.astype(np.int64)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    if not within.any():
        raise InputError(
            f"With --period {period:g}s, no stretch of the log has two steps. Choose a shorter one."
        )
    return origin + (np.repeat(low, counts) + within) * period, within > 0
