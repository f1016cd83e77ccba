"""The least memory that a study needs, so that one too large fails at its start and not hours in."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from raycal.agents.params import widths
from raycal.errors import InputError
from raycal.study.setup import Setup

GB = 10**9
BYTES_PER_STEP = 26  # a run's trace, and two float64 arrays while it is scored
BYTES_PER_WEIGHT = 16  # float32: itself, its gradient and Adam's two moments


def trial_bytes(setup: Setup) -> int:
    """For the arrays of the largest candidate's trial. Those of a user's own agent cannot be known."""
    if not setup.agent.batched:
        return setup.steps * BYTES_PER_STEP
    largest = {name: dimension.extremes()[0] for name, dimension in setup.space.items()}
    for name, dimension in setup.space.items():
        options = [largest | {name: value} for value in dimension.extremes()]
        largest = max(options, key=lambda params: _run_bytes(setup, params))
    return setup.plan.copies * min(setup.plan.round_size, setup.plan.runs) * _run_bytes(setup, largest)


def reserved_bytes(setup: Setup) -> int:
    """What a trial asks Ray for. A small one asks for none: not every autoscaler knows its nodes' memory."""
    size = trial_bytes(setup)
    return size if size > GB / 2 else 0


def require_room_here(setup: Setup) -> None:
    """Before anything is fitted: the log in the driver and in the store, and one trial beside them."""
    from ray._common.utils import get_system_memory  # it knows a container's limit

    log, trial = 2 * sum(array.nbytes for array in setup.log.pack()[0].values()), trial_bytes(setup)
    if log + trial > (supply := get_system_memory()):
        raise InputError(
            f"This study needs at least {(log + trial) / GB:,.1f} GB of memory ({trial / GB:,.1f} for a "
            f"trial and {log / GB:,.1f} for the log), and this machine has {supply / GB:,.1f} GB. Lower "
            "--steps, hidden, batch_size or buffer_size, shorten the log, or use a larger machine."
        )


def require_room_in_store(shared: Any) -> None:
    """Every node that runs trials holds one copy of what they share."""
    import ray

    buffers: list[Any] = []
    need = len(ray.cloudpickle.dumps(shared, protocol=5, buffer_callback=buffers.append))
    need += sum(buffer.raw().nbytes for buffer in buffers)
    for node in ray.nodes():
        supply = sum(node["Resources"].get(kind, 0) for kind in ("memory", "object_store_memory"))
        if node["Alive"] and node["Resources"].get("CPU") and need > supply:
            raise InputError(
                f"The models need {need / GB:,.1f} GB on every node, and {node['NodeManagerHostname']} has "
                f"{supply / GB:,.1f} GB. Shorten the log, lower --bootstraps, or use larger machines."
            )


def _run_bytes(setup: Setup, params: dict[str, Any]) -> int:
    complete, columns = setup.agent.check(setup.task, params), len(setup.log.columns)
    size = setup.steps * BYTES_PER_STEP
    if "hidden" in complete:
        layers = [columns, *widths(complete["hidden"])]
        size += BYTES_PER_WEIGHT * sum(inputs * outputs for inputs, outputs in pairwise(layers))
        size += 8 * complete["batch_size"] * sum(layers)  # float32 activations and their gradients
        size += 8 * min(complete["buffer_size"], setup.steps) * (columns + 3)  # the replay's rows
    return size
