"""Coblin's k-nearest-neighbours model (4.5): each step is a logged transition that began nearby."""

from __future__ import annotations

from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from raycal.batch import Step
from raycal.kernels import kernel
from raycal.models.compiled import Bound, frozen
from raycal.models.model import Progress
from raycal.models.neighbours.groups import draw_neighbour
from raycal.models.neighbours.table import Table, build_table
from raycal.models.onward import Trail, onward
from raycal.models.searching import SAMPLE, DrawSettings, Search, Searching, usual_gap
from raycal.models.simulator import Dynamics, Slots


class Logged(NamedTuple):
    """What a drawn transition gives, and how far away it may be."""

    states: np.ndarray
    rows: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    dead_ends: np.ndarray
    thresholds: np.ndarray


class Knn(Searching):
    kind = "knn"
    settings_class: ClassVar[type[DrawSettings]] = DrawSettings

    def learn(self, seed: int, progress: Progress, device: str) -> None:
        log = self.log
        if self.task.form == "continuous" or log.disturbances:  # a run then meets keys that are not logged
            self.fit_scaling()
            self.index(self.sample(log.transitions, seed), np.eye(len(log.columns)))
            return
        keys, folds = self.task.scaling.apply(log.states), self.folds
        choices, sample = self.choices(np.arange(log.transitions)), self.sample(SAMPLE, seed)
        table, self.notes["recall"] = build_table(
            keys, log.rows, choices, self.choice_count, folds, self.settings.k, seed, progress
        )
        self.keep("table", table)
        gaps = table.held_out_distances(log.rows[sample], choices[sample], folds[sample])
        self.notes["usual_gap"] = usual_gap(gaps)

    @cached_property
    def logged(self) -> Logged:
        log = self.log
        rewards = np.zeros(log.transitions, np.float32) if log.rewards is None else log.rewards
        arrays = log.states, log.rows, rewards, log.terminal, self.dead_ends, self.thresholds
        return Logged(*map(frozen, arrays))

    def dynamics(self, slots: Slots, out: Step) -> Dynamics:
        if "table/found" in self.arrays:
            return _Lookup(self, slots, out)
        search = Search(self, slots, out)
        search.draw_from(search.features, slots.choices, slots.held)
        return self.following(search)

    def following(self, search: Search) -> Search:
        """End the search's step by taking the transition that it drew."""
        copies, out = search.slots.copies, search.out
        search.stages.append(Bound(_follow_all, search.drawn, search.nearest, copies, self.logged, out))
        return search


class _Lookup(Dynamics):
    def __init__(self, model: Knn, slots: Slots, out: Step) -> None:
        self.log_rows, self.rows = model.log.rows, np.zeros(len(slots.copies), np.int64)
        rule = model.settings.k, model.settings.temperature or 0.0
        self.trail = Trail.of(model, len(self.rows), model.settings.recent)
        table = model.kept("table", Table)
        self.look_up = Bound(_look_up, slots, self.rows, table, *rule, self.trail, model.logged, out)

    def place(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        self.rows[runs] = self.log_rows[transitions]
        self.trail.forget(runs)

    def step(self) -> None:
        self.look_up()


@kernel
def _look_up(
    slots: Slots,
    rows: np.ndarray,
    table: Table,
    k: int,
    temperature: float,
    trail: Trail,
    logged: Logged,
    out: Step,
) -> None:
    members, offsets, entry, found, distances = table
    for run in range(len(rows)):
        line = entry[rows[run]], slots.choices[run]
        drawn, nearest = draw_neighbour(
            members, offsets, found[line], distances[line], slots.held[run], k, temperature, slots.random, run
        )
        drawn = onward(trail, run, slots.copies[run], drawn) if trail.taken.size else drawn
        rows[run] = _follow(run, drawn, nearest, slots.copies[run], logged, out)


@kernel
def _follow_all(
    drawn: np.ndarray, nearest: np.ndarray, copies: np.ndarray, logged: Logged, out: Step
) -> None:
    for run in range(len(drawn)):
        _follow(run, drawn[run], nearest[run], copies[run], logged, out)


@kernel(inline="always")
def _follow(run: int, drawn: int, nearest: float, copy: int, logged: Logged, out: Step) -> int:
    """Make the drawn transition the run's step, and give the row that it leads to."""
    row = logged.rows[drawn] + 1
    for i in range(logged.states.shape[1]):
        out.next_states[run, i] = logged.states[row, i]
    out.rewards[run], out.terminated[run] = logged.rewards[drawn], logged.terminal[drawn]
    out.truncated[run] = logged.dead_ends[copy, drawn]
    out.outside[run] = drawn < 0 or nearest > logged.thresholds[copy]
    return row
