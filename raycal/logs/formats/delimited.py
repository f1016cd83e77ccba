"""CSV and its relatives, in blocks: pyarrow parses a clean block, and any other goes line by line."""

import io
import re
from collections.abc import Iterator
from typing import IO

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raycal.errors import InputError
from raycal.logs.formats import cells
from raycal.logs.formats.raw_table import COMMENT, Piece, check_size, is_many
from raycal.logs.formats.sniffer import Layout, find_layout, is_value, split_lines
from raycal.logs.formats.sources import File
from raycal.logs.names import is_exact, without_unit
from raycal.logs.options import LogOptions

BLOCK = 1 << 24  # characters
HEAD_LINES = 1000
ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]
SAMPLE = 1 << 14  # bytes
FOOTER_LINES = 20
_TOTALS = r"(?i:(grand )?totals?|sum|summe|average|avg|mean|min(imum)?|max(imum)?):?$"
_GARBAGE = re.compile(r"[\x00-\x08\x0e-\x19\x1b-\x1f]")


def open_text(file: File, options: LogOptions) -> IO[str]:
    encoding = options.encoding or _encoding(file)
    try:
        return io.TextIOWrapper(file.open(), encoding, errors="replace")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Give a name such as cp1251 or shift_jis.") from None


def _encoding(file: File) -> str:
    # A log can be gigabytes, and only a stretch that is not ASCII tells encodings apart.
    with file.open() as stream:
        stretches = iter(lambda: stream.read(SAMPLE) + stream.readline(BLOCK), b"")
        sample = next((stretch for stretch in stretches if not stretch.isascii()), b"")
    # Whole lines and an even length, so that the sample does not end within a character.
    sample = sample[: len(sample) // 2 * 2] if sample.endswith(b"\n") else sample
    best = charset_normalizer.from_bytes(sample, cp_isolation=ENCODINGS, threshold=100).best()
    return best.encoding if best else "utf_8"


def read_delimited(file: File, options: LogOptions) -> Iterator[Piece]:
    with open_text(file, options) as stream:
        yield from read_text(stream, str(file), options, 0 if file.packed else file.path.stat().st_size)


def read_text(stream: IO[str], file: str, options: LogOptions, size: int = 0) -> Iterator[Piece]:
    block = _next_block(stream).removeprefix("\ufeff")
    if not block.strip():
        return
    head = block.split("\n", HEAD_LINES)[:HEAD_LINES]
    if sum(bool(_GARBAGE.search(line)) for line in head) > len(head) / 2:
        raise InputError(f"{file} is not text. Give it the suffix of its format, or name its --encoding.")
    layout = find_layout(head, file)
    check_size(size * len(head) / sum(len(line) + 1 for line in head) * len(layout.names))
    parser = _Parser(layout, options, file)
    line, block = layout.preamble + 1, block.split("\n", layout.preamble)[-1]
    while block:
        count = block.count("\n") + (not block.endswith("\n"))
        yield parser.clean(block, line, count) or parser.line_by_line(block, line)
        line, block = line + count, _next_block(stream)


def _next_block(stream: IO[str]) -> str:
    """Whole lines, and if it can be helped, whole quoted cells."""
    parts = [stream.read(BLOCK), stream.readline(BLOCK)]
    quotes = sum(part.count('"') for part in parts if '"' in part)
    while quotes % 2 and len(parts) < 100:
        parts.append(stream.readline(BLOCK))
        quotes += parts[-1].count('"')
    return "".join(parts)


class _Parser:
    def __init__(self, layout: Layout, options: LogOptions, file: str) -> None:
        self.layout, self.file = layout, file
        self.headings = [_words(row) for row in layout.headings]
        self.ragged = False  # whether the file leaves out the empty cells at the end of a row
        dropped = {name.casefold() for name in options.drop}
        kept = (dropped.isdisjoint([n.casefold(), without_unit(n).casefold()]) for n in layout.names)
        self.last_kept = max((position for position, is_kept in enumerate(kept) if is_kept), default=-1)
        self.mark = cells.MARKS.get(options.decimal or "") or layout.mark
        self.width = len(layout.sample[0]) if layout.sample else len(layout.names)
        # Where rows begin with a word anyway, `Total` is one more such word.
        labelled = sum(row[0][:1].isalpha() and ":" not in row[0] for row in layout.sample)
        self.labelled = 2 * labelled > len(layout.sample)
        self.numeric: set[int] = set()
        self.words = {"", "Bad", "NaN", "NA"}  # that stand for no reading in a numeric column
        for position, (name, column) in enumerate(zip(layout.names, zip(*layout.sample), strict=False)):  # noqa: B905
            words = {cell for cell in column if not cells.is_number(cell)}
            # Words that may be a mode's labels keep a column as text until all of it is seen.
            plain = len(words) < len(set(column)) and all(map(_is_fault, words))
            # So do many empty cells, which mean "unchanged" and must not be confused with a bad reading.
            if plain and 3 * column.count("") < len(column) and not is_exact(name, options):
                self.numeric.add(position)
                self.words |= words

    def clean(self, block: str, line: int, count: int) -> Piece | None:
        """The block's rows, if each line is one and each numeric column holds what it should."""
        layout = self.layout
        if layout.separator == " " or self.width < len(layout.names):
            return None
        kinds = {str(i): pa.float32() if i in self.numeric else pa.string() for i in range(self.width)}
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block.encode()),
                pyarrow.csv.ReadOptions(column_names=list(kinds), block_size=1 << 22),
                pyarrow.csv.ParseOptions(delimiter=layout.separator),
                pyarrow.csv.ConvertOptions(
                    column_types=kinds, null_values=list(self.words), decimal_point=self.mark or "."
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in table.columns]
        surplus = {cell for column in columns[len(layout.names) :] for cell in column.unique().to_pylist()}
        if len(table) != count or any(map(str.strip, surplus)) or self._has_odd_rows(columns):
            return None
        return Piece(dict(zip(layout.names, columns, strict=False)), np.arange(count) + line, mark=self.mark)

    def _has_odd_rows(self, columns: list[pa.Array]) -> bool:
        """Whether a row may be empty, a comment or a repeated header, or a cell padded before its quote."""
        first = columns[0]
        if not cells.is_text(first):
            return bool(first.null_count)
        headings = "".join(f"|{re.escape(row[0])}\\s*$" for row in self.layout.headings if row[0])
        odd = [pc.match_substring_regex(first, rf"^\x{{feff}}?\s*($|#|//|{_TOTALS}{headings})")]
        odd += [pc.starts_with(column[:50], ' "') for column in columns if cells.is_text(column)]
        return any(found.true_count for found in odd)

    def line_by_line(self, block: str, line: int) -> Piece:
        layout, width = self.layout, len(self.layout.names)
        rows, lines, skipped = [], [], []
        lone: set[int] = set()
        # Joined files leave byte-order marks, and old ones end in Ctrl-Z.
        texts = block.replace("\ufeff", "").strip("\x1a").split("\n")
        found = [(line + offset, row) for offset, row in split_lines(texts, layout.separator)]
        self.ragged = self.ragged or self._is_ragged([row for _, row in found])
        unfinished = line + len(texts) - 1  # the line that a logger may still be writing
        for number, row in found:
            if row in layout.headings or (not is_value(row[0]) and self._is_heading(row, number)):
                continue
            if self.ragged and self._is_short(row) and number != unfinished:
                row.extend([""] * (max(width, self.width) - len(row)))
            if (
                next(filter(None, row)).startswith(("# ", "//"))
                or (row[0][:1] == "#" and len(row) < width)
                or (re.match(_TOTALS, row[0]) and not self.labelled)
            ):
                skipped.append((number, COMMENT))
            elif len(row) < width or any(row[width:]):
                lone.update([number] if len(row) == 1 else [])
                skipped.append((number, f"{len(row)} cells where the header has {width}"))
            elif len(row) < self.width and not row[-1]:
                skipped.append((number, "fewer cells than the other lines"))
            elif _GARBAGE.search("".join(cell.rstrip("\0") for cell in row)):
                skipped.append((number, "bytes that are not text"))
            else:
                rows.append(row)
                lines.append(number)
        footer = {number for number in lone if lines and lines[-1] < number <= lines[-1] + FOOTER_LINES}
        skipped = [(number, COMMENT if number in footer else why) for number, why in skipped]
        columns = {}
        for position, (name, column) in enumerate(zip(layout.names, zip(*rows), strict=False)):  # noqa: B905
            columns[name] = text = pa.array(column, pa.string())
            if position in self.numeric:
                numbers = cells.to_numbers(text, name, self.mark)
                columns[name] = pa.array(numbers).cast(pa.float32(), safe=False)
                if len(self.words) < 100:
                    self.words.update(
                        filter(_is_fault, text.filter(np.isnan(numbers)).unique()[:20].to_pylist())
                    )
        note = "Many rows have fewer cells than the header. Their last cells count as empty."
        return Piece(columns, np.array(lines), skipped, self.mark, note if self.ragged else None)

    def _is_heading(self, row: list[str], line: int) -> bool:
        """Whether a row repeats the header or the units, as in joined files."""
        headings, names = self.headings, _words(row)
        if names in headings:
            return True
        if headings and len(names) > 1 and names[0] == headings[0][0] != "" and not any(map(is_value, row)):
            raise InputError(
                f"{self.file} has a header with other columns on line {line}. Split the file there, "
                "and give both parts: files are joined by column name."
            )
        return False

    def _is_short(self, row: list[str]) -> bool:
        is_remark = row[0].startswith(("#", "//")) or (len(row) == 1 and not is_value(row[0]))
        return len(row) < len(self.layout.names) and not is_remark

    def _is_ragged(self, rows: list[list[str]]) -> bool:
        """Whether short rows are a habit of the file. A few are lines that were cut off."""
        # Between blanks, an empty cell leaves no trace wherever it is.
        if self.layout.separator == " " or not is_many(sum(map(self._is_short, rows)), len(rows)):
            return False
        reached = max(len(row) for row in rows if any(map(is_value, row)) or row is rows[0])
        if reached <= self.last_kept:
            name = self.layout.names[self.last_kept]
            raise InputError(
                f"In {self.file}, the header has {len(self.layout.names)} names, and no row has more than "
                f"{reached} cells. If the column {name!r} is empty, give --drop {name!r}. "
                "If a name holds the separator, put it in quotes."
            )
        return True


def _words(row: list[str]) -> list[str]:
    """A row without its case and its trailing empty cells."""
    return "\n".join(row).casefold().rstrip("\n").split("\n")


def _is_fault(word: str) -> bool:
    """Whether a word among numbers can only mean that there is no reading."""
    return word.lower() in cells.NO_READING or word.startswith("#")
