"""A step's reward and termination, for a model with memory: a network of the state, action and next state."""

from typing import NamedTuple

import numpy as np

from raycal.batch import Step
from raycal.kernels import BoundKernel, kernel
from raycal.logs.scaling import CLIP
from raycal.models.memory.signals import Signals
from raycal.models.model import Model
from raycal.models.networks.dataset import Dataset
from raycal.models.networks.layers import initial_weights, layer_table, mlp, stack
from raycal.models.networks.settings import TrainingSettings
from raycal.streams import draw

MAX_EXAMPLES, HIDDEN, UPDATES = 50_000, 64, 1500
MAX_UNEXPLAINED = 0.15  # of a reward column's variance, if it is to count as a function of the others
REWARD, LAST_REWARD, TERMINATION = range(3)  # the network's outputs


class OutcomeNetwork(NamedTuple):
    weights: np.ndarray  # float32 [copies, size]
    layers: np.ndarray
    scaling: np.ndarray  # [2, inputs]: their centres and radii
    # [copies, 2, 4]: the mean, spread, lowest and highest of the rewards, and of the episodes' last rewards
    rewards: np.ndarray
    terminates: np.ndarray  # bool [1]
    written: np.ndarray  # int64 [0 or 1]: the column that shows the reward, where the others determine it


def fit_outcomes(model: Model, signals: Signals, seed: int, device: str) -> None:
    """Nothing is learned where the reward is an expression or a reading, and no episode terminates."""
    log = model.log
    if not log.terminated.any() and (log.actions is None or log.reward_expression):
        return
    # A reward that is also a column may be worked out from the others, as a control error is. The linear
    # model cannot follow that, and a network that saw the column would only copy it.
    hidden = np.flatnonzero(np.array(log.columns) == log.reward_column)
    network, history = _train(model, signals, hidden, seed, device)
    if len(hidden) and min(history["validation"]) > MAX_UNEXPLAINED:
        network, history = _train(model, signals, hidden[:0], seed, device)
    model.store("outcomes", network)
    model.notes["history"] = history


def _train(
    model: Model, signals: Signals, hidden: np.ndarray, seed: int, device: str
) -> tuple[OutcomeNetwork, dict]:
    """The network does not see the `hidden` columns."""
    import torch
    from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

    from raycal.models.networks import training

    log, settings, device = model.log, TrainingSettings.model_construct(), training.find_device(device)
    dataset, read = Dataset.of(model, MAX_EXAMPLES, settings.validation, seed), len(signals.columns)
    of_states = np.array([model.task.scaling.centre, model.task.scaling.radius])
    of_states[1, hidden] = np.inf
    scaling = np.hstack(
        [of_states, of_states, [signals.scaling.centre[read:], signals.scaling.radius[read:]]]
    )
    rows, actions = log.rows[dataset.transitions], np.asarray(log.actions)[dataset.transitions]
    amounts = actions if actions.ndim == 2 else signals.levels[actions]
    inputs = (np.hstack([log.states[rows], log.states[rows + 1], amounts]) - scaling[0]) / scaling[1]

    rewards, last = np.asarray(log.rewards)[dataset.transitions], log.terminal[dataset.transitions]
    statistics = np.array(
        [[_statistics(rewards[own][last[own] == side]) for side in (0, 1)] for own, _ in dataset.splits]
    )
    mean, spread = statistics[:, last.astype(int), :2].transpose(2, 0, 1)
    arrays = inputs.clip(-CLIP, CLIP), (rewards - mean) / np.where(spread > 0, spread, 1), last
    features, targets, ends = (torch.tensor(array, dtype=torch.float32, device=device) for array in arrays)
    layers = layer_table(stack(inputs.shape[1], HIDDEN, settings.layers, 3))

    def loss(weights: torch.Tensor, batch: torch.Tensor, is_training: bool) -> torch.Tensor:
        outputs = training.mlp(training.unpack(weights, layers), training.rows_of(features, batch))
        ended = training.rows_of(ends, batch)
        errors = outputs[..., REWARD].lerp(outputs[..., LAST_REWARD], ended) - targets.gather(1, batch)
        return (errors.square() + cross_entropy(outputs[..., TERMINATION], ended, reduction="none")).mean(1)

    initial = initial_weights(layers, model.copies, np.random.default_rng(seed))
    job = training.TrainingJob(layers, initial, dataset.splits, min(UPDATES, 100 + len(rows) // 4))
    weights, history = training.train(job, loss, settings, seed, lambda share: None, device)
    terminates = np.array([log.terminated.any()])
    return OutcomeNetwork(weights, layers, scaling, statistics, terminates, hidden), history


def _statistics(rewards: np.ndarray) -> list[float]:
    return [rewards.mean(), rewards.std(), rewards.min(), rewards.max()] if len(rewards) else [0.0] * 4


def outcome_predictor(model: Model, copies: np.ndarray, step: Step) -> BoundKernel | None:
    """A function of the states, the actions and the streams' state that sets the outcomes in `step`."""
    if "outcomes/weights" not in model.arrays:
        return None
    return BoundKernel(_predict, model.stored("outcomes", OutcomeNetwork), copies, step)


@kernel
def _predict(
    network: OutcomeNetwork,
    copies: np.ndarray,
    step: Step,
    states: np.ndarray,
    actions: np.ndarray,
    random: np.ndarray,
) -> None:
    for run, copy in enumerate(copies):
        inputs = np.concatenate((states[run], step.next_states[run], actions[run]))
        for i in range(len(inputs)):
            inputs[i] = min(max((inputs[i] - network.scaling[0, i]) / network.scaling[1, i], -CLIP), CLIP)
        weights = network.weights[copy]
        outputs = mlp(weights, weights[:0], network.layers, inputs, 0.0, random, run)
        ends = (
            network.terminates[0] and draw(random, run) * (1 + np.exp(-np.float64(outputs[TERMINATION]))) < 1
        )
        mean, spread, lowest, highest = network.rewards[copy, int(ends)]
        step.rewards[run] = min(max(mean + spread * outputs[int(ends)], lowest), highest)
        step.terminated[run] = ends
        for column in network.written:
            step.next_states[run, column] = step.rewards[run]
