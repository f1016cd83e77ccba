"""The table of models, and fitting or loading one by name."""

from __future__ import annotations

import time
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from raycal.errors import FORMS, InputError, unknown
from raycal.logs.log import Log
from raycal.models.blocks import Layout, assign_blocks
from raycal.models.model import Model, Progress
from raycal.models.storage import read_model
from raycal.task import Task

# Named, not imported, so that a kNN model does not wait for torch.
MODELS = {
    "knn": "raycal.models.knn:Knn",
    "laplacian-knn": "raycal.models.laplacian:LaplacianKnn",
    "local-knn": "raycal.models.local:LocalKnn",
    "mlp": "raycal.models.neural:Mlp",
    "gru": "raycal.models.neural:Gru",
    "ensemble": "raycal.models.neural:Ensemble",
    "dropout": "raycal.models.neural:Dropout",
    "bayesian": "raycal.models.neural:Bayesian",
    "replay": "raycal.models.replay:Replay",
    "static": "raycal.models.static:Static",
}


def find_model(name: str) -> type[Model]:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return resolve_name(MODELS[name])


def unfitted(
    log: Log, task: Task, model: str, copies: int, blocks: Layout | np.ndarray, settings: dict[str, Any]
) -> Model:
    """A model that has passed every check and learned nothing yet."""
    kind = find_model(model)
    if task.form not in kind.forms:
        needs = " or ".join(FORMS[form] for form in kind.forms)
        raise InputError(
            f"The model {model!r} needs {needs}, and this task has {FORMS[task.form]}. Try 'knn'."
        )
    if log.actions is not None and log.rewards is None:
        raise InputError("The log has actions and no reward. Name a column or an expression with --reward.")
    return kind(log, task, assign_blocks(log, copies, blocks), copies, kind.settings_class(**settings))


def learn(model: Model, seed: int, progress: Progress | None = None, device: str = "cpu") -> Model:
    began = time.perf_counter()
    model.learn(seed, progress or (lambda share: None), device)
    model.notes["fit_seconds"] = time.perf_counter() - began
    return model


def fit(
    log: Log,
    model: str = "knn",
    *,
    copies: int = 1,
    blocks: Layout | np.ndarray = "spread",
    seed: int = 0,
    progress: Progress | None = None,
    device: str = "cpu",
    **settings: Any,
) -> Model:
    """Learn a calibration model. One copy uses the whole log; of several, each leaves one block out."""
    if not isinstance(log, Log):
        raise InputError(f"fit takes a Log, not a {type(log).__name__}. Call raycal.read_log on it first.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"The seed must be a whole number from 0 on, not {seed!r}.")
    if model == "auto":
        raise InputError("'auto' is a study's way to choose among kinds. Name one, such as 'local-knn'.")
    return learn(unfitted(log, Task.from_log(log), model, copies, blocks, settings), seed, progress, device)


def load_model(path: str | Path) -> Model:
    """Read what `Model.save` wrote."""
    return read_model(path, find_model)
