"""Writing and reading back, and input that is damaged or random."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raycal import InputError, read_log
from raycal.logs.build import from_transitions
from raycal.logs.formats.registry import FORMATS
from raycal.logs.summary import summarise
from raycal.logs.write import write_log
from tests.logs.samples import assert_same, plant, steps
from tests.logs.test_formats import FILES, TEXTS
from tests.logs.test_transitions import WAYS

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
seeds, suffixes = st.integers(0, 2**32 - 1), st.sampled_from([".csv", ".parquet"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@seeded
@given(seeds, suffixes, st.integers(1, 12), st.integers(0, 3), st.booleans())
def test_episodes_read_back_as_written(folder, seed, suffix, width, action_width, cut):
    random = np.random.default_rng(seed)
    count = random.integers(30, 80)
    states = random.normal(size=(count + 1, width)) * 10.0 ** random.integers(-20, 20, width)
    actions = random.normal(size=(count, action_width)) if action_width else np.arange(count) % 3
    flags = random.random((2, count)) < random.choice([0, 0.05, 0.5])
    limit = random.choice([None, 500])
    log = from_transitions(
        states[:-1], actions, random.normal(size=count), states[1:], *flags, time_limit=limit
    )
    log = log.select(np.arange(count) % 11 != 5) if cut else log
    write_log(log, folder / f"log{suffix}")
    assert_same(read_log(folder / f"log{suffix}"), log)


@seeded
@given(seeds, suffixes, st.sampled_from(["250ms", "10s", "D"]), st.booleans(), st.booleans())
def test_plant_logs_read_back_as_written(folder, seed, suffix, freq, dated, control):
    frame = plant(60, freq=freq, seed=seed).drop(index=np.random.default_rng(seed).integers(0, 60, 3))
    options = {"action": "valve", "reward": "flow - valve"} if control else {"predict": "flow"}
    log = read_log(frame, **options)
    log = log if dated else replace(log, times=log.times - log.times[0], dated=False)
    write_log(log, folder / f"log{suffix}")
    assert_same(read_log(folder / f"log{suffix}", **options), log)


def test_a_failed_write_is_explained(tmp_path):
    (tmp_path / "file").touch()
    for path, cause in {"log.pkl": r"\.csv or \.parquet", "file/log.csv": "Cannot write"}.items():
        with pytest.raises(InputError, match=cause):
            write_log(steps()[1], tmp_path / path)


def read_or_refuse(path, content, **options):
    path.write_bytes(content)
    with contextlib.suppress(InputError):
        log = read_log(path, **options)
        assert np.isfinite(log.states).all()
        assert log.lengths.min() >= 1
        assert log.continuing == (log.time_limit is None)
        assert summarise(log)["transitions"] == log.transitions


def damage(content, random):
    content = bytearray(content)
    scraps = [
        b",",
        b"\n",
        b'"',
        b";",
        b" ",
        b"-",
        b"9999",
        b"e38",
        b"[",
        b"]",
        b"\0",
        b"nan",
        b":",
        b"/",
        b"",
    ]
    for _ in range(random.integers(1, 8)):
        at, span = random.integers(len(content) + 1), random.choice([0, 1, 1, 8, 2000])
        content[at : at + span] = (
            scraps[random.integers(len(scraps))] if random.random() < 0.8 else random.bytes(3)
        )
    return bytes(content)


@settings(seeded, max_examples=150)
@given(st.binary(max_size=300), st.sampled_from([*FORMATS, ".csv.gz", ".csv.zst", ".zip", ""]))
def test_random_bytes_are_refused_in_plain_words(folder, content, suffix):
    read_or_refuse(folder / f"random{suffix}", content)


@settings(seeded, max_examples=200)
@given(seeds, st.sampled_from([*TEXTS, *WAYS]), st.sampled_from([{}, {}, {"period": "2min"}]))
def test_damaged_text_is_read_or_refused(folder, seed, way, options):
    text = TEXTS[way] if way in TEXTS else WAYS[way].to_csv(index=False)
    read_or_refuse(folder / "damaged.csv", damage(text.encode(), np.random.default_rng(seed)), **options)


@pytest.mark.parametrize("name", FILES)
def test_damaged_files_are_read_or_refused(folder, name):
    FILES[name](folder / name)
    content = (folder / name).read_bytes()
    for seed in range(5):
        read_or_refuse(folder / name, damage(content, np.random.default_rng(seed)))
