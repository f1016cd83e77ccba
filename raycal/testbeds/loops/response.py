"""A plant's true mean response to given actions, against which a model's simulation can be judged."""

import numpy as np

from raycal.testbeds.compiled import CompiledBatch
from raycal.testbeds.loops.historian import ClosedLoop


def mean_response(
    loop: ClosedLoop, run: int, actions: np.ndarray, samples: int = 400, seed: int = 0
) -> np.ndarray:
    """The rows that would follow, as `loop.run` gives them, if this run took `actions` [steps, valves].

    The readings are means over the future noise and unmeasured disturbances. The setpoints and measured
    disturbances take one random course, which the rows show. `loop` is left as it was.
    """
    batch = CompiledBatch(loop.batch.dynamics, range(seed * samples, (seed + 1) * samples), None)
    batch.hidden[:], batch.states[:] = loop.batch.hidden[run], loop.batch.states[run]
    observed = len(loop.plant.columns)
    known = slice(len(loop.plant.sensors), observed)
    rows = np.empty((len(actions), observed + actions.shape[1]), np.float32)
    for row, action in zip(rows, actions, strict=True):
        row[:observed], row[observed:] = batch.hidden[:, :observed].mean(0), action
        batch.step(np.tile(action, (samples, 1)))
        batch.hidden[:, known] = batch.hidden[0, known]
    return rows
