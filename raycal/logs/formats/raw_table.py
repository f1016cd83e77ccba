"""The table that the readers of all formats fill."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycal.errors import InputError
from raycal.logs.formats import cells
from raycal.logs.names import is_unnamed, needs_precision, unique_names
from raycal.logs.options import LogOptions

MAX_VALUES = 1_000_000_000
OVERRANGE = 1e37  # instruments write about the largest float32 for no reading
MAX_LISTED_LINES = 100  # skipped lines that are reported one by one
CORRUPT_LINES, CORRUPT_SHARE = 3, 0.02  # more than both is an error
COMMENT = "a comment"  # or a footer: reported, but not corrupt


@dataclass
class Chunk:
    """Some rows of one file, as a format's reader yields them."""

    columns: dict[str, pa.Array]
    lines: np.ndarray | None = None  # each row's line; without it, rows are counted
    skipped: list[tuple[int, str]] = field(default_factory=list)  # line and reason
    mark: str | None = None  # the file's decimal mark
    note: str | None = None
    sheet: str | None = None
    choices: range | None = None  # the discrete action space, where the file declares one


def too_many_to_skip(odd_lines: int, rows: int) -> bool:
    return odd_lines > max(CORRUPT_LINES, CORRUPT_SHARE * rows)


def check_size(values: float) -> None:
    if values > MAX_VALUES:
        raise InputError(
            f"The log holds about {values:,.0f} values, and the limit is {MAX_VALUES:,} (rows x columns). "
            "Subsample it first, say to every 10th row, or give fewer files or columns."
        )


class RawTable:
    """The columns of all files of a log, joined by name, with the file and line of each row.

    Later stages record here what the user is told: roles, dropped columns, skipped lines and notes.
    """

    def __init__(self, files: Iterable[tuple[str, Iterator[Chunk]]], options: LogOptions) -> None:
        self.options = options
        self.files: list[str] = []
        self.sources: list[tuple[str, str | None]] = []  # file and sheet; `source_of` has each row's index
        self.notes: list[str] = []
        self.roles: dict[str, str] = {}  # the columns of times, flags and the like, each with its role
        self.dropped: dict[str, str] = {}  # the columns that are left out, each with the reason
        self.choices: range | None = None
        self.training_ranges: dict[str, tuple[float, float]] = {}  # by column, if this is a later log
        self.skipped: list[dict[str, Any]] = []
        self.skipped_count = self.rows = self._corrupt = 0
        self.mark = cells.DECIMAL_MARKS.get(options.decimal or "")
        sentinels = cells.to_numbers(pa.array(options.missing, pa.string()), "--missing", self.mark or ".")
        self._sentinels = sentinels[np.abs(sentinels) < 3.41e38].astype(np.float32)
        self._source_starts: list[int] = []
        self._first_spelling: dict[str, str] = {}
        segments: dict[str, list[tuple[int, pa.Array]]] = {}
        lines = []
        for file, chunks in files:
            self.files.append(file)
            for chunk in chunks:
                if (chunk.columns or chunk.skipped) and self.sources[-1:] != [(file, chunk.sheet)]:
                    self.sources.append((file, chunk.sheet))
                    self._source_starts.append(self.rows)
                lines.append(self._add(chunk, segments))
                check_size(self.rows * len(segments))
        self._check_corrupt()
        if not self.rows:
            why = "".join(f" Line {line['line']}: {line['reason']}." for line in self.skipped[:1])
            raise InputError(f"{self.name} holds no rows of data.{why}")
        self._lines = np.concatenate(lines)
        counts = np.diff([*self._source_starts, self.rows])
        self.source_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self.columns: dict[str, pa.Array] = {}
        for name in list(segments):
            for label, values in self._join(name, segments.pop(name)).items():
                if label in self.columns:  # a vector that some files hold in one cell, and others spread out
                    own, other = self.numbers(label), cells.to_numbers(values, label, self.mark)
                    values = pa.array(np.where(np.isnan(own), other, own))
                self.columns[label] = values
        pa.default_memory_pool().release_unused()

    @property
    def name(self) -> str:
        return self.files[0] + (f" with {len(self.files) - 1} more files" if len(self.files) > 1 else "")

    def note(self, text: str | None, limit: float = np.inf) -> None:
        """Tell the user of an assumption, unless there are already `limit` notes."""
        if text and len(self.notes) < limit:
            self.notes.append(text)

    def locate(self, row: int) -> str:
        return f"{self._describe(self.source_of[row])}, line {self._lines[row]}"

    def _describe(self, index: int) -> str:
        file, sheet = self.sources[index]
        return file if sheet is None else f"{file}, sheet {sheet!r}"

    def numbers(self, name: str) -> np.ndarray:
        """A column in its full precision, with NaN where it holds no number."""
        return cells.to_numbers(self.columns[name], name, self.mark)

    def readings(self, name: str, values: pa.Array | None = None) -> np.ndarray:
        """A column, or some of its values, as float32 with NaN for each missing reading."""
        values = self.columns[name] if values is None else values
        with np.errstate(over="ignore"):
            readings = cells.to_numbers(values, name, self.mark).astype(np.float32, copy=False)
        largest = max(np.fmax.reduce(readings, initial=0), -np.fmin.reduce(readings, initial=0))
        if largest < OVERRANGE and not len(self._sentinels):
            return readings
        missing = (np.abs(readings) >= OVERRANGE) | np.isin(readings, self._sentinels)
        return np.where(missing, np.float32("nan"), readings) if missing.any() else readings

    def stack(self, groups: list[list[str]]) -> None:
        """Unpivot groups of (time, value, perhaps quality) columns into the long form."""
        parts, origins = [], []
        for time, name, *quality in groups:
            rows = np.flatnonzero(cells.is_filled(self.columns[time]))
            tags = pa.repeat(time if is_unnamed(name) else name, len(rows))
            columns = [self.columns[column].take(rows) for column in (time, name, *quality)]
            parts.append([tags, *(column.cast(pa.string()) for column in columns)])
            origins.append(rows)
        stacked = map(pa.concat_arrays, zip(*parts, strict=True))
        self.columns = dict(zip(("tag", "time", "value", "quality"), stacked, strict=False))
        rows = np.concatenate(origins)
        self._lines, self.source_of, self.rows = self._lines[rows], self.source_of[rows], len(rows)

    def is_sparse(self) -> bool:
        """Whether many cells are empty, as when each column is stored on change."""
        rows = np.linspace(0, len(self._lines) - 1, 1000).astype(int)
        samples = (self.readings(name, values.take(rows)) for name, values in self.columns.items())
        shares = [share for sample in samples if (share := np.isnan(sample).mean()) < 1]
        return bool(shares) and float(np.mean(shares)) > 1 / 3

    def skip_rows(self, rows: np.ndarray, reason: str) -> None:
        """Report rows that turned out to be corrupt."""
        for row in rows[:MAX_LISTED_LINES]:
            self._skip(int(self.source_of[row]), int(self._lines[row]), reason)
        self.skipped_count += len(rows[MAX_LISTED_LINES:])
        self._corrupt += len(rows[MAX_LISTED_LINES:])
        self._check_corrupt()
        self.rows -= len(rows)

    def _skip(self, source: int, line: int, reason: str) -> None:
        self.skipped_count += 1
        self._corrupt += reason != COMMENT
        if len(self.skipped) < MAX_LISTED_LINES:
            self.skipped.append({"file": self._describe(source), "line": line, "reason": reason})

    def _check_corrupt(self) -> None:
        if too_many_to_skip(self._corrupt, self.rows):
            first = next((line for line in self.skipped if line["reason"] != COMMENT), self.skipped[0])
            raise InputError(
                f"{self._corrupt:,} lines cannot be read, too many to skip. The first is {first['file']}, "
                f"line {first['line']}: {first['reason']}. Mend or remove them."
            )

    def _add(self, chunk: Chunk, segments: dict[str, list[tuple[int, pa.Array]]]) -> np.ndarray:
        for line, reason in chunk.skipped:
            self._skip(-1, line, reason)
        if chunk.note not in self.notes:
            self.note(chunk.note, limit=10)
        self.mark, self.choices = self.mark or chunk.mark, self.choices or chunk.choices
        begin, count = self.rows, len(next(iter(chunk.columns.values()), []))
        self.rows += count
        earlier, names = set(segments), []
        for name, values in zip(unique_names(chunk.columns), chunk.columns.values(), strict=True):
            # Files of one log may differ in the case of their names.
            known = self._first_spelling.setdefault(name.casefold(), name)
            name = name if known in chunk.columns else known
            names.append(name)
            if count:
                segments.setdefault(name, []).append((begin, downcast(name, values, self.options)))
        if count and earlier and begin == self._source_starts[-1] and earlier.isdisjoint(names):
            raise InputError(
                f"{self._describe(-1)} shares no column with {self._describe(0)}. Give the files of one log, "
                "as a folder or as a pattern such as 'plant/2024*.csv'."
            )
        counted = np.arange(count) + begin - max(self._source_starts[-1:], default=0) + 1
        return (counted if chunk.lines is None else chunk.lines).astype(np.int32)

    def _join(self, name: str, segments: list[tuple[int, pa.Array]]) -> dict[str, pa.Array]:
        """One column from its (first row, values) segments, with nulls for the files that lack it."""
        segments = [(begin, part) for begin, part in segments if part.null_count < len(part)] or segments[:1]
        types = {part.type for _, part in segments}
        if len(types) > 1:
            segments = [(begin, self._cast_to_common(name, part, types)) for begin, part in segments]
        parts, filled = [], 0
        for begin, part in [*segments, (self.rows, None)]:
            if begin > filled:
                parts.append(pa.nulls(begin - filled, segments[0][1].type))
            if part is not None:
                parts.append(part)
                filled = begin + len(part)
        if parts[0].type == pa.float32() and len(parts) > 1:
            return {name: pa.array(np.concatenate([part.to_numpy(zero_copy_only=False) for part in parts]))}
        return cells.flatten(name, parts[0] if len(parts) == 1 else pa.concat_arrays(parts))

    def _cast_to_common(self, name: str, part: pa.Array, types: set[pa.DataType]) -> pa.Array:
        if pa.float32() in types and not needs_precision(name, self.options):
            return pa.array(cells.to_numbers(part, name, self.mark), pa.float32())
        try:
            if all(pa.types.is_nested(kind) for kind in types):
                return part.cast(pa.list_(pa.float64()))
            return pc.cast(part, pa.string())
        except pa.ArrowException:
            raise InputError(f"The files of the log disagree on what the column {name!r} holds.") from None


def downcast(name: str, values: pa.Array, options: LogOptions) -> pa.Array:
    """A numeric column as float32, which halves the memory of a large log, unless it needs precision."""
    wide = pa.types.is_float64(values.type) or pa.types.is_integer(values.type)
    return values.cast(pa.float32(), safe=False) if wide and not needs_precision(name, options) else values
