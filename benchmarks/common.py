"""What the accuracy and the regret benchmark share: the public logs, the set-aside tasks, and tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
ROWS = 10_000  # of a log that a benchmark makes

# A third of the loops, and of the others' tasks. No threshold or default may be chosen on these.
SET_ASIDE = ("BoilerDrum", "Reactor", "Headbox", "Chlorinator", "HalfCheetah", "Swimmer")


def markdown(table: pd.DataFrame) -> str:
    def line(cells: Sequence[Any]) -> str:
        texts = ("n/a" if pd.isna(c) else f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells)
        return f"| {' | '.join(texts)} |"

    head = [line(["", *table.columns]), "|---" * (1 + table.shape[1]) + "|"]
    return "\n".join([*head, *map(line, table.itertuples())]) if len(table) else "None."
