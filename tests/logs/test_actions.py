import json

import h5py
import numpy as np
import pytest

from raycal import InputError, Study, read_log
from raycal.logs.build import from_transitions
from raycal.study.settings import StudySettings
from raycal.study.storage.study_file import read_study_file
from raycal.tasks.kinds import task_for
from tests.logs.samples import loop, steps

RANDOM = np.random.default_rng(0)
FRAME = loop().drop(columns="SP").assign(Valve=RANDOM.uniform(20, 60, 600), Pump=RANDOM.integers(0, 2, 600))
TABLE = steps()[0]


def control(frame=FRAME, action="Valve", reward="-Valve", **options):
    return read_log(frame, action=action, reward=reward, **options)


@pytest.mark.parametrize(("low", "high"), [(-10, 100), (30, 50)])
def test_a_range_sets_the_action_space_and_leaves_logged_actions_alone(low, high):
    log = control(range=f"valve={low}:{high}")
    task = task_for(log)
    assert [task.action_space.low[0], task.action_space.high[0]] == [low, high]
    assert task.lowest_reward == min(-high, log.rewards.min())
    np.testing.assert_array_equal(log.actions, control().actions)
    assert log.feasible(np.float32([[-99], [40], [999]])).tolist() == [[low], [40], [high]]


@pytest.mark.parametrize("text", ["{Valve: 10:50}", "{Valve: [10, 50]}", "Valve=10:50", "[Valve=10:50]"])
def test_a_range_in_a_study_file(tmp_path, text):
    (tmp_path / "study.yaml").write_text(f"range: {text}\nsetpoint: {{Temp: 40}}")
    settings = StudySettings(**read_study_file(tmp_path / "study.yaml"))
    assert (settings.range, settings.setpoint) == ({"Valve": [10, 50]}, {"Temp": "40"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"range": "Valv=0:100"}, "Did you mean 'Valve'"),
        ({"range": "Temp=0:100"}, "'Temp' is none"),
        ({"range": "Valve=5:5"}, "low end below"),
        ({"range": "Valve=0:inf"}, "finite"),
        ({"range": {"Valve": 650}}, "in quotes"),
        ({"range": "Valve=70:90", "bins": 2}, "No logged action"),
        ({"range": "Valve=0:900", "bins": 2}, "one of the 2 bins"),
    ],
)
def test_a_bad_range_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        control(**options)


def test_a_range_makes_few_levels_continuous():
    frame = FRAME.assign(Valve=30 + 40 * FRAME.Pump)
    log = control(frame, range="Valve=0:100")
    assert (control(frame).discrete, log.discrete, log.action_levels) == (True, False, {})


def test_bins_span_the_range():
    assert control(range="Valve=0:100", bins=5).action_values[:, 0].tolist() == [10, 30, 50, 70, 90]
    narrow = control(range="Valve=20:40", bins=2)
    assert narrow.action_values[:, 0].tolist() == [25, 35]
    assert narrow.transitions == np.sum(FRAME.Valve[:-1] <= 40)


@pytest.mark.parametrize("episodes", [False, True])
@pytest.mark.parametrize("period", [None, "3min"])
@pytest.mark.parametrize("bins", [None, 0, 3])
def test_an_on_off_action_beside_a_continuous_one_stays_on_or_off(bins, period, episodes):
    frame = FRAME.assign(done=np.arange(600) % 60 == 59) if episodes else FRAME
    log = control(frame, ["Valve", "Pump"], "-5*(Pump==1)", bins=bins, period=period)
    assert (set(log.taken_values[:, 1]), set(log.rewards)) == ({0, 1}, {0, -5})
    if bins:
        assert len(log.action_values) == 6
    else:
        assert log.action_levels == {"Pump": [0, 1]}
        assert log.feasible(np.float32([[40, 0.4], [41, 0.6], [42, 7]])).tolist() == [
            [40, 0],
            [41, 1],
            [42, 1],
        ]


def test_bins_merge_levels_only_where_there_are_more_levels_than_bins():
    frame = FRAME.assign(Valve=np.arange(600) % 5 * 25)
    assert control(frame, bins=2).action_values[:, 0].tolist() == [25, 75]
    assert control(frame, bins=5).action_values[:, 0].tolist() == [0, 25, 50, 75, 100]


@pytest.mark.parametrize(
    ("taken", "choices"),
    [([1, 2, 3], [1, 2, 3]), ([1, 2, 2], [1, 2]), ([0, 2, 2], [0, 1, 2]), ([-1, 0, 1],) * 2],
)
def test_no_action_below_the_logged_ones_is_invented(taken, choices):
    actions, states = np.array(taken)[TABLE.action], np.arange(len(TABLE) + 1)
    flags = TABLE.terminated, TABLE.truncated
    built = from_transitions(states[:-1], actions, TABLE.reward, states[1:], *flags)
    for log in (read_log(TABLE.assign(action=actions)), built):
        assert log.action_values[:, 0].tolist() == choices
        np.testing.assert_array_equal(log.taken_values[:, 0], actions)


@pytest.mark.parametrize("start", [0, 1])
def test_minari_declares_its_actions(tmp_path, start):
    with h5py.File(tmp_path / "main_data.hdf5", "w") as store:
        arrays = {"observations": np.arange(5.0), "actions": [1, 2, 2, 1], "rewards": np.ones(4)}
        store.update({f"episode_0/{k}": v for k, v in (arrays | {"terminations": [0, 0, 0, 1]}).items()})
    space = {"type": "Discrete", "dtype": "int64", "start": start, "n": 3}
    (tmp_path / "metadata.json").write_text(json.dumps({"action_space": json.dumps(space)}))
    log = read_log(tmp_path)
    assert log.action_values[:, 0].tolist() == [start, start + 1, start + 2]
    assert log.taken_values[:, 0].tolist() == [1, 2, 2, 1]


def test_a_log_of_one_action_is_refused():
    states, never = np.arange(9), np.zeros(8, bool)
    built = from_transitions(states[:-1], np.full(8, 2), states[1:], states[1:], never, never, choices=3)
    for attempt in (
        lambda: read_log(TABLE.assign(action=2)),
        lambda: control(FRAME.assign(Valve=5), range="Valve=0:100"),
        lambda: Study(log=built).run(),
    ):
        with pytest.raises(InputError, match="never changes"):
            attempt()
