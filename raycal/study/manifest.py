"""What a study records of itself at the start: enough to recognise it, repeat it, and report on it."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from raycal.agents.scoring import higher_is_better
from raycal.digests import code_digest
from raycal.logs.log import Log
from raycal.models.model import Model
from raycal.plugins import is_plugin
from raycal.study.file import anchored
from raycal.study.folder import log_fingerprint
from raycal.study.setup import Setup, frozen_params
from raycal.study.stages import Course
from raycal.study.study import Study
from tuners.plan import RULES, Plan
from tuners.sources import count_candidates
from tuners.space import parse_space, space_to_data

# Changing these only changes how many runs are made, or where and how.
FREE_TO_CHANGE = {
    *("runs", "trials", "time_budget", "online_runs", "online_candidates", "online_start", "online_end"),
    *("out", "cpus", "address", "trial_timeout", "dashboard", "quiet", "checkpoints", "deployment"),
}


def resolved_settings(setup: Setup) -> dict[str, Any]:
    """The study file that repeats this study, less any object that was given in Python."""
    study = setup.study
    objects = _objects(study)
    given = study.model_dump(mode="json", exclude_defaults=True, exclude=objects | {"params", "quiet", "out"})
    resolved = {
        "agent": study.agent or setup.agent.name,
        "params": space_to_data(setup.space),
        "steps": setup.steps,
        "score": setup.scoring.metric_for(setup.task),
        "search": study.search or setup.plan.search,
        **study.model_dump(include={"model", "bootstraps", "runs", "reconcile", "seed"} - objects),
    }
    if setup.task.form == "prediction":
        resolved |= {"predict": setup.log.target, "gamma": setup.task.gamma}
    return anchored(given | resolved, Path.cwd())


def identity(setup: Setup) -> dict[str, Any]:
    """What must be the same for two attempts' runs to be mixed."""
    study, resolved = setup.study, resolved_settings(setup)
    same = study.model_dump(mode="json", exclude=FREE_TO_CHANGE | {"log", "online", "reconcile", "params"})
    same |= {name: value for name, value in resolved.items() if name in same or name == "params"}
    same |= {"agent": setup.agent.fingerprint, "log": log_fingerprint(setup.log)}
    same["reconcile"] = _name(study.reconcile)
    if study.search == "pbt":  # the population and its runs decide each clone, so they cannot grow
        same |= {"trials": setup.plan.trials, "runs in a member": min(setup.plan.round_size, setup.plan.runs)}
    if (starts := setup.models[0].start_mask) is not None:
        same["start states"] = log_fingerprint(setup.models[0].log.select(starts))
    if setup.online is not None:
        same["online"] = _online_identity(setup)
    return same


def _online_identity(setup: Setup) -> str:
    if isinstance(setup.online, Model):
        return log_fingerprint(setup.online.log)
    source: Any = setup.study.online
    if isinstance(source, str) and not is_plugin(source):
        return source
    return f"{_name(source)}, digest {code_digest(source)[:16]}"


def budget(setup: Setup) -> dict[str, int]:
    """What a later attempt may raise. Lowering it would drop finished runs from the result."""
    study, online = setup.study, setup.online is not None
    return {
        "runs": study.runs,
        "trials": count_candidates(setup.space, setup.plan),
        "online_runs": study.online_runs * online,
    }


def describe(setup: Setup, out: Path) -> dict[str, Any]:
    """The parts of result.json that are known before any run."""
    study, task, log = setup.study, setup.task, setup.log
    metric, label, higher = setup.scoring.metric_for(task), setup.scoring.label(task), higher_is_better(task)
    if task.form == "prediction":
        label += f" of the discounted sum of {log.target}"
    if study.score_last < 1:
        label += f", in the last {study.score_last:.0%} of each run"
    unnamed = [word for name in sorted(_objects(study)) for word in (f"--{name}", name.upper())]
    return {
        "metric": {
            "name": "score" if higher else metric.upper(),
            "meaning": f"{label}; {'higher' if higher else 'lower'} is better",
            "higher_is_better": higher,
            "range": _score_range(log),
        },
        "conditions": {
            "agent": setup.agent.name,
            "task": task.form,
            "steps": setup.steps,
            "online_steps": setup.online_steps,
            "period_s": log.period,
            "time_limit": task.time_limit,
            "gamma": task.gamma if task.form == "prediction" else None,
            "observations": list(log.columns),
            "scaling": "scaling.json" if setup.agent.scaled else None,
            "weights": "pretrained.npz" if study.pretrain else None,
        },
        "search": study.search or setup.plan.search,
        "space": space_to_data(setup.space),
        "reconcile": _name(study.reconcile),
        "online_where": _online_where(setup),
        "command": shlex.join(["raycal", "tune", str(out / "study.yaml"), "--out", str(out), *unnamed]),
    }


def course_of(setup: Setup, plan: Plan) -> Course:
    study = setup.study
    return Course(
        setup.space,
        plan,
        study.intervals if study.search == "pbt" else None,
        frozen_params(setup.agent, setup.space),
        0 if setup.online is None else study.online_runs,
        study.online_candidates,
    )


def course_to_data(course: Course) -> dict[str, Any]:
    plan = vars(course.plan) | {"rule": _name(course.plan.rule)}
    return vars(course) | {"space": space_to_data(course.space), "plan": plan}


def course_from_data(data: dict[str, Any]) -> Course:
    """A user's own rule is not stored, and reading a study never runs code: the default stands in for it."""
    rule = data["plan"]["rule"]
    plan = Plan(**data["plan"] | {"rule": rule if rule in RULES else RULES[0]})
    return replace(Course(**data), space=parse_space(data["space"]), plan=plan)


def _score_range(log: Log) -> list[float] | None:
    """What a control score can be in a model. An expression may pay what was never logged."""
    if log.actions is None or log.rewards is None or log.reward_expression:
        return None
    low, high = float(log.rewards.min()), float(log.rewards.max())
    return [min(low, 0) * log.time_limit, max(high, 0) * log.time_limit] if log.time_limit else [low, high]


def _online_where(setup: Setup) -> str | None:
    if not isinstance(setup.online, Model):
        return None if setup.online is None else _name(setup.study.online)
    shorter = setup.online_steps < setup.steps
    return f"the later log's {setup.online_steps:,} steps" if shorter else "the later log"


def _objects(study: Study) -> set[str]:
    """The settings that were given as Python objects, which no study file can hold."""

    def is_text(value: Any) -> bool:
        return all(map(is_text, value)) if isinstance(value, list) else isinstance(value, str | None)

    return {name for name in ("log", "online", "reconcile") if not is_text(getattr(study, name))}


def _name(source: Any) -> str:
    """A name for an environment or a rule that is the same in every process and working folder."""
    if not isinstance(source, str):
        return getattr(source, "__name__", type(source).__name__)
    return Path(source).name if ".py:" in source else source
