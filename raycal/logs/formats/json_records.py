"""JSON: a record per line, an array of records, or batches of columns as RLlib writes them."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from raycal.errors import InputError
from raycal.logs.formats.delimited import open_text
from raycal.logs.formats.raw_table import Chunk
from raycal.logs.formats.sources import LogFile
from raycal.logs.options import LogOptions

LINES_PER_CHUNK = 100_000


def read_json(file: LogFile, options: LogOptions) -> Iterator[Chunk]:
    with open_text(file, options) as stream:
        numbered = ((number, line.strip("\ufeff \t\n")) for number, line in enumerate(stream, 1))
        lines = (item for item in numbered if item[1])
        batch = list(islice(lines, LINES_PER_CHUNK))
        if batch and (batch[0][1].startswith("[") or batch[0][1] == "{"):
            document = json.loads("\n".join(line for _, line in [*batch, *lines]))
            yield _to_chunk(list(enumerate(document if isinstance(document, list) else [document], 1)))
            return
        while batch:
            yield _to_chunk([(number, _parse(line)) for number, line in batch])
            batch = list(islice(lines, LINES_PER_CHUNK))


def _parse(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _to_chunk(records: list[tuple[int, Any]]) -> Chunk:
    columns: dict[str, list[Any]] = defaultdict(list)
    lines: list[int] = []
    skipped = []
    for line, record in records:
        if not isinstance(record, dict):
            skipped.append((line, "not a JSON object"))
            continue
        batch = _record_columns(record)
        for name, values in batch.items():
            columns[name] += [None] * (len(lines) - len(columns[name])) + values
        lines += [line] * len(next(iter(batch.values()), []))
    for values in columns.values():
        values += [None] * (len(lines) - len(values))
    return Chunk({name: to_array(values) for name, values in columns.items()}, np.array(lines), skipped, ".")


def _record_columns(record: dict[str, Any]) -> dict[str, list[Any]]:
    """A record as columns: one row, unless it holds a list of rewards or nothing but lists."""
    if record.get("type") == "MultiAgentBatch":
        policies = list(record.get("policy_batches", {}).values())
        if len(policies) != 1:
            raise InputError("The log holds several agents' batches. Export one policy's.")
        record = policies[0]
    lists = {name: value for name, value in record.items() if isinstance(value, list)}
    lengths = {len(value) for value in lists.values()}
    if "rewards" not in lists and (len(lists) < len(record) or len(lengths) != 1):
        return {name: [value] for name, value in record.items()}
    count = len(lists["rewards"]) if "rewards" in lists else lengths.pop()
    columns = {name: value for name, value in lists.items() if len(value) == count}
    # A value for the whole batch, such as an episode's id or packed observations, holds for each row.
    return columns | {name: [value] * count for name, value in record.items() if isinstance(value, str | int)}


def to_array(values: Any) -> pa.Array:
    """Python objects as an Arrow array, or as text if their types are mixed."""
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        objects = [value.tolist() if hasattr(value, "tolist") else value for value in values]
        return pa.array([None if value is None else str(value) for value in objects], pa.string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
