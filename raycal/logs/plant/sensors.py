"""Extracting each sensor's signal from a plant log in wide or long form."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycal.errors import InputError
from raycal.logs.actions import MAX_LEVELS, Labels, read_column
from raycal.logs.formats import cells
from raycal.logs.formats.raw_table import RawTable
from raycal.logs.names import name_suggests, role_columns, unique_names
from raycal.logs.outliers import MAX_BURST, Interval, Kind, OutlierFilter, extremes_of
from raycal.logs.plant.long_form import find_long_form
from raycal.logs.plant.quality import QualityFilter, quality_columns
from raycal.logs.roles import Roles
from raycal.logs.time.detection import rows_in_range
from raycal.logs.time.parsing import Timestamps
from raycal.logs.time.resampling import IRREGULAR_SHARE, JITTER, Resampler, Signal, plan_resampling

CONFLICT_SHARE = 0.05
CONFLICT_SHARE_LONG = 0.25  # a tag that is stored on change may change twice within a second


class Sensors:
    """A plant log's sensors by name, and the resampler that puts their signals on common steps."""

    def __init__(
        self, table: RawTable, stamps: Timestamps | None, period: float | None, after: float | None
    ) -> None:
        self.table = table
        rows = rows_in_range(table, stamps, after)
        runs = None
        for name in role_columns("episode", table.columns, table.options)[:1]:
            runs, table.roles[name] = cells.factorise(table.columns[name])[0][rows], "episode"
        self._long = long = find_long_form(table, stamps) if stamps else None
        tags = long.tags[rows] if long else None
        self.resampler = resampler = plan_resampling(table, stamps, rows, runs, tags, period)
        self._in_order = np.array_equal(resampler.rows, np.arange(len(next(iter(table.columns.values())))))
        self._repeats = np.empty(0, int) if long else np.flatnonzero(np.diff(resampler.times) == 0)
        # The rows that give a column another reading for the same time, and those where it differs.
        self._duplicates, self._conflicts = np.zeros((2, len(resampler.rows)), bool)
        table.roles |= dict.fromkeys(long.values if long else [], "value")
        others = [name for name in table.columns if name not in table.roles]
        if long:
            self.quality = QualityFilter(table, dict.fromkeys(quality_columns(table, others), long.values))
        else:
            self.quality = QualityFilter.for_wide_form(table, others)
        table.roles |= dict.fromkeys(self.quality.covers, "quality")
        self.names = [name for name in others if name not in table.roles]
        if long:
            table.dropped |= dict.fromkeys(self.names, "neither time, tag nor value")
            tags = long.tags[resampler.rows]
            order = np.argsort(tags, kind="stable")
            edges = np.searchsorted(tags[order], np.arange(len(long.labels) + 1))
            self._positions = dict(zip(unique_names(long.labels), np.split(order, edges)[1:-1], strict=True))
            self.names = [name for name, positions in self._positions.items() if len(positions)]
        self.roles = Roles.find(self.names, table.options)
        self.outliers = OutlierFilter(table, self.names, self.roles.ranges)
        self.extremes: dict[str, Interval] = {}  # of each sensor that has been taken

    def take(self, name: str, labels: Labels | None, is_mode: bool = False) -> Signal | None:
        """A sensor's signal, or None for text; with `labels`, words get codes. This frees the column."""
        resampler = self.resampler
        if self._long:
            positions = self._positions[name]
            rows, times = resampler.rows[positions], resampler.times[positions]
            typed = [self.table.columns[column].take(rows) for column in self._long.values]
            values = max(typed, key=lambda values: cells.is_filled(values).sum()) if typed[1:] else typed[0]
        else:
            values, times = self.table.columns.pop(name), resampler.times
            values = values if self._in_order else values.take(resampler.rows)
        readings = read_column(self.table, name, values, labels, is_mode)
        if labels is None and not pa.types.is_floating(values.type) and _is_mostly_words(values, readings):
            self._suggest_mode(name, values)
            return None
        if self._long:
            readings = self.quality.mask_bad(self._long.values[0], readings, rows)
            readings = self._without_outliers(name, times, readings)[0]
            repeats = np.flatnonzero(np.diff(times) == 0)
            self._mark_duplicates(positions[repeats + 1], readings[repeats], readings[repeats + 1])
            return Signal(times, readings)
        logged, readings = readings, self.quality.mask_bad(name, readings, resampler.rows)
        readings, outliers = self._without_outliers(name, times, readings)
        self._mark_duplicates(self._repeats + 1, readings[self._repeats], readings[self._repeats + 1])
        if resampler.on_change and not np.isnan(readings).all():
            # An empty cell is a column that did not report, while a word is a bad reading.
            reported = cells.is_filled(values) if cells.is_text(values) else ~np.isnan(logged)
            reported = np.delete(np.arange(len(times)), np.append(np.flatnonzero(~reported), outliers))
            return Signal(times[reported], readings[reported])
        if len(self._repeats):
            # Of the rows at one time, the last that has a reading counts.
            shared = np.union1d(self._repeats, self._repeats + 1)
            known = np.isin(times, times[shared][~np.isnan(readings[shared])])
            kept = np.flatnonzero(~(known & np.isnan(readings)))
            kept = kept[np.append(np.diff(times[kept]) > 0, True)]
            return Signal(times[kept], readings[kept])
        return Signal(times, readings)

    def _without_outliers(
        self, name: str, times: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The readings with NaN for each outlier, and the outliers' positions."""
        kind: Kind = "action" if name in self.roles.actions or name in self.roles.modes else "sensor"
        kind = "reward" if name_suggests("plant reward", name) else kind
        lasting = _lasts(times, values, self.resampler) if self.resampler.on_change else None
        self.extremes[name] = extremes_of(values)
        positions = self.outliers.find(name, values, kind, lasting=lasting, extremes=self.extremes[name])
        if len(positions):
            values = values.copy()
            values[positions] = np.nan
            self.extremes[name] = extremes_of(values)
        return values, positions

    def _suggest_mode(self, name: str, values: pa.Array) -> None:
        if not cells.is_text(values) or pc.count_distinct(values).as_py() > MAX_LEVELS:
            return
        index, words = cells.factorise(values)
        if len(words) > 1 and np.mean(index >= 0) > 0.5:
            advice = f"To observe them, give --mode {name!r}."
            self.table.note(f"{name!r} holds words such as {words[0]!r} and {words[1]!r}. {advice}", limit=10)

    def _mark_duplicates(self, positions: np.ndarray, earlier: np.ndarray, later: np.ndarray) -> None:
        self._duplicates[positions] |= ~np.isnan(later - earlier)
        self._conflicts[positions] |= np.abs(later - earlier) > 0

    def check_duplicates(self) -> None:
        """Refuse a log in which many rows have the same timestamp but different readings."""
        rows, conflicts = self.resampler.rows, np.flatnonzero(self._conflicts)
        if len(conflicts) > max(3, (CONFLICT_SHARE_LONG if self._long else CONFLICT_SHARE) * len(rows)):
            long_form = "If each is one reading, give --role tag=COLUMN and --role value=COLUMN. "
            raise InputError(
                f"{len(conflicts):,} rows repeat a time with other readings, first at "
                f"{self.table.locate(rows[conflicts[0]])}. If they are of several units or runs, "
                f"give --role episode=COLUMN. {'' if self._long else long_form}"
                "If the times were rounded, export them in full."
            )
        if count := self._duplicates.sum():
            self.table.note(f"{count:,} rows repeat a time; the last reading of each counts.")


def _lasts(times: np.ndarray, values: np.ndarray, resampler: Resampler) -> np.ndarray:
    """Which readings that are stored on change stand for so long that they are a step, and no spike."""
    known = np.flatnonzero(~np.isnan(values))
    ages, lasts = np.diff(times[known], append=resampler.times[-1]), np.zeros(len(values), bool)
    if len(known):
        # A tag that is sampled evenly, however slowly, holds each reading as long as the next.
        usual = np.median(ages)
        is_even = np.mean(np.abs(ages - usual) <= JITTER * usual) >= 1 - IRREGULAR_SHARE
        lasts[known] = ages > MAX_BURST * max(resampler.period or 0, usual if is_even else 0)
    return lasts


def _is_mostly_words(values: pa.Array, readings: np.ndarray) -> bool:
    missing = np.isnan(readings)
    if not cells.is_text(values):
        return bool(missing.all() and values.null_count < len(values))
    counts = values.filter(missing).value_counts()[:1000].to_pylist()
    words = sum(c["counts"] for c in counts if (c["values"] or "").strip().lower() not in cells.NA_VALUES)
    return bool(words and missing.mean() > 0.5 and not str(counts[0]["values"]).startswith("#"))
