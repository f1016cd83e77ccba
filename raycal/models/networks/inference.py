"""One step of the networks that predict a change, a reward and a termination."""

from typing import NamedTuple

import numpy as np

from raycal.kernels import kernel
from raycal.models.networks.layers import gru_step, mlp
from raycal.streams import draw, draw_normal

STATE, REWARD, TERMINATION = range(3)  # the heads
MIN_LOG_STD, MAX_LOG_STD = -5.0, 4.0


class DynamicsNetwork(NamedTuple):
    """The heads predict a linear fit's residuals, in units of their standard deviation."""

    weights: np.ndarray  # float32 [copies, members, size]
    variances: np.ndarray  # alike for a Bayesian network, or else of size 0
    layers: np.ndarray  # a GRU's first, then those of the heads
    heads: np.ndarray  # int64 [4]: head h is layers[heads[h]:heads[h + 1]], which may be none
    linear: np.ndarray  # float32 [copies, inputs + 1, columns + 1]: slopes, then the intercept
    units: np.ndarray  # float32 [copies, columns + 1]; 0 where nothing is left to predict


@kernel
def burn_in(network: DynamicsNetwork, copy: int, inputs: np.ndarray, memory: np.ndarray) -> None:
    """Feed each of `inputs` to a run's memory."""
    for row in inputs:
        gru_step(network.weights[copy, 0], network.layers, row, memory)


@kernel
def predict(
    network: DynamicsNetwork,
    dropout: float,
    runs: tuple,
    features: np.ndarray,
    choices: np.ndarray,
    random: np.ndarray,
) -> None:
    """Each step draws a member, and then whatever is random in it."""
    weights, variances, layers, heads, linear, units = network
    copies, memories, delta = runs
    width, columns = linear.shape[1] - 1, linear.shape[2] - 1
    inputs = np.empty(width + memories.shape[2], np.float32)
    for run in range(len(features)):
        copy, values = copies[run], delta.values[run]
        member = int(draw(random, run) * weights.shape[1])
        for c in range(columns + 1):
            values[c] = linear[copy, width, c]
        for i in range(width):
            inputs[i] = features[run, i] if i < features.shape[1] else i - features.shape[1] == choices[run]
            for c in range(columns + 1):
                values[c] += inputs[i] * linear[copy, i, c]
        if memories.shape[1]:
            gru_step(weights[copy, member], layers, inputs, memories[run])
            for j in range(memories.shape[2]):
                inputs[width + j] = memories[run, -1, j]

        for head in range(3):
            own = layers[heads[head] : heads[head + 1]]
            if not len(own):
                continue
            outputs = mlp(weights[copy, member], variances[copy, member], own, inputs, dropout, random, run)
            if head == TERMINATION:
                delta.terminated[run] = draw(random, run) * (1 + np.exp(-np.float64(outputs[0]))) < 1
                continue
            first, count = (0, columns) if head == STATE else (columns, 1)
            for c in range(count):
                value = np.float64(outputs[c])
                if len(outputs) > count:
                    std = np.exp(MIN_LOG_STD) + np.exp(min(outputs[count + c], MAX_LOG_STD))
                    value += std * draw_normal(random, run)
                values[first + c] += value * units[copy, first + c]
