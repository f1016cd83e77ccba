"""States and actions on one scale, as distances and regressions need them."""

from dataclasses import dataclass

import numpy as np

from raycal.kernels import BoundKernel, kernel, read_only
from raycal.logs.scaling import Scaling
from raycal.models.model import Model


@dataclass(frozen=True)
class Features:
    """Of a model's logged transitions. A continuous action is a feature, and a discrete one a *choice*."""

    model: Model

    def fit_scaling(self) -> None:
        model, scalings = self.model, [self.model.task.scaling]
        if model.task.form == "continuous":
            scalings.append(Scaling.fit(np.asarray(model.log.actions)))
        scaling = np.hstack([[own.centre, own.radius] for own in scalings])
        # A setpoint foretells the measurement, and a model that read it would ignore the action. An infinite
        # radius makes its feature 0. A reward that has to be learned cannot do without it.
        if model.log.reward_expression:
            scaling[1, [model.log.columns.index(name) for name in model.log.setpoints]] = np.inf
        model.arrays["feature_scaling"] = scaling

    @property
    def choice_count(self) -> int:
        return int(getattr(self.model.task.action_space, "n", 1))

    def choices(self, transitions: np.ndarray) -> np.ndarray:
        """Their discrete actions, or zeros."""
        log = self.model.log
        return np.asarray(log.actions)[transitions] if log.discrete else np.zeros(len(transitions), np.int64)

    def copy_choices(self, copies: int | np.ndarray, transitions: np.ndarray) -> np.ndarray:
        """Choices numbered apart for each copy, so that one tree can hold every copy's transitions."""
        return copies * self.choice_count + self.choices(transitions)

    def of(self, transitions: np.ndarray) -> np.ndarray:
        """float32 [n, features]: the scaled state, then the scaled action if it is continuous."""
        log = self.model.log
        values = log.states[log.rows[transitions]]
        if log.actions is not None and not log.discrete:
            values = np.hstack([values, log.actions[transitions]])
        return Scaling(*self.model.arrays["feature_scaling"]).apply(values)

    def next_states(self, transitions: np.ndarray) -> np.ndarray:
        """float32 [n, columns], scaled."""
        log = self.model.log
        scaling = Scaling(*self.model.arrays["feature_scaling"][:, : len(log.columns)])
        return scaling.apply(log.states[log.rows[transitions] + 1])

    def inputs(self, transitions: np.ndarray) -> np.ndarray:
        """A regression's inputs: the features, then a one-hot discrete action."""
        return self.with_one_hot(self.of(transitions), self.choices(transitions))

    def with_one_hot(self, features: np.ndarray, choices: np.ndarray) -> np.ndarray:
        one_hot = choices[:, None] == np.arange(self.choice_count if self.model.log.discrete else 0)
        return np.hstack([features, one_hot], dtype=np.float32)


class Encoder:
    """The same features and choices, of the states and actions of a batch's runs."""

    def __init__(self, model: Model, runs: int) -> None:
        scaling = read_only(model.arrays["feature_scaling"])
        self._features = np.zeros((runs, scaling.shape[1]), np.float32)
        self._no_choices, self._no_controls = np.zeros(runs, np.int64), np.zeros((runs, 0), np.float32)
        self._scale = BoundKernel(_scale, scaling, self._features)

    def __call__(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        continuous = actions.ndim == 2
        self._scale(states, actions if continuous else self._no_controls)
        return self._features, self._no_choices if continuous else actions


@kernel
def _scale(scaling: np.ndarray, features: np.ndarray, states: np.ndarray, controls: np.ndarray) -> None:
    columns = states.shape[1]
    for run in range(len(states)):
        for i in range(features.shape[1]):
            value = states[run, i] if i < columns else controls[run, i - columns]
            features[run, i] = (value - scaling[0, i]) / scaling[1, i]
