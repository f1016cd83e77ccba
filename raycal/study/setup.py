"""From a study's settings to its parts. Every bad input is refused here, before Ray starts."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raycal import plugins
from raycal.agents.agent import AgentKind
from raycal.agents.kinds import default_agent, find_agent
from raycal.agents.scoring import Scoring, least_steps
from raycal.batch import World
from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.logs.names import find
from raycal.logs.options import LogOptions
from raycal.logs.read import read_log
from raycal.models.kinds import unfitted
from raycal.models.model import Model
from raycal.study import auto, starts
from raycal.study.online import online_steps, online_world, read_later_log
from raycal.study.study import Study
from raycal.task import DEFAULT_GAMMA, Task
from tuners.plan import Plan
from tuners.population import Population
from tuners.space import Choice, Space, parse_dimension, parse_space

DEFAULT_STEPS = {"discrete": 10_000, "continuous": 10_000, "prediction": 3000}


@dataclass(frozen=True)
class Setup:
    study: Study
    log: Log
    task: Task
    agent: AgentKind
    space: Space
    plan: Plan
    scoring: Scoring
    steps: int
    models: list[Model]  # not fitted yet
    pretraining: tuple[Log, dict[str, Any]] | None  # its log and hyperparameters
    online: World | None
    online_steps: int  # fewer than `steps` where the later log is shorter


def set_up(study: Study) -> Setup:
    agent = find_agent(study.agent) if study.agent else None
    space = parse_space(study.params)
    auto.check_names(study.model)
    log = _read(study)
    task = Task.from_log(log, DEFAULT_GAMMA if study.gamma is None else study.gamma)
    agent = agent or find_agent(default_agent(task))
    space = space or parse_space(agent.default_space)
    _check_space(agent, task, space)
    scoring = Scoring(metric=study.score, last=study.score_last)
    scoring.metric_for(task)

    pretraining, model_log = None, log
    if study.pretrain:
        first_half = np.arange(log.transitions) < log.transitions // 2
        seen, model_log = (
            (log.select(first_half), log.select(~first_half)) if study.pretrain == "split" else (log, log)
        )
        pretraining = seen, _pretraining_params(study, agent, task, space)
    settings = one_value_each(study.model_settings)
    kinds = auto.kinds_to_fit(study.model, model_log, task, study.bootstraps, study.fit_budget, settings)
    models = [unfitted(model_log, task, name, study.bootstraps, study.blocks, kinds[name]) for name in kinds]
    steps = _steps(study, models[0], scoring)
    later = None
    if task.form == "prediction":
        _require_whole_returns(model_log, task, "log")
        _require_whole_returns_in_copies(models[0])
        if study.online is not None:
            later = read_later_log(study, log)
            _require_whole_returns(later, task, "later log")
    if study.starts != "random":
        mask = starts.deployment_starts(study, models[0], later)
        models = [model.starting_at(mask) for model in models]
    online = None if study.online is None else online_world(study.online, log, later, task, steps)
    plan, validated = _plan(study, agent, space), online_steps(study, online, scoring, steps)
    return Setup(study, log, task, agent, space, plan, scoring, steps, models, pretraining, online, validated)


def one_value_each(settings: dict[str, Any]) -> dict[str, Any]:
    """Values from a command line's text, such as `k=5` or `hidden=[64,64]`."""

    def value(name: str, text: str) -> Any:
        dimension = parse_dimension(name, text)
        if not isinstance(dimension, Choice) or dimension.size > 1:
            raise InputError(f"{name} takes one value, not {text!r}. Write a list in square brackets.")
        return dimension.values[0]

    return {name: value(name, text) if isinstance(text, str) else text for name, text in settings.items()}


def log_options(study: Study) -> dict[str, Any]:
    return study.model_dump(include=set(LogOptions.model_fields), exclude_defaults=True)


def _read(study: Study) -> Log:
    options = log_options(study)
    log = _collect(study) if study.log is None else study.log
    if not isinstance(log, Log):
        log = read_log(log, **options)
    else:
        if log.actions is None and "predict" in options:
            target = find(options.pop("predict"), log.columns)
            log = replace(log, target=target, rewards=log.states[log.rows + 1, log.columns.index(target)])
        if options:
            raise InputError(
                f"This log has been read already. Give {next(iter(options))!r} to raycal.read_log."
            )
    if log.actions is None and log.target is None:
        raise InputError(
            "The log has no actions, so there is no task yet. Name a sensor with --predict, or name "
            f"--action and --reward. Its columns: {', '.join(log.columns[:20])}."
        )
    if log.actions is not None and study.gamma is not None:
        raise InputError(
            "--gamma belongs to --predict. For a control agent's discount, use --param gamma=0.99."
        )
    return log


def _collect(study: Study) -> Log:
    if "env" not in study.collect:
        raise InputError("The study has no log. Name a file, folder or glob with --log.")
    from raycal.testbeds.collect import collect

    return collect(**study.collect)


def _check_space(agent: AgentKind, task: Task, space: Space) -> None:
    first = {name: dimension.extremes()[0] for name, dimension in space.items()}
    agent.check(task, first)
    for name, dimension in space.items():
        for value in dimension.grid(4):  # the inner points show a range of reals where integers are needed
            agent.check(task, first | {name: value})


def _steps(study: Study, model: Model, scoring: Scoring) -> int:
    task, parts = model.task, study.intervals if study.search == "pbt" else 1
    least = parts * least_steps(task, scoring if parts == 1 else Scoring(metric=scoring.metric))
    least = max(least, least_steps(task, scoring))
    if study.steps is None:
        usual = max(DEFAULT_STEPS[task.form], 3 * least)
        if task.form == "prediction":  # rows that come again would reward learning them by heart
            usual = min(usual, model.fewest_playable)
        return parts * max(usual // parts, math.ceil(least / parts))
    if study.steps < least:
        what = (
            f"gamma's horizon of {task.horizon}"
            if task.form == "prediction"
            else f"the time limit of {task.time_limit or 0}"
        )
        part = f"each of a run's {parts} intervals" if parts > 1 else "the scored part of a run"
        raise InputError(
            f"--steps {study.steps} is too few: {part} must be longer than {what} steps. "
            f"Give {least} or more."
        )
    return study.steps


def _require_whole_returns(log: Log, task: Task, name: str) -> None:
    if log.lengths.max() <= task.horizon:
        raise InputError(
            f"With gamma {task.gamma:g}, a prediction needs {task.horizon} readings in a row to be "
            f"scored, and the {name}'s longest stretch has {log.lengths.max()}. "
            "Lower --gamma, or bridge gaps with --hold."
        )


def _require_whole_returns_in_copies(model: Model) -> None:
    if not model.roomy.any(1).all():
        raise InputError(
            f"With gamma {model.task.gamma:g}, a prediction needs {model.task.horizon} readings in a row "
            "to be scored, and a copy of the model has no such stretch once its block is left out. "
            "Lower --gamma, give a longer log, or try --blocks contiguous."
        )


def _pretraining_params(study: Study, agent: AgentKind, task: Task, space: Space) -> dict[str, Any]:
    if not agent.batched:
        raise InputError(
            f"raycal cannot pre-train {agent.name}. "
            "Train it yourself, and pass its weights' path with --param."
        )
    for name in agent.architecture:
        if name in study.pretrain_params:
            raise InputError(
                f"{name!r} must be the same in pre-training and fine-tuning. Give it with --param."
            )
        if name in space and space[name].size > 1:
            raise InputError(
                f"Pre-trained weights fit one {name!r}, so it cannot be searched. Give it one value."
            )
    fixed = {name: dimension.extremes()[0] for name, dimension in space.items() if dimension.size == 1}
    fixed.pop("lr", None)  # that is the fine-tuning's
    return agent.check(task, fixed | one_value_each(study.pretrain_params))


def frozen_params(agent: AgentKind, space: Space) -> list[str]:
    return [name for name in space if name not in agent.retunable]


def _plan(study: Study, agent: AgentKind, space: Space) -> Plan:
    listed = all(isinstance(dimension, Choice) for dimension in space.values())
    rule = study.reconcile
    plan = Plan(
        search="random" if study.search == "pbt" else study.search or ("grid" if listed else "optuna"),
        trials=study.trials,
        copies=study.bootstraps,
        runs=study.runs,
        single_runs=not agent.batched,
        racing=study.racing,
        rule=plugins.load(rule) if isinstance(rule, str) and plugins.is_plugin(rule) else rule,
        sampler=study.sampler,
        seed=study.seed,
    )
    if study.search != "pbt":
        return plan
    if not agent.batched:
        raise InputError(
            f"PBT clones checkpoints, and {agent.name} cannot be checkpointed. Use --search optuna."
        )
    return replace(plan, trials=Population(space, plan, study.intervals, frozen_params(agent, space)).size)


def plan_for(plan: Plan, models: list[Model]) -> Plan:
    """Several kinds of model share a candidate's runs."""
    if len(models) == 1:
        return plan
    kinds = [model.kind for model in models for _ in range(model.copies)]
    least = min(plan.runs, 2) if plan.racing else 1  # a race keeps the second for its finalists' fresh seeds
    runs = max(math.ceil(plan.runs / len(models)), least)
    return replace(plan, copies=len(kinds), runs=runs, kinds=kinds, blocks=plan.copies)
