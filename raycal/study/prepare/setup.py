"""From a study's settings to its parts. Every bad input is refused here, before Ray starts."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raycal import plugins
from raycal.agents.agent import AgentKind
from raycal.agents.kinds import find_agent
from raycal.agents.scoring import Scoring
from raycal.batch import World
from raycal.errors import InputError
from raycal.logs.actions import require_varied
from raycal.logs.log import Log
from raycal.logs.names import find_column
from raycal.logs.options import LogOptions
from raycal.logs.read import read_log
from raycal.models.kinds import find_model
from raycal.models.model import Model
from raycal.study.prepare.model_selection import check_names, kinds_to_fit
from raycal.study.prepare.online import online_steps, online_world, read_later_log
from raycal.study.prepare.run_config import RunConfig, run_steps
from raycal.study.prepare.start_states import deployment_starts
from raycal.study.settings import StudySettings
from raycal.study.stages import Design
from raycal.tasks.kinds import task_for
from raycal.tasks.task import DEFAULT_GAMMA, Task
from tuners.plan import Plan
from tuners.population import Population
from tuners.space import Choice, Space, parse_dimension, parse_space


@dataclass(frozen=True)
class Setup:
    """For `run.py`, which hands each part to whoever needs it."""

    log: Log
    config: RunConfig
    space: Space
    plan: Plan
    models: list[Model]  # not fitted yet
    pretraining: tuple[Log, dict[str, Any]] | None  # its log and hyperparameters
    online: World | None
    later: Log | None  # the log that `online` plays, if it is no environment


def set_up(study: StudySettings) -> Setup:
    agent = find_agent(study.agent) if study.agent else None
    space = parse_space(study.params)
    check_names(study.model)
    log = _read(study)
    require_varied(log)
    task = task_for(log, DEFAULT_GAMMA if study.gamma is None else study.gamma)
    agent = agent or find_agent(task.default_agent)
    space = space or parse_space(agent.default_space)
    _check_space(agent, task, space)
    scoring = Scoring(metric=study.score, last=study.score_last)
    scoring.metric_for(task)

    pretraining, model_log = None, log
    if study.pretrain:
        first_half = np.arange(log.transitions) < log.transitions // 2
        seen = log
        if study.pretrain == "split":
            seen, model_log = log.select(first_half), log.select(~first_half)
        pretraining = seen, _pretraining_params(study, agent, task, space)
    settings = one_value_each(study.model_settings)
    kinds = kinds_to_fit(study.model, model_log, task, study.bootstraps, study.fit_budget, settings)
    models = [
        find_model(name).unfitted(model_log, task, study.bootstraps, study.blocks, **own)
        for name, own in kinds.items()
    ]
    pbt = study.search == "pbt"
    steps = run_steps(study.steps, study.intervals if pbt else 1, models[0], scoring)
    task.check_log(model_log, "log", models[0].valid_starts)
    later = None
    if task.follows_log and study.online is not None:
        later = read_later_log(study, log)
        task.check_log(later, "later log")
    if study.starts != "random":
        mask = deployment_starts(study.starts, study.deployment, models[0], later)
        models = [model.starting_at(mask) for model in models]
    online = None if study.online is None else online_world(study.online, log, later, task, steps)
    plan = _plan(study, agent, space)
    config = RunConfig(agent, task, scoring, steps, online_steps(online, scoring, steps, pbt))
    return Setup(log, config, space, plan, models, pretraining, online, later)


def one_value_each(settings: dict[str, Any]) -> dict[str, Any]:
    """Values from a command line's text, such as `k=5` or `hidden=[64,64]`."""

    def value(name: str, text: str) -> Any:
        dimension = parse_dimension(name, text)
        if not isinstance(dimension, Choice) or dimension.size > 1:
            raise InputError(f"{name} takes one value, not {text!r}. Write a list in square brackets.")
        return dimension.values[0]

    return {name: value(name, text) if isinstance(text, str) else text for name, text in settings.items()}


def _read(study: StudySettings) -> Log:
    options = study.model_dump(include=set(LogOptions.model_fields), exclude_defaults=True)
    log = _collect(study) if study.log is None else study.log
    predicts = log.actions is None if isinstance(log, Log) else study.predict is not None
    if study.gamma is not None and not predicts:
        raise InputError(
            "--gamma belongs to --predict. For a control agent's discount, use --param gamma=0.99."
        )
    if not isinstance(log, Log):
        log = read_log(log, **options)
    else:
        if log.actions is None and "predict" in options:
            target = find_column(options.pop("predict"), log.columns)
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
    return log


def _collect(study: StudySettings) -> Log:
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


def _pretraining_params(study: StudySettings, agent: AgentKind, task: Task, space: Space) -> dict[str, Any]:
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


def _frozen_params(agent: AgentKind, space: Space) -> list[str]:
    return [name for name in space if name not in agent.retunable]


def _plan(study: StudySettings, agent: AgentKind, space: Space) -> Plan:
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
    return replace(plan, trials=Population(space, plan, study.intervals, _frozen_params(agent, space)).size)


def design_for(
    study: StudySettings, agent: AgentKind, space: Space, plan: Plan, models: list[Model]
) -> Design:
    """Once the models are chosen. Several kinds of model share a candidate's runs."""
    if len(models) > 1:
        kinds = [model.kind for model in models for _ in range(model.copies)]
        least = min(plan.runs, 2) if plan.racing else 1  # a race keeps the second for fresh seeds
        runs = max(math.ceil(plan.runs / len(models)), least)
        plan = replace(plan, copies=len(kinds), runs=runs, kinds=kinds, blocks=plan.copies)
    intervals = study.intervals if study.search == "pbt" else None
    online_runs = 0 if study.online is None else study.online_runs
    return Design(space, plan, intervals, _frozen_params(agent, space), online_runs, study.online_candidates)
