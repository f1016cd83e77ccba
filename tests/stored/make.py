"""Writes the fixtures of a new stored format: python -m tests.stored.make format-N

Never run it over an existing folder. Those files stand for what users have saved.
"""

import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np

import raycal
from raycal.agents.kinds import AGENTS
from raycal.logs.write import write_log
from raycal.models.kinds import MODELS, find_model
from tests.models.logs import cart_log, roll

STEPS = 8
STUDY = {"log": "log.csv", "agent": "sarsa", "model": "knn", "params": {"lr": [0, 0.3]}, "steps": 200}
STUDY |= {"bootstraps": 2, "runs": 2, "out": "study", "dashboard": False, "quiet": True}


def first_states(model):
    return roll(model, [0, 1], [0, 1], STEPS).next_states


def small_runs(agent):
    """A model, and one run of a small agent that has not stepped yet."""
    model = raycal.fit(cart_log(AGENTS[agent].forms[0], episodes=4), "knn")
    return model, AGENTS[agent].start(model.task, {"tilings": 1} if agent == "sarsa" else {"hidden": 4}, [0])


def later_weights(model, runs):
    runs.advance(model.batch([0], [1]), 20)
    return np.concatenate([weights.ravel() for weights in runs.learner.weights().values()])


def main(name):
    folder = Path(__file__).with_name(name)
    folder.mkdir()
    with chdir(folder):
        states = {}
        for kind in MODELS:
            model = find_model(kind)
            small = {name: 4 for name in ("hidden", "memory") if name in model.settings_class.model_fields}
            fitted = raycal.fit(cart_log(model.forms[0], episodes=4), kind, copies=2, **small)
            fitted.save(f"models/{kind}.npz")
            states[kind] = first_states(fitted)
        np.savez("states.npz", **states)
        weights = {}
        for agent in AGENTS:
            model, runs = small_runs(agent)
            runs.advance(model.batch([0], [0]), 50)
            runs.save(f"agents/{agent}.npz")
            weights[agent] = later_weights(model, runs)
        np.savez_compressed("weights.npz", **weights)
        write_log(replace(cart_log("discrete", episodes=6), action_columns=("action",)), "log.csv")
        raycal.Study(**STUDY).run()
        settings = Path("study/study.yaml")
        settings.write_text(settings.read_text().replace(str(folder), ".."))
        for drawn_or_passing in ("report.html", ".lock"):
            Path("study", drawn_or_passing).unlink(missing_ok=True)


if __name__ == "__main__":
    main(sys.argv[1])
