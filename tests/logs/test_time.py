import numpy as np
import pandas as pd
import pytest

from raycal import InputError, read_log
from raycal.logs.summary import summarise
from tests.logs.samples import column, plant


def written(frame, pattern):
    return frame.assign(time=frame["time"].dt.strftime(pattern))


def historian(**tags):
    rows = [(second, tag, value) for tag, readings in tags.items() for second, value in readings]
    frame = pd.DataFrame(rows, columns=["time", "tag", "value"])
    return frame.assign(time=pd.Timestamp("2024-01-15") + pd.to_timedelta(frame["time"], "s"))


@pytest.mark.parametrize(("start", "freq"), [("2024-03-04 08:00", "min"), ("2024-01-01", "MS")])
def test_dates_that_make_sense_both_ways_are_refused(start, freq):
    frame = written(plant(12, start, freq), "%d/%m/%Y %H:%M")
    with pytest.raises(InputError, match="--date-order dmy"):
        read_log(frame)
    assert summarise(read_log(frame, date_order="dmy"))["start"] == pd.Timestamp(start).isoformat()


def test_one_late_day_settles_the_order_for_all_files(tmp_path):
    for day in (11, 12, 13):
        written(plant(24, f"2024-03-{day}", "h"), "%m/%d/%Y %H:%M").to_csv(
            tmp_path / f"{day}.csv", index=False
        )
    log = read_log(tmp_path)
    assert (summarise(log)["start"], log.episodes) == ("2024-03-11T00:00:00", 1)


@pytest.mark.parametrize("start", ["2024-03-30 22:00", "2024-10-26 22:00"])
@pytest.mark.parametrize("freq", ["10min", "h"])
@pytest.mark.parametrize("form", ["naive", "offsets", "zone", "long", "resampled"])
def test_a_dst_change_loses_no_row_and_makes_no_gap(start, freq, form):
    frame = plant(40, start, freq)
    local = frame["time"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    frame["time"] = {"offsets": local.astype(str), "zone": local}.get(form, local.dt.tz_localize(None))
    options = {"period": {"h": "1h"}.get(freq, freq)} if form == "resampled" else {}
    log = read_log(frame.melt("time") if form == "long" else frame, **options)
    assert log.episodes == 1
    np.testing.assert_array_equal(column(log, "flow"), frame["flow"].to_numpy(np.float32))
    assert pd.Timestamp(summarise(log)["end"]) == pd.Timestamp(frame["time"].iloc[-1])


def test_jitter_is_no_gap_and_a_missing_row_is():
    frame = plant(200).assign(time=np.arange(200) * 2 + np.random.default_rng(0).uniform(-0.2, 0.2, 200))
    log = read_log(frame.drop(index=50))
    assert (log.period, log.lengths.tolist(), log.terminated.any(), log.dated) == (2, [49, 148], False, False)
    np.testing.assert_array_equal(
        column(read_log(frame, period=2), "flow"), frame["flow"].to_numpy(np.float32)
    )


def test_a_timer_in_other_units_that_starts_again():
    frame = plant().drop(columns="time").assign(**{"Time (min)": np.arange(40) % 25 / 2})
    log = read_log(frame)
    assert (log.period, log.lengths.tolist()) == (30, [24, 14])
    np.testing.assert_array_equal(column(log, "flow"), frame["flow"].to_numpy(np.float32))


def test_times_of_day_run_past_midnight():
    log = read_log(written(plant(), "%H:%M:%S"))
    assert (log.period, log.episodes) == (60, 1)


def test_a_temperature_named_t_is_no_time():
    frame = plant().drop(columns="time").assign(T=60 - 40 * np.exp(-np.arange(40) / 8))
    assert "T" in read_log(frame).columns


def test_a_range_includes_the_whole_last_day():
    summary = summarise(read_log(plant(96, "2024-03-01", "h"), start="2024-03-02", end="2024-03-03"))
    assert (summary["start"], summary["end"], summary["rows"]) == (
        "2024-03-02T00:00:00",
        "2024-03-03T23:00:00",
        48,
    )
    with pytest.raises(InputError, match="It runs from 2024-03-12T23:40:00"):
        read_log(plant(), start="2025-01-01")


@pytest.mark.parametrize("wide", [False, True])
def test_readings_stored_on_change_are_held_and_never_taken_from_the_future(wide):
    frame = historian(
        level=[(0, 1), (13, 5), (19, 2), (41, 7), (47, "Bad"), (52, 3), (60, 4), (9000, 8), (9021, 6)],
        setpoint=[(0, 50), (31, 40)],
    )
    frame = frame.pivot(index="time", columns="tag", values="value") if wide else frame
    with pytest.raises(InputError, match="--period"):
        read_log(frame)
    log = read_log(frame, period="10s")
    assert log.lengths.tolist() == [6, 2]
    assert column(log, "level").tolist() == [1, 1, 2, 2, 2, 7, 4, 8, 8, 8]
    assert column(log, "setpoint").tolist() == [50] * 4 + [40] * 6


def test_a_tag_that_is_silent_past_the_hold_makes_a_gap():
    busy = [(second, second % 7) for second in range(0, 201, 10)]
    frame = historian(busy=busy, quiet=[(second, value) for second, value in busy if not 50 < second < 130])
    assert read_log(frame, period="10s").episodes == 1
    assert read_log(frame, period="10s", hold="30s").lengths.tolist() == [8, 7]


def test_a_reading_of_bad_quality_is_missing():
    frame = historian(level=[(0, 3), (10, 0), (20, 1), (30, 2)]).assign(
        Quality=["Good", "Bad", "Good", "Good"]
    )
    assert read_log(frame).states[:, 0].tolist() == [3, 3, 1, 2]


def test_two_units_in_one_table_are_not_mixed():
    frame = pd.concat([plant().assign(unit="A"), plant(seed=1).assign(unit="B")]).sort_values("time")
    with pytest.raises(InputError, match="--role episode=COLUMN"):
        read_log(frame)
    log = read_log(frame, role={"episode": "unit"})
    assert log.lengths.tolist() == [39, 39]
    np.testing.assert_array_equal(log.times[:40], log.times[40:])
