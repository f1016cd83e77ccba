"""What models share that predict a change, and so reach states that were never logged.

A smooth predictor blurs a goal or a fall. So an episode's end, and a reward that moves in steps, come from
the logged transition that arrived nearest to the predicted state, unless held-out rows speak against that.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from raycal.batch import Step
from raycal.kernels import kernel
from raycal.models.compiled import Bound, frozen
from raycal.models.motion import PLAIN, Motion, advance
from raycal.models.neighbours.tree import Tree, draw_near, principal_axes
from raycal.models.searching import MOST_TRIAL_POINTS, SAMPLE, Search, Searching
from raycal.models.simulator import Slots
from raycal.models.stops import LEAST_ARRIVALS

MOST_INDEXED = 500_000
MOST_AXES = 16  # wider states are searched along this many principal axes
GENERALISING_REACH = 10.0
OVERSHOOT = 0.5  # of a column's range


class Outcomes(NamedTuple):
    rewards: np.ndarray
    terminal: np.ndarray
    reward_range: np.ndarray
    thresholds: np.ndarray
    margins: np.ndarray  # [2, columns]: how far a run may push past the lowest and the highest state


class Generalising(Searching):
    def survey(self, seed: int, by_arrival: bool = True) -> np.ndarray:
        """Learn all but the change itself. Gives the transitions that a step can find, in random order."""
        known = self.sample(MOST_INDEXED, seed)
        self.fit_scaling()
        self.keep("motion", Motion.fit(self.log, known))
        basis = principal_axes(self.arrivals(known[:MOST_TRIAL_POINTS]))[:, :MOST_AXES]
        departures = self.index(known, basis)
        self.notes["by_arrival"] = {"reward": False, "termination": False}
        if by_arrival:
            self._choose_outcomes(known, basis, departures)
        return known

    def _choose_outcomes(self, known: np.ndarray, basis: np.ndarray, departures: Tree) -> None:
        log, folds = self.log, self.folds
        rewards, terminal = self.outcomes.rewards, log.terminal
        if not terminal.any() and not np.ptp(rewards):
            return
        following = log.states[log.rows[known] + 1]
        limits = _limits(following, terminal[known])
        sides = ((following < limits[0]) | (following > limits[1])).any(1).astype(np.int64)
        keys = self.arrivals(known)
        arrivals = Tree.build(keys, sides, 2, folds[known], basis, known)

        places = np.union1d(np.arange(len(known))[:SAMPLE], np.flatnonzero(terminal[known])[:SAMPLE])
        tried = known[places]
        arrived = arrivals.draw(keys[places], sides[places], folds[tried])[0]
        departed = departures.draw(self.features(tried), self.choices(tried), folds[tried])[0]
        ends, pays = (
            [np.mean(values[found] != values[tried]) for found in (arrived, departed)]
            for values in (terminal, rewards)
        )
        self.notes["by_arrival"] = {
            "termination": bool(terminal.any() and ends[0] <= 2 * ends[1] + 1e-3),
            "reward": bool(np.ptp(rewards) and pays[0] <= min(0.5, pays[1])),
        }
        if any(self.notes["by_arrival"].values()):
            self.keep("arrivals", arrivals)
            if np.isfinite(limits).any():  # where exactly they lie is for each copy's own rows to say
                owned = (self.blocks[known] != copy for copy in range(self.copies))
                limits = np.stack([_limits(following[own], terminal[known][own]) for own in owned])
            self.arrays["limits"] = limits
            outcomes = np.column_stack([terminal[known], rewards[known] * self.notes["by_arrival"]["reward"]])
            self.arrays["clearances"] = np.zeros(log.transitions, np.float32)
            self.arrays["clearances"][known] = _clearances(keys, outcomes, basis)

    @cached_property
    def outcomes(self) -> Outcomes:
        log = self.log
        own = log.rewards is not None and self.learns_rewards
        rewards = np.asarray(log.rewards) if own else np.zeros(log.transitions, np.float32)
        span = np.array([rewards.min(), rewards.max()])
        return Outcomes(*map(frozen, (rewards, log.terminal, span, self.thresholds, self._margins(rewards))))

    def _margins(self, rewards: np.ndarray) -> np.ndarray:
        """Where staying alive pays, the edge of the logged range must not hold up a run that is falling."""
        log, task = self.log, self.task
        if log.continuing or self.settings.reach is None or np.median(rewards) <= 0:
            return np.full((2, len(log.columns)), np.inf)
        real = np.array([(log.states == edge).sum(0) >= LEAST_ARRIVALS for edge in (task.low, task.high)])
        return np.where(real, np.inf, OVERSHOOT * (task.high - task.low).astype(float))

    @cached_property
    def running_rewards(self) -> np.ndarray:
        """The rewards to fit. Where arrival gives the last one, the one before it stands in its place."""
        rewards, terminal = self.outcomes.rewards, self.log.terminal
        if not self.notes["by_arrival"]["termination"] or terminal.all():
            return rewards
        before = np.maximum.accumulate(np.where(terminal, terminal.argmin(), np.arange(len(terminal))))
        return frozen(rewards[before])

    def targets(self, transitions: np.ndarray) -> np.ndarray:
        """float32 [n, columns + 1]: the change of the state, then the reward."""
        changes = self.kept("motion", Motion).measure(self.log, transitions)
        return np.column_stack([changes, self.running_rewards[transitions]])

    def inputs(self, transitions: np.ndarray) -> np.ndarray:
        """The features, then a one-hot discrete action."""
        chosen = self.choices(transitions)[:, None] == np.arange(
            self.choice_count if self.log.discrete else 0
        )
        return np.hstack([self.features(transitions), chosen], dtype=np.float32)


def _clearances(keys: np.ndarray, outcomes: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The squared distance from each key with the usual outcome to the nearest with another; else 0."""
    odd = (outcomes != np.median(outcomes, axis=0)).any(1)
    if not odd.any():
        return np.full(len(keys), np.inf)
    none = np.zeros(len(keys), np.int64)
    return Tree.build(keys[odd], none[odd], 1, none[odd], basis).nearest(keys, none, none - 1, 1)[1][:, 0]


def _limits(following: np.ndarray, terminal: np.ndarray) -> np.ndarray:
    """float32 [2, columns]: bounds that all terminal states pass and no others do, or else infinite ones."""
    none = np.full((2, following.shape[1]), np.inf)
    limits, left = none.copy(), np.stack([-following[terminal], following[terminal]], axis=1)
    if not terminal.all():
        furthest = np.stack([-following[~terminal].min(0), following[~terminal].max(0)])
        while (beyond := left > furthest).any():
            side, column = np.unravel_index(beyond.sum(0).argmax(), furthest.shape)
            passed = beyond[:, side, column]
            limits[side, column] = (furthest[side, column] + left[passed, side, column].min()) / 2
            left = left[~passed]
    return ((none if len(left) else limits) * [[-1], [1]]).astype(np.float32)


class Prediction(Search):
    """After `drawn` and `nearest`, the model's own stages fill `proposals` and `out.terminated`."""

    model: Generalising

    def __init__(self, model: Generalising, slots: Slots, out: Step) -> None:
        super().__init__(model, slots, out)
        self.proposals = np.zeros((len(slots.copies), slots.states.shape[1] + 1))  # laid out as `targets`
        self.motion = model.kept("motion", Motion)
        self.overshoots = np.zeros(slots.states.shape)
        self.draw_from(self.features, slots.choices, slots.held)

    def place(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        super().place(runs, transitions)
        self.overshoots[runs] = 0

    def conclude(self) -> None:
        """Append the stages that turn the proposals into the step."""
        model, slots, out = self.model, self.slots, self.out
        found = self.drawn, self.nearest, self.overshoots
        self.stages.append(Bound(_move, self.motion, self.proposals, *found, model.outcomes, slots, out))
        if "limits" in model.arrays:
            rules = model.notes["by_arrival"]["reward"], model.notes["by_arrival"]["termination"]
            limits = np.broadcast_to(model.arrays["limits"], (model.copies, 2, slots.states.shape[1]))
            arrivals = model.kept("arrivals", Tree), frozen(limits), self.scaling
            logged = tuple(map(frozen, (model.log.states, model.log.rows, model.arrays["clearances"])))
            self.stages.append(
                Bound(_arrive, *arrivals, *rules, self.drawn, logged, model.outcomes, slots, out)
            )


@kernel
def _move(
    motion: Motion,
    proposals: np.ndarray,
    drawn: np.ndarray,
    nearest: np.ndarray,
    overshoots: np.ndarray,
    outcomes: Outcomes,
    slots: Slots,
    out: Step,
) -> None:
    for run in range(len(proposals)):
        advance(motion, slots.states[run], proposals[run], out.next_states[run])
        out.rewards[run] = min(max(proposals[run, -1], outcomes.reward_range[0]), outcomes.reward_range[1])
        out.outside[run] = drawn[run] < 0 or nearest[run] > outcomes.thresholds[slots.copies[run]]
        for i in range(overshoots.shape[1]):
            excess = slots.states[run, i] + proposals[run, i] - out.next_states[run, i]
            side = int(excess > 0)
            pushes = out.next_states[run, i] == motion.states[side, i] and motion.partners[i] == PLAIN
            overshoots[run, i] = overshoots[run, i] + abs(excess) if pushes and not motion.periods[i] else 0.0
            out.outside[run] |= overshoots[run, i] > outcomes.margins[side, i]


@kernel
def _arrive(
    arrivals: Tree,
    limits: np.ndarray,
    scaling: np.ndarray,
    gives_reward: bool,
    gives_end: bool,
    drawn: np.ndarray,
    logged: tuple[np.ndarray, ...],
    outcomes: Outcomes,
    slots: Slots,
    out: Step,
) -> None:
    states, rows, clearances = logged
    key, side = np.empty((1, states.shape[1]), np.float32), np.empty(1, np.int64)
    arrived, distance = np.empty(1, np.int64), np.empty(1)
    for run, near in enumerate(drawn):
        side[0], gap, copy = 0, 0.0, slots.copies[run]
        for i, value in enumerate(out.next_states[run]):
            key[0, i] = (value - scaling[0, i]) / scaling[1, i]
            side[0] |= value < limits[copy, 0, i] or value > limits[copy, 1, i]
            gap += ((value - states[rows[near] + 1, i]) / scaling[1, i]) ** 2
        # Within half its clearance of the drawn transition's arrival, the nearest one has the same outcome.
        if near >= 0 and 4 * gap < clearances[near] and not (side[0] or outcomes.terminal[near]):
            arrived[0] = near
        else:
            held, random = slots.held[run : run + 1], slots.random[run : run + 1]
            draw_near(arrivals, key, side, held, np.int64(1), 0.0, random, arrived, distance)
        if arrived[0] < 0:
            out.outside[run] = True
            continue
        if gives_end:
            out.terminated[run] = outcomes.terminal[arrived[0]]
        if gives_reward or (gives_end and out.terminated[run]):
            out.rewards[run] = outcomes.rewards[arrived[0]]
