import shlex
from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from raycal import InputError, collect, read_log
from raycal.cli.main import main
from raycal.testbeds.compiled import CompiledBatch
from raycal.testbeds.loops.catalogue import PLANTS
from raycal.testbeds.loops.control import PiController, Tuning
from raycal.testbeds.loops.historian import REGIMES, ClosedLoop, historian_table, true_env
from raycal.testbeds.loops.processes import Path
from raycal.testbeds.loops.response import mean_response
from raycal.testbeds.world import GymWorld

every_plant = pytest.mark.parametrize("plant", PLANTS.values(), ids=PLANTS)


def quiet(plant):
    """The plant without noise and disturbances."""
    return replace(
        plant,
        loops=tuple(loop._replace(sensor=loop.sensor._replace(noise=0)) for loop in plant.loops),
        indicators=tuple(sensor._replace(noise=0) for sensor in plant.indicators),
        measured=tuple(d._replace(spread=0) for d in plant.measured),
        unmeasured=tuple(d._replace(spread=0) for d in plant.unmeasured),
    )


def step_response(name, *move, steps=400):
    """[steps, sensors]: the changes from one sample after moving the valves from half open."""
    plant = quiet(PLANTS[name])
    batch = CompiledBatch(plant.regulator, [0], None)
    start, action = batch.states[0].copy(), 50 + np.array([move], float)
    return np.array([batch.step(action).next_states[0] - start for _ in range(steps)])[
        :, : len(plant.sensors)
    ]


def test_a_path_is_its_transfer_function():
    a, b, c = Path(2, (10, 4), 3, lead=-7).state_space()
    _, (ours,) = signal.dstep((a, b[:, None], c[None], 0, 1), n=60)
    _, exact = signal.step(([-14, 2], [40, 14, 1]), T=np.arange(57.0))
    assert np.allclose(ours[:, 0], np.r_[0, 0, 0, exact])


@every_plant
def test_half_open_valves_are_a_steady_state(plant):
    assert np.abs(step_response(plant.name, *[0] * len(plant.loops))).max() < 1e-4


@pytest.mark.parametrize(
    ("name", "dead_time"), [("Heater", 1), ("SteamExchanger", 6), ("Chlorinator", 10), ("PaperDryer", 14)]
)
def test_dead_times(name, dead_time):
    assert np.flatnonzero(step_response(name, 10))[0] == dead_time


@pytest.mark.parametrize("name", ["Heater", "TwoTanks"])
def test_a_hidden_lag_makes_the_response_start_slowly(name):
    assert np.diff(step_response(name, 10)[:, 0]).argmax() > 4


@pytest.mark.parametrize("name", ["Reboiler", "BoilerDrum"])
def test_an_inverse_response_first_goes_the_wrong_way(name):
    response = step_response(name, 10, steps=40)
    assert response[:8].min() < -0.05 * response[-1] < 0


@pytest.mark.parametrize("name", ["SurgeTank", "BoilerDrum"])
def test_a_level_ramps_until_its_vessel_is_full_or_empty(name):
    level = np.abs(step_response(name, 10)[:, 0])
    assert np.allclose(np.diff(level[50:100]), 0.4, atol=1e-3)
    assert level[-1] == level.max() == 50


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("SteamExchanger", 3.9, 4.1),
        ("Chlorinator", 0.24, 0.26),
        ("TwoTanks", 2.5, 3.5),
        ("Reactor", 0.1, 0.5),
    ],
)
def test_a_nonlinear_gain_differs_between_a_quarter_and_three_quarters_open(name, low, high):
    def gain(at):
        return step_response(name, at + 1)[-1, 0] - step_response(name, at - 1)[-1, 0]

    assert PLANTS[name].nonlinear
    assert low < gain(25) / gain(-25) < high


def test_the_sticky_valve_ignores_a_small_move_and_falls_short_of_a_large_one():
    assert not step_response("StickyValve", 3.9).any()
    assert step_response("StickyValve", 10)[-1, 0] == pytest.approx(4 * 8)


@pytest.mark.parametrize(("name", "relative_gain"), [("Distillation", 2), ("Headbox", 0.73)])
def test_coupled_loops_have_their_relative_gain(name, relative_gain):
    gains = np.array([step_response(name, 10, 0)[-1], step_response(name, 0, 10)[-1]])
    assert (gains * np.linalg.inv(gains).T)[0, 0] == pytest.approx(relative_gain, abs=0.01)


def test_coloured_noise_has_its_size_and_its_colour():
    batch = CompiledBatch(
        replace(quiet(plant := PLANTS["PaperDryer"]), loops=plant.loops).regulator, [0], None
    )
    noise = np.array([batch.step(np.full((1, 1), 50)).next_states[0, 0] for _ in range(5000)])
    assert noise.std() == pytest.approx(0.03, rel=0.1)
    assert np.corrcoef(noise[1:], noise[:-1])[0, 1] == pytest.approx(0.8, abs=0.03)


@every_plant
def test_the_controller_settles_at_each_end_of_its_range_with_little_overshoot(plant):
    plant = quiet(plant)
    own, *others = plant.loops
    held = [other._replace(setpoints=(other.sensor.nominal,) * 2) for other in others]
    for target in own.setpoints:
        stepped = replace(plant, loops=(own._replace(setpoints=(target, target)), *held))
        errors = (ClosedLoop(stepped, [0]).run(600)[:, 0, 0] - target) / (target - own.sensor.nominal)
        assert errors.max() < (0.5 if plant.name in ("SurgeTank", "BoilerDrum") else 0.3)
        assert np.abs(errors[400:]).max() < (0.2 if own.valve.stiction else 0.02)


@every_plant
def test_the_controller_beats_a_valve_left_alone(plant):
    loops, sensors = len(plant.loops), len(plant.sensors)
    rows = ClosedLoop(plant, range(8)).run(3000)
    alone = CompiledBatch(plant.servo, range(8), None)
    unattended = -np.mean([alone.step(np.full((8, loops), 50)).rewards.copy() for _ in range(3000)])
    error = np.abs(rows[..., :loops] - rows[..., sensors : sensors + loops]).sum(2).mean()
    assert error < 0.5 * unattended
    assert np.isin(rows[..., -loops:], [0, 100]).mean() < 0.02


def test_a_saturated_valve_does_not_wind_the_integral_up():
    controller = PiController([Tuning(2, 10)], 1)
    for _ in range(500):
        assert controller(np.zeros((1, 1)), np.full((1, 1), 40)) == 100
    assert controller(np.ones((1, 1)), np.zeros((1, 1))) == 48


def test_the_regimes_differ_in_what_excites_the_loop():
    moving, tested, unexcited = (historian_table(PLANTS["Heater"], regime, 2000) for regime in REGIMES)
    assert moving["TempSP [C]"].nunique() > 5
    assert {*tested["TempSP [C]"], *unexcited["TempSP [C]"]} == {60}
    assert tested[:500].equals(unexcited[:500])
    assert tested["Temp [C]"][500:1500].std() > 3 * unexcited["Temp [C]"][500:1500].std()


def test_the_mean_response_averages_the_noise_and_follows_the_measured_disturbance():
    plant = replace(PLANTS["Heater"], unmeasured=quiet(PLANTS["Heater"]).unmeasured)
    loop = ClosedLoop(plant, [0, 1])
    loop.run(100)
    before, actions = loop.batch.hidden.copy(), np.full((45, 1), 70.0)
    rows = mean_response(loop, 1, actions)
    assert np.array_equal(loop.batch.hidden, before)
    for row in rows:
        assert loop.batch.states[1, 0] == pytest.approx(row[0], abs=0.3)
        loop.batch.hidden[1, 1:3] = row[1:3]
        loop.batch.step(np.full((2, 1), 70.0))
    assert np.diff(rows[10:, 0], 2).std() < 0.03 < np.diff(rows[:, 2]).std()
    assert rows[-1, 0] != rows[0, 0]


@every_plant
@pytest.mark.parametrize("regime", ["setpoints", "unexcited"])
def test_a_log_and_its_environment_are_one_task(plant, regime):
    log = read_log(historian_table(plant, regime, 400, seed=3), **plant.log_options)
    assert (list(log.columns), log.period) == (plant.columns, plant.period)
    assert GymWorld(true_env(plant, regime), log).batch([0], [0]).states.shape == (1, len(log.columns))
    batch = GymWorld(true_env(plant, regime)).batch([0], [3])
    rewards = [batch.step(action[None]).rewards[0] for action in log.taken_values]
    assert np.allclose(rewards, log.rewards, atol=1e-4)
    assert np.array_equal(batch.states[0], log.states[-1])


@pytest.mark.parametrize(
    ("regime", "policy"), [("setpoints", None), ("plant-test", "plant-test"), ("unexcited", "controller")]
)
def test_collect_gives_the_historians_log(regime, policy):
    plant = PLANTS["Distillation"]
    log = collect(true_env(plant, regime), 299, policy, seed=2)
    assert np.array_equal(log.states, historian_table(plant, regime, 300, seed=2)[plant.columns])


def test_the_command_says_how_to_read_a_loops_log(tmp_path, capsys):
    main(["collect", "Distillation-v0", "--steps", "500", "--out", f"{tmp_path}/log.csv"])
    flags = shlex.split(capsys.readouterr().out.partition("Read it with")[2])
    assert {"TopTemp [C]=TopTempSP [C]", "Reflux [%]=0:100", "Feed [t/h]"} <= set(flags)
    main(["inspect", f"{tmp_path}/log.csv", *flags])
    assert "reward" not in (tmp_path / "log.csv").read_text()


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [("CartPole-v1", {"policy": "plant-test"}, "no controller"), ("Heater-v0", {"agent": "sac"}, "no agent")],
)
def test_a_controllers_log_needs_a_controller_and_takes_no_agent(env, options, message):
    with pytest.raises(InputError, match=message):
        collect(env, **options)
