"""Parsing dates and times of day into seconds. The order of day and month is decided once per log."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycal.errors import InputError

DAY = 86400.0
_MONTHS = "jan feb|fév mar|mär|mrz apr|avr may|mai jun|juin jul|juil aug|aoû sep oct|okt nov dec|dez|déc"
_PART = r"\d{1,4}|\pL{3,9}"
_WEEKDAY = r"(?:(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|mo|di|mi|do|fr|sa|so)\.?,? )?"
_DATE = rf"{_WEEKDAY}(?P<a>{_PART})(?P<mark>[-./ ]) *(?P<b>{_PART})(?:st|nd|rd|th)?[-./, ]+(?P<c>\d{{1,4}})"
_TIME = (
    r"(?P<hour>\d{1,2})[:.](?P<minute>\d\d?)(?:[:.](?P<second>\d\d?(?:[.,:]\d+)?))? ?(?P<am_pm>[ap]\.?m\.?)?"
)
_ZONE = r" ?(?P<zone>z|[a-z]{3,4})? ?(?:(?P<sign>[-+])(?P<offset>\d\d?):?(?P<offset_minutes>\d\d)?)?"
_TIMESTAMP = rf"^{_DATE}(?:(?:t|_|,? +){_TIME}{_ZONE})?$"
_COMPACT = r"^((?:19|20)\d\d)(\d\d)(\d\d)"
_CTIME = r"^(\pL{3} \pL{3} +\d+) ([\d:.]+(?: \pL+)?) (\d{4})$"  # Thu Mar 14 08:00:00 2024
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "mez": 1, "cest": 2, "mesz": 2, "eet": 2, "eest": 3}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_DATE_LIKE = re.compile(
    r"\d{1,4}([-./])\w{1,9}\1\d{1,4}(\D|$)|[a-z]{3} \d.*\d{4}|\d [a-z]{3,9} \d{4}|\d{8}T", re.I
)
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(frozen=True)
class Timestamps:
    local: np.ndarray  # float64: the time as written, in seconds; NaN where there is none
    dated: bool  # whether the seconds count from 1970, and not from an arbitrary zero
    utc_offset: np.ndarray | None = None  # seconds ahead of UTC, where the log says
    order: str | None = None  # of day, month and year, where it had to be worked out
    note: str | None = None  # tells the user of that choice
    columns: tuple[str, ...] = ()  # that they were read from

    @property
    def seconds(self) -> np.ndarray:
        """In UTC where the log gives offsets, and else as written."""
        return self.local if self.utc_offset is None else self.local - self.utc_offset


def to_iso(seconds: float) -> str:
    return (datetime(1970, 1, 1) + timedelta(seconds=round(float(seconds), 3))).isoformat()


def looks_like_dates(values: pa.Array) -> bool:
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return True
    sample = [cell for cell in values[:30].to_pylist() if isinstance(cell, str) and cell.strip()]
    return 2 * sum(bool(_DATE_LIKE.search(cell[:60])) for cell in sample) > len(sample)


def _from_arrow(values: pa.Array) -> Timestamps:
    def seconds(stamps: pa.Array) -> np.ndarray:
        micros = stamps.cast(pa.timestamp("us", getattr(stamps.type, "tz", None)), safe=False)
        found = micros.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
        return np.where((found > -6e10) & (found < 2.5e11), found, np.nan)

    if getattr(values.type, "tz", None) is None:
        return Timestamps(seconds(values), True)
    local = seconds(pc.local_timestamp(values))
    return Timestamps(local, True, np.rint(local - seconds(values)))


def parse_dates(values: pa.Array, name: str, order: str | None) -> Timestamps:
    """A column of dates, as text or as Arrow types. `order` is that of day, month and year, if known."""
    if pa.types.is_temporal(values.type):
        return _from_arrow(values)
    text = values.cast(pa.string())
    try:
        return _from_arrow(text.cast(pa.timestamp("us")))
    except pa.ArrowInvalid:
        text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    text = pc.replace_substring_regex(text, _COMPACT + r"[t _]?(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6")
    text = pc.replace_substring_regex(text, _COMPACT + r"($|[t ])", r"\1-\2-\3\4")
    text = pc.replace_substring_regex(text, _CTIME, r"\1 \3 \2")
    parts = _extract(text, _TIMESTAMP)
    clock, utc_offset = _time_of_day(parts), None
    zones = _map_unique(parts["zone"], lambda zone: _ZONES.get(zone, np.nan))
    signs = _map_unique(parts["sign"], lambda sign: {"+": 1, "-": -1}.get(sign, np.nan))
    if np.isfinite(zones).any() or np.isfinite(signs).any():
        offset = signs * (_number(parts["offset"]) + np.nan_to_num(_number(parts["offset_minutes"])) / 60)
        utc_offset = 3600 * np.where(np.isnan(offset), zones, offset)

    a, b, c = (_map_unique(parts[key], _date_part) for key in "abc")
    fields = {"dmy": (c, b, a), "mdy": (c, a, b), "ymd": (a, b, c)}
    sample = next((row for row in range(len(a)) if np.isfinite(a[row])), 0)
    first, second, delimiter, last = (parts[key][sample].as_py() or "" for key in ("a", "b", "mark", "c"))
    if len(first) == 4 and first.isdigit():
        orders = ["ymd"]
    elif first.isalpha() or order:
        orders = ["mdy" if first.isalpha() else order or ""]
    else:
        # Nobody puts the month first between dots.
        orders = ["dmy"] if second.isalpha() or delimiter == "." else ["dmy", "mdy"]
        orders += ["ymd"] if len(last) <= 2 and not second.isalpha() else []
    candidates = {key: days_since_1970(*fields[key]) * DAY + clock for key in orders}
    if len(orders) == 1:
        return Timestamps(candidates[orders[0]], True, utc_offset)
    best, note = _choose_date_order(candidates, f"{text[sample].as_py()!r} in the column {name!r}")
    return Timestamps(candidates[best], True, utc_offset, best, note)


def parse_elapsed(text: pa.Array) -> np.ndarray:
    """Times of day, or hours and minutes since a start, in seconds."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    clock = _TIME.replace("[:.]", ":").replace("1,2", "1,5")  # only colons, and any number of hours
    parts = _extract(text, rf"^(?:(?P<days>\d+) days?,? )?{clock}$")
    days = np.nan_to_num(_number(parts["days"]))
    return np.where(np.isnan(_number(parts["hour"])), np.nan, days * DAY + _time_of_day(parts, np.inf))


def _choose_date_order(candidates: dict[str, np.ndarray], example: str) -> tuple[str, str | None]:
    """The order in which the dates exist and follow each other closely."""
    valid = {order: np.isfinite(times).sum() for order, times in candidates.items()}
    # A few corrupt dates must not decide.
    possible = [order for order in candidates if valid[order] >= 0.98 * max(valid.values())]
    irregularity = {}
    for order in possible:
        steps = np.diff(np.unique(candidates[order][np.isfinite(candidates[order])]))
        irregularity[order] = steps.mean() / np.median(steps) if len(steps) else 1.0
    # The year comes first in two digits too rarely to cast doubt on another sensible reading.
    best = min(possible, key=lambda order: irregularity[order] * (2 if order == "ymd" else 1))
    rivals = [o for o in possible if o != "ymd" and not np.array_equal(candidates[o], candidates[best], True)]
    if not rivals:
        return best, None
    all_valid = valid[rivals[0]] >= valid[best]
    if all_valid and irregularity[rivals[0]] < 2 * irregularity[best]:
        raise InputError(
            f"Dates such as {example} make sense both with the day first and with the month first. "
            "Say which with --date-order dmy or --date-order mdy."
        )
    note = f"Dates were read {_ORDERS[best]}, as they then follow each other closely. If not: --date-order."
    return best, note if all_valid else None


def _extract(text: pa.Array, pattern: str) -> dict[str, pa.Array]:
    found = pc.extract_regex(text, pattern)
    return {field.name: part for field, part in zip(found.type, found.flatten(), strict=True)}


def _map_unique(text: pa.Array, value: Callable[[str], float]) -> np.ndarray:
    """A function applied to each cell, called only once for each distinct one."""
    coded = pc.dictionary_encode(text.fill_null(""))
    return np.array([value(cell) for cell in coded.dictionary.to_pylist()], float)[coded.indices.to_numpy()]


def _number(text: pa.Array) -> np.ndarray:
    return _map_unique(text, lambda cell: float(re.sub("[,:]", ".", cell) or "nan"))


def _date_part(cell: str) -> float:
    if cell.isdigit():
        return float(cell)
    return next((n for n, names in enumerate(_MONTHS.split(), 1) if re.match(names, cell)), np.nan)


def _time_of_day(parts: dict[str, pa.Array], max_hours: float = 24) -> np.ndarray:
    hour, minute, second = (np.nan_to_num(_number(parts[key])) for key in ("hour", "minute", "second"))
    am_pm = _map_unique(parts["am_pm"], lambda cell: {"a": 0, "p": 12}.get(cell[:1], np.nan))
    hour = np.where(np.isnan(am_pm), hour, hour % 12 + am_pm)
    exists = (hour <= max_hours) & (minute < 60) & (second < 61)
    return np.where(exists, hour * 3600 + minute * 60 + second, np.nan)


def days_since_1970(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """NaN for a date that does not exist."""
    year = np.where(year < 70, year + 2000, np.where(year < 100, year + 1900, year))
    exists = (year >= 1800) & (year < 2300) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(exists, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    begin, end = ((months + n).astype("datetime64[D]").astype(float) for n in (0, 1))
    return np.where(exists & (begin + day <= end), begin + day - 1, np.nan)
