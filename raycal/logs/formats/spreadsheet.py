"""Excel and OpenDocument workbooks. Each sheet is turned into text, and parsed as a delimited file."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from raycal.errors import InputError
from raycal.logs.formats.delimited import read_text
from raycal.logs.formats.raw_table import Chunk
from raycal.logs.formats.sources import LogFile
from raycal.logs.names import name_suggests
from raycal.logs.options import LogOptions


def read_workbook(file: LogFile, options: LogOptions) -> Iterator[Chunk]:
    """The largest sheet, and the others that have its columns, or other sensors over time."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets: dict[str, list[Chunk]] = {}
    first_error = None
    try:
        book = CalamineWorkbook.from_object(file.seekable())
    except CalamineError as error:
        raise InputError(
            f"Cannot read {file} as a spreadsheet: {str(error)[:200]}. Some programs give text or HTML this "
            "suffix. Open it in a spreadsheet program, and save it as .xlsx or .csv."
        ) from None
    with book:
        for name in book.sheet_names:
            text = io.StringIO()
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_whole_as_int, rows))
            text.seek(0)
            try:
                if chunks := list(read_text(text, f"{file}, sheet {name!r}", options)):
                    sheets[name] = chunks
            except InputError as error:
                first_error = first_error or error
    if first_error and not sheets:
        raise first_error
    largest = max(sheets.values(), key=lambda chunks: sum(sum(map(len, p.columns.values())) for p in chunks))
    for name, chunks in sheets.items():
        shared = chunks[0].columns.keys() & largest[0].columns.keys()
        shares_time = any(name_suggests("time", column) or name_suggests("date", column) for column in shared)
        is_summary = 2 * _rows(chunks) < _rows(largest)
        if chunks[0].columns.keys() == largest[0].columns.keys() or (shares_time and not is_summary):
            yield from (replace(chunk, sheet=name if len(sheets) > 1 else None) for chunk in chunks)
        else:
            yield Chunk({}, note=f"The sheet {name!r} has other columns than the largest, and was not read.")


def _rows(chunks: list[Chunk]) -> int:
    return sum(len(chunk.lines) for chunk in chunks if chunk.lines is not None)


def _whole_as_int(row: list[Any]) -> list[Any]:
    return [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
