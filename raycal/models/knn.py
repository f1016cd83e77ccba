"""Coblin's k-nearest-neighbours model (4.5): each step is a logged transition that began nearby."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numba import njit
from pydantic import Field

from raycal.batch import Step
from raycal.logs.scaling import Scaling
from raycal.models.model import Model, ModelSettings, Progress, frozen
from raycal.models.neighbours.groups import TIE_FLOOR, draw_neighbour
from raycal.models.neighbours.table import Table, build_table
from raycal.models.neighbours.tree import Tree
from raycal.models.simulator import Dynamics
from raycal.streams import Streams

ACTION_WEIGHTS = (0.03, 0.1, 0.3, 1.0, 3.0)
SAMPLE = 2000
MOST_TRIAL_POINTS = 20_000


class KnnSettings(ModelSettings):
    k: int = Field(3, ge=1, le=100, description="How many neighbours a step draws from.")
    temperature: float | None = Field(
        None, gt=0, description="Draw by a softmax at this temperature (Eq. 4.5), and not by Eq. 4.3."
    )
    reach: float | None = Field(
        2.0,
        gt=0,
        description="A step leaves the data when its nearest neighbour is this many times further away "
        "than 99% of held-out transitions have theirs. None lets every step stand.",
    )
    action_weight: float | None = Field(
        None,
        gt=0,
        description="A continuous action's weight in the distance; chosen on held-out rows if None.",
    )


class Knn(Model):
    kind = "knn"
    settings_class = KnnSettings

    def embed(self, states: np.ndarray) -> np.ndarray:
        """The space in which states are near or far."""
        return self.task.scaling.apply(states)

    def keys(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What to search for, and under which discrete action (Algorithms 1 and 2)."""
        if actions.ndim == 1:
            return self.embed(states), actions
        centre, radius = self.arrays["action_scaling"]
        keys = np.concatenate([self.embed(states), (actions - centre) / radius], axis=1)
        return keys, np.zeros(len(keys), np.int64)

    def learn(self, seed: int, progress: Progress, device: str) -> None:
        log, folds, k = self.log, self.folds, self.settings.k
        actions = np.zeros(log.transitions, np.int64) if log.actions is None else log.actions
        choices = 1 if log.action_values is None else len(log.action_values)
        sample = np.random.default_rng(seed).permutation(log.transitions)[:SAMPLE]
        if actions.ndim == 2:
            self._weigh_actions(actions, folds, seed)
        if actions.ndim == 2 or log.disturbances:  # a run then meets keys that are not in the log
            keys, actions = self.keys(log.states[log.rows], actions)
            tree = Tree.build(keys, actions, choices, folds, seed)
            self.arrays |= tree.pack()
            gaps = tree.nearest(keys[sample], actions[sample], folds[sample].astype(np.int64), 1)[1]
        else:
            keys = self.embed(log.states)
            table, self.notes["recall"] = build_table(
                keys, log.rows, actions, choices, folds, k, seed, progress
            )
            self.arrays |= table.pack()
            gaps = table.held_out_distances(log.rows[sample], actions[sample], folds[sample])
        gaps = gaps[np.isfinite(gaps)]
        self.notes["usual_gap"] = float(np.sqrt(np.quantile(gaps, 0.99))) if len(gaps) else 0.0

    def _weigh_actions(self, actions: np.ndarray, folds: np.ndarray, seed: int) -> None:
        """Take the weight under which neighbours from other folds best predict the next state."""
        log, scaling = self.log, Scaling.fit(actions)
        some = np.random.default_rng(seed).permutation(log.transitions)[:MOST_TRIAL_POINTS]
        states, following = (
            log.states[log.rows[some]],
            self.task.scaling.apply(log.states[log.rows[some] + 1]),
        )
        held = folds[some[:SAMPLE]].astype(np.int64)

        def use(weight: float) -> None:
            self.notes["action_weight"] = weight
            self.arrays["action_scaling"] = np.stack([scaling.centre, scaling.radius / weight])

        def error(weight: float) -> float:
            use(weight)
            keys, none = self.keys(states, actions[some])
            tree, random = (
                Tree.build(keys, none, 1, folds[some], seed),
                Streams(range(len(held)), "fit").state,
            )
            drawn, _ = tree.draw(keys[:SAMPLE], none[:SAMPLE], held, self.settings.k, 0.0, random)
            return float(np.square(following[drawn] - following[:SAMPLE]).mean())

        use(self.settings.action_weight or min(ACTION_WEIGHTS, key=error))

    @property
    def threshold(self) -> float:
        """The squared distance beyond which a step has left the data."""
        reach = self.settings.reach
        return np.inf if reach is None else (reach * self.notes["usual_gap"]) ** 2 + TIE_FLOOR

    @cached_property
    def outcomes(self) -> tuple[np.ndarray, ...]:
        """What a drawn transition gives: the states, its row, its reward, and whether it ends the episode."""
        log = self.log
        rewards = np.zeros(log.transitions, np.float32) if log.rewards is None else log.rewards
        # A run that went on from the last row before a gap would only circle among the rows before it.
        dead_ends = self.ends if log.continuing and not log.disturbances else np.zeros_like(self.ends)
        return tuple(frozen(array) for array in (log.states, log.rows, rewards, log.terminal, dead_ends))

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        return _Lookup(self, copies) if "table/found" in self.arrays else _Search(self, copies)


class _Search(Dynamics):
    def __init__(self, model: Knn, copies: np.ndarray) -> None:
        self.model, self.copies, self.held = model, copies, model.held(copies)
        self.tree, self.threshold = Tree.load(model.arrays), model.threshold
        self.rule = model.settings.k, model.settings.temperature or 0.0

    def step(self, states: np.ndarray, actions: np.ndarray, streams: Streams, out: Step) -> None:
        drawn, nearest = self.tree.draw(
            *self.model.keys(states, actions), self.held, *self.rule, streams.state
        )
        _follow_all(drawn, nearest, self.copies, self.threshold, self.model.outcomes, *out)


class _Lookup(Dynamics):
    def __init__(self, model: Knn, copies: np.ndarray) -> None:
        self.log_rows = model.log.rows
        self.runs = np.stack([copies, model.held(copies), copies])  # each run's copy, held-out block and row
        rule = model.settings.k, model.settings.temperature or 0.0, model.threshold
        self.fixed = (self.runs, *Table.load(model.arrays), *rule, model.outcomes)

    def place(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        self.runs[2, runs] = self.log_rows[transitions]

    def step(self, states: np.ndarray, actions: np.ndarray, streams: Streams, out: Step) -> None:
        _look_up(actions, streams.state, *self.fixed, *out)


@njit(cache=True)
def _look_up(
    actions: np.ndarray,
    random: np.ndarray,
    runs: np.ndarray,
    members: np.ndarray,
    offsets: np.ndarray,
    entry: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
    k: int,
    temperature: float,
    threshold: float,
    outcomes: tuple[np.ndarray, ...],
    *out: np.ndarray,
) -> None:
    for run in range(len(actions)):
        line, action = entry[runs[2, run]], actions[run]
        drawn, nearest = draw_neighbour(
            members,
            offsets,
            found[line, action],
            distances[line, action],
            runs[1, run],
            k,
            temperature,
            random,
            run,
        )
        runs[2, run] = _follow(run, drawn, nearest, runs[0, run], threshold, outcomes, out)


@njit(cache=True)
def _follow_all(
    drawn: np.ndarray,
    nearest: np.ndarray,
    copies: np.ndarray,
    threshold: float,
    outcomes: tuple[np.ndarray, ...],
    *out: np.ndarray,
) -> None:
    for run in range(len(drawn)):
        _follow(run, drawn[run], nearest[run], copies[run], threshold, outcomes, out)


@njit(cache=True, inline="always")
def _follow(
    run: int,
    drawn: int,
    nearest: float,
    copy: int,
    threshold: float,
    outcomes: tuple[np.ndarray, ...],
    out: tuple[np.ndarray, ...],
) -> int:
    """Make the drawn transition the run's step, and give the row that it leads to."""
    states, rows, logged_rewards, terminal, dead_ends = outcomes
    next_states, rewards, terminated, truncated, outside = out
    for i in range(states.shape[1]):
        next_states[run, i] = states[rows[drawn] + 1, i]
    rewards[run], terminated[run], truncated[run] = (
        logged_rewards[drawn],
        terminal[drawn],
        dead_ends[copy, drawn],
    )
    outside[run] = drawn < 0 or nearest > threshold
    return rows[drawn] + 1
