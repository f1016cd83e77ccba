"""The rows of a log's files, as one table that knows where each row came from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raycal.errors import InputError
from raycal.logs.formats import cells
from raycal.logs.names import distinct, is_exact, is_unnamed
from raycal.logs.options import LogOptions

MOST_VALUES = 1_000_000_000
OVERRANGE = 1e37  # instruments write about the largest float32 for no reading
LISTED = 100  # skipped lines that are reported one by one
CORRUPT_LINES, CORRUPT_SHARE = 3, 0.02  # more than both is an error
COMMENT = "a comment"  # or a footer: reported, but not corrupt


@dataclass
class Piece:
    """Some rows of one file, as a format's reader yields them."""

    columns: dict[str, pa.Array]
    lines: np.ndarray | None = None  # each row's line; without it, rows are counted
    skipped: list[tuple[int, str]] = field(default_factory=list)  # line and reason
    mark: str | None = None  # the file's decimal mark
    note: str | None = None
    sheet: str | None = None


def is_many(odd_lines: int, rows: int) -> bool:
    return odd_lines > max(CORRUPT_LINES, CORRUPT_SHARE * rows)


def check_size(values: float) -> None:
    if values > MOST_VALUES:
        raise InputError(
            f"The log holds about {values:,.0f} values, and the limit is {MOST_VALUES:,} (rows x columns). "
            "Subsample it first, say to every 10th row, or give fewer files or columns."
        )


class Table:
    def __init__(self, files: Iterable[tuple[str, Iterator[Piece]]], options: LogOptions) -> None:
        self.options = options
        self.files: list[str] = []
        self.parts: list[tuple[str, str | None]] = []  # each file with its sheet; `file_of` counts these
        self.notes: list[str] = []
        self.roles: dict[str, str] = {}  # the columns of times, flags and the like, each with its role
        self.dropped: dict[str, str] = {}  # the columns that are left out, each with the reason
        self.skipped: list[dict[str, Any]] = []
        self.skipped_count = self.rows = self._corrupt = 0
        self.mark = cells.MARKS.get(options.decimal or "")
        sentinels = cells.to_numbers(pa.array(options.missing, pa.string()), "--missing", self.mark or ".")
        self._sentinels = sentinels[np.abs(sentinels) < 3.41e38].astype(np.float32)
        self._file_starts: list[int] = []
        self._spellings: dict[str, str] = {}
        chunks: dict[str, list[tuple[int, pa.Array]]] = {}
        lines = []
        for file, pieces in files:
            self.files.append(file)
            for piece in pieces:
                if (piece.columns or piece.skipped) and self.parts[-1:] != [(file, piece.sheet)]:
                    self.parts.append((file, piece.sheet))
                    self._file_starts.append(self.rows)
                lines.append(self._add(piece, chunks))
                check_size(self.rows * len(chunks))
        self._check_corrupt()
        if not self.rows:
            why = "".join(f" Line {line['line']}: {line['reason']}." for line in self.skipped[:1])
            raise InputError(f"{self.name} holds no rows of data.{why}")
        self._lines = np.concatenate(lines)
        counts = np.diff([*self._file_starts, self.rows])
        self.file_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self.columns: dict[str, pa.Array] = {}
        for name in list(chunks):
            for label, values in self._join(name, chunks.pop(name)).items():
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

    def place(self, row: int) -> str:
        return f"{self._part(self.file_of[row])}, line {self._lines[row]}"

    def _part(self, index: int) -> str:
        file, sheet = self.parts[index]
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
        absent = (np.abs(readings) >= OVERRANGE) | np.isin(readings, self._sentinels)
        return np.where(absent, np.float32("nan"), readings) if absent.any() else readings

    def stack(self, groups: list[list[str]]) -> None:
        """Turn sensors that each have their own time, value and perhaps quality into the long form."""
        parts, origins = [], []
        for time, name, *quality in groups:
            rows = np.flatnonzero(cells.is_filled(self.columns[time]))
            tags = pa.repeat(time if is_unnamed(name) else name, len(rows))
            parts.append(
                [tags, *(self.columns[n].take(rows).cast(pa.string()) for n in (time, name, *quality))]
            )
            origins.append(rows)
        stacked = map(pa.concat_arrays, zip(*parts, strict=True))
        self.columns = dict(zip(("tag", "time", "value", "quality"), stacked, strict=False))
        rows = np.concatenate(origins)
        self._lines, self.file_of, self.rows = self._lines[rows], self.file_of[rows], len(rows)

    def is_sparse(self) -> bool:
        """Whether most readings are absent, as where each column is stored only when it changes."""
        rows = np.linspace(0, len(self._lines) - 1, 1000).astype(int)
        samples = (self.readings(name, values.take(rows)) for name, values in self.columns.items())
        shares = [share for sample in samples if (share := np.isnan(sample).mean()) < 1]
        return bool(shares) and float(np.mean(shares)) > 1 / 3

    def skip_rows(self, rows: np.ndarray, reason: str) -> None:
        """Report rows that turned out to be corrupt."""
        for row in rows[:LISTED]:
            self._skip(self._part(int(self.file_of[row])), int(self._lines[row]), reason)
        self.skipped_count += len(rows[LISTED:])
        self._corrupt += len(rows[LISTED:])
        self._check_corrupt()
        self.rows -= len(rows)

    def _skip(self, file: str, line: int, reason: str) -> None:
        self.skipped_count += 1
        self._corrupt += reason != COMMENT
        if len(self.skipped) < LISTED:
            self.skipped.append({"file": file, "line": line, "reason": reason})

    def _check_corrupt(self) -> None:
        if is_many(self._corrupt, self.rows):
            first = next((line for line in self.skipped if line["reason"] != COMMENT), self.skipped[0])
            raise InputError(
                f"{self._corrupt:,} lines cannot be read, too many to skip. The first is {first['file']}, "
                f"line {first['line']}: {first['reason']}. Mend or remove them."
            )

    def _add(self, piece: Piece, chunks: dict[str, list[tuple[int, pa.Array]]]) -> np.ndarray:
        for line, reason in piece.skipped:
            self._skip(self._part(-1), line, reason)
        if piece.note not in self.notes:
            self.note(piece.note, limit=10)
        self.mark = self.mark or piece.mark
        begin, count = self.rows, len(next(iter(piece.columns.values()), []))
        self.rows += count
        earlier, names = set(chunks), []
        for name, values in zip(distinct(piece.columns), piece.columns.values(), strict=True):
            # Files of one log may differ in the case of their names.
            known = self._spellings.setdefault(name.casefold(), name)
            name = name if known in piece.columns else known
            names.append(name)
            if count:
                chunks.setdefault(name, []).append((begin, narrow(name, values, self.options)))
        if count and earlier and begin == self._file_starts[-1] and earlier.isdisjoint(names):
            raise InputError(
                f"{self._part(-1)} shares no column with {self._part(0)}. Give the files of one log, "
                "as a folder or as a pattern such as 'plant/2024*.csv'."
            )
        counted = np.arange(count) + begin - max(self._file_starts[-1:], default=0) + 1
        return (counted if piece.lines is None else piece.lines).astype(np.int32)

    def _join(self, name: str, chunks: list[tuple[int, pa.Array]]) -> dict[str, pa.Array]:
        """One column from its chunks, empty in the files that lack it."""
        chunks = [(begin, part) for begin, part in chunks if part.null_count < len(part)] or chunks[:1]
        kinds = {part.type for _, part in chunks}
        if len(kinds) > 1:
            chunks = [(begin, self._common(name, part, kinds)) for begin, part in chunks]
        parts, filled = [], 0
        for begin, part in [*chunks, (self.rows, None)]:
            if begin > filled:
                parts.append(pa.nulls(begin - filled, chunks[0][1].type))
            if part is not None:
                parts.append(part)
                filled = begin + len(part)
        if parts[0].type == pa.float32() and len(parts) > 1:
            return {name: pa.array(np.concatenate([part.to_numpy(zero_copy_only=False) for part in parts]))}
        return cells.spread(name, parts[0] if len(parts) == 1 else pa.concat_arrays(parts))

    def _common(self, name: str, part: pa.Array, kinds: set[pa.DataType]) -> pa.Array:
        if pa.float32() in kinds and not is_exact(name, self.options):
            return pa.array(cells.to_numbers(part, name, self.mark), pa.float32())
        try:
            if all(pa.types.is_nested(kind) for kind in kinds):
                return part.cast(pa.list_(pa.float64()))
            return pc.cast(part, pa.string())
        except pa.ArrowException:
            raise InputError(f"The files of the log disagree on what the column {name!r} holds.") from None


def narrow(name: str, values: pa.Array, options: LogOptions) -> pa.Array:
    """Readings as float32, which halves the memory of a large log."""
    wide = pa.types.is_float64(values.type) or pa.types.is_integer(values.type)
    return values.cast(pa.float32(), safe=False) if wide and not is_exact(name, options) else values
