"""One plant log, saved in each ordinary way."""

import re
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from raycal import InputError, read_log
from raycal.logs.formats import delimited, raw_table
from tests.logs.samples import assert_same, column, plant

FRAME = plant()
CSV = FRAME.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)
LONG = FRAME.melt("time", var_name="Tag", value_name="Value")


def dated(pattern, **options):
    return FRAME.to_csv(index=False, date_format=pattern, **options)


TEXTS = {
    "plain": CSV,
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "bars": FRAME.to_csv(index=False, sep="|"),
    "blanks": dated("%Y-%m-%dT%H:%M", sep="|").replace("|", "   ").replace("Temp °C", '"Temp °C"'),
    "german": dated("%d.%m.%Y %H:%M", sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "thousands": FRAME.assign(flow=FRAME["flow"].map("{:,.1f}".format)).to_csv(index=False),
    "accounting": FRAME.assign(flow=[f"({-x})" if x < 0 else x for x in FRAME["flow"]]).to_csv(index=False),
    "padded": CSV.replace(",", " , "),
    "windows": CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "empty rows": "\n" + CSV.replace("\n", "\n\n", 5).replace("\n", "\n,,,\n", 2),
    "trailing separator": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "titles": "Export 7 of the plant\nSite,North\nMade,2024-04-01,10:00\n\n" + CSV,
    "remarks": "# exported by me, today, in full, unchecked\n" + CSV,
    "a title with commas": "North plant, line 2, left side, raw export\n\n" + CSV,
    "ctime": dated("%a %b %d %H:%M:%S %Y"),
    "calendar columns": dated("%Y|%m|%d|%H|%M")
    .replace("|", ",")
    .replace("time", "Year,Month,Day,Hour,Minute"),
    "elapsed seconds too": FRAME.assign(elapsed=60 * np.arange(40))
    .rename(columns={"time": "When"})
    .to_csv(index=False),
    "separator hint": "sep=,\n" + CSV,
    "units": f"{HEADER}\n,°C,l/h,%\n{BODY}",
    "joined files": CSV.replace("2024-03-13 00:00", f"{HEADER}\n2024-03-13 00:00"),
    "row numbers": FRAME.to_csv(),
    "newest first": FRAME[::-1].to_csv(index=False),
    "shuffled": FRAME.sample(frac=1, random_state=0).to_csv(index=False),
    "repeated rows": pd.concat([FRAME, FRAME[10:30]]).to_csv(index=False),
    "american": dated("%m/%d/%Y %I:%M:%S %p"),
    "british": dated("%d/%m/%y %H:%M"),
    "month names": dated("%d-%b-%y %H:%M:%S"),
    "milliseconds after a colon": dated("%d.%m.%Y %H:%M:%S:000"),
    "german weekday": dated("Mi. %d.%m.%Y %H:%M Uhr"),
    "each date once": re.sub(
        r"\n[\d.]+(?=,(?!23:40|00:00))", "\n", dated("%d.%m.%Y|%H:%M").replace("|", ",")
    ).replace("time", "Date,Time"),
    "compact": dated("%Y%m%d%H%M%S"),
    "utc": dated("%Y-%m-%dT%H:%M:%SZ"),
    "offset": FRAME.assign(time=FRAME["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")).to_csv(
        index=False
    ),
    "date and time apart": dated("%d/%m/%Y|%H:%M").replace("|", ",").replace("time", "DATE,TIME"),
    "unix milliseconds": FRAME.assign(time=FRAME["time"].dt.as_unit("ms").astype(int)).to_csv(index=False),
    "spreadsheet days": FRAME.assign(time=FRAME["time"].dt.as_unit("s").astype(int) / 86400 + 25569).to_csv(
        index=False
    ),
    "long by tag": LONG.to_csv(index=False),
    "long by time": LONG.sort_values("time", kind="stable").assign(Quality="Good").to_csv(index=False),
    "long, other names": LONG.set_axis(["When", "Messstelle", "X"], axis=1).to_csv(index=False),
}
FILES = {
    "a.parquet": lambda path: FRAME.to_parquet(path),
    "indexed.parquet": lambda path: FRAME.set_index("time").to_parquet(path),
    "a.feather": lambda path: FRAME.to_feather(path),
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "a.json": lambda path: FRAME.to_json(path, orient="records", indent=1, date_format="iso"),
    **{f"a.csv.{kind}": lambda path: FRAME.to_csv(path, index=False) for kind in ("gz", "bz2", "xz", "zip")},
    "a.csv.zst": lambda path: path.write_bytes(pa.compress(CSV.encode(), "zstd", asbytes=True)),
    **{f"{c}.CSV": lambda path, c=c: path.write_text(CSV, c) for c in ("utf-8-sig", "utf-16", "cp1252")},
}


@pytest.fixture(scope="module")
def expected():
    log = read_log(FRAME)
    assert (log.columns, log.period, log.episodes) == (("Temp °C", "flow", "valve"), 60, 1)
    np.testing.assert_array_equal(log.states, FRAME.iloc[:, 1:].to_numpy(np.float32))
    np.testing.assert_array_equal(log.times, FRAME["time"].dt.as_unit("s").astype(int))
    return log


@pytest.fixture
def read_text(tmp_path):
    def read(text, **options):
        (tmp_path / "log.csv").write_bytes(text.encode())
        return read_log(tmp_path / "log.csv", **options)

    return read


@pytest.mark.parametrize("way", TEXTS)
def test_each_way_of_writing_gives_the_same_log(way, expected, read_text):
    log = read_text(TEXTS[way])
    assert_same(log, expected)
    assert log.reading["skipped_lines"] == []


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_log(name, expected, tmp_path):
    FILES[name](tmp_path / name)
    assert_same(read_log(tmp_path / name), expected)


def test_a_folder_a_glob_a_list_and_an_archive(expected, tmp_path):
    folder = tmp_path / "days [1]"
    folder.mkdir()
    FRAME[:15].to_csv(folder / "day2.csv", index=False)
    FRAME[15:30].iloc[:, ::-1].rename(columns=str.upper).to_csv(folder / "day10.csv.gz", index=False, sep=";")
    FRAME[30:].to_parquet(folder / "day11.parquet", index=False)
    (folder / "README.txt").write_text("Three days")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a.csv", FRAME[:20].to_csv(index=False))
        archive.writestr("b.csv", FRAME[20:].to_csv(index=False))
    for source in (
        folder,
        f"{tmp_path}/*/day*",
        [folder / "day2.csv", f"{tmp_path}/*/day1*"],
        tmp_path / "all.zip",
    ):
        assert_same(read_log(source), expected)


def test_totals_and_a_footer_are_no_readings(expected, read_text):
    footer = "Total,1,2,3\nMin,1,2,3\nMax,1,2,3\nAverage,1,2,3\n\nChecked\nby Kim\nPage 1\nEnd\n"
    assert_same(read_text(CSV + footer), expected)
    timeless = read_text(FRAME.iloc[:, 1:].to_csv(index=False) + "Total,1,2\n")
    np.testing.assert_array_equal(timeless.states, expected.states)


def test_a_time_column_beside_each_sensor(read_text):
    late = FRAME[["time", "valve"]][7:].reset_index(drop=True)
    log = read_text(pd.concat([FRAME[["time", "flow"]], late], axis=1).to_csv(index=False))
    np.testing.assert_array_equal(log.states, FRAME[["flow", "valve"]][7:].to_numpy(np.float32))


def test_a_file_for_each_sensor(expected, tmp_path):
    for number, name in enumerate(expected.columns):
        FRAME[["time", name]].to_csv(tmp_path / f"{number}.csv", index=False)
    assert_same(read_log(tmp_path), expected)


def test_blocks_agree_with_each_other(read_text, monkeypatch):
    frame = plant(3000).astype({"flow": object}).assign(note="two\nlines, and a comma")
    frame.loc[[2000, 2900], "flow"] = "I/O Timeout", "Shutdown"
    whole = read_text(frame.to_csv(index=False))
    monkeypatch.setattr(delimited, "BLOCK", 20_000)
    assert_same(read_text(frame.to_csv(index=False)), whole)
    assert_same(read_text(frame.drop(columns="note").to_csv(index=False)), whole)
    assert column(whole, "flow")[2000] == np.float32(frame["flow"][1999])


def test_a_few_corrupt_lines_are_reported_and_many_refused(read_text):
    lines = CSV.split("\n")
    lines[5], lines[9], lines[20] = '2024-03-12 23:44:00,"1', "\x01\x02,1,2,3", "2024-13-45 00:00:00,1,2,3"
    log = read_text("\n".join(lines))
    assert [line["line"] for line in log.reading["skipped_lines"]] == [6, 10, 21]
    assert (log.reading["rows"], log.episodes) == (37, 4)
    lines[25:30] = ["2024-03-13 00:05:00,1,2,3,4"] * 5
    with pytest.raises(InputError, match=r"lines cannot be read.*log\.csv, line 6"):
        read_text("\n".join(lines))


def test_rows_may_leave_out_their_last_empty_cells(expected, read_text, monkeypatch):
    def ragged(frame):
        return re.sub(",+\n", "\n", frame.to_csv(index=False))

    log = read_text(ragged(FRAME.assign(remark=["checked" if i == 30 else "" for i in range(40)])))
    assert_same(log, expected)
    assert log.reading["skipped_lines"] == []
    on_change = plant(3000)
    on_change.loc[on_change.index % 5 != 0, "valve"] = np.nan
    on_change.loc[on_change.index % 7 == 3, ["Temp °C", "flow"]] = np.nan
    monkeypatch.setattr(delimited, "BLOCK", 20_000)
    held = on_change.ffill().iloc[:, 1:].to_numpy(np.float32)
    np.testing.assert_array_equal(read_text(ragged(on_change), hold="1h").states, held)
    cut_off = read_text(ragged(on_change) + "2024-03-15 01:40:00,2", hold="1h")
    np.testing.assert_array_equal(cut_off.states, held)


def test_a_header_that_is_wider_than_every_row_is_not_guessed(expected, read_text):
    text = f"{HEADER},remark\n{BODY}"
    with pytest.raises(InputError, match=r"header has 5 names.*--drop 'remark'"):
        read_text(text)
    assert_same(read_text(text, drop="remark"), expected)


def test_joined_files_whose_columns_change_are_refused(read_text):
    swapped = FRAME[20:][["time", "valve", "flow", "Temp °C"]]
    with pytest.raises(InputError, match="other columns on line 22"):
        read_text(FRAME[:20].to_csv(index=False) + swapped.to_csv(index=False))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_letters_that_come_late_in_a_file(encoding, tmp_path):
    frame = plant(3000).set_axis(["time", "flow", "Kühler", "Köhler"], axis=1)
    frame.melt("time", var_name="tag").to_csv(tmp_path / "a.csv", index=False, encoding=encoding)
    assert_same(read_log(tmp_path / "a.csv"), read_log(frame))


def test_a_comma_that_could_be_either_is_not_guessed(read_text):
    text = FRAME[["time"]].assign(mass=[f"{1 + i % 3},{250 + 7 * i}" for i in range(40)]).to_csv(index=False)
    with pytest.raises(InputError, match="--decimal comma"):
        read_text(text)
    assert read_text(text, decimal="comma").states[0, 0] == 1.25
    assert read_text(text, decimal="point").states[0, 0] == 1250


def test_another_encoding_can_be_named(tmp_path):
    (tmp_path / "a.csv").write_text(CSV.replace("flow", "расход"), "cp1251")
    assert "расход" in read_log(tmp_path / "a.csv", encoding="cp1251").columns


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_a_log_past_the_size_limit_is_refused(name, tmp_path, monkeypatch):
    (FRAME.to_parquet if name.endswith("parquet") else FRAME.to_csv)(tmp_path / name)
    monkeypatch.setattr(raw_table, "MAX_VALUES", 100)
    with pytest.raises(InputError, match="Subsample"):
        read_log(tmp_path / name)


def test_what_is_no_log_is_refused(tmp_path):
    FRAME.to_pickle(tmp_path / "a.pkl")
    np.savez(tmp_path / "a.npz", obs=np.array([{}, {}]))
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.xls").write_text(CSV)
    causes = {
        "a.xls": "save it as .xlsx or .csv",
        "a.pkl": "pickle",
        "a.npz": "pickle",
        "empty": "holds no log",
        "absent.csv": "no file or folder",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_log(tmp_path / name)
