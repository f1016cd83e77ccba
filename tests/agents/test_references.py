"""Every run of a batch acts and learns as its plain reference does, update for update."""

from functools import partial

import numpy as np
import pytest

from raycal.agents.engine import matmul
from raycal.agents.engine.tiles import activate, tile_coding
from raycal.agents.kinds import find_agent
from raycal.streams import Streams
from tests.agents import references
from tests.agents.probes import drifting

SMALL = {"batch_size": 13, "buffer_size": 20, "warmup": 4}
CASES = {
    "dqn": (
        "discrete",
        SMALL | {"target_period": 5},
        [{"lr": 1e-3}, {"lr": 3e-3, "epsilon": 0.5, "gamma": 0.7}],
    ),
    "td": ("prediction", SMALL | {"hidden": [70, 9, 20]}, [{"lr": 1e-3}, {"lr": 3e-3}]),
    "sac": (
        "continuous",
        SMALL | {"hidden": 24},
        [{"lr": 3e-3}, {"temperature": 0.5, "tau": 0.2, "gamma": 0.7}],
    ),
    "sarsa": (
        "discrete",
        {"initial_value": 2, "tiles": 1},
        [{"lambda": 0.2}, {"temperature": 0.5, "lr": 0.4}],
    ),
}


def tiles_of(task, params, state):
    coding, size = tile_coding(task.scaling, params["tilings"], params["tiles"], task.action_space.n)
    tiles = np.empty(len(coding), np.int64)
    activate(state, coding, size, task.action_space.n, tiles)
    return tiles


@pytest.mark.parametrize("kernel", sorted({False, matmul.HAS_KERNEL}))
@pytest.mark.parametrize("name", CASES)
def test_matches_reference(name, kernel, monkeypatch):
    monkeypatch.setattr(matmul, "HAS_KERNEL", kernel)
    form, shared, own = CASES[name]
    world, seeds = drifting(form, width=3), [4, 9]
    runs = find_agent(name).start(world.task, [shared | params for params in own], seeds)
    batch, first = world.batch([0, 0], seeds), runs.learner.weights()
    plain = []
    for run, (seed, params) in enumerate(zip(seeds, runs.params, strict=True)):
        weights = {key: array[run] for key, array in first.items()}
        extra = [partial(tiles_of, world.task, params)] if name == "sarsa" else []
        plain.append(
            getattr(references, name.title())(world.task, params, weights, Streams([seed], "agent"), *extra)
        )

    for _ in range(40):
        runs.advance(batch, 1)
        states, actions, step = batch.history[-1]
        weights = runs.learner.weights()
        for run, reference in enumerate(plain):
            np.testing.assert_allclose(actions[run], reference.act(states[run]), rtol=1e-4)
            outcome = (step.rewards, step.next_states, step.terminated, step.truncated)
            reference.learn(states[run], actions[run], *(array[run] for array in outcome))
            for key, array in reference.weights().items():
                np.testing.assert_allclose(weights[key][run], array, atol=2e-5, err_msg=key)
    assert all(np.abs(weights[key] - first[key]).max() > 0.01 for key in first)
