"""Real files, each with the answer that its source gives."""

import numpy as np
import pytest

from raycal import InputError, read_log
from raycal.logs.read import read_later
from raycal.logs.summary import summarise
from tests.logs.samples import assert_same, column

SENSORS = [f"Temperatur Sensor {n} [ °C]" for n in (1, 2, 3, 4)]
ANSWERS = {
    "wwtp_dommel": {
        "rows": 8640,
        "period_s": 300,
        "start": "2013-01-01T00:05:00",
        "end": "2013-01-31T00:00:00",
    },
    "canary_water": {"rows": 7200, "period_s": 1200, "start": "2006-02-21T00:00:00", "episodes": 1},
    "tclab": {"rows": 599, "period_s": 1, "episodes": 1},
    "kwb_loggers/example_NIVUS_PCM4.TXT": {"rows": 904, "period_s": 120, "start": "2014-03-27T10:04:00"},
    "kwb_loggers/example_Ori_MLog_1.csv": {"rows": 1570, "period_s": 300, "start": "2013-05-08T11:50:00"},
    "pecos_toa5": {"rows": 1351, "period_s": 60, "dropped_columns": {"RECORD": "a counter or clock"}},
    "brightwind": {"rows": 188, "period_s": 600, "end": "2016-01-10T23:50:00+00:00"},
    "coach_acrobot": {"transitions": 9804, "episodes": 30, "terminated": 17, "time_limit": 500},
    "d3rlpy/cartpole*": {"rows": 99_999, "episodes": 4512, "transitions": 99_999 - 4512, "terminated": 4511},
    "d3rlpy/pendulum*": {"rows": 99_500, "episodes": 500, "terminated": 0},
    "minari/D4RL/door/human-v2": {"transitions": 6729, "episodes": 25, "terminated": 0},
    "rllib/cartpole_batches.json": {"transitions": 4137, "episodes": 21, "time_limit": 200, "terminated": 1},
    "sb_expert": {"rows": 49_527, "episodes": 100, "time_limit": 500, "terminated": 1},
}
WIDTHS = {"wwtp_dommel": 49, "canary_water": 13, "tclab": 7, "pecos_toa5": 51, "brightwind": 30}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_public_log_is_read_without_options(data, name):
    summary = summarise(read_log(data / name))
    assert {key: summary[key] for key in ANSWERS[name]} == ANSWERS[name]
    if name in WIDTHS:
        assert len(summary["roles"]) + len(summary["dropped_columns"]) == WIDTHS[name]


def test_the_solar_year_loads_at_once(data):
    log = read_log(data / "solar_thermal", predict=SENSORS[0])
    assert (log.reading["files"], log.reading["rows"], log.reading["skipped_count"]) == (339, 486_213, 11)
    skipped = {(line["file"][-12:], line["line"]) for line in log.reading["skipped_lines"]}
    assert {("20170716.csv", 584), ("20170718.csv", 1005)} <= skipped
    assert list(log.columns[:4]) == SENSORS
    assert all(name.startswith(("PWM 1", "Drehzahl")) for name in log.columns[4:])
    assert np.diff(log.times).max() > 14 * 86400
    np.testing.assert_array_equal(log.rewards, log.states[log.rows + 1, 0])


def test_one_solar_folder_serves_for_training_and_validation(data):
    july = data / "solar_thermal/2017/07"
    log = read_log(july, predict="temperatur sensor 1", end="2017-07-10")
    later = summarise(read_later(july, log, end="2017-07-15"))
    assert (log.reading["rows"], later["start"], later["end"]) == (
        14_398,
        "2017-07-11T00:00:00",
        "2017-07-15T23:59:00",
    )
    assert later["observations"] == list(log.columns)


def test_words_and_marks_for_missing_readings(data):
    assert list(read_log(data / "wwtp_dommel").reading["dropped_columns"].values()).count("no readings") == 18
    assert read_log(data / "canary_water").reading["notes"][0].startswith("36 readings are missing")
    nivus = read_log(data / "kwb_loggers/example_NIVUS_PCM4.TXT")
    assert column(nivus, "Füllstand [m]")[0] == np.float32(0.032)
    assert nivus.reading["dropped_columns"]["v4 [m/s]"] == "no readings"
    assert [(line["line"], line["reason"]) for line in nivus.reading["skipped_lines"]] == [(16, "a comment")]
    ori = read_log(data / "kwb_loggers/example_Ori_MLog_1.csv").reading["dropped_columns"]
    assert {"I  [mA]", "I [mA]"} <= ori.keys()
    assert ori["DeviceID"] == "text"


def test_tclab_as_a_control_task(data):
    log = read_log(
        data / "tclab", action=["Heater 1", "Heater 2"], reward="-abs(Temperature 1 - `set point 1`)"
    )
    assert log.columns == ("Temperature 1 (degC)", "Temperature 2 (degC)", "Set Point 1 (degC)")
    np.testing.assert_allclose(log.rewards, -np.abs(log.states[1:, 0] - 23), atol=1e-5)


def test_transitions_keep_their_meaning(data):
    acrobot = read_log(data / "coach_acrobot")
    np.testing.assert_array_equal(acrobot.rewards == 0, acrobot.terminal)
    door = read_log(data / "minari")
    assert (door.states.shape[1], door.actions.shape[1], door.discrete) == (39, 28, False)
    assert_same(read_log(data / "rllib/cartpole_parquet"), read_log(data / "rllib/cartpole_batches.json"))


def test_two_different_logs_in_a_folder_are_refused(data):
    with pytest.raises(InputError, match="shares no column"):
        read_log(data / "kwb_loggers")


def test_pickles_are_refused(data):
    with pytest.raises(InputError, match="pickle"):
        read_log(data / "rllib/pendulum_pickled.json")
