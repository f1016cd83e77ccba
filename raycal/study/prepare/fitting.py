"""What a study learns from the log before any trial: its models, and perhaps the agent's first weights."""

import inspect
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from raycal.agents.builtin import BuiltIn
from raycal.agents.pretrain import pretrain
from raycal.digests import source_digest
from raycal.files import replacing, write_text
from raycal.logs.log import Log
from raycal.models.kinds import load_model, timed_fit
from raycal.models.model import Model
from raycal.quality.selection import AUTO, Selection
from raycal.records import Evidence, Params
from raycal.report.formatting import listed
from raycal.report.terminal import Terminal
from raycal.study.prepare.model_selection import gather_evidence
from raycal.study.prepare.run_config import RunConfig
from raycal.study.settings import StudySettings
from raycal.study.storage.folder import MANIFEST, fingerprint, log_fingerprint, read_manifest


@dataclass(frozen=True)
class Fitter:
    """Fits into a study's folder, `out`. When `resuming`, what is there already stands."""

    study: StudySettings
    out: Path
    terminal: Terminal
    resuming: bool

    def fit_and_choose(self, models: list[Model]) -> tuple[list[Model], Evidence]:
        """The models to run in, and the evidence on them. A resumed study keeps the choice that it made."""
        stored = read_manifest(self.out).get("about", {}).get("evidence") if self.resuming else None
        evidence = stored and Evidence.from_data(stored, self.out / MANIFEST)
        offered = {model.kind: model for model in models}
        if evidence:
            fitted = {kind: self.fit(offered[kind]) for kind in evidence.used}
        else:
            auto, selection = (
                self.study.model == [AUTO],
                Selection(lambda kind: self.fit(offered[kind]), self.study.seed),
            )
            if auto:
                selection.add_as_needed(list(offered))
            for kind in () if auto else offered:
                selection.add(kind)
            fitted, evidence = (
                selection.models,
                gather_evidence(selection, list(offered), auto, self.study.seed),
            )
        if evidence.auto:
            self.terminal.say(f"Model: auto chose {listed(evidence.used)}")
            for test in evidence.kinds:
                self.terminal.say(f"  - {test.kind} {test.why}")
        return [fitted[kind] for kind in evidence.used], evidence

    def fit(self, model: Model) -> Model:
        """Unless this study, or one beside it, has fitted the same already."""
        path, key = self.out / "models" / f"{model.kind}.npz", _cache_key(model, self.study)
        if self.resuming and path.exists():  # also after an upgrade, whose fit might differ a little
            return _with_fit_of(path, model)
        marked = (own.with_name(path.name) for own in self.out.resolve().parent.glob(f"*/models/.{key}"))
        if cached := next(filter(Path.exists, marked), None):
            self.terminal.say(f"Reusing the {model.kind} model of {cached.parents[1]}")
            model = _with_fit_of(cached, model)
        else:
            with self.terminal.bar(f"Fitting {model.copies} copies of {model.kind}") as update:
                timed_fit(model, self.study.seed, update, local_device(self.study.device))
        for stale in path.parent.glob(f".{model.kind}.*"):
            stale.unlink()
        model.save(path)
        write_text(path.with_name(f".{key}"), "")
        return model

    def pretrained_weights(self, config: RunConfig, log: Log, params: Params) -> dict[str, np.ndarray]:
        path, agent, device = self.out / "pretrained.npz", config.agent, local_device(self.study.device)
        assert isinstance(agent, BuiltIn)
        if not (self.resuming and path.exists()):
            with self.terminal.bar(f"Pre-training {agent.name} on {log.transitions:,} transitions"):
                weights = pretrain(agent, log, config.task, params, seed=self.study.seed, device=device)
            with replacing(path) as file:
                np.savez(file, allow_pickle=False, **weights)
        with np.load(path, allow_pickle=False) as saved:
            return dict(saved)


def local_device(wanted: str) -> str:
    """Where this machine trains. It may lack the GPUs of the cluster that it joins."""
    if wanted == "cpu":
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def _cache_key(model: Model, study: StudySettings) -> str:
    """All that a fit depends on. An empty file of this name marks the saved model."""
    scaling = model.task.scaling.centre.tolist(), model.task.scaling.radius.tolist()
    inputs = [log_fingerprint(model.log), *scaling, model.task.lowest_reward]
    settings = [model.settings.model_dump(mode="json"), model.copies, study.blocks, study.seed, study.device]
    files = {*Path(inspect.getfile(Model)).parent.rglob("*.py"), Path(inspect.getfile(type(model)))}
    return f"{model.kind}.{fingerprint([version('raycal'), source_digest(files), inputs, settings])}"


def _with_fit_of(path: Path, model: Model) -> Model:
    saved = load_model(path)
    return replace(model, arrays=saved.arrays, notes=saved.notes)
