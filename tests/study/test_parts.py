"""The parts of a study that need no Ray."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import raycal
from raycal.report.terminal import Terminal
from raycal.study.prepare import fitting
from raycal.study.prepare.setup import set_up
from raycal.study.trials.pool import Pool
from raycal.study.trials.trial import schedule_steps

EXAMPLES = Path(__file__).parents[2] / "examples"


def prediction(tank, **settings):
    return set_up(raycal.Study(log=tank, predict="level", model="knn", **settings))


def start_times(model):
    return pd.to_datetime(model.log.times[model.log.rows[np.concatenate(model.starts)]], unit="s")


def test_runs_start_in_the_deployments_month(tank):
    assert set(start_times(prediction(tank).models[0]).month) == {2, 3}
    assert set(start_times(prediction(tank, starts="month", deployment="2031-03").models[0]).month) == {3}


def test_runs_start_nearest_to_a_sample_of_the_deployment(tank, tmp_path):
    times = pd.date_range("2024-01-01", periods=5, freq="5min")
    pd.DataFrame({"time": times, "level": 4.0, "rain": 0.9, "valve": 1}).to_csv(
        tmp_path / "a.csv", index=False
    )
    model = prediction(tank, starts="nearest", deployment=str(tmp_path / "a.csv")).models[0]
    for starts in model.starts:
        assert np.abs(model.log.states[model.log.rows[starts]] - [4, 0.9, 1]).max() < 0.2


def test_a_log_that_was_read_already_takes_a_sensor_to_predict(tank):
    late, early = prediction(raycal.read_log(tank)).log, prediction(tank).log
    assert late.target == early.target == "level"
    np.testing.assert_array_equal(late.rewards, early.rewards)


def test_pretraining_takes_the_first_half_and_the_model_the_second(tank):
    split, whole = prediction(tank, pretrain="split"), prediction(tank, pretrain="whole")
    assert split.pretraining[0].times[-1] == split.models[0].log.times[0]
    assert split.pretraining[0].transitions == split.log.transitions // 2
    assert whole.pretraining[0].transitions == whole.models[0].log.transitions == whole.log.transitions


def test_a_later_log_is_replayed_as_it_is_even_beyond_the_first_ones_range(tank, tmp_path):
    later = pd.read_csv(tank, parse_dates=["time"])[:500]
    later.assign(time=later["time"] + pd.Timedelta(days=30), level=later["level"] + 100).to_csv(
        tmp_path / "a.csv", index=False
    )
    batch = prediction(tank, online=tmp_path / "a.csv", steps=400).online.batch([0] * 5, range(5))
    for _ in range(399):
        step = batch.step(np.zeros((5, 1), np.float32))
        assert step.rewards.min() > 100 and not step.truncated.any()


def test_a_pool_runs_each_copy_in_its_own_model(cartpole):
    log = raycal.read_log(cartpole)
    models = [raycal.fit(log, kind, copies=2) for kind in ("static", "knn")]
    pooled, apart = Pool(models).batch([3, 0], [7, 8]), [models[1].batch([1], [7]), models[0].batch([0], [8])]
    for action in [0, 1, 1] * 20:
        states = pooled.step(np.full(2, action)).next_states
        np.testing.assert_array_equal(
            states, [each.step(np.full(1, action)).next_states[0] for each in apart]
        )
        np.testing.assert_array_equal(pooled.states, [each.states[0] for each in apart])


def test_a_model_is_fitted_again_only_if_its_log_or_settings_change(tank, tmp_path, monkeypatch):
    fits, learn = [], fitting.timed_fit
    monkeypatch.setattr(fitting, "timed_fit", lambda *arguments: fits.append(learn(*arguments)))
    changes = [{}, {"steps": 999}, {"model_settings": {"k": 2}}, {"start": "2023-02-26"}, {"seed": 1}]
    counts = []
    for number, change in enumerate(changes):
        study = raycal.Study(log=tank, predict="level", model="knn", **change)
        model = fitting.Fitter(study, tmp_path / str(number), Terminal(True), False).fit(
            set_up(study).models[0]
        )
        assert model.arrays
        counts.append(len(fits))
    assert counts == [1, 1, 2, 3, 4]


def test_a_schedules_last_entry_holds_to_the_end():
    assert schedule_steps(1003, 4, 4) == [250, 250, 250, 253]
    assert schedule_steps(1000, 4, 2) == [250, 750]


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_passes_the_checks_of_a_study(path, request):
    study = raycal.Study.from_file(path)
    if study.log:
        request.getfixturevalue("data")
    else:
        study = raycal.Study.from_file(path, collect={"steps": 600, "policy": "random"})
    assert set_up(study).space.keys() == study.params.keys()
