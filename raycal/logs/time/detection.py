"""Finding the columns that hold a table's timestamps, and the rows within the wanted time range."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycal.errors import InputError
from raycal.logs.formats import cells
from raycal.logs.formats.raw_table import RawTable
from raycal.logs.names import role_columns, snake_case
from raycal.logs.options import SECONDS
from raycal.logs.time import parsing
from raycal.logs.time.parsing import DAY, Timestamps

_EXCEL_UNIX_EPOCH = 25569
_TIME_NAMES = ("time", "timestamp", "date", "datetime")  # that can mean nothing else
_COMPACT = r"^(19|20)\d\d[01]\d[0-3]\d([T _]?[0-2]\d:?[0-5]\d:?[0-5]\d)?$"
_NOT_MIDNIGHT = r"[T ](0?[1-9]|1[013-9]|2\d):|:(0[1-9]|[1-5]\d)"


def rows_in_range(table: RawTable, stamps: Timestamps | None, after: float | None) -> np.ndarray:
    """The rows whose timestamp is valid, between --start and --end, and `after` the training log's last."""
    if stamps is None:
        return np.arange(table.rows)
    seconds, name = stamps.seconds, stamps.columns[0]
    wanted = np.isfinite(seconds)
    if not wanted.any():
        raise InputError(
            f"Cannot read {table.columns[name][0].as_py()!r} in the column {name!r} as a time. "
            f"Write 2017-07-01 12:00:00 or seconds, or take the rows in their order with --drop {name!r}."
        )
    table.skip_rows(np.flatnonzero(~wanted), f"no valid time in {name!r}")
    show = parsing.to_iso if stamps.dated else "{:g} s".format
    span = f"It runs from {show(np.nanmin(stamps.local))} to {show(np.nanmax(stamps.local))}."
    for option, text in (("start", table.options.start), ("end", table.options.end)):
        if text is not None:
            wanted &= _within_bound(stamps, option, text)
    if not wanted.any():
        raise InputError(f"No row of the log lies between --start and --end. {span}")
    if after is not None and stamps.dated:
        wanted &= seconds > after
        if not wanted.any():
            raise InputError(
                f"The validation log has no rows after the training log ends, at {parsing.to_iso(after)}. "
                f"{span} Give a later log, or end the training log earlier with --end."
            )
    table.rows = int(wanted.sum())
    return np.flatnonzero(wanted)


def _within_bound(stamps: Timestamps, option: str, text: str) -> np.ndarray:
    """Whether each row satisfies --start or --end. An end without a time of day includes that whole day."""
    times = stamps.local
    if stamps.dated:
        given = parsing.parse_dates(pa.array([text]), option, "ymd")
        if not re.match(r"\s*\d{4}", text) or np.isnan(given.local[0]):
            raise InputError(f"Write --{option} as 2017-07-01 or '2017-07-01 12:00', not {text!r}.")
        bound = given.local[0]
        if given.utc_offset is not None and stamps.utc_offset is not None:
            times, bound = stamps.seconds, given.seconds[0]
        elif option == "end" and len(text.strip()) <= 10:
            bound += DAY - 1e-4
    elif re.fullmatch(r"-?\d+\.?\d*", text):
        bound = float(text)
    else:
        raise InputError(f"The log's times have no dates, so give --{option} in seconds, not {text!r}.")
    return times >= bound if option == "start" else times <= bound


def find_timestamps(table: RawTable, order: str | None) -> Timestamps | None:
    """The timestamps from the columns with a time's name, or else the first with dates; None if none do."""
    columns, options = table.columns, table.options
    times, days = (role_columns(role, columns, options) for role in ("time", "date"))
    given = "time" in options.role or "date" in options.role
    named = times + days
    candidates = dict.fromkeys(named + ([] if given else [n for n in columns if n not in options.drop]))
    dated = next((name for name in candidates if _holds_dates(columns[name], name in named)), None)
    if dated is not None:
        following = list(columns)[list(columns).index(dated) + 1 :][:1]
        clock = next((n for n in times + following if n != dated and _holds_time_of_day(columns[n])), None)
        head = columns[dated][:1000]
        coarse = 2 * len(head.unique()) < len(head)
        if clock is not None and not pc.match_substring_regex(_as_text(head), _NOT_MIDNIGHT).true_count:
            day = pc.replace_substring_regex(_as_text(columns[dated]), r"[T ](0?0|12):00.*", "")
            hours = _as_text(columns[clock])
            # A report may write each date only on its first row.
            filled = pc.fill_null_forward(pc.if_else(pc.equal(day, ""), None, day))
            both = pc.binary_join_element_wise(pc.if_else(pc.equal(hours, ""), day, filled), hours, " ")
            return replace(parsing.parse_dates(both, dated, order), columns=(dated, clock))
        # Beside a running timer, a date that hardly changes only says when the log was made.
        if not (coarse and any(_is_timer(table.numbers(name)[:1000]) for name in times if name != dated)):
            return replace(parsing.parse_dates(columns[dated], dated, order), columns=(dated,))
    if not given and (calendar := _from_calendar(table)):
        return calendar
    for name in (name for name in named if name != dated):
        stamps = _parse_timer(table, name)
        # `T` is more often a temperature than a time.
        doubtful = snake_case(name).split("_")[0] in ("t", "ts", "temps") and not _is_timer(stamps.local)
        if given or snake_case(name) in _TIME_NAMES or (np.isfinite(stamps.local).any() and not doubtful):
            return replace(stamps, columns=(name,))
    for option in ("period", "hold", "start", "end"):
        if getattr(options, option) is not None:
            raise InputError(f"--{option} needs a time column, and none was found. Give --role time=COLUMN.")
    return None


def _from_calendar(table: RawTable) -> Timestamps | None:
    """The time from columns for the year, month, day, and so on."""
    by_name = {snake_case(name): name for name in table.columns if name not in table.options.drop}
    if not by_name.keys() >= {"year", "month", "day"}:
        return None
    date = [by_name[part] for part in ("year", "month", "day")]
    time = {by_name[part]: SECONDS[part] for part in ("hour", "minute", "second") if part in by_name}
    seconds = DAY * parsing.days_since_1970(*(table.numbers(name).astype(float) for name in date))
    for name, unit in time.items():
        seconds += unit * table.numbers(name)
    return Timestamps(seconds, True, columns=(*date, *time))


def _is_timer(numbers: np.ndarray) -> bool:
    """Whether the numbers rise by regular steps, as a timer does and a temperature does not."""
    steps = np.diff(numbers)
    rises = steps[steps > 0]
    if not len(rises) or len(rises) < 0.7 * len(steps):
        return False
    return bool(np.mean(np.abs(rises - np.median(rises)) < np.median(rises) / 5) > 0.7)


def _as_text(values: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(values.cast(pa.string()))


def _mostly_match(text: pa.Array, pattern: str) -> bool:
    return bool(2 * pc.match_substring_regex(text, pattern).true_count > len(text))


def _holds_dates(values: pa.Array, named: bool) -> bool:
    """Digits alone, as in 20240314, count as a date only in a column that is `named` as one."""
    may_be_digits = named and (cells.is_text(values) or pa.types.is_integer(values.type))
    is_compact = may_be_digits and _mostly_match(_as_text(values[:30]), _COMPACT)
    return is_compact or parsing.looks_like_dates(values)


def _holds_time_of_day(values: pa.Array) -> bool:
    if cells.is_text(values):
        return _mostly_match(values[:30], r"^\s*(\d+ days?,? )?\d+:\d\d?")
    return bool(pa.types.is_time(values.type))


def _parse_timer(table: RawTable, name: str) -> Timestamps:
    values = table.columns[name]
    if pa.types.is_duration(values.type):
        micros = values.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return Timestamps(micros.to_numpy(zero_copy_only=False) / 1e6, False)
    if _holds_time_of_day(values):
        seconds = parsing.parse_elapsed(_as_text(values))
        known = np.flatnonzero(np.isfinite(seconds))
        steps = np.diff(seconds[known], prepend=seconds[known[:1]])
        seconds[known] += DAY * np.cumsum((steps < -DAY / 2).astype(int) - (steps > DAY * 0.9))
        return Timestamps(seconds - DAY * np.floor(np.nanmin(seconds, initial=0) / DAY), False)
    numbers = table.numbers(name).astype(float)
    numbers[~(np.abs(numbers) < 1e19)] = np.nan
    known = numbers[np.isfinite(numbers)]
    if not len(known):
        return Timestamps(numbers, False)
    for per_second in (1, 1e3, 1e6, 1e9):
        if 3e8 < np.median(known) / per_second < 5e9:
            numbers[np.abs(numbers / per_second) > 1e10] = np.nan
            return Timestamps(numbers / per_second, True, np.zeros(len(numbers)))
    unit = SECONDS.get(snake_case(name).split("_")[-1])
    if unit is None and known.min() > 30_000 and known.max() < 60_000:
        step = np.median(np.diff(np.unique(known))) if np.ptp(known) else 0
        # A spreadsheet counts days, which gives steps of whole seconds that no decimal spells.
        in_days = 0 < step < 0.05 and abs(step * 1e3 - round(step * 1e3)) > 1e-3
        if in_days or snake_case(name).startswith("dat"):
            return Timestamps(np.round((numbers - _EXCEL_UNIX_EPOCH) * DAY, 2), True)
    return Timestamps(numbers * (unit or 1.0), False)
