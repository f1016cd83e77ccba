"""NeoRL-2's simulators, for a study's `online`. Ray's workers load this file by its path."""

from typing import Any

import gymnasium
import numpy as np


class Reproducible(gymnasium.Wrapper):
    """These simulators take a new seed from the system at every reset that gives none."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        if seed is not None or not hasattr(self, "_seeds"):
            self._seeds = np.random.default_rng(seed)
        return self.env.reset(seed=int(self._seeds.integers(2**32)), options=options)


def dmsd() -> gymnasium.Env:
    return Reproducible(gymnasium.make("neorl2:DMSD", disable_env_checker=True))


def pipeline() -> gymnasium.Env:
    return Reproducible(gymnasium.make("neorl2:Pipeline", disable_env_checker=True))
