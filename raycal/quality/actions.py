"""Which actions a log holds, and whether they excite the plant enough to show their effects."""

from statistics import fmean

import numpy as np
from scipy.special import log_softmax

from raycal.logs.coverage import bin_choices, bin_column
from raycal.logs.log import Log
from raycal.logs.scaling import Scaling
from raycal.models.blocks import MIN_PER_BLOCK, cut_blocks
from raycal.records import ActionCoverage

FOLDS = 5
TRAIN_SIZE, TEST_SIZE = 3000, 400  # transitions to learn the behaviour policy from, and to test it on
NEIGHBOURS = 5
LAGS = 2  # as many earlier states as a PID controller's increment depends on
MAX_CLASSES = 16
MIN_STEPS, UNEXPLAINED_STEPS = 3, 0.7
FIXED_ACTIONS = 0.02  # an action with less of its variation free is the controller's alone
MIN_SETPOINT_TRAVEL = 20  # in units of the loop's usual error
ROUNDING = 2  # a miss of up to so many times the variance of the log's rounding is no excitation


def action_coverage(log: Log) -> list[ActionCoverage]:
    """The share of transitions with each discrete action, or in each bin of each continuous column."""
    columns = range(len(log.action_columns))
    return [
        ActionCoverage(column=own.column, labels=own.labels, shares=(own.counts / log.transitions).tolist())
        for own in ([bin_choices(log, 4)] if log.discrete else [bin_column(log, i) for i in columns])
    ]


def is_excited(log: Log, scaling: Scaling) -> bool:
    """Whether anything but feedback moves an action: a setpoint, a plant test or an operator."""
    return setpoints_move(log) or any(
        (share or 0) >= FIXED_ACTIONS for share in excitation(log, scaling).values()
    )


def setpoints_move(log: Log) -> bool:
    """Whether some setpoint travels far, against the usual error of its loop."""
    measurements = {setpoint: measurement for measurement, setpoint in log.loops.items()}
    for name in log.setpoints:
        setpoint = log.states[:, log.columns.index(name)].astype(float)
        usual_error = 0.1 * np.ptp(setpoint)
        if name in measurements:
            usual_error = np.median(np.abs(log.states[:, log.columns.index(measurements[name])] - setpoint))
        if np.abs(np.diff(setpoint)).sum() > MIN_SETPOINT_TRAVEL * usual_error:
            return True
    return False


def excitation(log: Log, scaling: Scaling) -> dict[str, float | None]:
    """For each action column, the share of its variation that no rule on the states foretells.

    It is near 1 for random actions, near 0 under a controller, and None for a column that never changes.
    The rules are tested on other stretches than they were learned on: a held action is no rule. They do not
    see the setpoints, whose moves are excitation.
    """
    # A mean over a step holds the controller's answers to readings that resampling left out.
    values = (log.taken_values if log.sampled_actions is None else log.sampled_actions).astype(float)
    scaling = Scaling(scaling.centre, np.where(np.isin(log.columns, log.setpoints), np.inf, scaling.radius))
    count = min(FOLDS, log.transitions // MIN_PER_BLOCK)
    blocks = cut_blocks(log, count)
    folds = [_Fold(log, scaling, blocks == block) for block in range(count)]
    return {
        name: fmean(fold.excitation(column, means) for fold in folds) if np.ptp(column) else None
        for name, column, means in zip(log.action_columns, values.T, log.taken_values.T, strict=True)
    }


class _Fold:
    """A sample of `held` transitions to test rules on, and of the others to learn them from."""

    def __init__(self, log: Log, scaling: Scaling, held: np.ndarray) -> None:
        rng, self.resampled = np.random.default_rng(0), log.sampled_actions is not None
        tested = rng.permutation(np.flatnonzero(held))[:TEST_SIZE]
        self.some = some = np.append(tested, rng.permutation(np.flatnonzero(~held))[:TRAIN_SIZE])
        self.tested = np.arange(len(some)) < len(tested)
        self.known = self.tested if held.all() else ~self.tested
        age = log.rows[some] - log.bounds[log.episode[some]]
        self.before, self.whole = some - np.minimum(1, age), age >= log.delay + LAGS
        self.states = [
            scaling.apply(log.states[log.rows[some - np.minimum(log.delay + lag, age)]]).astype(float)
            for lag in range(LAGS + 1)
        ]
        self.near = _neighbours(self.states[0][self.known], self.states[0][self.tested])

    def excitation(self, column: np.ndarray, means: np.ndarray) -> float:
        """The action's `means` over the steps show what a controller integrated meanwhile."""
        actions, before = column[self.some], column[self.before]
        states, known, tested = self.states[0], self.known, self.tested
        true, spread = actions[tested], actions.var()
        if not spread:
            return 0.0
        predictions = [actions[known][self.near].mean(1), _linear_rule(states, actions, known)[0][tested]]
        shares = [np.square(prediction - true).mean() / spread for prediction in predictions]

        resolution = _resolution(actions, MAX_CLASSES)
        changes = np.square(true - before[tested]) * self.whole[tested]
        if changes.any():  # a controller with integral action is a rule for the action's change
            past = np.column_stack([*self.states, before / np.sqrt(spread)])
            if self.resampled:
                past = np.column_stack([past, means[self.before] / np.sqrt(spread)])
            predictions.append(_linear_rule(past, actions, known & self.whole)[0][tested])
            misses = np.square(predictions[-1] - true) * self.whole[tested]
            rounding = _rounding_variance(past, actions, known & self.whole) + resolution**2 / 12
            shares.append(max(0, misses.mean() - ROUNDING * rounding) / min(changes.mean(), spread))

        levels, classes = np.unique(actions, return_inverse=True)
        if len(levels) <= MAX_CLASSES:
            votes = np.eye(len(levels))[classes[known][self.near]].sum(1).argmax(1)
            predictions += [levels[votes], levels[_logistic(states[known], classes[known], states[tested])]]
            unusual = 1 - np.bincount(classes).max() / len(classes)
            shares += [np.mean(prediction != true) / unusual for prediction in predictions[-2:]]

        # In a step test the state soon follows the held action, but no rule sees a step coming.
        stepped = changes > (2.5 * resolution) ** 2
        if stepped.sum() >= MIN_STEPS:
            errors = [np.square(prediction - true)[stepped].sum() for prediction in predictions]
            unexplained = min(errors) / changes.sum()
            if unexplained > UNEXPLAINED_STEPS:
                return float(min(unexplained, 1))
        return float(min(*shares, 1))


def _neighbours(points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    distances = np.square(points).sum(1) - 2 * queries @ points.T
    return np.argpartition(distances, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]


def _rounding_variance(inputs: np.ndarray, actions: np.ndarray, known: np.ndarray) -> float:
    """How far a linear rule misses only because its inputs were rounded."""
    steps = np.array([_resolution(column, 2) for column in inputs.T])
    # The noise keeps the gains of inputs that are exact sums of others from being huge.
    noise = steps * np.random.default_rng(0).uniform(-0.5, 0.5, inputs.shape)
    return float(np.square(_linear_rule(inputs + noise, actions, known)[1][:-1] * steps).sum() / 12)


def _resolution(values: np.ndarray, few: int) -> float:
    """The step to which a column was rounded; 0 for one with `few` levels, which are its real values."""
    levels = np.unique(values)
    return float(np.diff(levels).min()) if len(levels) > few else 0.0


def _with_ones(inputs: np.ndarray) -> np.ndarray:
    return np.column_stack([inputs, np.ones(len(inputs))])


def _linear_rule(inputs: np.ndarray, actions: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The actions of a linear controller that saturates at the logged limits, and its gains."""
    inputs, low, high = _with_ones(inputs), actions.min(), actions.max()
    free = known & (low < actions) & (actions < high)
    rows = free if free.sum() > 5 * inputs.shape[1] else known
    gains = np.linalg.lstsq(inputs[rows], actions[rows], rcond=None)[0]
    return np.clip(inputs @ gains, low, high), gains


def _logistic(points: np.ndarray, classes: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The classes that a linear switching rule gives. Neighbours blur its boundary, where it chatters."""
    from scipy.optimize import minimize  # slow to import, and `raycal report` does without it

    inputs, wanted = _with_ones(points), np.eye(classes.max() + 1)[classes]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        chances = log_softmax(inputs @ weights.reshape(inputs.shape[1], -1), axis=1)
        return -(wanted * chances).sum(), (inputs.T @ (np.exp(chances) - wanted)).ravel()

    start = np.zeros(inputs.shape[1] * wanted.shape[1])
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
    return (_with_ones(queries) @ weights.reshape(inputs.shape[1], -1)).argmax(1)
