"""The rules that hold in every model: starts, bounds, the time limit, leaving the data, and plant control."""

from collections.abc import Sequence

import numpy as np

from raycal.batch import Step
from raycal.kernels import BoundKernel, kernel
from raycal.models.blocks import SplitLog
from raycal.models.dynamics import Dynamics, fill
from raycal.streams import Streams, draw
from raycal.tasks.control import episode_forfeit
from raycal.tasks.task import REPORT, TERMINATE

NO_LIMIT = np.iinfo(np.int64).max
ELAPSED, OUTAGE_STEPS, ENDED = range(3)  # the rows of a simulator's counters


class Simulator:
    """A model's `Batch`: it applies the rules to what the kind's dynamics predict."""

    def __init__(self, split: SplitLog, dynamics: Dynamics, copies: np.ndarray, seeds: Sequence[int]) -> None:
        log, task, runs = split.log, split.task, len(copies)
        self._split, self._log, self._dynamics, self._copies = split, log, dynamics, copies
        self._random = Streams(seeds, "model")
        self._start_streams = Streams(seeds, "starts")  # apart, so that candidates meet the same starts
        self._out = dynamics.buffers or Step.empty(runs, len(log.columns))
        self.states = np.zeros_like(self._out.next_states)
        self._box = task.action_space if task.form == "continuous" else None
        self._actions = np.zeros(runs, np.int64)
        if self._box is not None:
            self._actions = np.zeros((runs, *(self._box.shape or ())), np.float32)
        self._counters = np.zeros((3, runs), np.int64)
        self._range = np.stack([task.low, task.high])
        leaving = task.ood_response, float(task.forfeit_reward), task.outage_steps
        limits = self._range, task.time_limit or NO_LIMIT, -1 if task.target is None else task.target
        self._finish_step = BoundKernel(_apply_rules, self.states, self._out, self._counters, limits, leaving)
        self._reward = log.reward_function()
        self._disturbances = [log.columns.index(name) for name in log.disturbances]
        self._cursors = np.zeros(runs, np.int64)  # the logged transition that gives the next disturbances
        # The dead time: actions that are chosen and do not act yet, oldest first.
        self._pending = np.repeat(self._actions[None], 0 if log.actions is None else log.delay, 0)
        self.restart(np.arange(runs))

    def restart(self, runs: np.ndarray) -> None:
        """Begin a new episode in these runs."""
        transitions = np.empty(len(runs), np.int64)
        for i, run in enumerate(runs):
            starts = self._split.starts[self._copies[run]]
            transitions[i] = starts[int(draw(self._start_streams.state, run) * len(starts))]
        self.reset_to(transitions, runs)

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
            if self._box is not None:
                actions = np.minimum(np.maximum(actions, self._box.low), self._box.high)  # type: ignore[union-attr]
            if len(self._pending):
                queue = np.concatenate([self._pending, actions[None]])
                actions, self._pending[:] = queue[0], queue[1:]
            self._actions[...] = actions
        fill(out, self._dynamics.predict(self.states, self._actions, self._random))
        if self._disturbances:
            self._replay_disturbances()
        if self._reward is not None:
            choices = self._log.action_values
            states = np.minimum(np.maximum(out.next_states, self._range[0]), self._range[1])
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
        self._out.truncated[ends] = True
        self._cursors += ~ends


@kernel
def _apply_rules(states: np.ndarray, out: Step, counters: np.ndarray, limits: tuple, leaving: tuple) -> bool:
    """Turn the prediction in `out` into the step, move `states` on, and say whether any episode ended."""
    next_states, rewards, terminated, truncated, outside = out
    (bounds, time_limit, target), (ood_response, forfeit_reward, outage_steps) = limits, leaving
    any_ended = False
    for run in range(len(states)):
        state, next_state = states[run], next_states[run]
        not_finite = target < 0 and not np.isfinite(rewards[run])
        for i in range(len(state)):
            not_finite |= not np.isfinite(next_state[i])
            next_state[i] = min(max(next_state[i], bounds[0, i]), bounds[1, i])
        outside[run] |= not_finite or counters[OUTAGE_STEPS, run] > 0
        if outside[run] and (not_finite or ood_response != REPORT):
            for i in range(len(state)):
                next_state[i] = state[i]
            if ood_response == TERMINATE:
                rewards[run] = episode_forfeit(forfeit_reward, time_limit, counters[ELAPSED, run])
                terminated[run] = True
            else:
                counters[OUTAGE_STEPS, run] += 1
                rewards[run], terminated[run] = forfeit_reward, False
                truncated[run] = ood_response == REPORT or counters[OUTAGE_STEPS, run] >= outage_steps
        if target >= 0:
            rewards[run] = next_state[target]
        counters[ELAPSED, run] += 1
        truncated[run] = (truncated[run] or counters[ELAPSED, run] >= time_limit) and not terminated[run]
        counters[ENDED, run] = terminated[run] or truncated[run]
        any_ended |= terminated[run] or truncated[run]
        for i in range(len(state)):
            state[i] = next_state[i]
    return any_ended
