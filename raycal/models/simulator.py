"""The rules that hold in every model: starts, bounds, the time limit, leaving the data, and plant control."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raycal.batch import Step
from raycal.kernels import BoundKernel, kernel
from raycal.models.blocks import SplitLog
from raycal.models.dynamics import Dynamics, fill
from raycal.streams import Streams, draw
from raycal.tasks.price import NEVER, Price, forfeit
from raycal.tasks.task import REPORT, TERMINATE

# The rows of a simulator's counters. Steps outside the data count by their doubt, from 0 to 1.
ELAPSED, OUTAGE_STEPS, OUTSIDE_STEPS, LAST_REWARD_INSIDE, ENDED = range(5)
FAR = 0.25  # of a column's logged range: so far past it, the doubt is 1


class Rules(NamedTuple):
    limits: np.ndarray  # float32 [2, columns]: states are held within these
    inside: np.ndarray  # float32 [2, columns]: a state past these is outside the data
    prices: Price  # with a row for each copy
    endless: bool  # where the logged disturbances end, they go on from another row, and the run goes on


class Simulator:
    """A model's `Batch`: it applies the rules to what the kind's dynamics predict."""

    def __init__(
        self, split: SplitLog, rules: Rules, dynamics: Dynamics, copies: np.ndarray, seeds: Sequence[int]
    ) -> None:
        log, task, runs = split.log, split.task, len(copies)
        self._split, self._log, self._rules = split, log, rules
        self._dynamics, self._copies = dynamics, copies
        self._random = Streams(seeds, "model")
        self._start_streams = Streams(seeds, "starts")  # apart, so that candidates meet the same starts
        self._out = dynamics.buffers or Step.empty(runs, len(log.columns))
        self.states = np.zeros_like(self._out.next_states)
        self._continuous = task.form == "continuous"
        self._actions = np.zeros(runs, np.int64)
        if self._continuous:
            self._actions = np.zeros((runs, len(log.action_columns)), np.float32)
        self._counters = np.zeros((5, runs))
        target = -1 if task.target is None else task.target
        of_task = task.time_limit or NEVER, target, task.ood_response, task.outage_steps
        self._finish_step = BoundKernel(
            _apply_rules, self.states, self._out, self._counters, copies, rules, of_task
        )
        self._reward = log.reward_function()
        self._disturbances = [log.columns.index(name) for name in log.disturbances]
        self._cursors = np.zeros(runs, np.int64)  # the logged transition that gives the next disturbances
        # The dead time: actions that are chosen and do not act yet, oldest first.
        self._pending = np.repeat(self._actions[None], 0 if log.actions is None else log.delay, 0)
        self.restart(np.arange(runs))

    def restart(self, runs: np.ndarray) -> None:
        """Begin a new episode in these runs."""
        self.reset_to(self._draw_starts(runs), runs)

    def _draw_starts(self, runs: np.ndarray) -> np.ndarray:
        transitions = np.empty(len(runs), np.int64)
        for i, run in enumerate(runs):
            starts = self._split.starts[self._copies[run]]
            transitions[i] = starts[int(draw(self._start_streams.state, run) * len(starts))]
        return transitions

    def reset_to(self, transitions: np.ndarray, runs: np.ndarray | None = None) -> None:
        """Put the runs at the start of these logged transitions, which may be held out."""
        runs = np.arange(len(self.states)) if runs is None else runs
        self.states[runs] = self._log.states[self._log.rows[transitions]]
        self._counters[:, runs] = 0
        self._cursors[runs] = transitions
        if len(self._pending):
            cursors = self._cursors[runs]
            for queued in self._pending:
                queued[runs] = self._log.actions[cursors]  # type: ignore[index]
                cursors += ~self._split.ends[self._copies[runs], cursors]
        self._dynamics.reset(runs, transitions)

    def step(self, actions: np.ndarray) -> Step:
        out = self._out
        if self._log.actions is not None:
            if self._continuous:
                actions = self._log.feasible(actions)
            if len(self._pending):
                queue = np.concatenate([self._pending, actions[None]])
                actions, self._pending[:] = queue[0], queue[1:]
            self._actions[...] = actions
        fill(out, self._dynamics.predict(self.states, self._actions, self._random))
        if self._disturbances:
            self._replay_disturbances()
        if self._reward is not None:
            choices, limits = self._log.action_values, self._rules.limits
            states = np.minimum(np.maximum(out.next_states, limits[0]), limits[1])
            out.rewards[:] = self._reward(states, actions if choices is None else choices[actions])
        if self._finish_step():
            ended = self._counters[ENDED].nonzero()[0]
            if (starts := self._dynamics.next_starts(ended)) is None:
                self.restart(ended)
            else:
                self.reset_to(starts, ended)
        return out

    def _replay_disturbances(self) -> None:
        logged = self._log.states[self._log.rows[self._cursors] + 1]
        self._out.next_states[:, self._disturbances] = logged[:, self._disturbances]
        ends = self._split.ends[self._copies, self._cursors]
        self._cursors += ~ends
        if not self._rules.endless:
            self._out.truncated[ends] = True
        elif ends.any():  # a restart would hand a poor agent a plant at its setpoint
            self._cursors[ends] = self._draw_starts(ends.nonzero()[0])


@kernel
def _apply_rules(
    states: np.ndarray, out: Step, counters: np.ndarray, copies: np.ndarray, rules: Rules, of_task: tuple
) -> bool:
    """Turn the prediction in `out` into the step, move `states` on, and say whether any episode ended."""
    next_states, rewards, terminated, truncated, outside = out
    (time_limit, target, ood_response, outage_steps), prices = of_task, rules.prices
    any_ended = False
    for run, copy in enumerate(copies):
        state, next_state, steps_left = (
            states[run],
            next_states[run],
            time_limit - int(counters[ELAPSED, run]),
        )
        not_finite, doubt = target < 0 and not np.isfinite(rewards[run]), 1.0 * outside[run]
        for i in range(len(state)):
            not_finite |= not np.isfinite(next_state[i])
            next_state[i] = min(max(next_state[i], rules.limits[0, i]), rules.limits[1, i])
            low, high = rules.inside[0, i], rules.inside[1, i]
            if not low <= next_state[i] <= high and not not_finite:
                doubt = max(
                    doubt, min(1.0, max(low - next_state[i], next_state[i] - high) / (FAR * (high - low)))
                )
        stuck = not_finite or counters[OUTAGE_STEPS, run] > 0
        stuck |= outside[run] and prices.patience[copy] == 0 and ood_response != REPORT
        # A terminal state often lies at the edge of the range, and counts if the step began within the data.
        outside[run] |= stuck or (doubt > 0 and not (terminated[run] and counters[OUTSIDE_STEPS, run] < 1))
        counters[OUTSIDE_STEPS, run] = counters[OUTSIDE_STEPS, run] + doubt if outside[run] else 0
        if stuck:
            for i in range(len(state)):
                next_state[i] = state[i]
            if ood_response == TERMINATE:
                rewards[run] = forfeit(prices.step_cost[copy], prices.worst[copy], steps_left)
                terminated[run] = True
            else:
                counters[OUTAGE_STEPS, run] += 1
                rewards[run], terminated[run] = prices.step_cost[copy], False
                truncated[run] = ood_response == REPORT or counters[OUTAGE_STEPS, run] >= outage_steps
        elif outside[run] and ood_response != REPORT:
            before = counters[LAST_REWARD_INSIDE, run]
            rewards[run] = min(rewards[run], before + doubt * (min(prices.ceiling[copy], before) - before))
            lost = counters[OUTSIDE_STEPS, run] >= prices.patience[copy]
            if ood_response != TERMINATE:
                truncated[run] |= lost
            elif lost or terminated[run]:
                given_up = forfeit(prices.step_cost[copy], prices.worst[copy], steps_left)
                rewards[run], terminated[run] = min(rewards[run], given_up), True
        else:
            counters[LAST_REWARD_INSIDE, run] = rewards[run]
        if target >= 0:
            rewards[run] = next_state[target]
        counters[ELAPSED, run] += 1
        truncated[run] = (truncated[run] or counters[ELAPSED, run] >= time_limit) and not terminated[run]
        counters[ENDED, run] = terminated[run] or truncated[run]
        any_ended |= terminated[run] or truncated[run]
        for i in range(len(state)):
            state[i] = next_state[i]
    return any_ended
