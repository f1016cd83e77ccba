"""Parquet and Arrow (Feather) files."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet

from raycal.logs.formats.hdf5_npz import episode_columns, minari_limit
from raycal.logs.formats.raw_table import Piece, check_size, narrow
from raycal.logs.formats.sources import File
from raycal.logs.names import distinct
from raycal.logs.options import LogOptions

COLUMNS_AT_ONCE = 16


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
        limit = minari_limit(file.path.parents[1])
        columns |= episode_columns(len(states) - 1, int(file.path.parent.name), limit)
    yield Piece(columns)


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
    return dict(zip(distinct(table.column_names), columns, strict=True))
