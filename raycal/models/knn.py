"""Coblin's k-nearest-neighbours model (4.5): each step is a logged transition that began nearby."""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from raycal.batch import Step
from raycal.kernels import BoundKernel, kernel, read_only
from raycal.models.dynamics import Dynamics
from raycal.models.model import Model, OnProgress
from raycal.models.neighbours.groups import draw_neighbour
from raycal.models.neighbours.revisits import RecentVisits, skip_revisit
from raycal.models.neighbours.table import NeighbourTable, build_table
from raycal.models.parts.features import Encoder, Features
from raycal.models.parts.neighbour_search import KnnSettings, Neighbours, NeighbourSearch, dead_ends
from raycal.models.parts.ood import QUERIES, distance_quantile, fit_index, is_ood, ood_thresholds
from raycal.streams import Streams

Encode = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # like `Encoder`


class Logged(NamedTuple):
    """What a drawn transition gives."""

    states: np.ndarray
    rows: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    dead_ends: np.ndarray


class Knn(Model):
    kind = "knn"
    settings_class: ClassVar[type[KnnSettings]] = KnnSettings

    @staticmethod
    def fit_seconds(rows: int, columns: int, copies: int) -> float:
        return rows * (50 + columns) * 1e-6

    @property
    def features(self) -> Features:
        return Features(self)

    def fit(self, seed: int, progress: OnProgress, device: str) -> None:
        log, features = self.log, self.features
        if self.task.form == "continuous" or log.disturbances:  # a run then meets keys that are not logged
            features.fit_scaling()
            fit_index(self, self.sample(log.transitions, seed), np.eye(len(log.columns)))
            return
        keys, folds = self.task.scaling.apply(log.states), self.folds
        choices, sample = features.choices(np.arange(log.transitions)), self.sample(QUERIES, seed)
        table, self.notes["recall"] = build_table(
            keys, log.rows, choices, features.choice_count, folds, self.settings.k, seed, progress
        )
        self.store("table", table)
        gaps = table.held_out_distances(log.rows[sample], choices[sample], folds[sample])
        self.notes["usual_gap"] = distance_quantile(gaps)

    @cached_property
    def logged(self) -> Logged:
        log = self.log
        rewards = np.zeros(log.transitions, np.float32) if log.rewards is None else log.rewards
        return Logged(*map(read_only, (log.states, log.rows, rewards, log.terminal, dead_ends(self))))

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        if "table/found" in self.arrays:
            return _TableDynamics(self, copies)
        return TreeDynamics(self, copies, Encoder(self, len(copies)), self.held_out_folds(copies))


class TreeDynamics(Dynamics):
    """Searches the tree for the keys that `encode` gives, and takes the transition that it draws."""

    buffers: Step

    def __init__(self, model: Knn, copies: np.ndarray, encode: Encode, held: np.ndarray) -> None:
        self.buffers = Step.empty(len(copies), len(model.log.columns))
        self._encode, self._search = encode, NeighbourSearch(model, copies, held)
        self._take = BoundKernel(_take_all, model.logged, copies, ood_thresholds(model, copies), self.buffers)

    def reset(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        self._search.reset(runs)

    def predict(self, states: np.ndarray, actions: np.ndarray, random: Streams) -> Step:
        self._take(self._search(*self._encode(states, actions), random))
        return self.buffers


class _TableDynamics(Dynamics):
    """Every state is a row of the log, so it keeps each run's row, and looks the neighbours up."""

    buffers: Step

    def __init__(self, model: Knn, copies: np.ndarray) -> None:
        self.buffers = Step.empty(len(copies), len(model.log.columns))
        self._model, self._rows = model, np.zeros(len(copies), np.int64)
        self._recent = RecentVisits.empty(model, len(copies), model.settings.recent)
        draws = model.stored("table", NeighbourTable), model.settings.k, model.settings.temperature or 0.0
        runs = copies, model.held_out_folds(copies), ood_thresholds(model, copies), self._rows, self._recent
        self._look_up = BoundKernel(_look_up, draws, model.logged, runs, self.buffers)

    def reset(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        self._rows[runs] = self._model.log.rows[transitions]
        self._recent.forget(runs)

    def start_after(self, states: np.ndarray, actions: np.ndarray) -> None:
        log, radius = self._model.log, self._model.task.scaling.radius
        self._rows[:] = np.square((log.states - states[-1]) / radius).sum(1).argmin()

    def predict(self, states: np.ndarray, actions: np.ndarray, random: Streams) -> Step:
        self._look_up(actions, random.state)
        return self.buffers


@kernel
def _look_up(
    draws: tuple, logged: Logged, runs: tuple, step: Step, choices: np.ndarray, random: np.ndarray
) -> None:
    (members, offsets, entry, found, distances), k, temperature = draws
    copies, held, thresholds, rows, recent = runs
    for run in range(len(rows)):
        line = entry[rows[run]], choices[run]
        drawn, distance = draw_neighbour(
            members, offsets, found[line], distances[line], held[run], k, temperature, random, run
        )
        drawn = skip_revisit(recent, run, copies[run], drawn) if recent.taken.size else drawn
        rows[run] = _take(logged, copies[run], drawn, step, run)
        step.outside[run] = is_ood(drawn, distance, thresholds[run])


@kernel
def _take_all(logged: Logged, copies: np.ndarray, limits: np.ndarray, step: Step, near: Neighbours) -> None:
    for run in range(len(copies)):
        _take(logged, copies[run], near.drawn[run], step, run)
        step.outside[run] = is_ood(near.drawn[run], near.distances[run], limits[run])


@kernel(inline="always")
def _take(logged: Logged, copy: int, transition: int, step: Step, run: int) -> int:
    """Make the logged transition the run's step, and give the row that it leads to."""
    row = logged.rows[transition] + 1
    for i in range(logged.states.shape[1]):
        step.next_states[run, i] = logged.states[row, i]
    step.rewards[run], step.terminated[run] = logged.rewards[transition], logged.terminal[transition]
    step.truncated[run] = logged.dead_ends[copy, transition]
    return row
