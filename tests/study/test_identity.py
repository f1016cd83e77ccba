"""What tells one study, or one fitted model, from another."""

from functools import partial

import gymnasium
import pytest

import raycal
from raycal.study.run import StudyRun

MAKE = "import gymnasium\ndef make_env():\n    return gymnasium.make('CartPole-v1', max_episode_steps={})\n"


def train(env, params, seed, steps):
    """Never run."""


def limited(steps):
    return gymnasium.make("CartPole-v1", max_episode_steps=steps)


@pytest.mark.parametrize("form", ["file", "closure", "partial"])
def test_a_changed_online_environment_is_another_study(cartpole, tmp_path, form):
    def online(steps):
        (tmp_path / "plant.py").write_text(MAKE.format(steps))
        forms = {
            "file": f"{tmp_path}/plant.py:make_env",
            "closure": lambda: limited(steps),
            "partial": partial(limited, steps),
        }
        return StudyRun(raycal.Study(log=cartpole, model="knn", online=forms[form])).identity["online"]

    assert online(100) == online(100) != online(200)


def test_an_agent_may_be_given_as_its_function():
    assert raycal.Study(agent=train).agent == f"{__file__}:train"
    with pytest.raises(raycal.InputError, match="top level"):
        raycal.Study(agent=lambda env, params, seed, steps: None)
