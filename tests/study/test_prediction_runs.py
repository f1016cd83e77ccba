"""What a predictor's runs meet: whole returns, no row twice, and wild readings."""

from dataclasses import replace

import numpy as np
import pytest

import raycal
from raycal.agents.kinds import find_agent
from raycal.agents.scoring import Scoring, score
from raycal.study.prepare.online import online_world
from raycal.study.prepare.run_config import RunConfig
from raycal.study.prepare.setup import set_up
from raycal.study.trials.trial import Trial
from raycal.study.verdict.prediction import check_repeats
from raycal.tasks.kinds import task_for
from tests.models.logs import assemble, roll
from tuners.jobs import Cell, Job


def stream(*stretches):
    log = assemble(stretches, continuing=True, target="x0")
    return replace(log, rewards=log.states[log.rows + 1, 0])


def counting(*lengths):
    """Each row holds its own number."""
    return stream(*np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]))


def test_a_replay_meets_every_row_of_its_copy_once_before_any_comes_again():
    setup = set_up(raycal.Study(log=counting(1501), model="replay"))
    model = setup.models[0]
    assert setup.config.steps == 1200
    for copy, seen in enumerate(roll(model, range(5), range(5), 1200).next_states[..., 0].T):
        assert len(set(seen)) >= 1200 - model.task.horizon  # the start is drawn from the valid ones
        assert (model.blocks[seen.astype(int) - 1] != copy).all()


def test_a_replay_goes_on_among_its_chosen_starts_after_a_gap():
    model = set_up(raycal.Study(log=counting(*[200] * 10), model="replay", bootstraps=1)).models[0]
    late = model.starting_at(model.log.rows >= 1400)
    assert roll(late, [0] * 4, range(4), 1000).next_states.min() > 1400


def test_a_population_member_goes_on_along_the_log(monkeypatch):
    model = raycal.fit(counting(1001), "replay")
    model = model.starting_at(model.log.rows == 0)
    monkeypatch.setattr("raycal.study.trials.trial.fetch", lambda store, key: {"models": model}.get(key))
    trial = Trial("", RunConfig(find_agent("td"), model.task, Scoring(), 600, 600), 3, "cpu")
    member = trial.member(Job(0, {"hidden": 4}, "pbt-2", (Cell(0, 0),)))
    member.advance()
    met = model.task.scaling.undo(member.runs.learner.replay.rows[0, :200, 1])
    assert met.round().tolist() == list(range(400, 600))


def test_a_later_log_is_played_in_order_through_its_gaps():
    later = counting(201, 11, 301)  # the second stretch is too short to score
    world = online_world(None, later, later, task_for(later), 3000)
    seen = roll(world, [0, 0], [0, 1], 500).next_states[..., 0].T
    assert seen.tolist() == [[*range(1, 201), *range(213, 513)]] * 2


def test_every_run_with_a_long_horizon_has_whole_returns():
    model = set_up(raycal.Study(log=counting(3000), gamma=0.99, model="replay")).models[0]
    cut = roll(model, [0, 1, 2, 3, 4] * 8, range(40), model.task.horizon - 1).truncated
    assert not cut.any()


@pytest.mark.parametrize("column", [0, 1])
def test_one_wild_reading_is_no_divergence(column):
    rng = np.random.default_rng(0)
    states = np.column_stack([np.sin(np.arange(600) / 20), 7 + 0.1 * rng.normal(size=600)])

    def errors(states):
        log = stream(states)
        world = online_world(None, log, log, task_for(log), 599)
        runs = find_agent("td").start(world.task, [{"lr": lr, "hidden": 16} for lr in (0, 1e-2)], [0, 0])
        return score(runs.advance(world.batch([0, 0], [0, 0]), 599), world.task).scores

    clean = errors(states)
    states[300, column] = 65535
    wild = errors(states)
    assert np.isfinite(wild).all()
    if column:  # another sensor than the target, so the returns are the same
        assert wild == pytest.approx(clean, rel=0.2) and wild[1] < wild[0]


@pytest.mark.parametrize(("steps", "status"), [(800, "pass"), (3000, "doubtful")])
def test_a_run_far_longer_than_the_log_is_doubtful(steps, status):
    assert check_repeats(steps, 800).status == status
