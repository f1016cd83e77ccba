"""Where online validation runs: in the true environment, or along a later log."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from raycal.batch import World
from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.logs.read import read_later
from raycal.models.kinds import unfitted
from raycal.study.study import Study
from raycal.task import Task


def read_later_log(study: Study, log: Log) -> Log:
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
    left = later.bounds[later.episode + 1] - 1 - later.rows
    return unfitted(later, task, "replay", 1, "spread", {}).starting_at(
        left >= steps
    )  # where a whole run fits
