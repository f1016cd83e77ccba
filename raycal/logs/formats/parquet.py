"""Parquet and Arrow (Feather) files."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet

from raycal.logs.formats.hdf5_npz import episode_columns, minari_metadata
from raycal.logs.formats.raw_table import Chunk, check_size, downcast
from raycal.logs.formats.sources import LogFile
from raycal.logs.names import unique_names
from raycal.logs.options import LogOptions

COLUMNS_PER_BATCH = 16


def read_parquet(file: LogFile, options: LogOptions) -> Iterator[Chunk]:
    with pyarrow.parquet.ParquetFile(file.seekable()) as store:
        names = store.schema_arrow.names
        check_size(store.metadata.num_rows * len(names))
        columns: dict[str, pa.Array] = {}
        # A few at a time, so that the whole log is never held in double precision.
        for begin in range(0, len(names), COLUMNS_PER_BATCH):
            part = _columns(store.read(names[begin : begin + COLUMNS_PER_BATCH]))
            columns |= {name: downcast(name, values, options) for name, values in part.items()}
    yield Chunk(columns)


def read_arrow(file: LogFile, _options: LogOptions) -> Iterator[Chunk]:
    with pa.ipc.open_file(file.seekable()) as store:
        columns = _columns(store.read_all())
    choices = None
    if {"observations", "terminations"} <= columns.keys() and file.path.parent.name.isdigit():
        # Minari keeps an episode in each folder, and pads the row of its final observation.
        states = columns["observations"]
        columns = {name: values[:-1] for name, values in columns.items() if name != "infos"}
        columns["next_observations"] = states[1:]
        limit, choices = minari_metadata(file.path.parents[1], {})
        columns |= episode_columns(len(states) - 1, int(file.path.parent.name), limit)
    yield Chunk(columns, choices=choices)


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
    return dict(zip(unique_names(table.column_names), columns, strict=True))
