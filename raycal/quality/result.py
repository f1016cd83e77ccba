"""The result of a comparison: tidy tables, and the facts needed to read them."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import pandas as pd

from raycal.errors import InputError
from raycal.files import csv_text, write_text

FORMAT, INDEX = 1, "comparison.json"
TRUTH, YARDSTICK = "truth", "yardstick"  # in the `model` column: real data, and a second sample of it


@dataclass
class ComparisonInfo:
    """How a comparison was made. The fields are the keys of `comparison.json`, in order."""

    log: str | None  # its name, where the caller knows it
    transitions: int
    held_out: int
    columns: int
    continuing: bool
    online: str | None  # the true environment
    agent: str | None
    steps: int  # of a long rollout
    runs: int
    horizon: int  # steps of a short rollout
    short_rollouts: int
    seed: int
    shown: list[str]
    mdp_columns: list[str]
    map_columns: list[str]  # the axes of the distance maps
    map_origin: list[float]
    compared: list[str]
    skipped: dict[str, str]  # the reason, by model


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    about: ComparisonInfo
    summary: pd.DataFrame  # the yardstick, then a row per model, by histogram distance
    errors: pd.DataFrame  # model, step, rmse, laplacian_rmse
    histograms: pd.DataFrame  # model, column, low, high, share
    invalid: pd.DataFrame  # model, run, kind, share
    rollouts: pd.DataFrame  # model, column, step, value
    dtw: pd.DataFrame  # model, pattern, distance
    mdps: pd.DataFrame  # model, grid, size, kl
    fits: pd.DataFrame  # model, transitions, seconds, rmse
    losses: pd.DataFrame  # model, transitions, curve, epoch, loss
    distances: pd.DataFrame  # space, x, y, distance

    def save(self, out: str | Path) -> None:
        """Write `comparison.json` with the summary, and each table as a CSV file."""
        check_folder(out)
        yardstick, *models = json.loads(self.summary.reset_index().to_json(orient="records"))
        content = {"format": FORMAT, **asdict(self.about), "models": models, "yardstick": yardstick}
        write_text(Path(out, INDEX), json.dumps(content, indent=2, allow_nan=False) + "\n")
        for name in TABLES:
            table = getattr(self, name)
            if "column" in table:
                table = table.assign(column=table["column"].map(csv_text))
            write_text(Path(out, f"{name}.csv"), table.to_csv(index=name == "summary", float_format="%.6g"))

    def __repr__(self) -> str:
        return self.summary.to_string(float_format="{:.3g}".format, na_rep="")


TABLES = [item.name for item in fields(Comparison)[1:]]


def check_folder(out: str | Path, also: Iterable[str] = ()) -> None:
    """Refuse a folder that cannot be written, or where saving would replace anything but a comparison."""
    nearest = next(path for path in (Path(out), *Path(out).absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write to {out}: {nearest} is not a folder that you may write in.")
    for name in [*(f"{table}.csv" for table in TABLES), *also]:
        if Path(out, name).exists() and not Path(out, INDEX).exists():
            raise InputError(f"{Path(out, name)} exists, and is not of a comparison. Give another folder.")
