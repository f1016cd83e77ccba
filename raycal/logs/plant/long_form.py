"""Telling whether a table has a row for each reading, and whose reading each row is."""

from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from raycal.errors import InputError
from raycal.logs.formats import cells
from raycal.logs.formats.raw_table import Table
from raycal.logs.formats.sources import uncompressed
from raycal.logs.names import is_unnamed, is_usual, with_role
from raycal.logs.plant.quality import match_quality_name, quality_names
from raycal.logs.time.parsing import Stamps, looks_dated


@dataclass(frozen=True)
class LongForm:
    tags: np.ndarray  # each row's index among the labels
    labels: list[str]
    values: list[str]  # some historians have a column for each type of value


def find_long_form(table: Table, stamps: Stamps) -> LongForm | None:
    """Each row's tag if the table has a row per reading, and None if it has a column per sensor."""
    columns, options = table.columns, table.options
    tags, values = (with_role(role, columns, options) for role in ("tag", "value"))
    aside = [*table.roles, *quality_names(table, columns)]
    names = [name for name in columns if name not in aside and not is_usual("unit", name)]
    if "tag" not in options.role and len(names) == 2:
        # Whatever their names: a few words that take turns, beside numbers.
        words = [name for name in names if np.isnan(table.numbers(name)).all()]
        repeats = len(np.unique(stamps.seconds)) <= 0.75 * len(stamps.seconds)
        if len(words) == 1 and cells.is_text(columns[words[0]]) and repeats:
            tags, values = words, [name for name in names if name not in words]
    if tags and values:
        table.roles[tags[0]] = "tag"
        return LongForm(*_respelled(*cells.to_labels(columns[tags[0]]), stamps.seconds), values)
    if (
        values
        and len(table.roles) == len(stamps.columns)
        and (found := _tagged_by_place(table, stamps, values))
    ):
        return found
    if "tag" in options.role or "value" in options.role:
        raise InputError("A log in long form needs both --role tag=COLUMN and --role value=COLUMN.")
    return None


def _respelled(tags: np.ndarray, labels: list[str], seconds: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A tag whose case changes at some time is one tag. Two that are logged side by side are not."""
    firsts: dict[str, int] = {}
    for tag, label in enumerate(labels):
        first = firsts.setdefault(label.casefold(), tag)
        if first != tag:
            one, other = seconds[tags == first], seconds[tags == tag]
            if one.max() < other.min() or other.max() < one.min():
                tags = np.where(tags == tag, first, tags)
    return tags, labels


def _tagged_by_place(table: Table, stamps: Stamps, values: list[str]) -> LongForm | None:
    """Sheets, files or folders that hold other values for the same span of time are a sensor each."""
    if len(table.parts) < 2 or not stamps.dated or not np.isfinite(stamps.seconds).any():
        return None
    order = np.argsort(stamps.seconds, kind="stable")
    repeats = np.diff(stamps.seconds[order]) == 0
    if repeats.any() and not np.any(np.abs(np.diff(table.readings(values[0])[order])[repeats]) > 0):
        return None  # overlapping exports of one sensor
    if not _side_by_side(table, stamps.seconds):
        return None
    middle = np.nanmedian(stamps.seconds)
    places = [
        (sheet or "", uncompressed(file).stem, PurePath(file).parent.name) for file, sheet in table.parts
    ]
    for names in zip(*places, strict=True):
        labels = list(dict.fromkeys(names))
        tags = np.array([labels.index(name) for name in names])[table.file_of]
        spanning = np.intersect1d(tags[stamps.seconds < middle], tags[stamps.seconds > middle])
        if len(spanning) > max(1, len(labels) / 2):
            table.note(f"Each {values[0]!r} is named after the sheet, file or folder that holds it.")
            return LongForm(tags, labels, values)
    return None


def _side_by_side(table: Table, seconds: np.ndarray) -> bool:
    """Whether the parts often begin before an earlier one has ended, as the files of one log do not."""
    starts = np.flatnonzero(np.diff(table.file_of, prepend=-1))
    first, last = np.fmin.reduceat(seconds, starts), np.fmax.reduceat(seconds, starts)
    order = np.argsort(first)
    early = first[order][1:] < np.fmax.accumulate(last[order])[:-1]
    return 3 * int(early.sum()) >= max(1, len(early))


def stack_pairs(table: Table) -> None:
    """Some historians export each sensor beside a time column of its own."""
    if "time" in table.options.role:
        return
    # Empty columns may set the sensors apart.
    names = [
        n for n, values in table.columns.items() if not is_unnamed(n) or cells.is_filled(values[:1000]).any()
    ]
    for size in (2, 3):
        groups = [names[begin : begin + size] for begin in range(0, len(names), size)]
        if (
            len(groups) < 2
            or len(names) % size
            or (size == 3 and not all(map(match_quality_name, names[2::3])))
        ):
            continue
        times = [table.columns[name] for name in names[::size]]
        differ = not all(map(times[0].equals, times))
        if all(map(looks_dated, times)) and (differ or all(map(is_unnamed, names[1::size]))):
            table.stack(groups)
            return
