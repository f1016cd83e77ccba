"""From rows at their own times to even steps. A step never sees a reading from its future."""

from dataclasses import dataclass

import numpy as np

from raycal.errors import InputError
from raycal.logs.formats.cells import has_gaps
from raycal.logs.formats.raw_table import Table, check_size
from raycal.logs.time.dst import clock_changes
from raycal.logs.time.parsing import Stamps

HOLD_STEPS = 10
GAP_STEPS = 1.5
JITTER = 0.3  # of a step
UNEVEN_SHARE = 0.25


@dataclass(frozen=True)
class Series:
    """A column's readings in order of time. NaN is a bad reading."""

    times: np.ndarray
    values: np.ndarray


@dataclass
class Timeline:
    rows: np.ndarray  # the table's rows in order
    times: np.ndarray  # theirs; separate runs are moved apart, and clock changes undone
    grid: np.ndarray  # the time of each step; the very array `times` where each row is one
    follows: np.ndarray  # whether each step is the successor of the one before
    shown: np.ndarray | None  # each step's time as the log tells it
    period: float | None
    hold: float  # the age up to which a reading stands in for a missing one
    on_change: bool  # whether a reading holds until its column's next one
    slack: float  # how late a jittering row may be for its step
    restarts: np.ndarray  # the times at which a new run begins

    def sample(self, series: Series, zero: bool = False) -> np.ndarray:
        """The last reading at each step; NaN, or zero, where there is none young enough."""
        times, values = series.times, series.values
        if times is not self.grid:
            latest = np.searchsorted(times, self.grid + self.slack, side="right") - 1
            good = np.maximum.accumulate(np.where(np.isnan(values), -1, np.arange(len(times))))[latest]
            return self._held(series, self.grid, latest, good, zero)
        if not has_gaps(values):
            return values
        # Each row is a step, so only the missing readings need work.
        absent, sampled = np.flatnonzero(np.isnan(values)), values.copy()
        good = np.maximum.accumulate(np.where(np.diff(absent, prepend=-2) > 1, absent - 1, -1))
        sampled[absent] = self._held(series, times[absent], absent, good, zero)
        return sampled

    def _held(
        self, series: Series, steps: np.ndarray, latest: np.ndarray, good: np.ndarray, zero: bool
    ) -> np.ndarray:
        """At the times `steps`, from the place of the latest reading and the latest good one, or -1."""
        current, then = good == latest, series.times[good]
        young = steps - then <= self.hold * 1.01
        if self.on_change:
            young |= current
        if len(self.restarts):
            run = np.searchsorted(self.restarts, [steps + self.slack, then], side="right")
            young &= run[0] == run[1]
        usable = young & (latest >= 0) & (current if zero else good >= 0)
        return np.where(usable, series.values[good], np.float32(0 if zero else "nan"))

    def falls_silent(self, series: Series) -> bool:
        """Whether a column's last reading is held far longer than any before it."""
        if not self.on_change or len(series.times) <= HOLD_STEPS:
            return False
        silence = self.grid[-1] - series.times[-1]
        return bool(silence > max(self.hold, HOLD_STEPS * np.diff(series.times).max()))

    def mean(self, series: Series) -> np.ndarray:
        """The mean of the held readings over the time from each step to the next."""
        valid = ~np.isnan(series.values)
        times, values = series.times[valid], series.values[valid].astype(float)
        held = self.sample(series)
        if self.period is None or not len(times):
            return held
        ends = self.grid + self.period
        first, after = np.searchsorted(times, [self.grid + self.slack, ends - self.slack - 1e-6])
        area = np.append(0, np.cumsum(values[:-1] * np.diff(times)))
        knots = np.append(times, max(times[-1], self.grid[-1]) + 2 * self.period)
        area = np.append(area, area[-1] + values[-1] * (knots[-1] - times[-1]))
        mean = (np.interp(ends, knots, area) - np.interp(self.grid, knots, area)) / self.period
        changes = np.append(0, np.cumsum(np.diff(values, prepend=values[0]) != 0))
        steady = changes[np.maximum(first, after)] == changes[first]
        return np.where(steady | np.isnan(held), held, mean).astype(np.float32)

    def total(self, series: Series, ahead: bool) -> np.ndarray:
        """The sum of the readings from each step up to the next; or after it, the next one included."""
        edges = np.append(self.grid, np.inf) + (self.slack + 1e-6) * (1 if ahead else -1)
        first = np.searchsorted(series.times, edges)
        sums, counts = (
            np.diff(np.append(0, np.cumsum(values, dtype=float))[first])
            for values in (np.nan_to_num(series.values), ~np.isnan(series.values))
        )
        return np.where(counts > 0, sums, np.nan).astype(np.float32)


def lay_out(
    table: Table,
    stamps: Stamps | None,
    rows: np.ndarray,
    runs: np.ndarray | None,
    tags: np.ndarray | None,
    period: float | None,
) -> Timeline:
    """Put rows in order and choose the steps. `runs` and `tags` give each row's episode and tag."""
    if stamps is None:
        runs = table.file_of[rows] if runs is None else runs
        order = np.argsort(runs, kind="stable")
        rows, begins = rows[order], np.diff(runs[order], prepend=-2) != 0
        times = np.arange(len(rows), dtype=float)
        return Timeline(rows, times, times, ~begins, None, None, HOLD_STEPS, False, 0, times[begins][1:])

    times = stamps.seconds[rows]
    steps = np.diff(times)
    if np.sum(steps < 0) > np.sum(steps > 0):
        rows, times = rows[::-1], times[::-1]
        runs, tags = (None if ids is None else ids[::-1] for ids in (runs, tags))
    changes: list[tuple[float, float]] = []
    if stamps.dated and stamps.ahead is None:
        series = np.zeros(len(rows), int) if tags is None else tags
        by_tag = np.argsort(series, kind="stable")
        times = times.copy()
        times[by_tag], changes = clock_changes(times[by_tag], series[by_tag])
        if changes:
            table.note(f"The clock changes {len(changes)} time(s) for daylight saving; that is no gap.")
    elif not stamps.dated and runs is None and tags is None:
        runs = _restarts(times, table.file_of[rows])
    runs = np.zeros(len(rows), int) if runs is None else runs
    if np.any(np.diff(times) < 0) or np.any(np.diff(runs) < 0):
        order = np.lexsort((times, runs))
        rows, times, runs = rows[order], times[order], runs[order]

    begins = np.diff(runs, prepend=-2) != 0
    steps = np.diff(times)[~begins[1:]]
    steps = steps[steps > 0]
    if not len(steps):
        raise InputError(f"{table.name} needs rows at two different times at least.")
    step = _usual_step(steps)
    even = np.mean(np.abs(steps - step) > step * JITTER) <= UNEVEN_SHARE or len(steps) < 4
    off_period = period is not None and (not even or abs(step - period) > period / 20)
    resample = table.options.period is not None or off_period
    if not even and not resample:
        low, high = np.percentile(steps, [10, 90])
        raise InputError(
            f"The rows of {table.name} come at uneven times, mostly {low:.3g} to {high:.3g} s apart. "
            f"Choose a step to resample them to, such as --period {float(f'{high:.1g}'):g}s."
        )
    period = period or step
    usual = step if even else float(np.percentile(steps, 90, method="lower"))
    sparse = tags is not None or not even or (resample and table.is_sparse())
    on_change = sparse and table.options.hold is None
    hold = table.options.hold or max(HOLD_STEPS * usual, HOLD_STEPS * period if on_change else period)

    # Runs may overlap in time, so each is moved past the one before, by whole steps.
    first = np.flatnonzero(begins)
    overlap = np.maximum(0, times[first[1:] - 1] - times[first[1:]] + 3 * max(period, step))
    shift = np.append(0, np.cumsum(np.ceil(overlap / period) * period))
    times = times + shift[np.cumsum(begins) - 1]
    restarts = times[first[1:]]
    slack = 0.0
    if resample:
        slack = min(step, period) / 4 if even else 1e-6
        if even and step > GAP_STEPS * period:
            table.note(
                f"The period of {period:g} s is shorter than the log's step of {step:g} s, "
                "so many steps only repeat a reading."
            )
        if on_change:
            table.note(
                f"Each reading holds until its column's next one, and {hold:g} s without any is a gap. "
                "To limit the age of every reading, give --hold."
            )
        grid, follows = _grid(times, begins, period, hold, slack, stamps.dated, len(table.columns))
    else:
        fresh = np.diff(times, prepend=-np.inf) > 0
        grid = times if fresh.all() else times[fresh]
        follows = (np.diff(grid, prepend=-np.inf) <= GAP_STEPS * period) & ~begins[fresh]
    shown = grid - shift[np.searchsorted(restarts, grid + slack, side="right")]
    if changes:
        at, added = np.array([(-np.inf, 0), *changes]).T
        shown = shown - added[np.searchsorted(at, shown, side="right") - 1]
    return Timeline(rows, times, grid, follows, shown, period, hold, on_change, slack, restarts)


def _usual_step(steps: np.ndarray) -> float:
    """The step without its jitter, in the fewest digits that the jitter allows."""
    middle = float(np.quantile(steps, 0.5, method="lower"))
    near = steps[np.abs(steps - middle) <= middle / 2]
    mean, doubt = near.mean(), max(near.std() / 2, middle * 1e-4)
    return next(step for digits in range(1, 9) if abs((step := float(f"{mean:.{digits}g}")) - mean) <= doubt)


def _restarts(times: np.ndarray, files: np.ndarray) -> np.ndarray | None:
    """Each row's run, where a timer starts again from its beginning or in a new file."""
    steps = np.diff(times)
    if not np.any(steps < 0) or np.mean(steps < 0) > UNEVEN_SHARE:
        return None
    from_zero = times[1:] <= times.min() + np.median(steps) / 2
    return np.append(0, np.cumsum((steps < 0) & (from_zero | (np.diff(files) != 0))))


def _grid(
    times: np.ndarray, begins: np.ndarray, period: float, hold: float, slack: float, dated: bool, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Multiples of the period within each stretch that has no silence longer than the hold."""
    first = np.flatnonzero(begins | (np.diff(times, prepend=-np.inf) > hold * 1.01))
    last = np.append(first[1:], len(times)) - 1
    origin = 0.0 if dated else times[0]
    low = np.ceil((times[first] - origin - slack) / period)
    counts = np.maximum(0, np.floor((times[last] - origin + slack) / period) - low + 1)
    check_size(counts.sum() * width)
    counts = counts.astype(np.int64)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    if not within.any():
        raise InputError(
            f"With --period {period:g}s, no stretch of the log has two steps. Choose a shorter one."
        )
    return origin + (np.repeat(low, counts) + within) * period, within > 0
