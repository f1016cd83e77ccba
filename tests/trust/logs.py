"""Simulated logs of a tank under different operators."""

import numpy as np

from tests.models.logs import assemble


def tank_log(operator, discrete=False, rows=2000):
    """`operator(level, level before, last action, time, rng)` gives the valve."""
    rng, levels, actions, action = np.random.default_rng(0), [np.zeros(2)], [], 0.0
    for time in range(rows):
        level, rain = levels[-1]
        action = operator(level, levels[max(time - 1, 0)][0], action, time, rng)
        actions.append(int(action) if discrete else [action])
        push = 2 * action - 1 if discrete else action
        levels.append(np.array([0.9 * level + 0.2 * push + rain, 0.8 * rain + 0.1 * rng.normal()]))
    levels = np.array(levels)
    return assemble([levels], actions, -np.abs(levels[1:, 0]), continuing=True)
