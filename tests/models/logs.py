"""Small simulated logs with known dynamics."""

from dataclasses import replace

import numpy as np
import pandas as pd

import raycal
from raycal.logs.log import Log


def assemble(episodes, actions=None, rewards=None, terminated=None, continuing=False, **more):
    """A Log from each episode's states [steps + 1, columns]."""
    states = np.concatenate(episodes).astype(np.float32)
    states = states.reshape(len(states), -1)
    lengths = [len(episode) for episode in episodes]
    if actions is not None:
        actions = np.asarray(actions)
        more.setdefault("action_columns", ("u",))
        if actions.ndim == 1:
            more.setdefault("action_values", np.arange(actions.max() + 1, dtype=np.float32)[:, None])
        actions = actions.astype(np.int64 if actions.ndim == 1 else np.float32)
    more.setdefault("time_limit", None if continuing else max(lengths) - 1)
    return Log(
        states=states,
        columns=tuple(f"x{i}" for i in range(states.shape[1])),
        bounds=np.cumsum([0, *lengths]),
        terminated=np.zeros(len(episodes), bool) if terminated is None else np.array(terminated),
        resets=np.ones(len(episodes), bool),
        continuing=continuing,
        actions=actions,
        rewards=None if rewards is None else np.asarray(rewards, np.float32),
        **more,
    )


def cart_log(form, episodes=30, seed=0):
    """A damped cart, pushed at random, whose episode terminates past position 1. Each step costs 1."""
    rng = np.random.default_rng(seed)
    paths, actions, terminated = [], [], []
    for _ in range(1 if form == "prediction" else episodes):
        path = [np.array([rng.uniform(-0.2, 0.2), 0.0])]
        for _ in range(40 * episodes if form == "prediction" else 40):
            action = rng.integers(3) if form == "discrete" else rng.uniform(-1, 1, 1)
            push = action - 1 if form == "discrete" else action[0]
            position, speed = path[-1]
            speed = 0.9 * speed + 0.08 * push - 0.03 * position
            path.append(np.array([position + speed, speed]))
            actions.append(action)
            if form != "prediction" and path[-1][0] > 1:
                break
        paths.append(np.array(path))
        terminated.append(form != "prediction" and path[-1][0] > 1)
    if form == "prediction":
        log = assemble(paths, continuing=True, target="x0")
        return replace(log, rewards=log.states[1:, 0])
    return assemble(paths, actions, -np.ones(len(actions)), terminated)


def loop_table(
    rows=3000, dead_time=8, valve=lambda position, command: command, setpoints=(45, 55), noise=0.05
):
    """A heater with a gain of 0.8 and a lag of 10 steps, under PI control. `valve` gives its next flow."""
    rng, temp, load, integral, flows, table = (
        np.random.default_rng(0),
        50.0,
        0.0,
        50.0,
        [50.0] * (dead_time + 1),
        [],
    )
    for setpoint in rng.uniform(*setpoints, rows).repeat(100)[:rows]:
        reading, load = temp + noise * rng.normal(), 0.99 * load + 0.3 * noise * rng.normal()
        move = 5 / (dead_time + 2) * (setpoint - reading)
        table.append((reading, setpoint, integral + move))
        flows.append(valve(flows[-1], integral + move))
        integral += move / 10
        temp += (50 + 0.8 * (flows[-1 - dead_time] - 50) + load - temp) * (1 - np.exp(-1 / 10))
    time = pd.date_range("2024-01-01", periods=rows, freq="10s")
    return pd.DataFrame(table, columns=["Temp", "SP", "Valve"]).assign(time=time)


def loop_log(options=None, **plant):
    return raycal.read_log(loop_table(**plant), action="Valve", setpoint={"Temp": "SP"}, **options or {})


def one_step(model, transitions, copy=0):
    """The model's step from each of these logged transitions, under its logged action."""
    batch = model.batch([copy] * len(transitions), range(len(transitions)))
    batch.reset_to(transitions)
    return batch.step(None if model.log.actions is None else model.log.actions[transitions])


def random_actions(task, runs, rng):
    if task.form == "discrete":
        return rng.integers(task.action_space.n, size=runs)
    return rng.uniform(-1, 1, (runs, 1)).astype(np.float32)


def roll(model, copies, seeds, steps):
    """The steps under random actions, stacked [steps, runs, ...]. A run's seed sets its actions."""
    batch, rngs, taken = model.batch(copies, seeds), [np.random.default_rng(seed) for seed in seeds], []
    for _ in range(steps):
        step = batch.step(np.concatenate([random_actions(model.task, 1, rng) for rng in rngs]))
        taken.append([array.copy() for array in step])
    return type(step)(*(np.stack(field) for field in zip(*taken, strict=True)))
