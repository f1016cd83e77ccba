"""Simulated exports in the styles of common historians."""

import numpy as np
import pandas as pd
import pytest

from raycal import InputError, read_log
from raycal.logs.read import read_later
from tests.logs.samples import assert_same, column, plant

FRAME = plant().rename(columns={"Temp °C": "temp"})
SENSORS = ["temp", "flow", "valve"]
FAULTY = FRAME.index.isin([7, 20, 21])  # here the historian stores 0 for `flow`, and marks it bad
STORED = FRAME.assign(flow=FRAME["flow"].mask(FAULTY, 0))
HELD = FRAME.assign(flow=FRAME["flow"].mask(FAULTY).ffill())
LONG = STORED.melt("time", var_name="tag")
BAD = np.concatenate([FAULTY & (name == "flow") for name in SENSORS])


@pytest.fixture
def read_csv(tmp_path):
    def read(frame, **options):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return read_log(tmp_path / "log.csv", **options)

    return read


@pytest.mark.parametrize(
    ("names", "good", "bad"),
    [
        ("Timestamp Tag Value Quality", "Good", "Bad"),
        ("TimeStamp TagName Value Quality", 192, 0),
        ("DateTime TagName Value OPCQuality", 192, 24),
        ("Timestamp Name Value Good", True, False),
        ("TimeString VarName VarValue Validity", 1, 0),
        ("timestamp path value quality", "Good", "Bad_Stale"),
        ("IP_TREND_TIME NAME IP_TREND_VALUE IP_TREND_QSTATUS", "Good", "Bad"),
        ("Zeitstempel Messstelle Wert Qualität", "Gut", "Schlecht"),
        ("When What X Status", "Good", "Bad"),
    ],
)
def test_long_forms_and_their_qualities(names, good, bad, read_csv):
    frame = LONG.assign(q=np.where(BAD, bad, good)).set_axis(names.split(), axis=1).assign(Unit="u")
    log = read_csv(frame)
    assert_same(log, read_log(HELD))
    assert not any("--bad-quality" in note for note in log.reading["notes"])


@pytest.mark.parametrize(("good", "bad"), [("0", "1"), ("1", "0"), ("", "E"), ("Good", "Uncertain")])
def test_a_makers_own_code_is_not_guessed(good, bad, read_csv):
    frame = LONG.assign(Status=np.where(BAD, bad, good))
    log = read_csv(frame)
    assert_same(log, read_log(STORED))
    assert log.reading["notes"] == [
        f"'Status' is '{bad}' for 3 of the readings in use. "
        f"If that marks bad ones, give --bad-quality '{bad}'."
    ]
    assert_same(read_csv(frame, bad_quality=bad), read_log(HELD))
    renamed = frame.rename(columns={"Status": "Flag"})
    assert_same(read_csv(renamed, bad_quality=bad, role={"quality": "Flag"}), read_log(HELD))


def test_a_value_column_for_each_type(read_csv):
    whole = LONG["tag"] == "valve"
    frame = pd.DataFrame(
        {
            "tagid": LONG["tag"].map(SENSORS.index),
            "intvalue": LONG["value"].where(whole),
            "floatvalue": LONG["value"].mask(whole),
            "dataintegrity": np.where(BAD, 0, 192),
            "t_stamp": LONG["time"].dt.as_unit("ms").astype(int),
        }
    )
    assert_same(read_csv(frame), read_log(HELD), names=False)


@pytest.mark.parametrize("name", ["{} Quality", "{}.Status", "Quality"])
@pytest.mark.parametrize(("good", "bad"), [("Good", "Bad"), (192, 0)])
def test_a_quality_beside_each_sensor(name, good, bad, read_csv):
    parts = [STORED["time"]]
    for sensor in SENSORS:
        codes = np.where(FAULTY & (sensor == "flow"), bad, good)
        parts += [STORED[sensor], pd.Series(codes, name=name.format(sensor))]
    assert_same(read_csv(pd.concat(parts, axis=1)), read_log(HELD))


def test_a_time_and_a_quality_beside_each_sensor(read_csv):
    flow = STORED[["time", "flow"]].assign(Quality=np.where(FAULTY, "Bad", "Good"))
    valve = STORED[["time", "valve"]][5:].reset_index(drop=True).assign(Quality="Good")
    log = read_csv(pd.concat([flow, valve], axis=1))
    assert_same(log, read_log(HELD[["time", "flow", "valve"]][5:]))


@pytest.mark.parametrize("late", [0, 5])
def test_spaced_pairs_with_the_tag_above_the_time(late, read_csv):
    flow = FRAME[["time", "flow"]].set_axis(["flow", ""], axis=1)
    valve = FRAME[["time", "valve"]][late:].reset_index(drop=True).set_axis(["valve", ""], axis=1)
    log = read_csv(pd.concat([flow, pd.Series(name="", dtype=str), valve], axis=1))
    assert_same(log, read_log(FRAME[["time", "flow", "valve"]][late:]))


def test_a_tag_whose_case_changes(read_csv):
    later = LONG["time"] > FRAME["time"][25]
    assert_same(read_csv(LONG.assign(tag=LONG["tag"].mask(later, LONG["tag"].str.upper()))), read_log(STORED))
    assert read_csv(LONG.replace({"temp": "T", "flow": "t"})).columns == ("T", "t", "valve")


def test_a_tag_that_goes_stale_is_noted(read_csv):
    log = read_csv(LONG[(LONG["tag"] != "flow") | (LONG["time"] < FRAME["time"][15])])
    assert [note.split(" before")[0] for note in log.reading["notes"]] == ["'flow' stops reporting"]


def test_the_largest_float_is_no_reading(read_csv):
    assert_same(read_csv(FRAME.assign(flow=FRAME["flow"].mask(FAULTY, -3.4028235e38))), read_log(HELD))


def test_a_status_that_is_a_sensor_stays_one(read_csv):
    frame = FRAME.assign(**{"valve status": FRAME.index % 2, "Quality": 90 + FRAME.index % 7})
    log = read_csv(frame)
    assert log.columns == (*SENSORS, "valve status", "Quality")
    np.testing.assert_array_equal(log.states, frame.iloc[:, 1:].to_numpy(np.float32))


@pytest.mark.parametrize("place", ["{tag}.csv", "{tag}.csv.gz", "{tag}/{half}.csv"])
def test_files_or_folders_may_name_the_tags(place, tmp_path):
    frame = LONG.assign(Quality=np.where(BAD, "Bad", "Good"))
    frame["place"] = [place.format(tag=tag, half=i % 40 // 20) for i, tag in enumerate(frame["tag"])]
    for name, part in frame.groupby("place"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        part[["time", "value", "Quality"]].to_csv(tmp_path / name, index=False)
    assert_same(read_log(tmp_path), read_log(HELD[["time", *sorted(SENSORS)]]))


def test_overlapping_exports_of_one_value_stay_one_sensor(tmp_path):
    frame = FRAME[["time", "flow"]].rename(columns={"flow": "value"})
    frame[:30].to_csv(tmp_path / "a.csv", index=False)
    frame[10:].to_csv(tmp_path / "b.csv", index=False)
    assert_same(read_log(tmp_path), read_log(frame))


@pytest.mark.parametrize(
    "sheets",
    [
        {name: FRAME[["time", name]].rename(columns={name: "Value"}) for name in SENSORS},
        {"Sensors": FRAME[["time", "temp", "flow"]], "Valves": FRAME[["time", "valve"]]},
        {"Log": FRAME, "Summary": FRAME[::10].assign(flow=0, hours=1)},
    ],
)
def test_sensors_on_several_sheets(sheets, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False)
    log = read_log(tmp_path / "a.xlsx")
    assert_same(log, read_log(FRAME))
    assert not any("repeat a time" in note for note in log.reading["notes"])


def test_a_skipped_line_names_its_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        FRAME[:20].to_excel(book, sheet_name="Mon", index=False)
        FRAME[20:].to_excel(book, sheet_name="Tue", index=False)
        book.sheets["Tue"].append(["Total", 1, 2, 3])
    (line,) = read_log(tmp_path / "a.xlsx").reading["skipped_lines"]
    assert (line["file"], line["line"]) == (f"{tmp_path / 'a.xlsx'}, sheet 'Tue'", 22)


def test_a_folder_may_hold_a_list_of_tags_and_an_empty_day(tmp_path):
    FRAME.to_csv(tmp_path / "day1.csv", index=False)
    FRAME[:0].to_csv(tmp_path / "day2.csv", index=False)
    (tmp_path / "tags.csv").write_text("Tag,Description\ntemp,Outlet\nflow,Feed\n")
    log = read_log(tmp_path)
    assert_same(log, read_log(FRAME))
    assert sum("was not read" in note for note in log.reading["notes"]) == 2


def test_two_units_in_one_long_log_are_not_mixed(read_csv):
    frame = pd.concat([LONG.assign(line="A"), LONG.assign(line="B", value=LONG["value"] + 1)])
    with pytest.raises(InputError, match=r"120 rows repeat a time.*--role episode"):
        read_csv(frame)
    log = read_csv(frame, role={"episode": "line"})
    np.testing.assert_allclose(column(log, "temp"), np.r_[FRAME["temp"], FRAME["temp"] + 1], rtol=1e-6)


def test_a_unit_in_each_cell(read_csv):
    frame = FRAME.assign(temp=FRAME["temp"].map("{}°C".format), flow=FRAME["flow"].map("{:,} m³/h".format))
    assert_same(read_csv(frame), read_log(FRAME))
    mixed = frame.assign(flow=[f"{i} {'kPa' if i % 2 else 'bar'}" for i in range(40)])
    assert read_csv(mixed).reading["dropped_columns"] == {"flow": "text"}
    with pytest.raises(InputError, match="as a time"):
        read_csv(FRAME.assign(time=[f"{i} min" for i in range(40)]))


def test_a_tag_is_found_without_its_path():
    paths = [r"\\PI\TT1.PV", "[default]Line2/FT1", "Line2/CV1.OUT"]
    frame = FRAME.set_axis(["time", *paths], axis=1)
    log = read_log(frame, action="cv1", disturbance="FT1", reward="-TT1.PV", bins=0)
    assert (log.action_columns, log.disturbances) == ((paths[2],), (paths[1],))
    np.testing.assert_array_equal(log.rewards, -FRAME["temp"][1:].to_numpy(np.float32))
    with pytest.raises(InputError, match="could be"):
        read_log(frame.assign(**{r"\\PI\TT1.SP": FRAME["flow"]}), predict="TT1")
    with pytest.raises(InputError, match="Unknown column"):
        read_log(frame, predict="Line2")
    with pytest.raises(InputError, match="once for each"):
        read_log(frame, drop="FT1,CV1")


def test_a_later_log_needs_the_very_tag():
    later = plant(start="2024-04-01").set_axis(["time", "temp.SP", "flow", "valve"], axis=1)
    with pytest.raises(InputError, match="lacks a column"):
        read_later(later, read_log(FRAME))


@pytest.mark.parametrize(
    ("extra", "options", "advice"),
    [
        ({"pump": ["Running", "Stopped"] * 20}, {}, "give --mode 'pump'"),
        ({"setpoint": FRAME["valve"].where(FRAME.index % 8 == 0)}, {}, "stored on change, give --hold"),
        ({}, {"bad_quality": "E"}, "Name it with --role quality=COLUMN"),
        ({}, {"period": "5"}, "The period of 5 s is shorter than the log's step of 60 s"),
        ({}, {"action": "valve", "disturbance": "flow", "reward": "-flow"}, "no action can change it"),
    ],
)
def test_likely_mistakes_are_noted(extra, options, advice):
    assert any(advice in note for note in read_log(FRAME.assign(**extra), **options).reading["notes"])


def test_files_named_by_the_day_of_the_month_are_one_log(tmp_path):
    times = pd.date_range("2024-06-01", "2024-07-31 23:00", freq="h")
    frame = pd.DataFrame({"time": times, "value": np.sin(np.arange(len(times))), "temp": np.cos(times.hour)})
    for day, rows in frame.groupby(times.date):
        (tmp_path / f"{day:%Y-%m}").mkdir(exist_ok=True)
        rows.to_csv(tmp_path / f"{day:%Y-%m/%d}.csv", index=False)
    log = read_log(tmp_path)
    assert (log.columns, log.transitions) == (("value", "temp"), len(times) - 1)


def test_a_quality_is_noted_and_can_be_dropped(read_csv):
    frame = FRAME.assign(Quality=np.where(FAULTY, "Bad", "Good"))
    assert "'Quality' marks 9 readings" in " ".join(read_csv(frame).reading["notes"])
    assert_same(read_csv(frame, drop="Quality"), read_csv(FRAME))


@pytest.mark.parametrize(
    ("name", "values"), [("quality", range(180, 200)), ("Status", ["Running", "Idle", "Validating"])]
)
def test_what_only_resembles_a_quality_is_none(name, values, read_csv):
    log = read_csv(FRAME.assign(**{name: np.resize(values, len(FRAME))}))
    assert log.reading["roles"].get(name) != "quality"
