"""The file formats, by suffix. A reader yields a file's rows in pieces."""

import csv
import io
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from raycal.errors import InputError
from raycal.logs.arrays import minari_limit, read_hdf5, read_npz
from raycal.logs.delimited import read_delimited, read_text
from raycal.logs.layout import NoTableError
from raycal.logs.names import distinct, is_usual
from raycal.logs.options import LogOptions
from raycal.logs.records import read_json, to_array
from raycal.logs.sources import File, list_files
from raycal.logs.table import Piece, Table, check_size, narrow

COLUMNS_AT_ONCE = 16
PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_PACKED_PICKLE = "BCJNG"  # how an LZ4 frame begins in base 64


def read_parquet(file: File, options: LogOptions) -> Iterator[Piece]:
    with pyarrow.parquet.ParquetFile(file.seekable()) as store:
        names = store.schema_arrow.names
        check_size(store.metadata.num_rows * len(names))
        columns: dict[str, pa.Array] = {}
        # A few at a time, so that the whole log is never held in double precision.
        for begin in range(0, len(names), COLUMNS_AT_ONCE):
            part = _columns(store.read(names[begin : begin + COLUMNS_AT_ONCE]))
            columns |= {name: narrow(name, values, options) for name, values in part.items()}
    yield Piece(columns)


def read_arrow(file: File, _options: LogOptions) -> Iterator[Piece]:
    with pa.ipc.open_file(file.seekable()) as store:
        columns = _columns(store.read_all())
    if {"observations", "terminations"} <= columns.keys() and file.path.parent.name.isdigit():
        # Minari keeps an episode in each folder, and pads the row of its final observation.
        states = columns["observations"]
        columns = {name: values[:-1] for name, values in columns.items() if name != "infos"}
        columns["next_observations"] = states[1:]
        columns["episode"] = pa.array(np.full(len(states) - 1, int(file.path.parent.name)))
        if limit := minari_limit(file.path.parents[1]):
            columns["time_limit"] = pa.array(np.full(len(states) - 1, limit))
    yield Piece(columns)


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
    return dict(zip(distinct(table.column_names), columns, strict=True))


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
                sheets[name] = list(read_text(text, f"{file}, sheet {name!r}", options))
            except InputError as error:
                refusal = refusal or error
    sheets = {name: pieces for name, pieces in sheets.items() if pieces}
    if refusal and not sheets:
        raise refusal
    largest = max(sheets.values(), key=lambda pieces: sum(sum(map(len, p.columns.values())) for p in pieces))
    for name, pieces in sheets.items():
        shared = pieces[0].columns.keys() & largest[0].columns.keys()
        timed = any(is_usual("time", column) or is_usual("date", column) for column in shared)
        # A much shorter sheet is a summary.
        if pieces[0].columns.keys() == largest[0].columns.keys() or (
            timed and 2 * _rows(pieces) >= _rows(largest)
        ):
            yield from (replace(piece, sheet=name if len(sheets) > 1 else None) for piece in pieces)
        else:
            yield Piece({}, note=f"The sheet {name!r} has other columns than the largest, and was not read.")


def _rows(pieces: list[Piece]) -> int:
    return sum(len(piece.lines) for piece in pieces if piece.lines is not None)


def _cells(row: list[Any]) -> list[Any]:
    return [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]


FORMATS: dict[str, Callable[[File, LogOptions], Iterator[Piece]]] = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".dat"], read_delimited),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".arrow", ".feather"], read_arrow),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], read_workbook),
    **dict.fromkeys([".h5", ".hdf5"], read_hdf5),
    ".npz": read_npz,
}


def read_table(source: Any, options: LogOptions) -> Table:
    if hasattr(source, "iloc"):
        return Table([("the DataFrame", _read_frame(source))], options)
    files = list_files(source if isinstance(source, list | tuple) and source else [source], FORMATS)
    if len(files) > 1:
        check_size(sum(map(_stated_size, files)))
    table = Table(((str(file), _read_file(file, options, len(files) == 1)) for file in files), options)
    for name, values in table.columns.items():
        first = values[0].as_py() if values.type in (pa.string(), pa.binary(), pa.large_string()) else None
        if name in ("obs", "item") and (isinstance(first, bytes) or str(first).startswith(_PACKED_PICKLE)):
            raise InputError(
                f"In {table.name}, {name!r} holds packed pickles, and loading a pickle can run code. Have "
                "RLlib write plain columns: output_compress_columns=[] and output_write_episodes=False."
            )
    return table


def _stated_size(file: File) -> int:
    """The values in a file whose format tells without reading them, and else 0."""
    if FORMATS.get(file.suffix) is not read_parquet or file.packed:
        return 0
    try:
        metadata = pyarrow.parquet.read_metadata(file.path)
    except (OSError, ValueError):
        return 0  # Reading it names the cause.
    return int(metadata.num_rows * metadata.num_columns)


def _read_file(file: File, options: LogOptions, alone: bool) -> Iterator[Piece]:
    if file.suffix in PICKLES:
        raise InputError(f"{file} is a pickle, and loading one can run code. Save the log as Parquet or npz.")
    try:
        yield from FORMATS.get(file.suffix, read_delimited)(file, options)
    except NoTableError:
        if alone:
            raise
        yield Piece({}, note=f"{file} holds no table of numbers, and was not read.")
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
        raise InputError(f"Cannot read {file} as a {file.suffix or 'text'} file: {cause[:200]}") from error


def _read_frame(frame: Any) -> Iterator[Piece]:
    frame = frame.to_frame() if frame.ndim == 1 else frame
    check_size(frame.size)
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else name for name in frame.columns]
    columns = [frame.iloc[:, i] for i in range(len(names))]
    for level, name in reversed(list(enumerate(frame.index.names))):
        index = frame.index.get_level_values(level)
        if name not in names and (name is not None or index.dtype.kind in "MmO"):
            names, columns = ["index" if name is None else name, *names], [index, *columns]
    yield Piece(dict(zip(distinct(names), map(to_array, columns), strict=True)))
