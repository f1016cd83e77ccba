"""How a model answers a step in each action: the open-loop test that a plant's log may never have had."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from raycal.logs.actions import nearest_choice
from raycal.logs.log import Log
from raycal.models.model import Model
from raycal.records import StepResponse
from raycal.streams import Streams

STARTS, MAX_ACTIONS, MAX_OUTPUTS = 12, 6, 3
MIN_STEPS, MAX_STEPS, EPISODIC_STEPS = 20, 400, 30
PROBE_STEPS = 60  # where no model with memory tells how slow the plant is
CURVE_POINTS = 60
RAMP = 2  # a response whose time constant is so many times the test's length is an integrator's


class FirstOrder(NamedTuple):
    """A first-order lag with dead time. One that never settles has no `lag`, and a slope for `gain`."""

    gain: float
    lag: float | None
    dead_time: int

    @classmethod
    def fit(cls, response: np.ndarray) -> Self:
        """By least squares, to the changes after 1, 2, ... steps."""
        steps = len(response)
        dead_times, lags = np.arange(steps * 3 // 4), np.geomspace(0.1, 20 * steps, 120)
        lags = np.append(lags, -lags[lags > steps / 20])  # an unstable plant's is negative
        best = []
        for dead_time in dead_times.tolist():
            shapes = -np.expm1(-np.arange(1, steps - dead_time + 1) / lags[:, None])
            gains = shapes @ response[dead_time:] / np.square(shapes).sum(1)
            explained = gains * (shapes @ response[dead_time:])
            i = explained.argmax()
            best.append((-explained[i], dead_time, float(gains[i]), float(lags[i])))
        _, dead_time, gain, lag = min(best)
        if not 0 < lag < RAMP * steps:
            return cls(
                gain * float(-np.expm1((dead_time - steps) / lag)) / (steps - dead_time), None, dead_time
            )
        return cls(gain, lag, dead_time)

    @property
    def settling_steps(self) -> int:
        return max(
            MIN_STEPS, round(self.dead_time + (3 * self.dead_time if self.lag is None else 4 * self.lag))
        )


def response_length(model: Model) -> int:
    """How many steps show the whole response in this model."""
    log = model.log
    most = MAX_STEPS if log.continuing else min(EPISODIC_STEPS, max(2, log.transitions // log.episodes // 2))
    if not model.extrapolates:
        return min(most, PROBE_STEPS)
    responses = step_responses(model, most).mean(0)
    return min(most, max(FirstOrder.fit(own[:, main_output(model, own)]).settling_steps for own in responses))


def step_responses(model: Model, steps: int) -> np.ndarray:
    """[copies, actions, steps, columns]: the mean change that one more unit of each action makes.

    Runs start at logged states. One holds the logged action, and one with the same noise steps it towards its
    median, by its standard deviation. Every copy and kind gets the same starts.
    """
    log, values = model.log, model.log.taken_values
    starts = np.random.default_rng(0).choice(log.transitions, STARTS)
    count = min(values.shape[1], MAX_ACTIONS)
    held = np.tile(values[starts], (1 + count, 1, 1))
    for i in range(count):
        held[1 + i, :, i] += _step_sizes(log, i, values[starts, i])
    actions = held.reshape(-1, values.shape[1])
    if log.action_values is not None:
        actions = nearest_choice(actions, log.action_values)
    taken = (actions if log.action_values is None else log.action_values[actions]).reshape(held.shape)
    sizes = np.array([taken[1 + i, :, i] - taken[0, :, i] for i in range(count)], float)
    weights = sizes / np.maximum(np.square(sizes).sum(1, keepdims=True), 1e-30)

    repeats = model.copies * (1 + count)
    transitions, actions = np.tile(starts, repeats), np.concatenate([actions] * model.copies)
    dynamics = model.dynamics(np.arange(model.copies).repeat(len(transitions) // model.copies))
    dynamics.noisy = False
    dynamics.reset(np.arange(len(transitions)), transitions)
    random, states = Streams(list(range(STARTS)) * repeats, "step test"), log.states[log.rows[transitions]]
    moved, responses = ~np.isin(log.columns, log.disturbances), []
    for _ in range(steps):
        predicted = np.nan_to_num(dynamics.predict(states, actions, random).next_states)
        states[:] = np.where(moved, predicted.clip(*_test_limits(model)), states)
        runs = states.reshape(model.copies, 1 + count, STARTS, -1)
        responses.append(np.einsum("casn,as->can", runs[:, 1:] - runs[:, :1], weights))
    return np.stack(responses, axis=2)


def _test_limits(model: Model) -> np.ndarray:
    """An integrator must be free to ramp, or it would pass for a lag."""
    reach = 1000 * (model.task.high - model.task.low) * model.extrapolates
    return model.limits + reach * (model.limits != [model.task.low, model.task.high]) * [[-1], [1]]


def _step_sizes(log: Log, column: int, starts: np.ndarray) -> np.ndarray:
    values = log.taken_values[:, column]
    levels = np.unique(values) if log.discrete else log.action_levels.get(log.action_columns[column])
    towards = np.where(starts > np.median(values), -1, 1) * values.std()
    if levels is None or len(levels) < 2:
        return towards
    distances = np.abs(np.array(levels) - (starts + towards)[:, None]) + np.where(
        levels == starts[:, None], np.inf, 0
    )
    return np.array(levels)[distances.argmin(1)] - starts


def shown_outputs(model: Model, response: np.ndarray) -> list[int]:
    """From one action's response [steps, columns]: the scored columns, or else the one that moves most."""
    sizes = np.square(response / model.task.scaling.radius).mean(0)
    return sorted(model.log.scored_columns, key=lambda i: -sizes[i])[:MAX_OUTPUTS] or [int(sizes.argmax())]


def main_output(model: Model, response: np.ndarray) -> int:
    return shown_outputs(model, response)[0]


def measure_responses(models: Sequence[Model]) -> tuple[list[StepResponse], dict[str, float]]:
    """The responses to show, and for each action how far the copies and kinds disagree on its main one."""
    first = max(models, key=lambda model: model.extrapolates)
    steps, log = response_length(first), first.log
    everything = np.array([step_responses(model, steps) for model in models])
    shown = np.unique(np.linspace(1, steps, CURVE_POINTS).round().astype(int))
    records, disagreements = [], {}
    for i, action in enumerate(log.action_columns[:MAX_ACTIONS]):
        outputs = shown_outputs(first, everything[:, :, i].mean((0, 1)))
        if (spread := disagreement(everything[:, :, i, :, outputs[0]])) is not None:
            disagreements[action] = spread
        for output in outputs:
            for model, curves in zip(models, everything[:, :, i, :, output], strict=True):
                fit = FirstOrder.fit(curves.mean(0))._asdict()
                points = [[float(f"{value:.4g}") for value in curve] for curve in curves[:, shown - 1]]
                names: dict[str, Any] = {"action": action, "column": log.columns[output], "kind": model.kind}
                records.append(StepResponse(**names, **fit, steps=shown.tolist(), curves=points))
    return records, disagreements


def disagreement(curves: np.ndarray) -> float | None:
    """The copies' error and the kinds' spread, as a share of the responses [kinds, copies, steps]."""
    kinds, copies, _ = curves.shape
    if kinds * copies == 1:
        return None
    # The copies share most of their rows, so their variance is scaled up as in a jackknife.
    variance = (copies - 1) * curves.var(1).mean() + curves.mean(1).var(0).mean()
    return float(min(np.sqrt(variance / max(np.square(curves.mean((0, 1))).mean(), 1e-30)), 9.99))
