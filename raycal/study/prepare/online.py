"""Where online validation runs: in the true environment, or along a later log."""

from dataclasses import replace
from typing import Any

import numpy as np

from raycal.agents.scoring import Scoring
from raycal.batch import World
from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.logs.read import read_later
from raycal.models.model import Model
from raycal.models.replay import Replay
from raycal.study.settings import StudySettings
from raycal.tasks.task import Task


class _LaterLog(Replay):
    @property
    def resume_points(self) -> list[np.ndarray]:
        """Wherever a run started, it goes on through every stretch that can be scored."""
        return [np.flatnonzero(self.valid_starts[0])]


def read_later_log(study: StudySettings, log: Log) -> Log:
    if isinstance(study.online, Log):
        if (study.online.columns, study.online.target) != (log.columns, log.target):
            raise InputError(
                "The later log has other columns than the log. Give its path, and it is prepared alike."
            )
        return study.online
    span = {"start": study.online_start, "end": study.online_end}
    return read_later(study.online, log, **{name: time for name, time in span.items() if time})


def online_world(source: Any, log: Log, later: Log | None, task: Task, steps: int) -> World:
    if later is None:
        from raycal.testbeds.world import GymWorld

        return GymWorld(source, log)
    # The later log may pass beyond the range of the first, and must not be clipped to it.
    task = replace(task, low=later.states.min(0), high=later.states.max(0))
    model = _LaterLog(later, task, np.full(later.transitions, -1, np.int8), 1, Replay.settings_class())
    left = np.cumsum(model.scorable(0)[::-1])[::-1]
    return model.starting_at(left >= min(steps, left[0]))  # so that no row comes twice


def online_steps(world: World | None, scoring: Scoring, steps: int, pbt: bool) -> int:
    """A run along a later log ends with it: rows that came again would reward learning them by heart."""
    if not isinstance(world, Model):
        return steps
    rows = world.max_run_steps
    least = steps if pbt else scoring.min_steps(world.task)
    if rows < least:
        raise InputError(
            f"The later log gives {rows:,} steps, and a run along it needs {least:,}. "
            f"Give a longer one, or lower {'--steps' if pbt else '--gamma'}."
        )
    return min(steps, rows)
