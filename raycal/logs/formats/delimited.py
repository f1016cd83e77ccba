"""CSV and other delimited text, read in blocks: by pyarrow if a block is regular, else line by line."""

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
from raycal.logs.formats.raw_table import COMMENT, Chunk, check_size, too_many_to_skip
from raycal.logs.formats.sniffer import TextLayout, is_value, sniff_layout, split_lines
from raycal.logs.formats.sources import LogFile
from raycal.logs.names import needs_precision, without_unit
from raycal.logs.options import LogOptions

BLOCK = 1 << 24  # characters
HEAD_LINES = 1000
ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]
SAMPLE_BYTES = 1 << 14
FOOTER_LINES = 20
_TOTALS = r"(?i:(grand )?totals?|sum|summe|average|avg|mean|min(imum)?|max(imum)?):?$"
_CONTROL_CHARS = re.compile(r"[\x00-\x08\x0e-\x19\x1b-\x1f]")


def open_text(file: LogFile, options: LogOptions) -> IO[str]:
    encoding = options.encoding or _detect_encoding(file)
    try:
        return io.TextIOWrapper(file.open(), encoding, errors="replace")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Give a name such as cp1251 or shift_jis.") from None


def _detect_encoding(file: LogFile) -> str:
    # A log can be gigabytes, and only a stretch that is not ASCII tells encodings apart.
    with file.open() as stream:
        samples = iter(lambda: stream.read(SAMPLE_BYTES) + stream.readline(BLOCK), b"")
        sample = next((stretch for stretch in samples if not stretch.isascii()), b"")
    # Whole lines and an even length, so that the sample does not end within a character.
    sample = sample[: len(sample) // 2 * 2] if sample.endswith(b"\n") else sample
    best = charset_normalizer.from_bytes(sample, cp_isolation=ENCODINGS, threshold=100).best()
    return best.encoding if best else "utf_8"


def read_delimited(file: LogFile, options: LogOptions) -> Iterator[Chunk]:
    with open_text(file, options) as stream:
        yield from read_text(stream, str(file), options, 0 if file.compressed else file.path.stat().st_size)


def read_text(stream: IO[str], file: str, options: LogOptions, size: int = 0) -> Iterator[Chunk]:
    block = _next_block(stream).removeprefix("\ufeff")
    if not block.strip():
        return
    head = block.split("\n", HEAD_LINES)[:HEAD_LINES]
    if sum(bool(_CONTROL_CHARS.search(line)) for line in head) > len(head) / 2:
        raise InputError(f"{file} is not text. Give it the suffix of its format, or name its --encoding.")
    layout = sniff_layout(head, file)
    check_size(size * len(head) / sum(len(line) + 1 for line in head) * len(layout.names))
    parser = _Parser(layout, options, file)
    line, block = layout.preamble + 1, block.split("\n", layout.preamble)[-1]
    while block:
        count = block.count("\n") + (not block.endswith("\n"))
        yield parser.parse_with_arrow(block, line, count) or parser.parse_by_line(block, line)
        line, block = line + count, _next_block(stream)


def _next_block(stream: IO[str]) -> str:
    """The next block of whole lines, extended if it would end within a quoted cell."""
    parts = [stream.read(BLOCK), stream.readline(BLOCK)]
    quotes = sum(part.count('"') for part in parts if '"' in part)
    while quotes % 2 and len(parts) < 100:
        parts.append(stream.readline(BLOCK))
        quotes += parts[-1].count('"')
    return "".join(parts)


class _Parser:
    def __init__(self, layout: TextLayout, options: LogOptions, file: str) -> None:
        self.layout, self.file = layout, file
        self.headers = [_normalise_row(row) for row in layout.headers]
        self.ragged = False  # whether the file leaves out the empty cells at the end of a row
        dropped = {name.casefold() for name in options.drop}
        kept = (dropped.isdisjoint([n.casefold(), without_unit(n).casefold()]) for n in layout.names)
        self.last_kept = max((position for position, is_kept in enumerate(kept) if is_kept), default=-1)
        self.mark = cells.DECIMAL_MARKS.get(options.decimal or "") or layout.mark
        self.width = len(layout.sample[0]) if layout.sample else len(layout.names)
        # Where rows begin with a word anyway, `Total` is one more such word.
        labelled = sum(row[0][:1].isalpha() and ":" not in row[0] for row in layout.sample)
        self.labelled = 2 * labelled > len(layout.sample)
        self.numeric: set[int] = set()
        self.na_words = {"", "Bad", "NaN", "NA"}  # that stand for no reading in a numeric column
        for position, (name, column) in enumerate(zip(layout.names, zip(*layout.sample), strict=False)):  # noqa: B905
            words = {cell for cell in column if not cells.is_number(cell)}
            # Words that may be a mode's labels keep a column as text until all of it is seen.
            is_numeric = len(words) < len(set(column)) and all(map(_is_na_word, words))
            # So do many empty cells, which mean "unchanged" and must not be confused with a bad reading.
            if is_numeric and 3 * column.count("") < len(column) and not needs_precision(name, options):
                self.numeric.add(position)
                self.na_words |= words

    def parse_with_arrow(self, block: str, line: int, count: int) -> Chunk | None:
        """The fast path. None unless each line is one row and each numeric column holds numbers."""
        layout = self.layout
        if layout.delimiter == " " or self.width < len(layout.names):
            return None
        types = {str(i): pa.float32() if i in self.numeric else pa.string() for i in range(self.width)}
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block.encode()),
                pyarrow.csv.ReadOptions(column_names=list(types), block_size=1 << 22),
                pyarrow.csv.ParseOptions(delimiter=layout.delimiter),
                pyarrow.csv.ConvertOptions(
                    column_types=types, null_values=list(self.na_words), decimal_point=self.mark or "."
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in table.columns]
        surplus = {cell for column in columns[len(layout.names) :] for cell in column.unique().to_pylist()}
        if len(table) != count or any(map(str.strip, surplus)) or self._has_irregular_rows(columns):
            return None
        return Chunk(dict(zip(layout.names, columns, strict=False)), np.arange(count) + line, mark=self.mark)

    def _has_irregular_rows(self, columns: list[pa.Array]) -> bool:
        """Whether a row may be empty, a comment or a repeated header, or a cell padded before its quote."""
        first = columns[0]
        if not cells.is_text(first):
            return bool(first.null_count)
        headers = "".join(f"|{re.escape(row[0])}\\s*$" for row in self.layout.headers if row[0])
        irregular = [pc.match_substring_regex(first, rf"^\x{{feff}}?\s*($|#|//|{_TOTALS}{headers})")]
        irregular += [pc.starts_with(column[:50], ' "') for column in columns if cells.is_text(column)]
        return any(found.true_count for found in irregular)

    def parse_by_line(self, block: str, line: int) -> Chunk:
        """The slow path, which skips and reports comments, footers and corrupt lines."""
        layout, width = self.layout, len(self.layout.names)
        rows, lines, skipped = [], [], []
        single_cell: set[int] = set()
        # Joined files leave byte-order marks, and old ones end in Ctrl-Z.
        texts = block.replace("\ufeff", "").strip("\x1a").split("\n")
        found = [(line + offset, row) for offset, row in split_lines(texts, layout.delimiter)]
        self.ragged = self.ragged or self._is_ragged([row for _, row in found])
        unfinished = line + len(texts) - 1  # the line that a logger may still be writing
        for number, row in found:
            if row in layout.headers or (not is_value(row[0]) and self._is_header(row, number)):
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
                single_cell.update([number] if len(row) == 1 else [])
                skipped.append((number, f"{len(row)} cells where the header has {width}"))
            elif len(row) < self.width and not row[-1]:
                skipped.append((number, "fewer cells than the other lines"))
            elif _CONTROL_CHARS.search("".join(cell.rstrip("\0") for cell in row)):
                skipped.append((number, "bytes that are not text"))
            else:
                rows.append(row)
                lines.append(number)
        footer = single_cell.intersection(range(lines[-1] + 1, lines[-1] + FOOTER_LINES + 1) if lines else ())
        skipped = [(number, COMMENT if number in footer else why) for number, why in skipped]
        columns = {}
        for position, (name, column) in enumerate(zip(layout.names, zip(*rows), strict=False)):  # noqa: B905
            columns[name] = text = pa.array(column, pa.string())
            if position in self.numeric:
                numbers = cells.to_numbers(text, name, self.mark)
                columns[name] = pa.array(numbers).cast(pa.float32(), safe=False)
                if len(self.na_words) < 100:
                    words = text.filter(np.isnan(numbers)).unique()[:20].to_pylist()
                    self.na_words.update(filter(_is_na_word, words))
        note = "Many rows have fewer cells than the header. Their last cells count as empty."
        return Chunk(columns, np.array(lines), skipped, self.mark, note if self.ragged else None)

    def _is_header(self, row: list[str], line: int) -> bool:
        """Whether a row repeats the header or the units, as in joined files."""
        headers, names = self.headers, _normalise_row(row)
        if names in headers:
            return True
        if headers and len(names) > 1 and names[0] == headers[0][0] != "" and not any(map(is_value, row)):
            raise InputError(
                f"{self.file} has a header with other columns on line {line}. Split the file there, "
                "and give both parts: files are joined by column name."
            )
        return False

    def _is_short(self, row: list[str]) -> bool:
        is_comment = row[0].startswith(("#", "//")) or (len(row) == 1 and not is_value(row[0]))
        return len(row) < len(self.layout.names) and not is_comment

    def _is_ragged(self, rows: list[list[str]]) -> bool:
        """Whether the file omits trailing empty cells. A few short rows count as corrupt instead."""
        # Between blanks, an empty cell leaves no trace wherever it is.
        if self.layout.delimiter == " " or not too_many_to_skip(sum(map(self._is_short, rows)), len(rows)):
            return False
        widest = max(len(row) for row in rows if any(map(is_value, row)) or row is rows[0])
        if widest <= self.last_kept:
            name = self.layout.names[self.last_kept]
            raise InputError(
                f"In {self.file}, the header has {len(self.layout.names)} names, and no row has more than "
                f"{widest} cells. If the column {name!r} is empty, give --drop {name!r}. "
                "If a name holds the separator, put it in quotes."
            )
        return True


def _normalise_row(row: list[str]) -> list[str]:
    """A row without its case and its trailing empty cells."""
    return "\n".join(row).casefold().rstrip("\n").split("\n")


def _is_na_word(word: str) -> bool:
    """Whether a word in a numeric column can only mean a missing value."""
    return word.lower() in cells.NA_VALUES or word.startswith("#")
