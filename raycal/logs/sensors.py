"""The columns of a plant log, wide or long, as series of readings."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from raycal.errors import InputError
from raycal.logs import cells
from raycal.logs.actions import read_coded
from raycal.logs.clock import Clock
from raycal.logs.names import distinct, plain, with_role
from raycal.logs.table import Table
from raycal.logs.timeline import Series, lay_out

CLASHING_SHARE = 0.05


class Sensors:
    def __init__(self, table: Table, clock: Clock | None, period: float | None, after: float | None) -> None:
        self.table = table
        self.roles = dict.fromkeys(clock.columns if clock else [], "time")
        rows = clock.rows_in_range(table, after) if clock else np.arange(table.rows)
        runs = None
        for name in with_role("episode", table.columns, table.options)[:1]:
            runs, self.roles[name] = cells.to_labels(table.columns[name])[0][rows], "episode"
        self._long = self._long_form() if clock else None
        tags, labels = cells.to_labels(table.columns[self._long[0]]) if self._long else (None, [])
        self.timeline = line = lay_out(table, clock, rows, runs, None if tags is None else tags[rows], period)
        self._in_place = np.array_equal(line.rows, np.arange(len(next(iter(table.columns.values())))))
        self._repeats = np.flatnonzero(np.diff(line.times) == 0) if tags is None else np.empty(0, int)
        self._clashes = np.zeros(len(self._repeats), bool)
        self.names = [name for name in table.columns if name not in self.roles]
        if self._long and tags is not None:
            self.roles |= dict(zip(self._long, ("tag", "value"), strict=True))
            table.dropped |= {
                name: "neither time, tag nor value" for name in self.names if name not in self.roles
            }
            self.names = distinct(labels)
            order = np.argsort(tags[line.rows], kind="stable")
            edges = np.searchsorted(tags[line.rows][order], np.arange(len(labels) + 1))
            self._positions = {name: order[edges[i] : edges[i + 1]] for i, name in enumerate(self.names)}
            self.names = [name for name in self.names if len(self._positions[name])]

    def _long_form(self) -> tuple[str, str] | None:
        """The tag and value columns, if the table has a row per reading."""
        columns, options = self.table.columns, self.table.options
        tags, values = (with_role(role, columns, options) for role in ("tag", "value"))
        rest = [name for name in columns if name not in self.roles and name not in tags + values]
        if "tag" not in options.role and len(tags + values + rest) == 2:
            # Whatever their names: a few words that take turns, beside numbers.
            names = [name for name in columns if name not in self.roles]
            words = [name for name in names if np.isnan(self.table.numbers(name)).all()]
            if len(words) == 1 and cells.is_text(columns[words[0]]) and not self._has_a_row_per_time():
                tags, values = words, [name for name in names if name not in words]
        if tags and values:
            return tags[0], values[0]
        if "tag" in options.role or "value" in options.role:
            raise InputError("A log in long form needs both --role tag=COLUMN and --role value=COLUMN.")
        return None

    def _has_a_row_per_time(self) -> bool:
        times = [self.table.columns[name].to_pylist() for name, role in self.roles.items() if role == "time"]
        return len(set(zip(*times, strict=True))) > 0.75 * len(times[0])

    def take(
        self, name: str, labels: dict[str, list[str]] | None = None, is_mode: bool = False
    ) -> Series | None:
        """A column's readings, or None for text. With `labels`, words are numbered. Take it only once."""
        line = self.timeline
        if self._long:
            values = self.table.columns[self._long[1]].take(line.rows[self._positions[name]])
            times = line.times[self._positions[name]]
        else:
            values, times = self.table.columns.pop(name), line.times
            values = values if self._in_place else values.take(line.rows)
        if labels is not None:
            readings = read_coded(self.table, name, values, labels, is_mode)
        else:
            readings = self.table.readings(name, values)
            if not pa.types.is_floating(values.type) and _is_mostly_words(values, readings):
                return None
        if self._long:
            return Series(times, self._trusted(readings, line.rows[self._positions[name]]))
        self._clashes |= np.abs(readings[self._repeats] - readings[self._repeats + 1]) > 0
        if line.on_change and not np.isnan(readings).all():
            # An empty cell is a column that did not report, while a word is a bad reading.
            reported = cells.to_labels(values)[0] >= 0 if cells.is_text(values) else ~np.isnan(readings)
            return Series(times[reported], readings[reported])
        if len(self._repeats):
            # Of the rows at one time, the last that has a reading counts.
            spare = np.append(np.diff(times) == 0, False), np.append(False, np.diff(times) == 0)
            known = np.isin(times, times[~np.isnan(readings) & (spare[0] | spare[1])])
            kept = np.flatnonzero(~(known & np.isnan(readings)))
            kept = kept[np.append(np.diff(times[kept]) > 0, True)]
            return Series(times[kept], readings[kept])
        return Series(times, readings)

    def _trusted(self, readings: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Without the readings that a historian's quality column calls bad."""
        for name, values in self.table.columns.items():
            if plain(name) in ("quality", "status") and cells.is_text(values):
                codes, labels = cells.to_labels(values.take(rows))
                bad = np.array([*(label.lower().startswith("bad") for label in labels), False])
                readings = np.where(bad[codes], np.float32("nan"), readings)
        return readings

    def check_repeats(self) -> None:
        """Refuse a log in which many rows share a time and differ in the columns taken."""
        line, clashes = self.timeline, self._repeats[self._clashes]
        if len(clashes) > max(3, CLASHING_SHARE * len(line.rows)):
            raise InputError(
                f"{len(clashes):,} rows repeat a time with other readings, first at "
                f"{self.table.place(line.rows[clashes[0] + 1])}. If they are of several units or runs, "
                "give --role episode=COLUMN. If each is one reading, give --role tag=COLUMN and "
                "--role value=COLUMN. If the times were rounded, export them in full."
            )
        if len(self._repeats):
            self.table.notes.append(
                f"{len(self._repeats):,} rows repeat a time; the last reading of each counts."
            )


def _is_mostly_words(values: pa.Array, readings: np.ndarray) -> bool:
    absent = np.isnan(readings)
    if not cells.is_text(values):
        return bool(absent.all() and values.null_count < len(values))
    counts = values.filter(absent).value_counts()[:1000].to_pylist()
    words = sum(c["counts"] for c in counts if (c["values"] or "").strip().lower() not in cells.NO_READING)
    return bool(words and absent.mean() > 0.5 and not str(counts[0]["values"]).startswith("#"))
