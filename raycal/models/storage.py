"""A model on disk: one .npz file of plain arrays, with the rest as JSON in one of them."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

import numpy as np

from raycal.errors import InputError
from raycal.files import replacing
from raycal.logs.log import Log
from raycal.logs.scaling import Scaling
from raycal.task import Task

if TYPE_CHECKING:
    from raycal.models.model import Model

FORMAT = 1


def write_model(model: Model, path: str | Path) -> None:
    log_arrays, log_data = model.log.pack()
    header = {
        "format": FORMAT,
        "kind": model.kind,
        "copies": model.copies,
        "settings": model.settings.model_dump(mode="json"),
        "notes": model.notes,
        "log": log_data,
        "task": {"gamma": model.task.gamma, "outage_steps": model.task.outage_steps},
    }
    arrays = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "blocks": model.blocks,
        "scaling": np.stack([model.task.scaling.centre, model.task.scaling.radius]),
        **({} if model.start_mask is None else {"start_mask": model.start_mask}),
        **{f"log/{name}": array for name, array in log_arrays.items()},
        **{f"learned/{name}": array for name, array in model.arrays.items()},
    }
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_model(path: str | Path, find_kind: Callable[[str], type[Model]]) -> Model:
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
    if version != FORMAT:
        raise InputError(
            f"{str(path)!r} has model format {version}; this raycal reads {FORMAT}. Upgrade raycal."
        )

    def under(prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

    kind = find_kind(header["kind"])
    log = Log.unpack(under("log/"), header["log"])
    return kind(
        log=log,
        task=replace(Task.from_log(log, **header["task"]), scaling=Scaling(*arrays["scaling"])),
        blocks=arrays["blocks"],
        copies=header["copies"],
        settings=kind.settings_class(**header["settings"]),
        arrays=under("learned/"),
        notes=header["notes"],
        start_mask=arrays.get("start_mask"),
    )
