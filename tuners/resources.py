"""How many trials the cluster can hold."""

import ray
from ray.util.client import ray as client

from tuners.errors import SetupError
from tuners.plan import Execution


def trial_resources(execution: Execution) -> dict[str, float]:
    """One trial's resources, by Ray's names."""
    amounts = {"CPU": execution.cpus, "GPU": execution.gpus, "memory": execution.memory}
    return {name: amount for name, amount in amounts.items() if amount}


def _capacity(execution: Execution) -> int:
    """The trials that fit the nodes that are up now."""
    wanted = trial_resources(execution).items()
    return sum(min(int(node.get(name, 0) / need + 1e-9) for name, need in wanted) for node in live_nodes())


def count_workers(execution: Execution) -> int:
    """How many trials can run at the start. Refuses a trial that fits no node: Tune would wait for ever."""
    if not ray.is_initialized():
        raise SetupError("Ray is not running. Call ray.init() first: a search never starts Ray itself.")
    if client.is_connected():
        raise SetupError("A search cannot run through ray://. Run it on a node, or with `ray job submit`.")
    if not _capacity(execution) and not execution.elastic:
        wanted = trial_resources(execution)
        most = {name: max(node.get(name, 0) for node in live_nodes()) for name in wanted}
        raise SetupError(
            f"A trial needs {_describe(wanted)}, but no node has more than {_describe(most)}. "
            "Ask for less, or add a larger node."
        )
    return workers_now(execution)


def workers_now(execution: Execution) -> int:
    """How many trials can run at once, and at least 1."""
    room = _capacity(execution)
    return max(min(room, execution.workers or room), 1)


def live_nodes() -> list[dict[str, float]]:
    """The resources of each node that is up."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _describe(amounts: dict[str, float]) -> str:
    return " and ".join(
        f"{amount / 1e9:,.1f} GB of memory" if name == "memory" else f"{amount:g} {name}"
        for name, amount in amounts.items()
    )
