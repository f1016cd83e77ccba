"""The models with memory, on simulated loops whose equations are known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import raycal
from raycal.models.memory import equations, valve
from raycal.models.memory.prediction_error import Problem, Segments, _errors
from raycal.quality.step_response import FirstOrder, step_responses
from tests.models.logs import loop_log, loop_table, roll

KINDS = pytest.mark.parametrize("kind", ["arx", "state-space"])


@cache
def fitted(kind, dead_time=8):
    return raycal.fit(loop_log(dead_time=dead_time), kind)


def held_at(level, rows=200):
    """At rest at 50, and from row 60 on with the valve at this level."""
    return pd.DataFrame({"Temp": 50.0, "SP": 50.0, "Valve": np.where(np.arange(rows) < 60, 50.0, level)})


@KINDS
@pytest.mark.parametrize("dead_time", [0, 8, 25])
def test_finds_the_gain_lag_and_dead_time_of_a_closed_loop(kind, dead_time):
    found = FirstOrder.fit(step_responses(fitted(kind, dead_time), 100)[0, 0, :, 0])
    assert found == (pytest.approx(0.8, rel=0.05), pytest.approx(10, rel=0.1), dead_time)


@KINDS
def test_delay_overrides_the_search_and_a_table_keeps_its_chosen_actions(kind):
    model = raycal.fit(loop_log({"delay": 8}), kind)
    assert model.notes["lags"][0]["Temp"]["Valve"][0] == 0
    np.testing.assert_allclose(
        model.simulate(held_at(55))["Temp"], fitted(kind).simulate(held_at(55))["Temp"], atol=0.1
    )


@pytest.mark.parametrize("kind", ["arx", "state-space", "local-knn", "knn"])
def test_a_setpoint_is_no_input(kind):
    model, table = fitted(kind), held_at(53)
    moved = model.simulate(table.assign(SP=np.linspace(45, 55, len(table))))
    np.testing.assert_array_equal(moved["Temp"], model.simulate(table)["Temp"])
    np.testing.assert_allclose(moved["SP"], np.linspace(45, 55, len(table)))


@KINDS
def test_a_state_goes_past_the_logged_range_and_is_then_outside_the_data(kind):
    model = raycal.fit(loop_log({"range": {"Valve": [0, 100]}}), kind)
    batch = model.batch([0], [0])
    steps = [[array[0].copy() for array in batch.step(np.array([[75.0]], np.float32))] for _ in range(150)]
    states, rewards, _, truncated, outside = map(np.array, zip(*steps, strict=True))
    assert model.task.high[0] < 57 and states[-1, 0] == pytest.approx(70, abs=1.5)
    np.testing.assert_array_equal(outside, states[:, 0] > model.task.high[0])
    np.testing.assert_allclose(rewards[-50:], -np.abs(states[-50:, 0] - states[-50:, 1]), rtol=1e-5)
    assert not truncated.any()


@KINDS
def test_a_state_stops_where_logged_ones_pile_up(kind):
    table = loop_table()
    log = raycal.read_log(
        table.assign(Temp=table["Temp"].clip(upper=54)), action="Valve", setpoint={"Temp": "SP"}
    )
    assert raycal.fit(log, kind).simulate(held_at(58))["Temp"].max() == 54


@KINDS
def test_learns_a_valves_curve(kind):
    def flow(command):
        return 50 + 12 * np.expm1((command - 50) / 12)

    model = raycal.fit(loop_log(valve=lambda _, command: flow(command)), kind)
    for level in (43, 55):
        assert model.simulate(held_at(level))["Temp"].iloc[-1] == pytest.approx(
            10 + 0.8 * flow(level), abs=0.25
        )


def test_learns_a_valves_backlash():
    model = raycal.fit(
        loop_log(valve=lambda position, command: np.clip(position, command - 1, command + 1)), "arx"
    )
    found = model.arrays["equations/valves"][0, 0] * model.signals.scaling.radius[-1]
    assert found[[valve.BAND, valve.SHORTFALL]] == pytest.approx([1, 1], abs=0.1)
    np.testing.assert_array_equal(fitted("arx").arrays["equations/valves"][0, 0], valve.IDEAL)


def test_hidden_states_learn_the_curvature_that_a_linear_model_misses():
    def level(pumps):
        upper = lower = 25.0
        for pump in pumps:
            yield lower
            upper, lower = upper + 0.1 * pump - 0.6 * upper**0.5, lower + 0.6 * (upper**0.5 - lower**0.5)

    def table(seed):
        rng = np.random.default_rng(seed)
        pumps = rng.uniform(12, 48, 60).repeat(50)
        return pd.DataFrame({"Level": list(level(pumps)) + rng.normal(0, 0.05, len(pumps)), "Pump": pumps})

    log, later = raycal.read_log(table(0), action="Pump", setpoint={"Level": 25}), table(1)
    linear, curved = (
        (raycal.fit(log, kind).simulate(later) - later)["Level"].std() for kind in ("arx", "state-space")
    )
    assert curved < linear / 3


@KINDS
def test_the_noise_is_as_large_and_as_smooth_as_the_plants(kind):
    model = raycal.fit(loop_log(noise=0.3), kind)
    batch = model.batch([0], [0])
    temps = np.array([batch.step(np.array([[50.0]], np.float32)).next_states[0, 0] for _ in range(6000)])[
        200:
    ]
    load = 0.09 / np.sqrt(1 - 0.99**2)
    assert np.diff(temps).std() == pytest.approx(0.3 * 2**0.5, rel=0.1)
    assert temps.std() == pytest.approx(np.hypot(0.3, 0.95 * load), rel=0.35)


@KINDS
def test_no_copy_reaches_its_block_through_its_memory(kind):
    log = loop_log()
    blocks = (np.arange(log.transitions) // 300 % 2).astype(int)
    actions = log.actions.copy()
    actions[blocks == 0] = actions[blocks == 0][::-1]
    first, second = (
        raycal.fit(each, kind, copies=2, blocks=blocks) for each in (log, replace(log, actions=actions))
    )
    own, other = (
        [roll(model, [copy] * 30, range(30), 5).next_states for model in (first, second)] for copy in (0, 1)
    )
    np.testing.assert_allclose(*own, atol=1e-4)
    assert np.abs(np.subtract(*other)).max() > 0.1


@KINDS
def test_finds_a_second_action_whose_effect_is_small(kind):
    table, pump = loop_table(), np.random.default_rng(0).integers(2, size=60).repeat(50)
    table = table.assign(Pump=pump, Temp=table["Temp"] + lfilter([0, 0.1], [1, -0.95], pump))
    model = raycal.fit(raycal.read_log(table, action=["Valve", "Pump"], setpoint="Temp=SP"), kind)
    assert step_responses(model, 100)[0, :, -1, 0] == pytest.approx([0.8, 2], rel=0.25)


def test_many_unscored_readings_keep_their_spread():
    others = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(3000, 25)), axis=0)
    table = loop_table().join(pd.DataFrame(others).add_prefix("x"))
    batch = raycal.fit(raycal.read_log(table, action="Valve", setpoint="Temp=SP"), "arx").batch([0], [0])
    states = np.array(
        [batch.step(np.array([[50.0]], np.float32)).next_states[0, 2:].copy() for _ in range(2000)]
    )
    assert states.std(0).mean() == pytest.approx(others.std(0).mean(), rel=0.15)


@pytest.mark.parametrize("tag", ["readback", "error"])
def test_a_tag_that_repeats_the_action_or_the_setpoint_does_not_hide_the_actions_effect(tag):
    table = loop_table()
    noise = np.random.default_rng(0).normal(0, 0.02, len(table))
    table["Tag"] = table["Valve"] + noise if tag == "readback" else table["Temp"] - table["SP"]
    log = raycal.read_log(table, action="Valve", reward="-abs(Tag)" if tag == "error" else "-abs(Temp - SP)")
    np.testing.assert_allclose(log.rewards, loop_log().rewards, atol=1e-4)
    assert step_responses(raycal.fit(log, "arx"), 100)[0, 0, -1, 0] == pytest.approx(0.8, rel=0.1)


def test_a_reward_column_that_is_worked_out_from_the_others_follows_them():
    table = loop_table()
    log = raycal.read_log(
        table.assign(Cost=-(table["Temp"] - table["SP"]).abs()), action="Valve", reward="Cost"
    )
    batch = raycal.fit(log, "arx").batch([0], [0])
    steps = [[array[0].copy() for array in batch.step(np.array([[50.0]], np.float32))] for _ in range(1500)]
    states, rewards, *_ = map(np.array, zip(*steps, strict=True))
    assert rewards.mean() == pytest.approx(-np.abs(states[:, 0] - states[:, 1]).mean(), rel=0.1)


def test_simulates_the_table_that_it_was_fitted_on_with_words_modes_and_traces():
    table = loop_table(rows=1000)
    table = table.assign(
        Valve=np.where(table["Valve"] > 50, "ON", "OFF"), Mode=np.where(table.index % 300 < 100, "A", "B")
    )
    log = raycal.read_log(table, action="Valve", setpoint="Temp=SP", mode="Mode", trace=0.9)
    simulated = raycal.fit(log, "arx").simulate(table, warmup=150)
    np.testing.assert_allclose(simulated[:150], log.states[:150], rtol=1e-5)
    np.testing.assert_allclose(simulated["Mode = A"], simulated["Mode = A"].round(), atol=1e-5)


def test_an_unstable_response_has_its_true_dead_time():
    assert FirstOrder.fit(np.append([0, 0], 1.02 ** np.arange(1, 99) - 1))[1:] == (
        None,
        pytest.approx(2, abs=1),
    )


@pytest.mark.parametrize("free", [False, True])
def test_the_derivatives_of_the_errors_are_their_differences(free):
    rng = np.random.default_rng(0)
    problem = Problem(
        rng.normal(size=40), rng.normal(size=(40, 2)), rng.normal(size=(40, 2)), np.array([-9.0, 9.0])
    )
    weights = rng.normal(0, 0.2, equations.COEFFICIENTS + 2 + 2 * 8)
    segments = Segments(np.array([[0, 5, 20], [10, 22, 39]]), free)
    nudged = [
        [_errors(problem, weights + sign * step, segments, False)[0] for sign in (1, -1)]
        for step in 1e-6 * np.eye(len(weights))
    ]
    differences = np.transpose([(up - down) / 2e-6 for up, down in nudged])
    np.testing.assert_allclose(_errors(problem, weights, segments, True)[1], differences, atol=1e-6)


def test_auto_fits_a_model_with_memory_on_the_whole_log():
    model = raycal.fit(loop_log(), "auto")
    assert model.kind == "state-space" and model.copies == 1 and (model.blocks == -1).all()


@pytest.mark.parametrize(
    ("table", "warmup", "message"),
    [
        (held_at(50).drop(columns="Valve"), 60, "Valve"),
        (held_at(50).assign(Temp="Bad"), 60, "'Temp' has no number"),
        (held_at(50), 201, "from 1 to the table's 200"),
        (loop_table(rows=200)[::2], 60, "rows are 20 s apart, and the model's steps 10 s"),
        (held_at(50), 0, "from 1 to"),
        (held_at(50).to_numpy(), 60, "takes a DataFrame"),
    ],
)
def test_a_table_that_cannot_be_simulated_is_refused(table, warmup, message):
    with pytest.raises(raycal.InputError, match=message):
        fitted("arx").simulate(table, warmup=warmup)
