"""When each row of a table was logged."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycal.errors import InputError
from raycal.logs import cells, dates
from raycal.logs.dates import DAY, Stamps
from raycal.logs.names import plain, with_role
from raycal.logs.options import SECONDS
from raycal.logs.table import Table

HOUR = 3600.0
_EXCEL_1970 = 25569


@dataclass(frozen=True)
class Clock:
    columns: list[str]
    stamps: Stamps

    @property
    def seconds(self) -> np.ndarray:
        """In UTC where the log gives offsets, and else as written."""
        return self.stamps.local if self.stamps.ahead is None else self.stamps.local - self.stamps.ahead

    def rows_in_range(self, table: Table, after: float | None) -> np.ndarray:
        """The rows with a time that lies within the options' range, and after a training log."""
        seconds = self.seconds
        wanted = np.isfinite(seconds)
        table.skip_rows(np.flatnonzero(~wanted), f"no valid time in {self.columns[0]!r}")
        if not wanted.any():
            raise InputError(f"{table.name} has no valid time in {self.columns[0]!r}.")
        show = dates.iso if self.stamps.dated else "{:g} s".format
        span = f"It runs from {show(np.nanmin(self.stamps.local))} to {show(np.nanmax(self.stamps.local))}."
        for option, text in (("start", table.options.start), ("end", table.options.end)):
            if text is not None:
                bound, whole_day, zoned = self._bound(option, text)
                times = seconds if zoned else self.stamps.local
                wanted &= times >= bound if option == "start" else times <= bound + whole_day * (DAY - 1e-4)
        if not wanted.any():
            raise InputError(f"No row of the log lies between --start and --end. {span}")
        if after is not None and self.stamps.dated:
            wanted &= seconds > after
            if not wanted.any():
                raise InputError(
                    f"The validation log has no rows after the training log ends, at {dates.iso(after)}. "
                    f"{span} Give a later log, or end the training log earlier with --end."
                )
        table.rows = int(wanted.sum())
        return np.flatnonzero(wanted)

    def _bound(self, option: str, text: str) -> tuple[float, bool, bool]:
        """A bound in seconds, whether it is a bare date, and whether it is in UTC."""
        if not self.stamps.dated:
            if not re.fullmatch(r"-?\d+\.?\d*", text):
                raise InputError(
                    f"The log's times have no dates, so give --{option} in seconds, not {text!r}."
                )
            return float(text), False, False
        bound = dates.from_text(pa.array([text]), option, "ymd")
        if not re.match(r"\s*\d{4}", text) or np.isnan(bound.local[0]):
            raise InputError(f"Write --{option} as 2017-07-01 or '2017-07-01 12:00', not {text!r}.")
        if bound.ahead is None or self.stamps.ahead is None:
            return bound.local[0], len(text.strip()) <= 10, False
        return bound.local[0] - bound.ahead[0], False, True


def find_clock(table: Table, order: str | None) -> Clock | None:
    """The time from the columns named for it, or else from the first that holds dates."""
    columns, options = table.columns, table.options
    times, days = (with_role(role, columns, options) for role in ("time", "date"))
    given = "time" in options.role or "date" in options.role
    if "time" in options.role:
        days = days if "date" in options.role else times[:1] if len(times) == 2 else days
        times = times[-1:]
    counted = any(
        name != "T" and _rises(table.numbers(name)[:1000])
        for name in times
        if not _holds_dates(table, name, True)
    )
    # Beside a running count of seconds, a date only says on which day the log was made.
    days = [name for name in days if not counted or _holds_clock(table, name)]
    others = [] if given or counted else [name for name in columns if name not in options.drop]
    candidates = dict.fromkeys([*times, *days, *others])
    dated = next((name for name in candidates if _holds_dates(table, name, name in times + days)), None)
    if dated is not None:
        following = list(columns)[list(columns).index(dated) + 1 :][:1]
        clock = next(
            (name for name in [*times, *following] if name != dated and _holds_clock(table, name)), None
        )
        stamps = _read_dates(table, dated, order)
        if clock is None or np.any(stamps.local % DAY > 0):
            return Clock([dated], stamps)
        day = _as_text(columns[dated])
        day = pc.replace_substring_regex(day, r"[T ]00:00.*", "")
        both = pc.binary_join_element_wise(day, _as_text(columns[clock]), " ")
        return Clock([dated, clock], dates.from_text(both, dated, order))
    for name in [*times, *days]:
        stamps = _read_undated(table, name)
        # `T` is more often a temperature than a time.
        rising = _rises(stamps.local)
        if given or (
            np.isfinite(stamps.local).any()
            and (rising or plain(name).split("_")[0] not in ("t", "ts", "temps"))
        ):
            return Clock([name], stamps)
        if plain(name) in ("time", "timestamp", "date", "datetime"):
            raise InputError(
                f"Cannot read {columns[name][0].as_py()!r} in the column {name!r} as a time. Write times as "
                f"2017-07-01 12:00:00 or in seconds, or read the rows in their order with --drop {name!r}."
            )
    for option in ("period", "hold", "start", "end"):
        if getattr(options, option) is not None:
            raise InputError(
                f"--{option} needs a time column, and none was found. Name it: --role time=COLUMN."
            )
    return None


def _rises(numbers: np.ndarray) -> bool:
    """Whether numbers run on by even steps, as a timer does and a temperature does not."""
    steps = np.diff(numbers)
    rises = steps[steps > 0]
    if not len(rises) or len(rises) < 0.7 * len(steps):
        return False
    return bool(np.mean(np.abs(rises - np.median(rises)) < np.median(rises) / 5) > 0.7)


def _as_text(values: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(values.cast(pa.string()))


def _holds_dates(table: Table, name: str, named: bool) -> bool:
    values = table.columns[name]
    if (
        named
        and not pa.types.is_nested(values.type)
        and (cells.is_text(values) or pa.types.is_integer(values.type))
    ):
        compact = r"^(19|20)\d\d[01]\d[0-3]\d([T _]?[0-2]\d:?[0-5]\d:?[0-5]\d)?$"
        if 2 * pc.match_substring_regex(_as_text(values[:30]), compact).true_count > len(values[:30]):
            return True
    return dates.looks_dated(values)


def _holds_clock(table: Table, name: str) -> bool:
    values = table.columns[name][:30]
    if not cells.is_text(values):
        return bool(pa.types.is_time(values.type))
    return 2 * pc.match_substring_regex(values, r"^\s*(\d+ days?,? )?\d+:\d\d?").true_count > len(values)


def _read_dates(table: Table, name: str, order: str | None) -> Stamps:
    values = table.columns[name]
    if pa.types.is_temporal(values.type):
        return dates.from_timestamps(values)
    try:
        return dates.from_text(values.cast(pa.string()), name, order)
    except InputError:
        # Bare dates may only be told apart once their times of day have joined them.
        if pc.any(pc.match_substring(values, ":")).as_py() or not any(
            _holds_clock(table, n) for n in table.columns
        ):
            raise
        return Stamps(np.zeros(1), True)


def _read_undated(table: Table, name: str) -> Stamps:
    values = table.columns[name]
    if pa.types.is_duration(values.type):
        micros = values.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return Stamps(micros.to_numpy(zero_copy_only=False) / 1e6, False)
    if _holds_clock(table, name):
        seconds = dates.from_clock(_as_text(values))
        known = np.flatnonzero(np.isfinite(seconds))
        steps = np.diff(seconds[known], prepend=seconds[known[:1]])
        seconds[known] += DAY * np.cumsum((steps < -DAY / 2).astype(int) - (steps > DAY * 0.9))
        return Stamps(seconds - DAY * np.floor(np.nanmin(seconds, initial=0) / DAY), False)
    numbers = table.numbers(name).astype(float)
    numbers[~(np.abs(numbers) < 1e19)] = np.nan
    known = numbers[np.isfinite(numbers)]
    if not len(known):
        return Stamps(numbers, False)
    for per_second in (1, 1e3, 1e6, 1e9):
        if 3e8 < np.median(known) / per_second < 5e9:
            numbers[np.abs(numbers / per_second) > 1e10] = np.nan
            return Stamps(numbers / per_second, True, np.zeros(len(numbers)))
    unit = SECONDS.get(plain(name).split("_")[-1])
    if unit is None and known.min() > 30_000 and known.max() < 60_000:
        step = np.median(np.diff(np.unique(known))) if np.ptp(known) else 0
        # A spreadsheet counts days, which gives steps of whole seconds that no decimal spells.
        if plain(name).startswith("dat") or (0 < step < 0.05 and abs(step * 1e3 - round(step * 1e3)) > 1e-3):
            return Stamps(np.round((numbers - _EXCEL_1970) * DAY, 2), True)
    return Stamps(numbers * (unit or 1.0), False)


def clock_changes(local: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, list[tuple[float, float]]]:
    """Local times with daylight saving undone, and each change as (undone time, seconds added from then on).

    A change shows on a Sunday night in spring or autumn, as an hour that is missing or logged twice.
    Only neighbouring rows of the same `series` are compared.
    """
    steps = np.diff(local)
    if not len(steps):
        return local, []
    step = float(np.median(steps))
    odd = np.flatnonzero(((steps <= 0) | (steps > HOUR)) & (series[1:] == series[:-1]))
    before = local[odd]
    month = before.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12 + 1
    odd = odd[(before // DAY % 7 == 3) & (before % DAY < 4 * HOUR) & np.isin(month, (3, 4, 9, 10, 11))]
    undone, changes = local.copy(), {}
    for hour in np.unique(local[odd] // HOUR * HOUR) if 0 < step <= HOUR else []:
        rows = odd[local[odd] // HOUR * HOUR == hour]
        back = rows[(steps[rows] <= min(0, step - HOUR / 2)) & (local[rows + 1] >= hour)]
        if len(back) and len(back) == len(set(series[back])):
            later = local >= hour + HOUR
            for row in back:
                later[row + 1 :] |= (series[row + 1 :] == series[row]) & (local[row + 1 :] >= hour)
            undone += HOUR * later
            changes[hour + HOUR] = HOUR
        elif np.any(np.abs(steps[rows] - step - HOUR) < step / 2) and not np.any(
            local // HOUR == hour / HOUR + 1
        ):
            undone -= HOUR * (local >= hour + 2 * HOUR)
            changes[hour + HOUR] = -HOUR
    added = np.cumsum([0.0, *changes.values()])
    return undone, [(at + added[i], added[i + 1]) for i, at in enumerate(changes)]
