"""An agent that raycal knows nothing about: hill climbing on a linear policy."""

from typing import Any

import gymnasium
import numpy as np


def train(env: gymnasium.Env, params: dict[str, Any], seed: int, steps: int) -> None:
    """Step `env` exactly `steps` times. raycal watches the rewards, so there is nothing to return."""
    rng = np.random.default_rng(seed)
    state, _ = env.reset(seed=seed)
    best = weights = np.zeros((env.action_space.n, len(state)))
    record, total = -np.inf, 0.0
    for _ in range(steps):
        state, reward, terminated, truncated, _ = env.step(int(np.argmax(weights @ state)))
        total += reward
        if terminated or truncated:
            if total >= record:
                best, record = weights / (np.linalg.norm(weights) or 1), total
            record += (1 - params["memory"]) * (total - record)  # a lucky record fades
            weights = best + params["noise"] * rng.normal(size=best.shape)
            (state, _), total = env.reset(), 0.0
