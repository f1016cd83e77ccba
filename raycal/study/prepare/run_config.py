"""What every run of a study has in common: the agent, the task, how long it lasts and how it is scored."""

import math
from dataclasses import dataclass

from raycal.agents.agent import AgentKind
from raycal.agents.scoring import Scoring
from raycal.errors import InputError
from raycal.models.model import Model
from raycal.tasks.task import Task


@dataclass(frozen=True)
class RunConfig:
    agent: AgentKind
    task: Task
    scoring: Scoring
    steps: int
    online_steps: int  # fewer than `steps` where the later log is shorter


def run_steps(given: int | None, intervals: int, model: Model, scoring: Scoring) -> int:
    """A run's length: the `given` one, which must be enough to score it, or else the default."""
    task, least = model.task, scoring.min_steps(model.task)
    if intervals > 1:
        least = max(least, intervals * Scoring().min_steps(task))
    if given is None:
        usual = max(task.default_steps, 3 * least)
        if task.follows_log:  # rows that come again would reward learning them by heart
            usual = min(usual, model.max_run_steps)
        return intervals * max(usual // intervals, math.ceil(least / intervals))
    if given < least:
        part = f"each of a run's {intervals} intervals" if intervals > 1 else "the scored part of a run"
        raise InputError(
            f"--steps {given} is too few: {part} must be longer than {task.horizon_name} of {task.horizon} "
            f"steps. Give {least} or more."
        )
    return given
