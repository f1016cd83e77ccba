"""Preparing a plant log, and control from it."""

import json

import numpy as np
import pandas as pd
import pytest

from raycal import InputError, read_log
from raycal.logs.read import read_later
from tests.logs.samples import column, plant


def test_useless_columns_are_dropped_with_their_reason():
    random = np.random.default_rng(0)
    frame = plant(300).assign(
        unplugged=888.8,
        operator="Kim",
        lab=np.where(np.arange(300) % 5, np.nan, random.random(300)),
        meter=np.cumsum(random.random(300)),
        tick=np.arange(300) % 60,
        heating=60 - 40 * np.exp(-np.arange(300) / 50),
        setpoint=np.repeat([20, 30, 40], 100),
        tank=np.cumsum(random.random(300)) % 40,
    )
    log = read_log(frame)
    assert log.reading["dropped_columns"] == {
        "unplugged": "constant (888.8)",
        "operator": "text",
        "lab": "mostly missing (80%)",
        "meter": "a counter or clock",
        "tick": "a counter or clock",
    }
    assert read_log(frame, keep=["meter", "*l*"], drop="valve").columns == ("flow", "meter")


def test_short_names_are_sensors():
    assert read_log(plant().set_axis(["time", "A", "R", "T"], axis=1)).columns == ("A", "R", "T")


def test_a_lone_ramp_is_kept_with_a_note():
    log = read_log(plant()[["time"]].assign(level=np.arange(40) / 2))
    assert (log.columns, log.reading["dropped_columns"]) == (("level",), {})
    assert "counter" in log.reading["notes"][0]


def test_a_short_outage_is_filled_from_the_past_and_a_long_one_is_a_gap():
    frame = plant(100).astype({"flow": object})
    frame.loc[10:12, "flow"] = ["Bad", None, -9999]
    frame.loc[50:69, "flow"] = "I/O Timeout"
    log = read_log(frame, missing=-9999)
    assert column(log, "flow")[9:13].tolist() == [np.float32(frame["flow"][9])] * 4
    assert log.lengths.tolist() == [59, 29]
    assert not column(read_log(frame, missing=-9999, fill="zero"), "flow")[50:70].any()
    assert any("--missing=-9999" in note for note in read_log(frame).reading["notes"])


def test_modes_and_traces_look_only_back_and_start_anew_after_a_gap():
    frame = plant(8)[["time"]].assign(x=[4, 0, 0, 2, 9, 8, 0, 0], phase=list("AABBBBBA")).drop(index=4)
    log = read_log(frame, mode="phase", trace=0.5, disturbance="x")
    assert dict(zip(log.columns, log.states.T.tolist(), strict=True)) == {
        "x": [4, 0, 0, 2, 8, 0, 0],
        "x trace 0.5": [4, 2, 1, 1.5, 8, 4, 2],
        "phase = A": [1, 1, 0, 0, 0, 0, 1],
        "phase = B": [0, 0, 1, 1, 1, 1, 0],
        "phase age": [0, 1, 0, 1, 0, 1, 0],
    }
    assert log.disturbances == ("x", "x trace 0.5")


@pytest.mark.parametrize("delay", [0, 2])
def test_an_action_leads_to_the_next_row_and_the_reward_follows_it(delay):
    frame = plant()
    log = read_log(
        frame, action="VALVE", reward="-abs(Temp °C - 20) - 0.1 * valve", disturbance="flow", delay=delay
    )
    valve, temperature = frame["valve"].to_numpy(np.float32), frame["Temp °C"].to_numpy()
    assert (log.columns, log.disturbances, log.continuing) == (("Temp °C", "flow"), ("flow",), True)
    np.testing.assert_array_equal(log.actions[:, 0], valve[: -1 - delay])
    np.testing.assert_allclose(
        log.rewards, -abs(temperature[1 + delay :] - 20) - valve[: -1 - delay] / 10, atol=1e-5
    )
    reward = log.reward_function()
    np.testing.assert_array_equal(reward(log.states[1:], log.actions), log.rewards)
    np.testing.assert_allclose(reward(log.states[1:], log.actions + 10), log.rewards - 1, atol=1e-5)


def test_actions_are_discrete_continuous_or_in_bins():
    frame = plant().assign(pump=[0, 100] * 20, gate=["shut", "open"] * 20, valve=np.arange(40) * 7 % 39)
    assert read_log(frame, action="pump").action_values.tolist() == [[0], [100]]
    assert not read_log(frame, action="pump", bins=0).discrete
    gate = read_log(frame, action="gate")
    assert (gate.preparation["labels"], gate.actions[:2].tolist()) == ({"gate": ["open", "shut"]}, [1, 0])
    binned = read_log(frame, action="valve", bins=2, reward="-valve")
    assert binned.action_values.tolist() == [[9.5], [28.5]]
    np.testing.assert_array_equal(binned.rewards, np.where(frame["valve"][:-1] < 19, -9.5, -28.5))


def test_subsampling_sums_rewards_and_averages_continuous_actions():
    frame = plant(41, "2024-03-01").assign(reward=np.arange(41.0), pump=([0, 1, 1, 1, 1, 0, 0, 0] * 6)[:41])
    log = read_log(frame, action="valve", period="4min")
    np.testing.assert_array_equal(column(log, "flow"), frame["flow"].to_numpy(np.float32)[::4])
    np.testing.assert_allclose(
        log.actions[:, 0], frame["valve"].to_numpy()[:40].reshape(10, 4).mean(1), rtol=1e-6
    )
    np.testing.assert_array_equal(log.rewards, np.arange(40).reshape(10, 4).sum(1))
    assert "reward" not in log.columns
    log = read_log(frame, action="pump", reward="flow", period="4min")
    assert log.actions.tolist() == [1, 0] * 5
    np.testing.assert_allclose(log.rewards, frame["flow"].to_numpy()[1:].reshape(10, 4).sum(1), rtol=1e-6)


@pytest.mark.parametrize(
    ("reward", "value"),
    [
        ("-x^2 + 1e-1 * u", -8.8),
        ("-(x > 2) - (1 < u < 2)", -1),
        ("max(x, u, 7) / clip(u, 4, 5)", 1.75),
        ("1 if x == 3 and not u == 3 else 0", 1),
        ("`T [°C]` + 'T [°C]' + T [°C] + T", 0.4),
        ("T == 0.1", 1),
    ],
)
def test_expressions(reward, value):
    frame = pd.DataFrame({"x": [0, 3, 1], "u": [2, 5, 5], "T [°C]": [1, 0.1, 4]})
    assert read_log(frame, action="u", reward=reward).rewards[0] == pytest.approx(value)


@pytest.mark.parametrize(
    "reward",
    [
        "__import__('os').getcwd()",
        "flow.real",
        "[flow][0]",
        "lambda: 1",
        "9**9**9**9",
        "flow / 0",
        "-" * 3000 + "1",
        "abs(flow, 1)",
        "flow +",
        "`flow",
    ],
    ids=lambda reward: reward[:20],
)
def test_an_expression_that_is_not_finite_arithmetic_is_refused(reward):
    with pytest.raises(InputError):
        read_log(plant(), action="valve", reward=reward)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predict": "flwo"}, "Did you mean 'flow'"),
        ({"action": "valve", "reward": "-flwo * 2"}, "Did you mean 'flow'"),
        ({"perod": "1s"}, "Did you mean 'period'"),
        ({"period": "soon"}, "not a duration"),
        ({"period": "1ns"}, "Subsample"),
        ({"role": {"tiem": "x"}}, "Did you mean 'time'"),
        ({"predict": "flow", "action": "valve"}, "not both"),
        ({"reward": "flow"}, "--action"),
        ({"predict": "stuck"}, "nothing to predict"),
        ({"action": "stuck"}, "never changes"),
        ({"predict": "flow", "drop": "flow"}, "needed for the task"),
        ({"start": "03/04/2024"}, "Write --start as"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        read_log(plant().assign(stuck=1.0), **options)


def test_a_later_log_is_prepared_like_the_training_log():
    early = plant(60, "2024-03-01").assign(late=0.0, phase=["A", "B"] * 30, junk=plant(60)["flow"])
    log = read_log(early, action="valve", bins=3, reward="-flow", mode="phase", period="2min", drop="junk")
    assert json.loads(json.dumps(log.preparation)) == log.preparation
    after = plant(60, "2024-03-02", seed=1).assign(late=plant(60)["flow"], phase="C", flow=7.0, valve=500)
    later = read_later(pd.concat([early.drop(columns="junk"), after]).iloc[:, ::-1], log)
    assert (later.columns, later.period, later.transitions) == (log.columns, 120, 29)
    np.testing.assert_array_equal(later.action_values, log.action_values)
    assert (set(later.actions), set(later.rewards), set(column(later, "phase = A"))) == ({2}, {-7}, {0})
    with pytest.raises(InputError, match="no rows after the training log"):
        read_later(early[:50], log)
    with pytest.raises(InputError, match="lacks a column"):
        read_later(after.drop(columns="Temp °C"), log)


def test_a_later_log_with_a_finer_step_is_resampled():
    log = read_log(plant(), predict="flow")
    later = read_later(plant(121, "2024-04-01", "10s"), log)
    assert (later.period, later.transitions, later.target) == (60, 20, "flow")
