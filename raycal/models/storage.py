"""A model on disk: one .npz file of plain arrays, with the rest as JSON in one of them."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from raycal.errors import InputError
from raycal.files import replacing
from raycal.logs.log import Log
from raycal.logs.scaling import Scaling
from raycal.models.blocks import SplitLog
from raycal.tasks.kinds import task_for

FORMAT = 2  # format 1 has no `price` and no `state_limits`, and so ends a run where it leaves the data


def write_model(
    path: str | Path, split: SplitLog, kind: str, settings: dict, learned: dict[str, np.ndarray], notes: dict
) -> None:
    log_arrays, log_data = split.log.pack()
    header = {
        "format": FORMAT,
        "kind": kind,
        "copies": split.copies,
        "settings": settings,
        "notes": notes,
        "log": log_data,
        "task": {"gamma": split.task.gamma, "outage_steps": split.task.outage_steps},
    }
    arrays = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "blocks": split.blocks,
        "scaling": np.stack([split.task.scaling.centre, split.task.scaling.radius]),
        **({} if split.start_mask is None else {"start_mask": split.start_mask}),
        **{f"log/{name}": array for name, array in log_arrays.items()},
        **{f"learned/{name}": array for name, array in learned.items()},
    }
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_model(path: str | Path) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The kind's name, its settings, and the other fields of a `Model`."""
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        header = json.loads(arrays["header"].tobytes())
        version = header["format"]
    except IsADirectoryError:
        raise InputError(f"{str(path)!r} is a folder. A study keeps its models as models/KIND.npz.") from None
    except OSError as error:
        raise InputError(f"Cannot read the model {str(path)!r}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile):
        raise InputError(f"{str(path)!r} is not a model that raycal saved, or it is damaged.") from None
    if version not in (1, FORMAT):
        raise InputError(
            f"{str(path)!r} has model format {version}; this raycal reads {FORMAT}. Upgrade raycal."
        )

    log = Log.unpack(under(arrays, "log/"), header["log"])
    fields = {
        "log": log,
        "task": replace(task_for(log, **header["task"]), scaling=Scaling(*arrays["scaling"])),
        "blocks": arrays["blocks"],
        "copies": header["copies"],
        "arrays": under(arrays, "learned/"),
        "notes": header["notes"],
        "start_mask": arrays.get("start_mask"),
    }
    return header["kind"], header["settings"], fields


def under(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """The arrays whose names begin with the prefix, without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
