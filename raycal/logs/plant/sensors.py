"""The columns of a plant log, wide or long, as series of readings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycal.errors import InputError
from raycal.logs.actions import FEW_VALUES, read_coded
from raycal.logs.formats import cells
from raycal.logs.formats.raw_table import Table
from raycal.logs.names import distinct, with_role
from raycal.logs.plant.long_form import find_long_form
from raycal.logs.plant.quality import Qualities, quality_names
from raycal.logs.time.detection import rows_in_range
from raycal.logs.time.parsing import Stamps
from raycal.logs.time.resampling import Series, lay_out

CLASHING_SHARE = 0.05
CLASHING_SHARE_OF_LONG = 0.25  # a tag that is stored on change may change twice within a second


class Sensors:
    def __init__(
        self, table: Table, stamps: Stamps | None, period: float | None, after: float | None
    ) -> None:
        self.table = table
        rows = rows_in_range(table, stamps, after)
        runs = None
        for name in with_role("episode", table.columns, table.options)[:1]:
            runs, table.roles[name] = cells.to_labels(table.columns[name])[0][rows], "episode"
        self._long = long = find_long_form(table, stamps) if stamps else None
        self.timeline = line = lay_out(table, stamps, rows, runs, long.tags[rows] if long else None, period)
        self._in_place = np.array_equal(line.rows, np.arange(len(next(iter(table.columns.values())))))
        self._repeats = np.empty(0, int) if long else np.flatnonzero(np.diff(line.times) == 0)
        # The rows that give a column another reading for the same time, and those where it differs.
        self._doubles, self._clashes = np.zeros((2, len(line.rows)), bool)
        table.roles |= dict.fromkeys(long.values if long else [], "value")
        others = [name for name in table.columns if name not in table.roles]
        if long:
            self.qualities = Qualities(table, dict.fromkeys(quality_names(table, others), long.values))
        else:
            self.qualities = Qualities.of_wide_form(table, others)
        table.roles |= dict.fromkeys(self.qualities.judged, "quality")
        self.names = [name for name in others if name not in table.roles]
        if long:
            table.dropped |= dict.fromkeys(self.names, "neither time, tag nor value")
            tags = long.tags[line.rows]
            order = np.argsort(tags, kind="stable")
            edges = np.searchsorted(tags[order], np.arange(len(long.labels) + 1))
            self._positions = dict(zip(distinct(long.labels), np.split(order, edges)[1:-1], strict=True))
            self.names = [name for name, positions in self._positions.items() if len(positions)]

    def take(
        self, name: str, labels: dict[str, list[str]] | None = None, is_mode: bool = False
    ) -> Series | None:
        """A column's readings, or None for text. With `labels`, words are numbered. Take it only once."""
        line = self.timeline
        if self._long:
            rows, times = line.rows[self._positions[name]], line.times[self._positions[name]]
            typed = [self.table.columns[column].take(rows) for column in self._long.values]
            values = max(typed, key=lambda values: cells.is_filled(values).sum()) if typed[1:] else typed[0]
        else:
            values, times = self.table.columns.pop(name), line.times
            values = values if self._in_place else values.take(line.rows)
        if labels is not None:
            readings = read_coded(self.table, name, values, labels, is_mode)
        else:
            readings = self.table.readings(name, values)
            if not pa.types.is_floating(values.type) and _is_mostly_words(values, readings):
                self._suggest_mode(name, values)
                return None
        if self._long:
            readings = self.qualities.without_bad(self._long.values[0], readings, rows)
            repeats = np.flatnonzero(np.diff(times) == 0)
            self._compare(self._positions[name][repeats + 1], readings[repeats], readings[repeats + 1])
            return Series(times, readings)
        logged, readings = readings, self.qualities.without_bad(name, readings, line.rows)
        self._compare(self._repeats + 1, readings[self._repeats], readings[self._repeats + 1])
        if line.on_change and not np.isnan(readings).all():
            # An empty cell is a column that did not report, while a word is a bad reading.
            reported = cells.is_filled(values) if cells.is_text(values) else ~np.isnan(logged)
            return Series(times[reported], readings[reported])
        if len(self._repeats):
            # Of the rows at one time, the last that has a reading counts.
            shared = np.union1d(self._repeats, self._repeats + 1)
            known = np.isin(times, times[shared][~np.isnan(readings[shared])])
            kept = np.flatnonzero(~(known & np.isnan(readings)))
            kept = kept[np.append(np.diff(times[kept]) > 0, True)]
            return Series(times[kept], readings[kept])
        return Series(times, readings)

    def _suggest_mode(self, name: str, values: pa.Array) -> None:
        if not cells.is_text(values) or pc.count_distinct(values).as_py() > FEW_VALUES:
            return
        index, words = cells.to_labels(values)
        if len(words) > 1 and np.mean(index >= 0) > 0.5:
            advice = f"To observe them, give --mode {name!r}."
            self.table.note(f"{name!r} holds words such as {words[0]!r} and {words[1]!r}. {advice}", limit=10)

    def _compare(self, positions: np.ndarray, earlier: np.ndarray, later: np.ndarray) -> None:
        self._doubles[positions] |= ~np.isnan(later - earlier)
        self._clashes[positions] |= np.abs(later - earlier) > 0

    def check_repeats(self) -> None:
        """Refuse a log in which many rows share a time and differ in the columns taken."""
        rows, clashes = self.timeline.rows, np.flatnonzero(self._clashes)
        if len(clashes) > max(3, (CLASHING_SHARE_OF_LONG if self._long else CLASHING_SHARE) * len(rows)):
            long_form = "If each is one reading, give --role tag=COLUMN and --role value=COLUMN. "
            raise InputError(
                f"{len(clashes):,} rows repeat a time with other readings, first at "
                f"{self.table.place(rows[clashes[0]])}. If they are of several units or runs, "
                f"give --role episode=COLUMN. {'' if self._long else long_form}"
                "If the times were rounded, export them in full."
            )
        if self._doubles.any():
            self.table.note(f"{self._doubles.sum():,} rows repeat a time; the last reading of each counts.")


def _is_mostly_words(values: pa.Array, readings: np.ndarray) -> bool:
    absent = np.isnan(readings)
    if not cells.is_text(values):
        return bool(absent.all() and values.null_count < len(values))
    counts = values.filter(absent).value_counts()[:1000].to_pylist()
    words = sum(c["counts"] for c in counts if (c["values"] or "").strip().lower() not in cells.NO_READING)
    return bool(words and absent.mean() > 0.5 and not str(counts[0]["values"]).startswith("#"))
