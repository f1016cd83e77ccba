"""The reader for each file suffix. To add a format, enter a reader that yields Chunks in `FORMATS`."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from raycal.errors import InputError
from raycal.logs.formats.delimited import read_delimited
from raycal.logs.formats.hdf5_npz import read_hdf5, read_npz
from raycal.logs.formats.json_records import read_json, to_array
from raycal.logs.formats.parquet import read_arrow, read_parquet
from raycal.logs.formats.raw_table import Chunk, RawTable, check_size
from raycal.logs.formats.sniffer import NoTableError
from raycal.logs.formats.sources import LogFile, list_files
from raycal.logs.formats.spreadsheet import read_workbook
from raycal.logs.names import unique_names
from raycal.logs.options import LogOptions

PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_PICKLE_PREFIX = "BCJNG"  # how an LZ4 frame begins in base 64
FORMATS: dict[str, Callable[[LogFile, LogOptions], Iterator[Chunk]]] = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".dat"], read_delimited),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".arrow", ".feather"], read_arrow),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], read_workbook),
    **dict.fromkeys([".h5", ".hdf5"], read_hdf5),
    ".npz": read_npz,
}


def read_table(source: Any, options: LogOptions) -> RawTable:
    """Read a DataFrame, or all files under one or more paths, into one table."""
    if hasattr(source, "iloc"):
        return RawTable([("the DataFrame", _read_frame(source))], options)
    files = list_files(source if isinstance(source, list | tuple) and source else [source], FORMATS)
    if len(files) > 1:
        check_size(sum(map(_size_from_metadata, files)))
    table = RawTable(((str(file), _read_file(file, options, len(files) == 1)) for file in files), options)
    for name, values in table.columns.items():
        first = values[0].as_py() if values.type in (pa.string(), pa.binary(), pa.large_string()) else None
        if name in ("obs", "item") and (isinstance(first, bytes) or str(first).startswith(_PICKLE_PREFIX)):
            raise InputError(
                f"In {table.name}, {name!r} holds packed pickles, and loading a pickle can run code. Have "
                "RLlib write plain columns: output_compress_columns=[] and output_write_episodes=False."
            )
    return table


def _size_from_metadata(file: LogFile) -> int:
    """The number of values in a Parquet file, without reading them; 0 for any other file."""
    if FORMATS.get(file.suffix) is not read_parquet or file.compressed:
        return 0
    try:
        metadata = pyarrow.parquet.read_metadata(file.path)
    except (OSError, ValueError):
        return 0  # Reading it names the cause.
    return int(metadata.num_rows * metadata.num_columns)


def _read_file(file: LogFile, options: LogOptions, is_only_file: bool) -> Iterator[Chunk]:
    if file.suffix in PICKLES:
        raise InputError(f"{file} is a pickle, and loading one can run code. Save the log as Parquet or npz.")
    try:
        yield from FORMATS.get(file.suffix, read_delimited)(file, options)
    except NoTableError:
        if is_only_file:
            raise
        yield Chunk({}, note=f"{file} holds no table of numbers, and was not read.")
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
        raise InputError(f"Cannot read {file} as a {file.suffix or 'text'} file: {cause[:200]}") from error


def _read_frame(frame: Any) -> Iterator[Chunk]:
    frame = frame.to_frame() if frame.ndim == 1 else frame
    check_size(frame.size)
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else name for name in frame.columns]
    columns = [frame.iloc[:, i] for i in range(len(names))]
    for level, name in reversed(list(enumerate(frame.index.names))):
        index = frame.index.get_level_values(level)
        if name not in names and (name is not None or index.dtype.kind in "MmO"):
            names, columns = ["index" if name is None else name, *names], [index, *columns]
    yield Chunk(dict(zip(unique_names(names), map(to_array, columns), strict=True)))
