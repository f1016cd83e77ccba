"""The rules that hold in every model: starts, the time limit, leaving the data, and plant control."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from raycal.batch import Step
from raycal.kernels import kernel
from raycal.models.compiled import Bound
from raycal.streams import Streams, draw

if TYPE_CHECKING:
    from raycal.models.model import Model

NO_LIMIT = np.iinfo(np.int64).max
ELAPSED, OUTAGE, ENDED = range(3)  # the rows of a simulator's counters


class Slots(NamedTuple):
    """What a simulator and its dynamics share: arrays with a row per run, which never move."""

    copies: np.ndarray  # int64
    held: np.ndarray  # int64: the fold that the copy leaves out
    random: np.ndarray  # the state of each run's stream, for `draw`
    states: np.ndarray  # float32 [runs, columns]
    choices: np.ndarray  # int64: a discrete action, or else 0
    controls: np.ndarray  # float32 [runs, action columns]: a continuous action in its range, or else empty


class Dynamics:
    """One kind of model's step, for a batch of runs."""

    def __init__(self, slots: Slots, out: Step) -> None:
        self.slots, self.out = slots, out

    def place(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        """These runs now stand at the start of these logged transitions."""

    def sequel(self, runs: np.ndarray) -> np.ndarray | None:
        """The transitions at which these runs go on after an episode's end; None for random starts."""
        return None

    def step(self) -> None:
        """Fill every field of `out` from `slots`, in the log's own units.

        `truncated` says that the model cannot go on from the next state.
        """
        raise NotImplementedError


class Simulator:
    """A model's `Batch`."""

    def __init__(self, model: Model, copies: np.ndarray, seeds: Sequence[int]) -> None:
        log, task, runs = model.log, model.task, len(copies)
        self._model, self._log, self._copies = model, log, copies
        self._start_streams = Streams(seeds, "starts")  # apart, so that candidates meet the same starts
        self._out = Step.empty(runs, len(log.columns))
        self.states = np.zeros_like(self._out.next_states)
        self._box = task.action_space if task.form == "continuous" else None
        choices = np.zeros(runs, np.int64)
        controls = np.zeros((runs, 0) if self._box is None else (runs, *(self._box.shape or ())), np.float32)
        self._actions = None if log.actions is None else choices if self._box is None else controls
        slots = Slots(
            copies, model.held(copies), Streams(seeds, "model").state, self.states, choices, controls
        )
        self._dynamics = model.dynamics(slots, self._out)
        self._counters = np.zeros((3, runs), np.int64)
        self._range = np.stack([task.low, task.high])
        self._settle = Bound(
            _settle,
            self.states,
            self._out,
            self._counters,
            self._range,
            task.time_limit or NO_LIMIT,
            -1 if task.form == "prediction" else task.outage_steps if log.continuing else 0,
            float(task.lowest_reward if log.continuing else task.forfeit_reward),
            -1 if task.target is None else task.target,
        )
        self._reward = log.reward_function()
        self._disturbances = [log.columns.index(name) for name in log.disturbances]
        self._cursors = np.zeros(runs, np.int64)  # the logged transition that gives the next disturbances
        self._pending = None  # actions that are chosen and do not act yet, oldest first
        if log.delay and log.actions is not None:
            self._pending = np.zeros((log.delay, runs, *log.actions.shape[1:]), log.actions.dtype)
        self.restart(np.arange(runs))

    def restart(self, runs: np.ndarray) -> None:
        """Begin a new episode in these runs."""
        transitions = np.empty(len(runs), np.int64)
        for i, run in enumerate(runs):
            starts = self._model.starts[self._copies[run]]
            transitions[i] = starts[int(draw(self._start_streams.state, run) * len(starts))]
        self.place(transitions, runs)

    def place(self, transitions: np.ndarray, runs: np.ndarray | None = None) -> None:
        """Put the runs at the start of these logged transitions, which may be held out."""
        runs = np.arange(len(self.states)) if runs is None else runs
        self.states[runs] = self._log.states[self._log.rows[transitions]]
        self._counters[:, runs] = 0
        self._cursors[runs] = transitions
        if self._pending is not None:
            cursors = self._cursors[runs]
            for queued in self._pending:
                queued[runs] = self._log.actions[cursors]  # type: ignore[index]
                cursors += ~self._model.ends[self._copies[runs], cursors]
        self._dynamics.place(runs, transitions)

    def step(self, actions: np.ndarray) -> Step:
        out = self._out
        if self._actions is not None:
            if self._box is not None:
                actions = np.minimum(np.maximum(actions, self._box.low), self._box.high)  # type: ignore[union-attr]
            if self._pending is not None:
                queue = np.concatenate([self._pending, actions[None]])
                actions, self._pending = queue[0], queue[1:]
            self._actions[...] = actions
        self._dynamics.step()
        if self._disturbances:
            self._replay_disturbances()
        if self._reward is not None:
            values = self._log.action_values
            states = np.minimum(np.maximum(out.next_states, self._range[0]), self._range[1])
            out.rewards[:] = self._reward(states, actions if values is None else values[actions])
        if self._settle():
            ended = self._counters[ENDED].nonzero()[0]
            if (sequel := self._dynamics.sequel(ended)) is None:
                self.restart(ended)
            else:
                self.place(sequel, ended)
        return out

    def _replay_disturbances(self) -> None:
        logged = self._log.states[self._log.rows[self._cursors] + 1]
        self._out.next_states[:, self._disturbances] = logged[:, self._disturbances]
        ends = self._model.ends[self._copies, self._cursors]
        self._out.truncated[ends] = True
        self._cursors += ~ends


@kernel
def _settle(
    states: np.ndarray,
    out: Step,
    counters: np.ndarray,
    bounds: np.ndarray,
    time_limit: int,
    outage_steps: int,
    penalty: float,
    target: int,
) -> bool:
    """Apply the rules to what the dynamics proposed, and say whether any episode ended.

    `outage_steps` is 0 for an episodic task, and -1 for prediction, where leaving has no price.
    """
    next_states, rewards, terminated, truncated, outside = out
    any_ended = False
    for run in range(len(states)):
        state, following = states[run], next_states[run]
        broken = target < 0 and not np.isfinite(rewards[run])
        for i in range(len(state)):
            broken |= not np.isfinite(following[i])
            following[i] = min(max(following[i], bounds[0, i]), bounds[1, i])
        outside[run] |= broken or counters[OUTAGE, run] > 0
        if outside[run] and (broken or outage_steps >= 0):
            for i in range(len(state)):
                following[i] = state[i]
            if outage_steps == 0:
                rewards[run] = penalty * (time_limit - counters[ELAPSED, run])
                terminated[run] = True
            else:
                counters[OUTAGE, run] += 1
                rewards[run] = penalty
                terminated[run], truncated[run] = False, counters[OUTAGE, run] >= outage_steps
        if target >= 0:
            rewards[run] = following[target]
        counters[ELAPSED, run] += 1
        truncated[run] = (truncated[run] or counters[ELAPSED, run] >= time_limit) and not terminated[run]
        counters[ENDED, run] = terminated[run] or truncated[run]
        any_ended |= terminated[run] or truncated[run]
        for i in range(len(state)):
            state[i] = following[i]
    return any_ended
