"""What a study learns from the log before any trial: its models, and perhaps the agent's first weights."""

from __future__ import annotations

import inspect
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from zlib import crc32

import numpy as np

from raycal.files import replacing, write_text
from raycal.models.kinds import learn, load_model
from raycal.models.model import Model
from raycal.report.terminal import Terminal
from raycal.study.folder import fingerprint, log_fingerprint
from raycal.study.setup import Setup
from raycal.study.study import Study


def fit_model(model: Model, study: Study, out: Path, terminal: Terminal, resuming: bool) -> Model:
    """Fit the model into `out`, unless this study or one beside it has fitted the same already."""
    path, key = out / "models" / f"{model.kind}.npz", _key(model, study)
    if resuming and path.exists():  # also after an upgrade, which would fit a slightly different model
        return _with_learning_of(path, model)
    twins = [
        own for own in out.resolve().parent.glob(f"*/models/.{key}") if own.with_name(path.name).exists()
    ]
    if twins:
        terminal.say(f"Reusing the {model.kind} model of {twins[0].parents[1]}")
        model = _with_learning_of(twins[0].with_name(path.name), model)
    else:
        with terminal.bar(f"Fitting {model.copies} copies of {model.kind}") as update:
            learn(model, study.seed, update, local_device(study))
    for stale in path.parent.glob(f".{model.kind}.*"):
        stale.unlink()
    model.save(path)
    write_text(path.with_name(f".{key}"), "")
    return model


def pretrained_weights(
    setup: Setup, out: Path, terminal: Terminal, resuming: bool
) -> dict[str, np.ndarray] | None:
    if setup.pretraining is None:
        return None
    from raycal.agents.pretrain import pretrain

    path, (log, params), study = out / "pretrained.npz", setup.pretraining, setup.study
    if not (resuming and path.exists()):
        with terminal.bar(f"Pre-training {setup.agent.name} on {log.transitions:,} transitions"):
            weights = pretrain(
                setup.agent, log, setup.task, params, seed=study.seed, device=local_device(study)
            )
        with replacing(path) as file:
            np.savez(file, allow_pickle=False, **weights)
    with np.load(path, allow_pickle=False) as saved:
        return dict(saved)


def local_device(study: Study) -> str:
    """Where this machine trains. It may lack the GPUs of the cluster that it joins."""
    if study.device == "cpu":
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def _key(model: Model, study: Study) -> str:
    """All that a fit depends on. An empty file of this name marks the saved model."""
    scaling = model.task.scaling
    inputs = [
        log_fingerprint(model.log),
        scaling.centre.tolist(),
        scaling.radius.tolist(),
        model.task.lowest_reward,
    ]
    settings = [model.settings.model_dump(mode="json"), model.copies, study.blocks, study.seed, study.device]
    files = {*Path(inspect.getfile(Model)).parent.rglob("*.py"), Path(inspect.getfile(type(model)))}
    code = sorted(crc32(file.read_bytes()) for file in files)
    return f"{model.kind}.{fingerprint([version('raycal'), code, inputs, settings])}"


def _with_learning_of(path: Path, model: Model) -> Model:
    saved = load_model(path)
    return replace(model, arrays=saved.arrays, notes=saved.notes)
