"""Small simulated logs, and a comparison of two readings."""

import numpy as np
import pandas as pd

from raycal.logs.build import from_transitions


def plant(rows=40, start="2024-03-12 23:40", freq="min", seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "time": pd.date_range(start, periods=rows, freq=freq),
            "Temp °C": (20 + random.normal(size=rows)).round(2),
            "flow": (1500 + 900 * random.normal(size=rows)).round(1),
            "valve": random.uniform(0, 100, rows).round(1),
        }
    )


def loop(setpoint=None, noise=0.05, lag=0.2, seed=0):
    """A temperature that a PI controller keeps at `setpoint`, by default a few steps up and down."""
    random = np.random.default_rng(seed)
    setpoint = np.repeat([40.0, 46, 38, 43, 50, 41], 100) if setpoint is None else setpoint
    temp, integral, rows = setpoint[0], setpoint[0], []
    for target in setpoint:
        reading = temp + noise * random.normal()
        integral += lag * (target - reading)
        valve = integral + target - reading
        rows.append((reading, target, valve, 100 + 5 * random.normal()))
        temp += lag * (valve - temp)
    frame = pd.DataFrame(rows, columns=["Temp", "SP", "Valve", "Flow"]).round(3)
    return frame.assign(time=pd.date_range("2024-05-01", periods=len(frame), freq="min"))


def steps(lengths=(12, 5, 12, 7), limit=12, width=2, seed=0):
    """Episodes as a table and as the Log that it should give. Those under the limit terminate."""
    random = np.random.default_rng(seed)
    paths = [random.normal(size=(length + 1, width)).round(3) for length in lengths]
    states, next_states = np.vstack([p[:-1] for p in paths]), np.vstack([p[1:] for p in paths])
    step = np.concatenate([np.arange(length) for length in lengths])
    last = step == np.repeat(lengths, lengths) - 1
    table = pd.DataFrame(
        {
            "episode": np.repeat(np.arange(len(lengths)), lengths),
            "step": step,
            **{f"obs_{i}": states[:, i] for i in range(width)},
            "action": random.permutation(np.arange(len(step)) % 3),
            "reward": -random.random(len(step)).round(2),
            **{f"next_obs_{i}": next_states[:, i] for i in range(width)},
            "terminated": last & (step < limit - 1),
            "truncated": last & (step == limit - 1),
        }
    )
    flags = table["terminated"], table["truncated"]
    return table, from_transitions(states, table["action"], table["reward"], next_states, *flags)


def assert_same(log, expected, names=True):
    for name in ("states", "bounds", "terminated", "resets", "actions", "action_values", "rewards", "times"):
        np.testing.assert_array_equal(getattr(log, name), getattr(expected, name), err_msg=name, strict=True)
    for name in ("continuing", "time_limit", "dated", "period", *(["columns"] if names else [])):
        assert getattr(log, name) == getattr(expected, name), name


def column(log, name):
    return log.states[:, log.columns.index(name)]
