"""Recognising the historian's long form, which has a row for each reading, and finding each row's tag."""

from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from raycal.errors import InputError
from raycal.logs.formats import cells
from raycal.logs.formats.raw_table import RawTable
from raycal.logs.formats.sources import uncompressed
from raycal.logs.names import is_unnamed, name_suggests, role_columns
from raycal.logs.plant.quality import match_quality_name, quality_columns
from raycal.logs.time.parsing import Timestamps, looks_like_dates


@dataclass(frozen=True)
class LongForm:
    tags: np.ndarray  # each row's index among the labels
    labels: list[str]
    values: list[str]  # some historians have a column for each type of value


def find_long_form(table: RawTable, stamps: Timestamps) -> LongForm | None:
    """Each row's tag if the table has a row per reading, and None if it has a column per sensor."""
    columns, options = table.columns, table.options
    tags, values = (role_columns(role, columns, options) for role in ("tag", "value"))
    other_roles = [*table.roles, *quality_columns(table, columns)]
    names = [name for name in columns if name not in other_roles and not name_suggests("unit", name)]
    if "tag" not in options.role and len(names) == 2:
        # Whatever their names: a few words that take turns, beside numbers.
        words = [name for name in names if np.isnan(table.numbers(name)).all()]
        repeats = len(np.unique(stamps.seconds)) <= 0.75 * len(stamps.seconds)
        if len(words) == 1 and cells.is_text(columns[words[0]]) and repeats:
            tags, values = words, [name for name in names if name not in words]
    if tags and values:
        table.roles[tags[0]] = "tag"
        codes, labels = cells.factorise(columns[tags[0]])
        return LongForm(_merge_case_variants(codes, labels, stamps.seconds), labels, values)
    only_time_so_far = len(table.roles) == len(stamps.columns)
    if values and only_time_so_far and stamps.dated and (found := _tags_from_sources(table, stamps, values)):
        return found
    if "tag" in options.role or "value" in options.role:
        raise InputError("A log in long form needs both --role tag=COLUMN and --role value=COLUMN.")
    return None


def _merge_case_variants(tags: np.ndarray, labels: list[str], seconds: np.ndarray) -> np.ndarray:
    """Merge tags that differ only in case, unless they are logged over the same span of time."""
    firsts: dict[str, int] = {}
    for tag, label in enumerate(labels):
        first = firsts.setdefault(label.casefold(), tag)
        if first != tag:
            one, other = seconds[tags == first], seconds[tags == tag]
            if one.max() < other.min() or other.max() < one.min():
                tags = np.where(tags == tag, first, tags)
    return tags


def _tags_from_sources(table: RawTable, stamps: Timestamps, values: list[str]) -> LongForm | None:
    """Tags from the names of sheets, files or folders that hold different values for the same time span."""
    seconds = stamps.seconds
    if len(table.sources) < 2 or not np.isfinite(seconds).any():
        return None
    order = np.argsort(seconds, kind="stable")
    repeats = np.diff(seconds[order]) == 0
    if repeats.any() and not np.any(np.abs(np.diff(table.readings(values[0])[order])[repeats]) > 0):
        return None  # overlapping exports of one sensor
    if not _sources_overlap(table, seconds):
        return None
    middle = np.nanmedian(seconds)
    namings = [(sheet or "", uncompressed(f).stem, PurePath(f).parent.name) for f, sheet in table.sources]
    for names in zip(*namings, strict=True):
        labels = list(dict.fromkeys(names))
        tags = np.array([labels.index(name) for name in names])[table.source_of]
        spanning = np.intersect1d(tags[seconds < middle], tags[seconds > middle])
        if len(spanning) > max(1, len(labels) / 2):
            table.note(f"Each {values[0]!r} is named after the sheet, file or folder that holds it.")
            return LongForm(tags, labels, values)
    return None


def _sources_overlap(table: RawTable, seconds: np.ndarray) -> bool:
    """Whether files or sheets often overlap in time, which the successive files of one sensor do not."""
    starts = np.flatnonzero(np.diff(table.source_of, prepend=-1))
    first, last = np.fmin.reduceat(seconds, starts), np.fmax.reduceat(seconds, starts)
    order = np.argsort(first)
    early = first[order][1:] < np.fmax.accumulate(last[order])[:-1]
    return 3 * int(early.sum()) >= max(1, len(early))


def stack_sensor_pairs(table: RawTable) -> None:
    """Convert an export with a time column beside each sensor into the long form, in place."""
    if "time" in table.options.role:
        return
    # Empty columns may set the sensors apart.
    names = [n for n in table.columns if not is_unnamed(n) or cells.is_filled(table.columns[n][:1000]).any()]
    for size in (2, 3) if all(map(match_quality_name, names[2::3])) else (2,):
        groups = [names[begin : begin + size] for begin in range(0, len(names), size)]
        if len(groups) < 2 or len(names) % size:
            continue
        times = [table.columns[name] for name in names[::size]]
        differ = not all(map(times[0].equals, times))
        if all(map(looks_like_dates, times)) and (differ or all(map(is_unnamed, names[1::size]))):
            table.stack(groups)
            return
