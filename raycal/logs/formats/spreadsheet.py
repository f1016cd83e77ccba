"""Excel and OpenDocument workbooks. Each sheet is turned into text, and parsed as a delimited file."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from raycal.errors import InputError
from raycal.logs.formats.delimited import read_text
from raycal.logs.formats.raw_table import Piece
from raycal.logs.formats.sources import File
from raycal.logs.names import is_usual
from raycal.logs.options import LogOptions


def read_workbook(file: File, options: LogOptions) -> Iterator[Piece]:
    """The largest sheet, and the others that have its columns, or other sensors over time."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets: dict[str, list[Piece]] = {}
    refusal = None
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
            csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_cells, rows))
            text.seek(0)
            try:
                if pieces := list(read_text(text, f"{file}, sheet {name!r}", options)):
                    sheets[name] = pieces
            except InputError as error:
                refusal = refusal or error
    if refusal and not sheets:
        raise refusal
    largest = max(sheets.values(), key=lambda pieces: sum(sum(map(len, p.columns.values())) for p in pieces))
    for name, pieces in sheets.items():
        shared = pieces[0].columns.keys() & largest[0].columns.keys()
        timed = any(is_usual("time", column) or is_usual("date", column) for column in shared)
        is_summary = 2 * _rows(pieces) < _rows(largest)
        if pieces[0].columns.keys() == largest[0].columns.keys() or (timed and not is_summary):
            yield from (replace(piece, sheet=name if len(sheets) > 1 else None) for piece in pieces)
        else:
            yield Piece({}, note=f"The sheet {name!r} has other columns than the largest, and was not read.")


def _rows(pieces: list[Piece]) -> int:
    return sum(len(piece.lines) for piece in pieces if piece.lines is not None)


def _cells(row: list[Any]) -> list[Any]:
    return [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
