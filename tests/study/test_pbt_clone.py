"""A clone takes its donor's learning, and its own mutated step size."""

import numpy as np
import pytest

import raycal
from raycal.agents.kinds import find_agent
from raycal.agents.scoring import Scoring
from raycal.study.cluster.object_store import share
from raycal.study.prepare.run_config import RunConfig
from raycal.study.trials.trial import Member, Trial
from tuners.pbt import train_population
from tuners.plan import Plan


@pytest.mark.usefixtures("local_ray")
def test_the_optimiser_steps_by_the_mutated_value_after_a_clone(cartpole, tmp_path):
    class Watched(Member):
        def advance(self):
            """Scores the step size that the optimiser holds once it has learned."""
            super().advance()
            return np.broadcast_to(self.runs.learner.optimisers[0].lr, len(self.runs.params)).tolist()

    model = raycal.fit(raycal.read_log(cartpole, time_limit=40), copies=2)
    with share("test", {"models": model, "weights": None}) as store:
        trial = Trial(store, RunConfig(find_agent("dqn"), model.task, Scoring(), 150, 150), 3, "cpu")
        plan = Plan(search="random", trials=4, copies=2, runs=1)
        space = {"lr": "loguniform(1e-5,1e-3)"}
        outcome = train_population(
            lambda job: Watched(trial, job), space, plan, intervals=3, storage=tmp_path
        )
    drawn = {run.params["lr"] for run in outcome.runs if run.stage == "pbt-0"}
    assert any(run.params["lr"] not in drawn for run in outcome.runs)
    for run in outcome.runs:
        assert run.score == pytest.approx(run.params["lr"])
