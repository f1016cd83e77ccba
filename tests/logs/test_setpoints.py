import json

import numpy as np
import pytest

from raycal import InputError, read_log
from raycal.logs.log import Log
from raycal.logs.read import read_later
from raycal.study.storage.folder import log_fingerprint
from tests.logs.samples import column, loop
from tests.logs.test_inspect import inspect

SCHEDULES = {
    "steps": np.repeat([40.0, 46, 38, 43, 50, 41], 100),
    "toggle": np.tile(np.repeat([40.0, 50], 30), 10),
    "staircase": np.repeat(30.0 + np.arange(30), 40),
    "ramps": np.interp(np.arange(600), [0, 50, 250, 300, 560, 600], [40, 40, 53, 53, 35, 35]),
    "constant": np.full(300, 40.0),
}


def control(frame, **options):
    return read_log(frame, action="Valve", **options)


@pytest.mark.parametrize("setpoint", ["Temp=SP", ["temp = sp"], {"Temp": "SP"}])
def test_a_declared_setpoint_is_replayed_and_sets_the_reward(setpoint):
    log = control(loop(), setpoint=setpoint, disturbance="Flow", trace=0.5)
    assert (log.loops, log.setpoints) == ({"Temp": "SP"}, ("SP", "SP trace 0.5"))
    assert log.disturbances == ("SP", "Flow", "SP trace 0.5", "Flow trace 0.5")
    np.testing.assert_allclose(log.rewards, -abs(column(log, "Temp") - column(log, "SP"))[1:], atol=1e-5)


def test_the_errors_of_several_loops_add_up_unless_a_reward_is_given():
    frame = loop().drop(columns="SP")
    log = control(frame, setpoint={"Temp": 40, "Flow": "-1e2"})
    assert (log.loops, log.setpoints) == ({"Temp": 40.0, "Flow": -100.0}, ())
    np.testing.assert_allclose(-log.rewards, (abs(frame.Temp - 40) + frame.Flow + 100)[1:], rtol=1e-5)
    assert control(frame, setpoint="Temp=40", reward="-Valve").reward_expression == "-`Valve`"


def test_flags_take_names_with_equals_signs_spaces_and_units(tmp_path):
    frame = loop().rename(columns={"Temp": "T x=1 [C]", "SP": "W x=1 [C]", "Valve": "u=1"})
    flags = "--action", "u=1", "--setpoint", "t x=1=w x=1", "--setpoint", "Flow=99", "--range", "u=1=-5:100"
    summary = json.loads(inspect(frame, tmp_path / "a.csv", *flags, "--json"))
    assert summary["loops"] == {"T x=1 [C]": "W x=1 [C]", "Flow": 99}
    assert (summary["roles"]["W x=1 [C]"], summary["action_ranges"]) == ("setpoint", {"u=1": [-5, 100]})
    assert "T x=1 [C] follows W x=1 [C]" in inspect(frame, tmp_path / "a.csv", *flags)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"setpoint": "Temp"}, "Temp=SP"),
        ({"setpoint": "Tmp=SP"}, "Did you mean 'Temp'"),
        ({"setpoint": "Temp=Valve"}, "is an action"),
        ({"setpoint": "Temp=Temp"}, "a setpoint itself"),
        ({"setpoint": ["Temp=SP", "temp=40"]}, "two setpoints"),
        ({"setpoint": "Temp=SP", "disturbance": "Temp"}, "cannot be a disturbance"),
        ({"setpoint": "Temp=SP", "drop": "SP"}, "needed for the task"),
        ({"setpoint": "Temp=SP", "action": []}, "--action"),
        ({"setpoint": "Temp=SP", "action": [], "predict": "Temp"}, "for control"),
    ],
)
def test_a_bad_setpoint_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        read_log(loop(), **{"action": "Valve"} | options)


@pytest.mark.parametrize(
    "reward",
    [
        "-abs(Temp-W)",
        "-(W-Temp)**2 - 0.1*Valve",
        "-square(0.1*Temp - W/10)",
        "Temp > W + 2",
        "-abs(Temp/W - 1)",
        "exp(-(Temp-W)*(Temp-W))",
    ],
)
def test_a_held_column_that_the_reward_compares_is_a_setpoint(reward):
    log = control(loop(SCHEDULES["steps"][:200]).rename(columns={"SP": "W"}), reward=reward)
    assert (log.loops, log.disturbances) == ({"Temp": "W"}, ("W",))
    assert "'W' is taken as the setpoint of 'Temp'" in log.reading["notes"][-1]


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(("noise", "digits"), [(0.05, 3), (0, 3), (0.2, 0), (0, 0)])
def test_the_setpoint_is_told_from_a_smooth_or_coarse_measurement(schedule, noise, digits):
    frame = loop(SCHEDULES[schedule], noise).round({"Temp": digits}).rename(columns={"SP": "W"})
    frame["Valve"] += frame["Flow"]
    if frame["Temp"].nunique() > 1:
        assert control(frame, reward="-abs(W - Temp)").loops == {"Temp": "W"}


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_slow_quantised_measurement_is_no_setpoint(noise):
    frame = loop().drop(columns="SP")
    frame["Wall"] = (43 + 4 * np.sin(np.arange(600) / 70) + noise * (frame.Flow - 100) / 5).round()
    log = control(frame, reward="-abs(Temp - Wall)")
    assert (log.loops, log.disturbances) == ({}, ())


def test_only_what_is_compared_is_a_setpoint():
    frame = loop().drop(columns="SP").assign(Pump=np.tile(np.repeat([0, 1], 75), 4))
    log = control(frame, reward="-abs(Temp-40) - Pump - 9*(Flow > 110)", disturbance="Pump")
    assert (log.loops, log.setpoints) == ({"Temp": 40.0}, ())
    assert control(frame, reward="Temp - Flow", disturbance="Flow").loops == {}
    assert control(frame, reward="-abs(Temp - Flow)", disturbance="Flow").loops == {"Temp": "Flow"}


def test_both_ends_of_a_band_are_setpoints():
    frame = loop().assign(Lo=lambda f: f.SP - 1, Hi=lambda f: f.SP + 1).drop(columns="SP")
    assert control(frame, reward="Lo < Temp < Hi").setpoints == ("Lo", "Hi")


@pytest.mark.parametrize(
    "name", ["SP", "TempSP", "TIC1.SP", "Set point [C]", "Vorlaufsollwert", "target", "W"]
)
@pytest.mark.parametrize("schedule", ["steps", "staircase"])
def test_a_setpoint_that_the_reward_leaves_out_is_neither_a_state_nor_a_counter(name, schedule):
    frame = loop(SCHEDULES[schedule]).rename(columns={"SP": name})
    log = control(frame, reward="-abs(Temp-40)")
    assert (log.loops, log.setpoints, log.disturbances) == ({"Temp": 40.0}, (name,), (name,))
    if name != "W":
        assert control(frame.assign(reward=-frame.Flow)).loops == {"Temp": name}


def test_the_setpoint_of_another_loop_can_be_an_input():
    frame = loop().drop(columns="SP").assign(Flow_SP=np.repeat([95, 105, 100], 200))
    assert control(frame, reward="-abs(Temp-40)").loops == {"Temp": 40.0, "Flow": "Flow_SP"}
    log = control(frame, reward="-abs(Temp-40)", disturbance="Flow_SP")
    assert (log.setpoints, log.disturbances) == ((), ("Flow_SP",))


def test_a_noisy_sensor_with_a_setpoints_name_stays_a_state():
    frame = loop().drop(columns="SP").rename(columns={"Flow": "Sp Cond"})
    assert control(frame, reward="-abs(Temp-40)").disturbances == ()


def test_prediction_knows_no_setpoints():
    assert read_log(loop(), predict="Temp").disturbances == ()
    assert "SP" in read_log(loop(SCHEDULES["staircase"]), predict="Temp").reading["dropped_columns"]


@pytest.mark.parametrize("options", [{"setpoint": "obs=SP"}, {"reward": "-abs(obs - SP)"}])
@pytest.mark.parametrize("has_next", [True, False])
def test_setpoints_in_a_log_of_transitions(options, has_next):
    frame = loop()
    table = frame[["SP"]].assign(obs=frame.Temp, action=frame.Valve, next_obs=frame.Temp.shift(-1))
    table = (table.assign(next_SP=frame.SP.shift(-1)) if has_next else table)[:-1]
    log = read_log(table, **options)
    assert (log.columns, log.loops, log.episodes) == (("obs", "SP"), {"obs": "SP"}, 1)
    np.testing.assert_allclose(-log.rewards, abs(frame.Temp - frame.SP)[1:], atol=1e-5)
    assert read_later(table, log).loops == log.loops


def test_a_goal_that_is_fixed_in_each_episode_stays_a_state():
    frame = loop().drop(columns="time").rename(columns={"SP": "target"})
    log = control(frame.assign(episode=np.arange(600) // 100, reward=-frame.Flow))
    assert ("target" in log.columns, log.disturbances) == (True, ())


def test_a_later_log_and_a_saved_one_keep_the_loops():
    frame = loop().rename(columns={"SP": "W"})
    log = control(frame, reward="-abs(Temp-W)", end="2024-05-01 08:30", range="Valve=0:100")
    arrays, data = log.pack()
    for other in (read_later(frame, log), Log.unpack(arrays, json.loads(json.dumps(data)))):
        assert (other.loops, other.setpoints, other.disturbances) == ({"Temp": "W"}, ("W",), ("W",))
        assert other.action_bounds.tolist() == [[0], [100]]


def test_a_log_without_the_newer_fields_keeps_its_fingerprint():
    frame = loop()[["time"]].assign(Temp=np.arange(600) % 7, Valve=np.arange(600) % 23)
    log = control(frame, reward="-abs(Temp-4)")
    assert log_fingerprint(log) == "599 transitions, digest 516ef65e0b503f87"  # as release 0.1 gives it
    assert log.preparation.keys() == {"labels", "columns", "period", "choices", "format", "options"}
    assert log_fingerprint(control(frame, reward="-abs(Temp-4)", range="Valve=0:50")) != log_fingerprint(log)
