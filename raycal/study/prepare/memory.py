"""The least memory that a study needs, so that one too large fails at its start and not hours in."""

from itertools import pairwise
from typing import Any

from raycal.agents.params import widths
from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.study.prepare.run_config import RunConfig
from tuners.plan import Plan
from tuners.space import Space

GB = 10**9
BYTES_PER_STEP = 26  # a run's history, and two float64 arrays while it is scored
BYTES_PER_WEIGHT = 16  # float32: itself, its gradient and Adam's two moments


def trial_bytes(config: RunConfig, space: Space, plan: Plan) -> int:
    """For the arrays of the largest candidate's trial. Those of a user's own agent cannot be known."""
    if not config.agent.batched:
        return config.steps * BYTES_PER_STEP
    largest = {name: dimension.extremes()[0] for name, dimension in space.items()}
    for name, dimension in space.items():
        options = [largest | {name: value} for value in dimension.extremes()]
        largest = max(options, key=lambda params: _run_bytes(config, params))
    return plan.copies * min(plan.round_size, plan.runs) * _run_bytes(config, largest)


def require_local_memory(log: Log, trial: int) -> None:
    """Before anything is fitted: the log in the driver and in the store, and one trial beside them."""
    from ray._common.utils import get_system_memory  # it knows a container's limit

    logs = 2 * sum(array.nbytes for array in log.pack()[0].values())
    if logs + trial > (supply := get_system_memory()):
        raise InputError(
            f"This study needs at least {(logs + trial) / GB:,.1f} GB of memory ({trial / GB:,.1f} for a "
            f"trial and {logs / GB:,.1f} for the log), and this machine has {supply / GB:,.1f} GB. Lower "
            "--steps, hidden, batch_size or buffer_size, shorten the log, or use a larger machine."
        )


def _run_bytes(config: RunConfig, params: dict[str, Any]) -> int:
    complete, columns = config.agent.check(config.task, params), len(config.task.low)
    size = config.steps * BYTES_PER_STEP
    if "hidden" in complete:
        layers = [columns, *widths(complete["hidden"])]
        size += BYTES_PER_WEIGHT * sum(inputs * outputs for inputs, outputs in pairwise(layers))
        size += 8 * complete["batch_size"] * sum(layers)  # float32 activations and their gradients
        size += 8 * min(complete["buffer_size"], config.steps) * (columns + 3)  # the replay's rows
    return size
