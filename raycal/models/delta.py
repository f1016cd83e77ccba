"""Models that predict the state's change, its delta, and so reach states that were never logged.

A kind gives only the predictor. The rest is put together here from the shared parts: the
out-of-distribution test, the state's bounds and angles, and termination.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from raycal.batch import Step
from raycal.kernels import BoundKernel, kernel, read_only
from raycal.models.dynamics import Dynamics, fill
from raycal.models.model import Model
from raycal.models.neighbours.kd_tree import principal_axes
from raycal.models.parts.features import Encoder, Features
from raycal.models.parts.neighbour_search import Neighbours, NeighbourSearch
from raycal.models.parts.ood import REACH, TUNING_SAMPLE, OodSettings, fit_index, is_ood, ood_thresholds
from raycal.models.parts.saturation import MIN_ARRIVALS
from raycal.models.parts.state_space import UNPAIRED, StateSpace, integrate
from raycal.models.parts.termination import fit_termination, outcome_lookup
from raycal.streams import Streams

MAX_INDEXED = 500_000
MAX_AXES = 16  # wider states are searched along this many principal axes
OVERSHOOT = 0.5  # of a column's range


class DeltaSettings(OodSettings):
    reach: float | None = Field(10.0, gt=0, description=REACH)


class Query(NamedTuple):
    """What a predictor is given, with a row for each run."""

    states: np.ndarray  # in the log's own units
    features: np.ndarray  # the state and any continuous action, scaled
    choices: np.ndarray  # the discrete action, or 0
    near: Neighbours


class Delta(NamedTuple):
    values: np.ndarray  # float64 [runs, columns + 1]: each column's change, then the reward
    terminated: np.ndarray  # bool [runs]
    truncated: np.ndarray


class Predictor(ABC):
    """A kind's own part of a step, for one batch of runs."""

    def __init__(self, model: Model, copies: np.ndarray) -> None:
        runs = len(copies)
        self.delta = Delta(np.zeros((runs, len(model.log.columns) + 1)), *np.zeros((2, runs), bool))

    @abstractmethod
    def __call__(self, query: Query, random: Streams) -> Delta: ...

    def reset(self, runs: np.ndarray, transitions: np.ndarray) -> None:  # noqa: B027
        """As `Dynamics.reset`."""

    def start_after(self, states: np.ndarray, actions: np.ndarray) -> None:  # noqa: B027
        """As `Dynamics.start_after`."""


class DeltaModel(Model):
    settings_class: ClassVar[type[OodSettings]] = DeltaSettings

    @property
    def features(self) -> Features:
        return Features(self)

    def predictor(self, copies: np.ndarray) -> Predictor:
        raise NotImplementedError

    def dynamics(self, copies: np.ndarray) -> Dynamics:
        return _DeltaDynamics(self, copies, self.predictor(copies))

    def fit_parts(self, seed: int, by_arrival: bool = True) -> np.ndarray:
        """Fit all but the predictor. Gives the transitions that a search can find, in random order."""
        training, features = self.sample(MAX_INDEXED, seed), self.features
        features.fit_scaling()
        space = StateSpace.fit(self.log, training)
        self.store("motion", space)
        self.arrays["state_limits"] = space.states.astype(np.float32)
        basis = principal_axes(features.next_states(training[:TUNING_SAMPLE]))[:, :MAX_AXES]
        departures = fit_index(self, training, basis)
        self.notes["by_arrival"] = {"reward": False, "termination": False}
        if by_arrival:
            fit_termination(self, self.rewards, training, basis, departures)
        return training

    def targets(self, transitions: np.ndarray) -> np.ndarray:
        """float32 [n, columns + 1]: what the predictor should give as `Delta.values`."""
        changes = self.stored("motion", StateSpace).deltas(self.log, transitions)
        return np.column_stack([changes, self.reward_targets[transitions]])

    @cached_property
    def rewards(self) -> np.ndarray:
        """The logged rewards, or zeros where the simulator works them out from the state."""
        log = self.log
        learned = log.actions is not None and log.reward_expression is None
        return read_only(np.asarray(log.rewards) if learned else np.zeros(log.transitions, np.float32))

    @cached_property
    def reward_targets(self) -> np.ndarray:
        """The rewards to fit. Where arrivals supply terminal rewards, the previous step's stands in."""
        terminal = self.log.terminal
        if not self.notes["by_arrival"]["termination"] or terminal.all():
            return self.rewards
        before = np.maximum.accumulate(np.where(terminal, terminal.argmin(), np.arange(len(terminal))))
        return read_only(self.rewards[before])

    @cached_property
    def reward_range_and_margins(self) -> tuple[np.ndarray, np.ndarray]:
        """The margins [2, columns] are infinite, except in a model of format 1.

        That holds its states at the logged range. Where steps pay, a run that pushes this far is outside.
        """
        log, task, rewards = self.log, self.task, self.rewards
        margins = np.full((2, len(log.columns)), np.inf)
        if not (log.continuing or self.goes_on or self.settings.reach is None) and np.median(rewards) > 0:
            saturates = [(log.states == edge).sum(0) >= MIN_ARRIVALS for edge in (task.low, task.high)]
            margins = np.where(saturates, np.inf, OVERSHOOT * (task.high - task.low).astype(float))
        return read_only(np.array([rewards.min(), rewards.max()])), read_only(margins)


class _DeltaDynamics(Dynamics):
    buffers: Step

    def __init__(self, model: DeltaModel, copies: np.ndarray, predictor: Predictor) -> None:
        self.buffers = step = Step.empty(len(copies), len(model.log.columns))
        self._encode = Encoder(model, len(copies))
        self._search = NeighbourSearch(model, copies, model.held_out_folds(copies))
        self._predictor, self._overshoots = predictor, np.zeros(step.next_states.shape)
        limits = (
            model.stored("motion", StateSpace),
            *model.reward_range_and_margins,
            ood_thresholds(model, copies),
        )
        self._apply = BoundKernel(_apply, limits, self._overshoots, predictor.delta, step)
        self._set_outcomes = outcome_lookup(model, model.rewards, copies, step)

    def reset(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        self._overshoots[runs] = 0
        self._search.reset(runs)
        self._predictor.reset(runs, transitions)

    def start_after(self, states: np.ndarray, actions: np.ndarray) -> None:
        self._predictor.start_after(states, actions)

    def predict(self, states: np.ndarray, actions: np.ndarray, random: Streams) -> Step:
        features, choices = self._encode(states, actions)
        near = self._search(features, choices, random)
        fill(self._predictor.delta, self._predictor(Query(states, features, choices, near), random))
        self._apply(states, near)
        if self._set_outcomes:
            self._set_outcomes(near.drawn, random.state)
        return self.buffers


@kernel
def _apply(
    limits: tuple, overshoots: np.ndarray, delta: Delta, step: Step, states: np.ndarray, near: Neighbours
) -> None:
    """Make the step from the delta, within the state's limits, and test whether it is out of distribution."""
    space, reward_range, margins, thresholds = limits
    for run in range(len(states)):
        values, next_state = delta.values[run], step.next_states[run]
        integrate(space, states[run], values, next_state)
        step.rewards[run] = min(max(values[-1], reward_range[0]), reward_range[1])
        step.terminated[run], step.truncated[run] = delta.terminated[run], delta.truncated[run]
        step.outside[run] = is_ood(near.drawn[run], near.distances[run], thresholds[run])
        for i in range(len(next_state)):
            excess = states[run, i] + values[i] - next_state[i]
            side = int(excess > 0)
            pushes = next_state[i] == space.states[side, i] and space.partners[i] == UNPAIRED
            overshoots[run, i] = overshoots[run, i] + abs(excess) if pushes and not space.periods[i] else 0.0
            step.outside[run] |= overshoots[run, i] > margins[side, i]
