import json

import h5py
import numpy as np
import pandas as pd
import pytest

from raycal import InputError, read_log
from tests.logs.samples import assert_same, steps

TABLE, EXPECTED = steps()
STATES, NEXT_STATES = TABLE[["obs_0", "obs_1"]].to_numpy(), TABLE[["next_obs_0", "next_obs_1"]].to_numpy()
ENDS = (TABLE["terminated"] | TABLE["truncated"]).to_numpy()
BARE = TABLE.drop(columns=["episode", "step"])
DONE = BARE.drop(columns=["terminated", "truncated"]).assign(done=ENDS)


def in_cells(spell):
    rest = DONE[["action", "reward", "done"]]
    return rest.assign(state=list(map(spell, STATES)), next_state=list(map(spell, NEXT_STATES)))


def with_final_rows(*kept):
    """No next states: each episode has one more row, which holds only its final state."""
    finals = TABLE[ENDS].assign(
        obs_0=TABLE["next_obs_0"], obs_1=TABLE["next_obs_1"], action=None, reward=None
    )
    finals = finals.assign(terminated=False, truncated=False)
    return pd.concat([TABLE, finals]).sort_index(kind="stable")[["obs_0", "obs_1", "action", "reward", *kept]]


def on_arrival():
    """Each row holds the action, reward and flags that led to its state."""
    table = with_final_rows("episode", "terminated", "truncated").reset_index(drop=True)
    moved = ["action", "reward", "terminated", "truncated"]
    return table.assign(**table.groupby("episode")[moved].shift())


WAYS = {
    "full": TABLE,
    "flags": BARE,
    "a lone done": DONE,
    "ids and done": DONE.assign(Episode_ID=TABLE["episode"].map("run-{}".format)),
    "only terminated": BARE.drop(columns="truncated"),
    "capitals": TABLE.rename(columns=lambda name: name.upper().replace("_", " ")),
    "columns reversed": TABLE.iloc[:, ::-1],
    "textbook": DONE.set_axis(["s0", "s1", "a", "r", "s0'", "s1'", "done"], axis=1),
    "own names": DONE.set_axis(["x", "v", "action", "reward", "x_next", "v_next", "done"], axis=1),
    "rllib": DONE.set_axis(
        ["obs[0]", "obs[1]", "actions", "rewards", "new_obs[0]", "new_obs[1]", "dones"], axis=1
    ),
    "lists": in_cells(lambda state: state.tolist()),
    "tuples": in_cells(lambda state: tuple(state.tolist())),
    "printed arrays": in_cells(str),
    "array reprs": in_cells(lambda state: repr(state.astype(np.float32))),
    "numpy scalars": in_cells(lambda state: str(list(state))),
    "interleaved": TABLE.sort_values(["step", "episode"]),
    "final rows": with_final_rows("terminated", "truncated"),
    "on arrival": on_arrival(),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_logging_gives_the_same_episodes(way, tmp_path):
    WAYS[way].to_csv(tmp_path / "log.csv", index=False)
    WAYS[way].to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    for source in (WAYS[way], tmp_path / "log.csv", tmp_path / "log.jsonl"):
        assert_same(read_log(source), EXPECTED, names=False)


def test_columns_can_be_named():
    table = DONE.set_axis(["p", "q", "push", "gain", "p2", "q2", "over"], axis=1)
    role = {"state": ["p", "q"], "next_state": "*2", "done": "over"}
    assert_same(read_log(table, action="push", reward="gain", role=role), EXPECTED, names=False)


def test_a_reward_may_be_arithmetic_on_logged_columns_or_on_the_next_state():
    costs = TABLE.drop(columns="reward").assign(cost=-TABLE["reward"], eps=np.linspace(1, 0.1, len(TABLE)))
    assert_same(read_log(costs, reward="-cost"), EXPECTED)
    log = read_log(TABLE, reward="obs_0 - action")
    np.testing.assert_allclose(log.rewards, TABLE["next_obs_0"] - TABLE["action"], atol=1e-6)


def test_observations_keep_their_natural_order_and_constants():
    table, expected = steps(width=12)
    table = table.assign(obs_5=1.0, next_obs_5=1.0)
    assert read_log(table[sorted(table)]).columns == expected.columns


def test_integer_actions_are_their_own_indices_and_others_are_mapped():
    assert read_log(TABLE.assign(action=TABLE["action"] * 2)).action_values[:, 0].tolist() == [0, 1, 2, 3, 4]
    signed = read_log(TABLE.assign(action=TABLE["action"] - 1))
    assert signed.action_values[:, 0].tolist() == [-1, 0, 1]
    np.testing.assert_array_equal(signed.actions, EXPECTED.actions)


@pytest.mark.parametrize("table", [TABLE, DONE])
def test_shuffled_transitions_are_joined_again(table):
    log = read_log(table.sample(frac=1, random_state=0))
    assert sorted(zip(log.lengths, log.terminated, strict=True)) == [
        (5, True),
        (7, True),
        (12, False),
        (12, False),
    ]
    assert (log.time_limit, log.resets.all()) == (12, True)


def test_a_sample_of_a_replay_buffer_does_not_get_a_tiny_time_limit():
    table = steps([50] * 40, limit=99)[0].drop(columns=["episode", "step"]).sample(400, random_state=0)
    log = read_log(table)
    assert log.time_limit >= 50
    assert "--time-limit" in log.reading["notes"][0]


def test_a_lost_row_is_a_cut_and_no_start():
    log = read_log(TABLE.drop(index=3))
    assert (log.lengths[:2].tolist(), log.resets[:2].tolist(), log.terminated[:2].any()) == (
        [3, 8],
        [True, False],
        False,
    )
    assert log.time_limit == 12


def test_breaks_alone_end_episodes_by_truncation():
    log = read_log(DONE.drop(columns="done"))
    assert (log.lengths.tolist(), log.terminated.any(), log.time_limit) == ([12, 5, 12, 7], False, 12)


def test_one_endless_episode_is_continuing():
    table = steps([30], limit=30)[0].assign(truncated=False)
    assert (read_log(table).continuing, read_log(table).time_limit) == (True, None)
    assert read_log(table, time_limit=50).time_limit == 50


@pytest.mark.parametrize("suffix", ["npz", "hdf5"])
def test_d4rl_arrays_keep_terminal_rewards_and_join_no_episodes(suffix, tmp_path):
    arrays = {"observations": STATES, "actions": TABLE["action"], "rewards": TABLE["reward"]}
    arrays |= {"terminals": TABLE["terminated"], "timeouts": TABLE["truncated"], "infos/qpos": STATES}

    def read(arrays):
        if suffix == "npz":
            np.savez(tmp_path / "a.npz", **arrays)
        else:
            with h5py.File(tmp_path / "a.hdf5", "w") as store:
                store.update({name: np.asarray(values) for name, values in arrays.items()})
        return read_log(tmp_path / f"a.{suffix}")

    assert_same(read(arrays | {"next_observations": NEXT_STATES}), EXPECTED, names=False)
    log = read(arrays)
    assert (log.lengths.tolist(), log.time_limit) == ([11, 5, 11, 7], 12)
    np.testing.assert_array_equal(log.rewards[log.terminal], EXPECTED.rewards[EXPECTED.terminal])


def test_minari_with_a_dictionary_of_observations(tmp_path):
    with h5py.File(tmp_path / "main_data.hdf5", "w") as store:
        for number, rows in TABLE.groupby("episode"):
            states = EXPECTED.states[EXPECTED.bounds[number] : EXPECTED.bounds[number + 1]]
            arrays = {
                "observations/a": states[:, :1],
                "observations/b": states[:, 1],
                "actions": rows["action"],
            }
            arrays |= {
                "rewards": rows["reward"],
                "terminations": rows["terminated"],
                "truncations": rows["truncated"],
            }
            store.update(
                {f"episode_{number * 4}/{name}": np.asarray(values) for name, values in arrays.items()}
            )
    assert_same(read_log(tmp_path), EXPECTED, names=False)
    (tmp_path / "metadata.json").write_text(json.dumps({"env_spec": json.dumps({"max_episode_steps": 50})}))
    assert read_log(tmp_path).time_limit == 50


def test_minari_in_arrow_files(tmp_path, monkeypatch):
    tmp_path /= "cart-v0/data"
    tmp_path.mkdir(parents=True)
    for number, rows in with_final_rows("episode", "terminated", "truncated").fillna(0).groupby("episode"):
        frame = rows.iloc[:, [2, 3, 5, 6]].set_axis(
            ["actions", "rewards", "terminations", "truncations"], axis=1
        )
        (tmp_path / str(number)).mkdir()
        frame = frame.assign(observations=rows[["obs_0", "obs_1"]].to_numpy().tolist()).reset_index(drop=True)
        frame.to_feather(tmp_path / str(number) / "part-0.arrow")
    assert_same(read_log(tmp_path), EXPECTED, names=False)
    (tmp_path / "metadata.json").write_text(json.dumps({"env_spec": json.dumps({"max_episode_steps": 50})}))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path.parents[1]))
    assert read_log("cart-v0").time_limit == 50


def test_a_vector_in_one_cell_in_one_file_and_spread_out_in_the_next(tmp_path):
    first = TABLE[TABLE["episode"] < 2]
    vectors = first[["obs_0", "obs_1"]].to_numpy().tolist()
    first.drop(columns=["obs_0", "obs_1"]).assign(obs=vectors).to_parquet(tmp_path / "a.parquet")
    TABLE[TABLE["episode"] >= 2].to_parquet(tmp_path / "b.parquet")
    assert_same(read_log(tmp_path), EXPECTED)


def test_d3rlpy_with_arrays_for_each_episode(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as store:
        store["num_episodes"] = 4
        for number, rows in TABLE.groupby("episode"):
            store[f"observations_{number}"] = rows[["obs_0", "obs_1"]].to_numpy()
            store[f"actions_{number}"] = rows[["action"]].to_numpy()
            store[f"rewards_{number}"] = rows[["reward"]].to_numpy()
            store[f"terminated_{number}"] = rows["terminated"].any()
    log = read_log(tmp_path / "a.h5")
    assert (log.lengths.tolist(), log.terminated.tolist()) == ([11, 5, 11, 7], [False, True, False, True])


def test_subsampling_episodes_sums_their_rewards():
    log = read_log(TABLE.assign(time=TABLE["step"] / 10), period="400ms")
    assert (log.lengths.tolist(), log.time_limit) == ([3, 2, 3, 2], 3)
    assert log.rewards[0] == pytest.approx(TABLE["reward"][:4].sum())
    np.testing.assert_array_equal(log.states[log.bounds[1:] - 1], NEXT_STATES[ENDS].astype(np.float32))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop(columns="action"), "--action"),
        (TABLE.drop(columns="next_obs_1"), "the next state has 1"),
        (DONE.assign(done="perhaps"), "must be true or false"),
        (in_cells(lambda state: str(np.resize(state, 2000))), "cut short"),
    ],
)
def test_what_cannot_be_read_right_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        read_log(table)
