"""When each row of a table was logged."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycal.errors import InputError
from raycal.logs.formats import cells
from raycal.logs.formats.raw_table import Table
from raycal.logs.names import plain, with_role
from raycal.logs.options import SECONDS
from raycal.logs.time import parsing
from raycal.logs.time.parsing import DAY, Stamps

_EXCEL_1970 = 25569
_SURELY_TIME = ("time", "timestamp", "date", "datetime")
_TIME_OF_DAY = r"[T ](0?[1-9]|1[013-9]|2\d):|:(0[1-9]|[1-5]\d)"  # other than midnight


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
        name = self.columns[0]
        if not wanted.any():
            raise InputError(
                f"Cannot read {table.columns[name][0].as_py()!r} in the column {name!r} as a time. "
                f"Write 2017-07-01 12:00:00 or seconds, or take the rows in their order with --drop {name!r}."
            )
        table.skip_rows(np.flatnonzero(~wanted), f"no valid time in {name!r}")
        show = parsing.iso if self.stamps.dated else "{:g} s".format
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
                    f"The validation log has no rows after the training log ends, at {parsing.iso(after)}. "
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
        bound = parsing.from_text(pa.array([text]), option, "ymd")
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
    named = times + days
    candidates = dict.fromkeys(named + ([] if given else [n for n in columns if n not in options.drop]))
    dated = next((name for name in candidates if _holds_dates(table, name, name in named)), None)
    if dated is not None:
        following = list(columns)[list(columns).index(dated) + 1 :][:1]
        clock = next(
            (name for name in times + following if name != dated and _holds_clock(table, name)), None
        )
        head = columns[dated][:1000]
        coarse = 2 * len(head.unique()) < len(head)
        if clock is not None and not pc.match_substring_regex(_as_text(head), _TIME_OF_DAY).true_count:
            day = pc.replace_substring_regex(_as_text(columns[dated]), r"[T ](0?0|12):00.*", "")
            hours = _as_text(columns[clock])
            # A report may write each date only on its first row.
            carried = pc.fill_null_forward(pc.if_else(pc.equal(day, ""), None, day))
            both = pc.binary_join_element_wise(pc.if_else(pc.equal(hours, ""), day, carried), hours, " ")
            return Clock([dated, clock], parsing.from_text(both, dated, order))
        # Beside a running timer, a date that hardly changes only says when the log was made.
        if not (coarse and any(_rises(table.numbers(name)[:1000]) for name in times if name != dated)):
            is_text = not pa.types.is_temporal(head.type)
            values = columns[dated].cast(pa.string()) if is_text else columns[dated]
            return Clock(
                [dated],
                parsing.from_text(values, dated, order) if is_text else parsing.from_timestamps(values),
            )
    if not given and (calendar := _from_calendar(table)):
        return calendar
    for name in (name for name in named if name != dated):
        stamps = _read_undated(table, name)
        # `T` is more often a temperature than a time.
        doubtful = plain(name).split("_")[0] in ("t", "ts", "temps") and not _rises(stamps.local)
        if given or (np.isfinite(stamps.local).any() and not doubtful) or plain(name) in _SURELY_TIME:
            return Clock([name], stamps)
    for option in ("period", "hold", "start", "end"):
        if getattr(options, option) is not None:
            raise InputError(f"--{option} needs a time column, and none was found. Give --role time=COLUMN.")
    return None


def _from_calendar(table: Table) -> Clock | None:
    """The time from columns for the year, month, day, and so on."""
    by_plain = {plain(name): name for name in table.columns if name not in table.options.drop}
    if not by_plain.keys() >= {"year", "month", "day"}:
        return None
    used = [by_plain[part] for part in ("year", "month", "day")]
    seconds = DAY * parsing.days_since_1970(*(table.numbers(name).astype(float) for name in used))
    for part in ("hour", "minute", "second"):
        if part in by_plain:
            used.append(by_plain[part])
            seconds += SECONDS[part] * table.numbers(used[-1])
    return Clock(used, Stamps(seconds, True))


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
    return parsing.looks_dated(values)


def _holds_clock(table: Table, name: str) -> bool:
    values = table.columns[name][:30]
    if not cells.is_text(values):
        return bool(pa.types.is_time(values.type))
    return 2 * pc.match_substring_regex(values, r"^\s*(\d+ days?,? )?\d+:\d\d?").true_count > len(values)


def _read_undated(table: Table, name: str) -> Stamps:
    values = table.columns[name]
    if pa.types.is_duration(values.type):
        micros = values.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return Stamps(micros.to_numpy(zero_copy_only=False) / 1e6, False)
    if _holds_clock(table, name):
        seconds = parsing.from_clock(_as_text(values))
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
