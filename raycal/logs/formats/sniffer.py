"""Detecting the layout of a text file: its delimiter, header, first data row and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from raycal.errors import InputError
from raycal.logs.formats import cells
from raycal.logs.names import unique_names

DELIMITERS = "\t;|, "  # a space stands for any run of blanks
SAMPLE_ROWS = 20
_VALUE = re.compile(
    r"(\w{3,9},? )?\d{1,4}([-./: ])(\d\d?|[A-Za-z]{3,9})([-./:, T]|$)|\w{0,6}[\[({][\s\[]*[-+.]?\d"
)
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[°%/³].*|-|deg ?\w|[mk]?(s|m|g|l|v|a|w|wh|pa|bar|hz)|sec|min|h|c|k|ppm|rpm|psi"
)
_DATE = re.compile(r"\d{1,4}[-./]\d\d?[-./]\d{1,4}")


class NoTableError(InputError):
    """Text without rows of values, such as a list of tags, or the header of a day without readings."""


@dataclass(frozen=True)
class TextLayout:
    delimiter: str
    names: list[str]
    preamble: int  # lines before the first row of data
    headers: list[list[str]]  # the header and units rows, which joined files repeat
    sample: list[list[str]]  # some rows of data, as wide as the file writes them
    mark: str | None  # the decimal mark, if the sample shows it


def split_lines(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The line and cells of each row with content. Quoted cells may span lines; a stray quote does not."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    line = 0
    while line < len(lines):
        text, used = lines[line], 1
        if delimiter != " " and '"' not in text:
            row = text.split(delimiter)
        else:
            window = lines[line : line + 100] if text.count('"') % 2 else [text]
            reader = csv.reader((f"{text}\n" for text in window), delimiter=delimiter, skipinitialspace=True)
            try:
                row = next(reader)
                # A cell that spans lines ends with its quote, right before a delimiter or the line's end.
                last = window[reader.line_num - 1]
                closed = re.match(rf'([^"]|"")*"\s*({re.escape(delimiter)}|$)', last)
                used = reader.line_num if closed else 1
                row = row if used == reader.line_num else text.split(delimiter)
            except csv.Error:
                row = text.split(delimiter)
        if any(row := [cell.strip() for cell in row]):
            yield line, row
        line += used


def sniff_layout(lines: list[str], file: str) -> TextLayout:
    """The layout from a file's first lines. A delimiter that also yields a header is preferred."""
    tried = [delimiter for delimiter in DELIMITERS if any(delimiter in line for line in lines)]
    headerless = None
    for delimiter in [*tried, "\x1f"]:  # the last splits nothing, for a file of one column
        layout = _try_delimiter(lines, delimiter)
        if layout and layout.headers:
            return layout
        headerless = headerless or layout
    if not headerless:
        raise NoTableError(
            f"Found no table of numbers in {file}. It needs a header row, then rows of values."
        )
    return headerless


@lru_cache(maxsize=4096)
def is_value(cell: str) -> bool:
    """Whether a cell looks like data (a number, date, vector or boolean) and not like a name."""
    return cells.is_number(cell) or bool(_VALUE.match(cell)) or cell.lower() in ("true", "false")


def _trimmed_width(row: list[str]) -> int:
    """A row's width without its trailing empty cells."""
    return next((i + 1 for i in reversed(range(len(row))) if row[i]), 0)


def _try_delimiter(lines: list[str], delimiter: str) -> TextLayout | None:
    rows = list(islice(split_lines(lines, delimiter), 300))
    tail = [row for _, row in rows[-SAMPLE_ROWS:] if any(map(is_value, row))]
    if not tail:
        return None
    width = Counter(len(row) for row in reversed(tail)).most_common(1)[0][0]
    tail = [row for row in tail if len(row) == width]
    numeric = [i for i in range(width) if 2 * sum(is_value(row[i]) for row in tail) >= len(tail)]
    if not numeric or (width == 1) != (delimiter == "\x1f"):
        return None
    min_width = Counter(map(_trimmed_width, tail)).most_common(1)[0][0]
    # A date and a time that blanks split apart stand under one name.
    split_date = delimiter == " " and width > 1 and bool(_DATE.fullmatch(tail[0][0])) and ":" in tail[0][1]

    def is_data(row: list[str]) -> bool:
        if len(row) <= numeric[-1] or not is_value(row[numeric[0]] or "0"):
            return False
        # pandas names unnamed columns 0, 1, 2 and so on.
        is_header = row is rows[0][1] and [*filter(None, row)] == [*map(str, range(len(row) - (not row[0])))]
        return not is_header and 2 * sum(is_value(row[i]) for i in numeric) > len(numeric)

    data = [position for position, (_, row) in enumerate(rows) if is_data(row)]
    if not data:
        return None
    wide = [p for p, (_, row) in enumerate(rows) if len(row) >= min_width - split_date and not is_data(row)]
    named = [p for p in wide if p < data[-1] and not is_value(rows[p][1][0]) and _count_names(rows[p][1])]
    wide = named or [p for p in wide if p == 0]
    # Text within the data is no header, but a title may look like data.
    first = next(p for p in data if not wide or p > wide[0])
    titled = all(len(rows[p][1]) != width or p + 1 not in data for p in data if p < first)
    if not wide or not titled:
        if any(len(row) > 1 or re.search("[\t;|,]", row[0]) for _, row in rows[: data[0]]) or width == 1:
            return None
        names, headers, begin = [""] * min_width, [], rows[data[0]][0]
    else:
        header = _best_header(rows, [p for p in wide if p < first], first, width)
        first = next((p for p in range(header + 1, first) if _has_values(rows[p][1], numeric)), first)
        headers, begin = [row for _, row in rows[header:first]], rows[first][0]
        names = [re.sub(r"^#\s*", "", rows[header][1][0]), *rows[header][1][1:]]
        if delimiter == " " and len(names) != width:
            names = names[1:] if not names[0] else ["date", "time", *names[1:]] if split_date else names
        if delimiter == " " and len(names) != width:
            return None
        names = names[: max(_trimmed_width(names), min_width)]
    sample = [row for line, row in rows if line >= begin and len(row) == width]
    sample = sample[:: max(1, len(sample) // SAMPLE_ROWS)]
    mark = cells.decimal_mark({cell for row in sample for cell in row})
    if mark is None and delimiter == ";" and any(re.fullmatch(r"-?\d+,\d+", c) for r in sample for c in r):
        mark = ","
    return TextLayout(delimiter, unique_names(names), begin, headers, sample, mark)


def _has_values(row: list[str], numeric: list[int]) -> bool:
    return len(row) > numeric[0] and is_value(row[numeric[0]])


def _count_names(row: list[str]) -> int:
    return len({cell for cell in row if cell and not is_value(cell)})


def _best_header(rows: list[tuple[int, list[str]]], candidates: list[int], first: int, width: int) -> int:
    """Of the rows above the data, the one that looks most like names and least like a title or units."""
    most = max(_count_names(rows[position][1]) for position in candidates)

    def score(position: int) -> tuple[int, ...]:
        line, row = rows[position]
        units = 2 * sum(bool(_UNIT.fullmatch(cell.lower())) for cell in row) >= sum(map(bool, row))
        comment = row[0].startswith(("#", "//")) and position + 1 < first
        adjoins = rows[first][0] - line == first - position
        # In a narrow table, `Site,North` above the header is as wide as the header.
        nearest = position if width <= 2 else -position
        return 2 * _count_names(row) > most, not comment, not units, adjoins, _count_names(row), nearest

    return max(candidates, key=score)
