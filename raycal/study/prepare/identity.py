"""What a study records of itself at the start: enough to recognise it, repeat it, and report on it."""

import shlex
from pathlib import Path
from typing import Any

from raycal.agents.agent import AgentKind
from raycal.digests import code_digest
from raycal.logs.log import Log
from raycal.models.model import Model
from raycal.plugins import is_plugin
from raycal.records import About, Conditions, Evidence, Metric, ModelUsed
from raycal.study.prepare.run_config import RunConfig
from raycal.study.settings import StudySettings
from raycal.study.stages import Design
from raycal.study.storage.folder import log_fingerprint
from raycal.study.storage.study_file import resolve_paths
from tuners.plan import Plan
from tuners.sources import count_candidates
from tuners.space import Space, space_to_data

CONTROL_SCORING = 2  # raised whenever a control study's runs come to score differently
# Changing these only changes how many runs are made, or where and how.
FREE_TO_CHANGE = {
    *("runs", "trials", "time_budget", "online_runs", "online_candidates", "online_start", "online_end"),
    *("out", "cpus", "address", "trial_timeout", "dashboard", "quiet", "checkpoints", "deployment"),
}


def resolved_settings(
    study: StudySettings, config: RunConfig, log: Log, space: Space, plan: Plan
) -> dict[str, Any]:
    """The study file that repeats this study, less any object that was given in Python."""
    objects = _objects(study)
    given = study.model_dump(mode="json", exclude_defaults=True, exclude=objects | {"params", "quiet", "out"})
    resolved = {
        "agent": study.agent or config.agent.name,
        "params": space_to_data(space),
        "steps": config.steps,
        "score": config.scoring.metric_for(config.task),
        "search": study.search or plan.search,
        **study.model_dump(include={"model", "bootstraps", "runs", "reconcile", "seed"} - objects),
    }
    return resolve_paths(given | resolved | config.task.settings(log), Path.cwd())


def of_settings(
    study: StudySettings, resolved: dict[str, Any], agent: AgentKind, log: Log, plan: Plan
) -> dict[str, Any]:
    """The settings that must be the same for two attempts' runs to be mixed."""
    same = study.model_dump(mode="json", exclude=FREE_TO_CHANGE | {"log", "online", "reconcile", "params"})
    same |= {name: value for name, value in resolved.items() if name in same or name == "params"}
    same |= {"agent": agent.fingerprint, "log": log_fingerprint(log), "reconcile": name_of(study.reconcile)}
    if log.actions is not None:
        same["scoring"] = CONTROL_SCORING
    if study.search == "pbt":  # the population and its runs decide each clone, so they cannot grow
        same |= {"trials": plan.trials, "runs in a member": min(plan.round_size, plan.runs)}
    return same


def of_worlds(model: Model, later: Log | None, source: Any) -> dict[str, str]:
    """The same for where the runs take place. `source` is the setting `online`."""
    same = {}
    if model.start_mask is not None:
        same["start states"] = log_fingerprint(model.log.select(model.start_mask))
    if later is not None:
        same["online"] = log_fingerprint(later)
    elif source is not None:
        is_id = isinstance(source, str) and not is_plugin(source)
        same["online"] = source if is_id else f"{name_of(source)}, digest {code_digest(source)[:16]}"
    return same


def budget(study: StudySettings, space: Space, plan: Plan) -> dict[str, int]:
    """What a later attempt may raise. Lowering it would drop finished runs from the result."""
    online_runs = 0 if study.online is None else study.online_runs
    return {"runs": study.runs, "trials": count_candidates(space, plan), "online_runs": online_runs}


def describe(
    study: StudySettings, config: RunConfig, log: Log, design: Design, evidence: Evidence, out: Path
) -> About:
    task, higher = config.task, config.task.higher_is_better
    metric = config.scoring.metric_for(task)
    meaning = task.meaning(metric, log)
    if study.score_last < 1:
        meaning += f", in the last {study.score_last:.0%} of each run"
    where = None if study.online is None else name_of(study.online)
    if where and task.follows_log:
        shorter = config.online_steps < config.steps
        where = f"the later log's {config.online_steps:,} steps" if shorter else "the later log"
    unnamed = [word for name in sorted(_objects(study)) for word in (f"--{name}", name.upper())]
    return About(
        metric=Metric(
            name="score" if higher else task.metrics[metric],
            meaning=f"{meaning}; {'higher' if higher else 'lower'} is better",
            higher_is_better=higher,
            range=task.score_range(log),
        ),
        conditions=Conditions(
            agent=config.agent.name,
            task=task.form,
            steps=config.steps,
            online_steps=config.online_steps,
            period_s=log.period,
            time_limit=task.time_limit,
            gamma=task.settings(log).get("gamma"),
            observations=list(log.columns),
            scaling="scaling.json" if config.agent.scaled else None,
            weights="pretrained.npz" if study.pretrain else None,
            past=list(task.past.names) if task.past else [],
        ),
        search=study.search or design.plan.search,
        space=space_to_data(design.space),
        reconcile=name_of(study.reconcile),
        online_where=where,
        command=shlex.join(["raycal", "tune", str(out / "study.yaml"), "--out", str(out), *unnamed]),
        models=[ModelUsed(kind=kind, copies=study.bootstraps) for kind in evidence.used],
        evidence=evidence,
    )


def _objects(study: StudySettings) -> set[str]:
    """The settings that were given as Python objects, which no study file can hold."""

    def is_text(value: Any) -> bool:
        return all(map(is_text, value)) if isinstance(value, list) else isinstance(value, str | None)

    return {name for name in ("log", "online", "reconcile") if not is_text(getattr(study, name))}


def name_of(source: Any) -> str:
    """A name for an environment or a rule that is the same in every process and working folder."""
    if not isinstance(source, str):
        return getattr(source, "__name__", type(source).__name__)
    return Path(source).name if ".py:" in source else source
