import numpy as np
import pytest

from raycal.agents.scoring import Scoring, score
from raycal.errors import InputError
from raycal.tasks.history import ABANDONED, TERMINATED, TRUNCATED, RunHistory
from tests.agents.probes import make_task


def history_of(*episodes, predictions=0):
    """Each episode is its rewards and how it ends."""
    rewards = np.concatenate([rewards for rewards, _ in episodes])
    history = RunHistory.empty(1, len(rewards))
    history.rewards[0], history.predictions[0] = rewards, predictions
    history.ends[0, np.cumsum([len(rewards) for rewards, _ in episodes]) - 1] = [end for _, end in episodes]
    history.outside[:] = history.ends == ABANDONED
    return history


def scored(history, task, **settings):
    return score(history, task, Scoring(**settings)).scores[0]


@pytest.mark.parametrize(
    ("form", "fields", "expected"),
    [
        ("discrete", {"time_limit": 9, "hides_goal": True}, 1),
        ("discrete", {"time_limit": 9}, -1),
        ("discrete", {}, -1),
        ("prediction", {}, 0),
    ],
)
def test_exploring_wins_a_tie_only_where_a_goal_is_hidden(form, fields, expected):
    task, history = make_task(form, radius=2, **fields), RunHistory.empty(1, 2)
    history.set_variance([[[-2, 1]], [[2, 1]]], task.scaling)
    assert task.tiebreaks(history) == [expected]


def test_control_scores_by_hand():
    task = make_task(time_limit=6)
    history = history_of(([-1] * 6, TRUNCATED), ([-1] * 2, TERMINATED), ([-1] * 2, 0))
    assert scored(history, task) == (6 * -6 + 2 * -2) / 8
    assert scored(history, task, metric="episodes") == -4
    assert scored(history, task, last=0.5) == pytest.approx((1 * -6 + 2 * -2) / 3)
    assert scored(history, make_task(time_limit=None)) == -1


def test_an_abandoned_episode_weighs_as_a_full_one_where_steps_cost():
    task = make_task(time_limit=10)
    left = score(history_of(([-10], ABANDONED), ([-1] * 3, TERMINATED)), task)
    assert left.scores[0] == scored(history_of(([-1] * 10, TRUNCATED), ([-1] * 3, TERMINATED)), task)
    assert left.outside[0] == 0.25


def test_where_every_step_pays_leaving_is_failing_at_once():
    task = make_task(time_limit=10, lowest_reward=1)
    assert scored(history_of(([1, 1], ABANDONED), ([1] * 8, TERMINATED)), task) == (2 * 2 + 8 * 8) / 10


@pytest.mark.parametrize("metric", ["steps", "episodes"])
@pytest.mark.parametrize("lowest", [-1.0, -0.1, 0.0, 0.05])
def test_abandoning_never_beats_playing_on(lowest, metric):
    rng, task = np.random.default_rng(0), make_task(time_limit=12, lowest_reward=lowest)
    for _ in range(200):
        episodes = [
            (lowest + rng.random(rng.integers(2, 13)) * rng.choice([0, 1, 5]), TERMINATED) for _ in range(4)
        ]
        if lowest > 0:  # ending early is then a matter of the task, so compare with episodes of full length
            episodes[0] = (np.resize(episodes[0][0], 12), TRUNCATED)
        kept = episodes[0][0][: rng.integers(1, len(episodes[0][0]))].copy()
        kept[-1] += task.forfeit_reward * (12 - len(kept))
        abandoned = scored(history_of((kept, ABANDONED), *episodes[1:]), task, metric=metric)
        assert abandoned <= scored(history_of(*episodes), task, metric=metric) + 1e-5


def test_the_curve_follows_the_run():
    history = history_of(*[([-1] * 10, TRUNCATED)] * 5, *[([-1] * 5, TERMINATED)] * 9, ([-1] * 5, 0))
    curve = score(history, make_task(time_limit=10)).curves[0]
    np.testing.assert_array_equal(curve, [-10] * 10 + [-5] * 9 + [np.nan])


def test_prediction_leaves_out_the_steps_that_a_gap_or_the_end_cuts_short():
    task = make_task("prediction", gamma=0.5, centre=100)
    assert task.horizon == 14
    predictions = [203] * 7 + [1e6] * 13 + [-44] * 7 + [1e6] * 13
    history = history_of(([100] * 20, TRUNCATED), ([-20] * 20, 0), predictions=predictions)
    assert scored(history, task) == pytest.approx(np.sqrt((9 + 16) / 2))
    assert scored(history, task, last=0.5) == pytest.approx(4)
    assert scored(history, task, metric="nrmse") == pytest.approx(np.sqrt(12.5) / 200)


def test_a_run_without_a_whole_return_is_scored_on_its_longest_ones():
    predictions = [1e6] * 3 + [203] * 6 + [1e6] * 4
    history = history_of(([100] * 3, TRUNCATED), ([100] * 10, 0), predictions=predictions)
    assert scored(history, make_task("prediction", gamma=0.5, centre=100)) == pytest.approx(3)


def test_a_termination_completes_a_return():
    history = history_of(([1, 2, 4], TERMINATED), predictions=[3, 4, 1])
    assert scored(history, make_task("prediction", gamma=0.5)) == pytest.approx(np.sqrt(9 / 3))


@pytest.mark.parametrize("centre", [-5, 0, 1e-9])
def test_nrmse_keeps_the_order_of_rmse(centre):
    task = make_task("prediction", gamma=0.5, centre=centre)
    near, far = (history_of(([centre] * 20, 0), predictions=2 * centre + error) for error in (1, 2))
    assert 0 < scored(near, task, metric="nrmse") < scored(far, task, metric="nrmse") <= 1.001


def test_min_steps_and_unsuitable_metrics():
    assert Scoring().min_steps(make_task(time_limit=500)) == 501
    assert Scoring(last=0.25).min_steps(make_task("prediction", gamma=0.5)) == 60
    with pytest.raises(InputError, match="Use steps or episodes"):
        Scoring(metric="rmse").metric_for(make_task(time_limit=5))
