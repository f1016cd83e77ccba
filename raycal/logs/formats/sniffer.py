"""Finding the table in a text file: its separator, header, first row and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from raycal.errors import InputError
from raycal.logs.formats import cells
from raycal.logs.names import distinct

SEPARATORS = "\t;|, "  # a space stands for any run of blanks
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
class Layout:
    separator: str
    names: list[str]
    preamble: int  # lines before the first row of data
    headings: list[list[str]]  # the header and units rows, which joined files repeat
    sample: list[list[str]]  # some rows of data, as wide as the file writes them
    mark: str | None


def split_lines(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line and its cells. A quoted cell may span lines; a stray quote spoils only one."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    line = 0
    while line < len(lines):
        text, used = lines[line], 1
        if separator != " " and '"' not in text:
            row = text.split(separator)
        else:
            ahead = lines[line : line + 100] if text.count('"') % 2 else [text]
            reader = csv.reader((f"{text}\n" for text in ahead), delimiter=separator, skipinitialspace=True)
            try:
                row = next(reader)
                # A cell that spans lines ends with its quote, right before a separator or the line's end.
                last = ahead[reader.line_num - 1]
                closed = re.match(rf'([^"]|"")*"\s*({re.escape(separator)}|$)', last)
                used = reader.line_num if closed else 1
                row = row if used == reader.line_num else text.split(separator)
            except csv.Error:
                row = text.split(separator)
        if any(row := [cell.strip() for cell in row]):
            yield line, row
        line += used


def find_layout(lines: list[str], file: str) -> Layout:
    """The layout from a file's first lines. A separator that also splits a header beats one that does not."""
    tried = [separator for separator in SEPARATORS if any(separator in line for line in lines)]
    headerless = None
    for separator in [*tried, "\x1f"]:  # the last splits nothing, for a file of one column
        layout = _try(lines, separator)
        if layout and layout.headings:
            return layout
        headerless = headerless or layout
    if not headerless:
        raise NoTableError(
            f"Found no table of numbers in {file}. It needs a header row, then rows of values."
        )
    return headerless


@lru_cache(maxsize=4096)
def is_value(cell: str) -> bool:
    return cells.is_number(cell) or bool(_VALUE.match(cell)) or cell.lower() in ("true", "false")


def _filled(row: list[str]) -> int:
    """A row's width without its trailing empty cells."""
    return next((i + 1 for i in reversed(range(len(row))) if row[i]), 0)


def _try(lines: list[str], separator: str) -> Layout | None:
    rows = list(islice(split_lines(lines, separator), 300))
    tail = [row for _, row in rows[-SAMPLE_ROWS:] if any(map(is_value, row))]
    if not tail:
        return None
    width = Counter(len(row) for row in reversed(tail)).most_common(1)[0][0]
    tail = [row for row in tail if len(row) == width]
    valued = [i for i in range(width) if 2 * sum(is_value(row[i]) for row in tail) >= len(tail)]
    if not valued or (width == 1) != (separator == "\x1f"):
        return None
    needed = Counter(map(_filled, tail)).most_common(1)[0][0]
    # A date and a time that blanks split apart stand under one name.
    joined = separator == " " and width > 1 and bool(_DATE.fullmatch(tail[0][0])) and ":" in tail[0][1]

    def is_data(row: list[str]) -> bool:
        if len(row) <= valued[-1] or not is_value(row[valued[0]] or "0"):
            return False
        counted = [cell for cell in row if cell] == [str(i) for i in range(len(row) - (not row[0]))]
        return 2 * sum(is_value(row[i]) for i in valued) > len(valued) and not (counted and row is rows[0][1])

    data = [position for position, (_, row) in enumerate(rows) if is_data(row)]
    if not data:
        return None
    wide = [p for p, (_, row) in enumerate(rows) if len(row) >= needed - joined and not is_data(row)]
    named = [p for p in wide if p < data[-1] and not is_value(rows[p][1][0]) and _names_in(rows[p][1])]
    wide = named or [p for p in wide if p == 0]
    # Text within the data is no header, but a title may look like data.
    first = next(p for p in data if not wide or p > wide[0])
    titled = all(len(rows[p][1]) != width or p + 1 not in data for p in data if p < first)
    if not wide or not titled:
        if any(len(row) > 1 or re.search("[\t;|,]", row[0]) for _, row in rows[: data[0]]) or width == 1:
            return None
        names, headings, begin = [""] * needed, [], rows[data[0]][0]
    else:
        header = _header(rows, [p for p in wide if p < first], first, width)
        first = next((p for p in range(header + 1, first) if _has_values(rows[p][1], valued)), first)
        headings, begin = [row for _, row in rows[header:first]], rows[first][0]
        names = [re.sub(r"^#\s*", "", rows[header][1][0]), *rows[header][1][1:]]
        if separator == " " and len(names) != width:
            names = names[1:] if not names[0] else ["date", "time", *names[1:]] if joined else names
        if separator == " " and len(names) != width:
            return None
        names = names[: max(_filled(names), needed)]
    sample = [row for line, row in rows if line >= begin and len(row) == width]
    sample = sample[:: max(1, len(sample) // SAMPLE_ROWS)]
    mark = cells.decimal_mark({cell for row in sample for cell in row})
    if mark is None and separator == ";" and any(re.fullmatch(r"-?\d+,\d+", c) for r in sample for c in r):
        mark = ","
    return Layout(separator, distinct(names), begin, headings, sample, mark)


def _has_values(row: list[str], valued: list[int]) -> bool:
    return len(row) > valued[0] and is_value(row[valued[0]])


def _names_in(row: list[str]) -> int:
    return len({cell for cell in row if cell and not is_value(cell)})


def _header(rows: list[tuple[int, list[str]]], candidates: list[int], first: int, width: int) -> int:
    """Of the rows above the data, the one that looks most like names and least like a title or units."""
    most = max(_names_in(rows[position][1]) for position in candidates)

    def merit(position: int) -> tuple[int, ...]:
        line, row = rows[position]
        units = 2 * sum(bool(_UNIT.fullmatch(cell.lower())) for cell in row) >= sum(map(bool, row))
        remark = row[0].startswith(("#", "//")) and position + 1 < first
        adjoins = rows[first][0] - line == first - position
        # In a narrow table, `Site,North` above the header is as wide as the header.
        nearest = position if width <= 2 else -position
        return 2 * _names_in(row) > most, not remark, not units, adjoins, _names_in(row), nearest

    return max(candidates, key=merit)
