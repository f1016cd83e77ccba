"""Time and peak memory of reading a large plant log, against pyarrow alone.

python benchmarks/reading.py [--rows 3200000] [--folder DIR]

The log is simulated: 142 wandering sensors in hundredths, a few of them with missing readings, and a gap.
Each reading runs in a new process. The full size needs 8 GB of memory and 5 GB of disk.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from raycal.logs.read import read_log

COLUMNS = 142
ROWS_AT_ONCE = 320_000


def simulate(begin: int, rows: int) -> pa.Table:
    random = np.random.default_rng(begin)
    steps = np.arange(begin, begin + rows)
    columns = {"time": pa.array(1_672_531_200 + 10 * steps + 3600 * (steps > 1000), pa.timestamp("s"))}
    for sensor in range(COLUMNS):
        values = 50 + 20 * np.sin(steps / (100 + 7 * sensor)) + random.standard_normal(rows)
        absent = random.random(rows) < 0.001 if sensor % 20 == 1 else None
        columns[f"sensor {sensor}"] = pa.array(values.round(2).astype(np.float32), mask=absent)
    return pa.table(columns)


def write(path: Path, rows: int) -> None:
    writer = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    partial = path.with_suffix(".partial")
    with writer(str(partial), simulate(0, 1).schema) as file:
        for begin in range(0, rows, ROWS_AT_ONCE):
            file.write_table(simulate(begin, min(ROWS_AT_ONCE, rows - begin)))
    partial.replace(path)


def read(path: Path, reader: str) -> tuple[float, int]:
    """Seconds, and the peak of memory in bytes above what the imports take."""
    import pandas  # noqa: F401  (pyarrow loads it on first use, for either reader)

    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    if reader == "raycal":
        assert len(read_log(path, predict="sensor 0").columns) == COLUMNS
    else:
        (pyarrow.csv.read_csv if path.suffix == ".csv" else pyarrow.parquet.read_table)(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, peak - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_200_000)
    parser.add_argument("--repeats", type=int, default=4, help="the best of this many counts")
    parser.add_argument("--folder", type=Path, help="keep the files here, and use them again")
    arguments = parser.parse_args()
    print(f"{pa.cpu_count()} threads; memory is in multiples of the float32 array")
    print("format        rows  pyarrow s  raycal s  time ratio  memory ratio")
    fresh = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as scratch:
        for suffix in ("parquet", "csv"):
            results = []
            for rows in (arguments.rows // 10, arguments.rows):
                path = Path(arguments.folder or scratch) / f"plant-{rows}.{suffix}"
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    fresh.submit(write, path, rows).result()
                readers = ["pyarrow", "raycal"] * arguments.repeats
                runs = [fresh.submit(read, path, reader).result() for reader in readers]
                (alone, _), (seconds, peak) = min(runs[::2]), min(runs[1::2])
                results.append((seconds, peak))
                ratios = f"{seconds / alone:11.2f} {peak / (4 * rows * COLUMNS):13.2f}"
                print(f"{suffix:8} {rows:9,} {alone:10.2f} {seconds:9.2f} {ratios}", flush=True)
            growth = np.divide(results[1], results[0])
            print(f"{suffix}: ten times the rows take {growth[0]:.1f}x the time, {growth[1]:.1f}x the memory")


if __name__ == "__main__":
    main()
