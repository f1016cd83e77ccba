"""The table of models, and fitting or loading one by name."""

import time
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from raycal.errors import InputError, unknown
from raycal.logs.log import Log
from raycal.models.blocks import Layout
from raycal.models.model import Model, OnProgress
from raycal.models.storage import read_model
from raycal.tasks.kinds import task_for

# Named, not imported, so that a kNN model does not wait for torch.
MODELS = {
    "knn": "raycal.models.knn:Knn",
    "laplacian-knn": "raycal.models.laplacian:LaplacianKnn",
    "local-knn": "raycal.models.local_knn:LocalKnn",
    "arx": "raycal.models.arx:Arx",
    "state-space": "raycal.models.state_space:StateSpaceModel",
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
    kind = resolve_name(MODELS[name])
    if getattr(kind, "kind", None) != name:  # a saved model is found again by it
        raise InputError(f"{MODELS[name]} must set kind = {name!r}, its name in MODELS.")
    return kind


def timed_fit(model: Model, seed: int, progress: OnProgress | None = None, device: str = "cpu") -> Model:
    began = time.perf_counter()
    model.fit(seed, progress or (lambda share: None), device)
    model.set_prices()
    model.notes["fit_seconds"] = time.perf_counter() - began
    return model


def check_arguments(log: Log, seed: int) -> None:
    if not isinstance(log, Log):
        raise InputError(f"fit takes a Log, not a {type(log).__name__}. Call raycal.read_log on it first.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"The seed must be a whole number from 0 on, not {seed!r}.")


def fit(
    log: Log,
    model: str = "knn",
    *,
    copies: int = 1,
    blocks: Layout | np.ndarray = "spread",
    seed: int = 0,
    progress: OnProgress | None = None,
    device: str = "cpu",
    **settings: Any,
) -> Model:
    """Of a named kind. `raycal.fit` also takes `auto`."""
    check_arguments(log, seed)
    unfitted = find_model(model).unfitted(log, task_for(log), copies, blocks, **settings)
    return timed_fit(unfitted, seed, progress, device)


def load_model(path: str | Path) -> Model:
    """Read what `Model.save` wrote."""
    name, settings, fields = read_model(path)
    kind = find_model(name)
    return kind(settings=kind.settings_class(**settings), **fields)
