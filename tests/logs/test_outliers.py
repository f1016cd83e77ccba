import numpy as np
import pytest

from raycal import read_log
from raycal.logs.outliers import find_outliers
from raycal.logs.read import read_later
from tests.logs.samples import assert_same, column, loop, steps

FRAME = loop()
CONTROL = {"action": "Valve", "setpoint": "Temp=SP"}
WILD = [
    ("Valve", 9999),
    ("Valve", 999),
    ("Temp", 850),
    ("Temp", -127),
    ("Flow", 65535),
    ("Flow", 1e30),
    ("SP", 850),
]
NOISE = np.random.default_rng(0).normal(size=500)


def with_cell(frame, rows, name, value):
    frame = frame.astype({name: float})
    frame.loc[rows, name] = value
    return frame


def assert_as_if_empty(frame, rows, name, value, form=lambda frame: frame, **options):
    log = read_log(form(with_cell(frame, rows, name, value)), **options)
    assert_same(log, read_log(form(with_cell(frame, rows, name, np.nan)), **options))
    return log


@pytest.mark.parametrize(("name", "value"), WILD)
@pytest.mark.parametrize("rows", [[0], [599], [150, 151, 152, 400]])
@pytest.mark.parametrize("options", [CONTROL, CONTROL | {"period": "5min"}, {"predict": "Temp"}])
def test_an_outlier_is_an_empty_cell(name, value, rows, options):
    notes = assert_as_if_empty(FRAME, rows, name, value, **options).reading["notes"]
    assert any(f"{name!r} has {len(rows)} reading" in note and f"({value:g})" in note for note in notes)


@pytest.mark.parametrize(("name", "value"), WILD)
def test_an_outlier_among_readings_stored_on_change(name, value):
    assert_as_if_empty(FRAME, [50], name, value, lambda f: f.melt("time", var_name="tag"), **CONTROL)
    uneven = FRAME.sample(frac=0.5, random_state=0).sort_index()
    assert_as_if_empty(uneven, uneven.index[[50]], name, value, period="2min", **CONTROL)


def test_a_far_reading_that_is_stored_on_change_and_lasts_is_a_step():
    frame = FRAME.assign(SP=np.nan)
    frame.loc[[*range(0, 280, 14), 300, 500], "SP"] = [*np.tile([40, 41], 10), 0, 40]
    log = read_log(frame.melt("time", var_name="tag").dropna(), **CONTROL)
    assert not column(log, "SP")[300:500].any()


@pytest.mark.parametrize("value", [999, 9999, 850])
def test_an_outlier_is_no_discrete_action(value):
    frame = FRAME[:60].assign(Valve=np.arange(60) * 7 % 5 * 25)
    log = assert_as_if_empty(frame, [31], "Valve", value, **CONTROL)
    assert log.action_values[:, 0].tolist() == [0, 25, 50, 75, 100]


@pytest.mark.parametrize(
    ("name", "value"), [("obs_0", 850), ("next_obs_1", 65535), ("action", 999), ("reward", 1e30)]
)
@pytest.mark.parametrize("row", [0, 20, 50, 79])
def test_an_outlier_truncates_an_episode(name, value, row):
    table, whole = steps([50, 30, 50], limit=50)
    log = assert_as_if_empty(table, [row], name, value)
    assert whole.transitions - 2 <= log.transitions < whole.transitions


def test_terminal_rewards_and_states_are_real():
    table = steps([50, 30, 50], limit=50)[0]
    table.loc[79, ["reward", "next_obs_0"]] = -9999, 60
    log = read_log(table)
    assert (log.rewards[log.terminal].tolist(), log.states[:, 0].max()) == ([-9999], 60)


def spiked(base, *values, at=(200,)):
    series = np.array(base, np.float32)
    for row in at:
        series[row : row + len(values)] = values
    return series


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (spiked(NOISE, *[90] * 8), "sensor"),  # a short step
        (spiked(0 * NOISE, 100), "sensor"),  # a pump that runs once
        (spiked(NOISE / 100, 50, 51, at=(100, 300)), "sensor"),  # its flow, with noise about zero
        (spiked(0.2 * (NOISE > 2), 3, 25, 9, 1), "sensor"),  # rain
        (spiked(1 + NOISE / 10, 300, 40, 6, 1.7), "sensor"),  # a pulse that decays
        (spiked(80 + NOISE / 10, 20, 70, 78, at=(0,)), "sensor"),  # a start from cold
        (spiked(NOISE > 0, 7), "action"),  # a rare choice
        (spiked(48 + NOISE / 10, 0), "action"),  # a valve that is shut once
        (spiked(5 + NOISE, 100), "action"),
        (np.random.default_rng(1).standard_t(2, 20_000).astype(np.float32), "sensor"),
    ],
)
def test_real_signal_is_kept(values, kind):
    assert not len(find_outliers(values, kind))


def test_outliers_of_several_sizes_and_in_idle_columns_are_found():
    assert find_outliers(spiked(spiked(40 + NOISE, 850), 1e30, at=(9,))).tolist() == [9, 200]
    assert find_outliers(spiked(0 * NOISE, 65535)).tolist() == [200]
    assert find_outliers(spiked(NOISE > 2, 850), "action").tolist() == [200]


def test_outliers_can_be_kept():
    frame = with_cell(with_cell(FRAME, [9], "Temp", 850), [9], "Valve", 700)
    assert read_log(frame, keep_outliers="temp", **CONTROL).states[:, 0].max() == 850
    assert read_log(frame, keep_outliers="temp", **CONTROL).actions.max() < 100
    assert read_log(frame, keep_outliers="*", **CONTROL).actions.max() == 700
    assert read_log(frame, range="Valve=0:1000", **CONTROL).actions.max() == 700


def test_a_later_log_is_judged_with_the_training_range():
    log = read_log(FRAME, predict="Temp", end="2024-05-01 08:59")
    frame = with_cell(with_cell(FRAME, [550], "Temp", 850), [560], "Temp", 50)
    later = read_later(frame, log)
    assert later.states[[10, 20], 0].tolist() == [np.float32(FRAME.Temp[549]), 50]
