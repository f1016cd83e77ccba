"""The durable record of finished trials, from which a study resumes."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from raycal.errors import InputError
from tuners.jobs import Run


class Journal:
    """One line of JSON per trial: its runs. A last line that a crash cut short does not count."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.runs: list[Run] = []
        self._length = 0
        for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else [], start=1):
            try:
                self.runs += [Run(**run) for run in json.loads(line)]
            except (ValueError, TypeError):
                raise InputError(
                    f"Line {number} of {path} is damaged. Delete it, and its runs are made again."
                ) from None
            self._length += len(line) + 1

    def record(self, runs: Sequence[Run]) -> None:
        records = [asdict(run) for run in runs]
        line = json.dumps(records, allow_nan=False, separators=(",", ":")).encode() + b"\n"
        with self.path.open("ab") as file:
            file.truncate(self._length)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._length += len(line)
        self.runs += runs
