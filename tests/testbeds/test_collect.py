import gymnasium
import numpy as np
import pytest

from raycal import InputError, collect, read_log
from raycal.cli.main import main
from raycal.testbeds.world import GymWorld


def test_a_learning_log_improves_and_a_trained_one_is_good_from_the_start():
    learning, trained = (collect("MountainCar-v0", policy=policy) for policy in ("learning", "trained"))
    assert not learning.terminated[:5].any()
    assert learning.terminated[-20:].mean() > 0.5
    assert trained.terminated.mean() > 0.8
    assert not collect("MountainCar-v0", policy="random").terminated.any()


def test_a_mixed_log_of_the_gridworld_reaches_the_goal_with_continuous_actions():
    log = collect("raycal/FourRooms-v0", 4000, "mixed", trained_share=0.25)
    assert log.terminal[:3000].sum() < 3 < 10 < log.terminal[3000:].sum()
    assert len(np.unique(log.actions[3000:])) > 1900
    assert np.abs(log.actions).max() <= 1


def test_the_seed_decides_the_log():
    first, same, other = (collect("raycal/PuddleWorld-v0", 300, seed=seed).states for seed in (1, 1, 2))
    assert np.array_equal(first, same)
    assert not np.array_equal(first[:100], other[:100])


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "raycal/WaterDosing-v0"])
def test_the_command_writes_a_log_that_reads_back_and_fits_its_environment(env, tmp_path):
    main(["collect", env, "--out", f"{tmp_path}/log.csv", "--steps", "300", "--policy", "random"])
    read, made = read_log(tmp_path / "log.csv"), collect(env, 300, "random")
    assert np.array_equal(read.states, made.states[:, [made.columns.index(name) for name in read.columns]])
    for name in ("actions", "rewards", "bounds", "terminated", "time_limit", "continuing"):
        assert np.array_equal(getattr(read, name), getattr(made, name)), name
    world = GymWorld(env, read)
    assert world.batch([0], [0]).states.shape[1:] == world.env().reset()[0].shape == (len(read.columns),)


def test_the_plant_gives_a_dated_stream(tmp_path):
    main(["collect", "raycal/WaterPlant-v0", "--out", f"{tmp_path}/plant.parquet", "--steps", "2000"])
    log = read_log(tmp_path / "plant.parquet", predict="PIT300")
    assert (log.transitions, log.period, log.dated, log.actions) == (2000, 10, True, None)


def test_the_command_keeps_an_existing_log(tmp_path, capsys):
    (tmp_path / "log.csv").write_text("mine")
    command = ["collect", "CartPole-v1", "--steps", "50", "--out", f"{tmp_path}/log.csv"]
    with pytest.raises(SystemExit, match="2"):
        main(command)
    assert "--force" in capsys.readouterr().err
    assert (tmp_path / "log.csv").read_text() == "mine"
    main([*command, "--force"])
    assert read_log(tmp_path / "log.csv").transitions == 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "expert"}, "'policy' cannot be 'expert'"),
        ({"steps": 0}, "'steps' cannot be 0"),
        ({"agent": "sac"}, "continuous actions"),
        ({"params": {"epsilom": 0}}, "Did you mean 'epsilon'"),
        ({"params": {"lr": 50}}, "diverged"),
        ({"policy": "random", "agent": "dqn"}, "no agent"),
    ],
)
def test_bad_options_are_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        collect("CartPole-v1", **options)


def test_an_environment_that_gives_nan_is_refused():
    with pytest.raises(InputError, match="not a finite number"):
        collect(lambda: gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: np.nan))
