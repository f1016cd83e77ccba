"""Joining a running Ray cluster: from one of its nodes, from another machine, or as a submitted job."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from raycal.errors import InputError
from raycal.study.cluster.scratch import scratch_folder
from tuners.errors import SetupError
from tuners.plan import Execution

SECONDS_TO_ANSWER = 5
MINUTES_FOR_A_NODE = 15
GUEST = "raycal-driver"


def find_cluster(address: str | None) -> str | None:
    """The `host:port` of the cluster to join, if any. Ray itself would try a wrong address for minutes."""
    if address is None and not _in_job():
        return None
    address = address or "auto"
    if "://" in address:
        raise InputError(
            f"--address takes the head's host:port, such as 10.0.0.1:6379, or auto, and not {address!r}. "
            "To go through the dashboard's address, use `ray job submit -- raycal tune ...`."
        )
    from ray._common.network_utils import parse_address
    from ray._private.services import get_ray_address_from_environment

    with _refusing(address, (OSError, ValueError, OverflowError)):
        found = get_ray_address_from_environment(address, None) if address == "auto" else address
        if not (parts := parse_address(found)):
            raise ValueError("it has no port, and Ray's usual one is 6379")
        socket.create_connection((parts[0], int(parts[1])), SECONDS_TO_ANSWER).close()
    return found


def persistent_path(out: Path) -> Path:
    """A job's working folder is a cache, which Ray deletes. Results meant for it go under the home."""
    here = Path.cwd()
    if _in_job() and "runtime_resources" in here.parts and out.resolve().is_relative_to(here):
        return Path.home() / out.resolve().relative_to(here)
    return out


def join(stack: ExitStack, address: str, **options: Any) -> str | None:
    """Be a driver of the cluster until the stack closes. Gives its dashboard's `host:port`."""
    import ray
    from ray._private.services import find_node_ids
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    with _refusing(address, (OSError, ValueError, RuntimeError, ray.exceptions.RayError)):
        nodes = GcsClient(address=address).get_all_node_info(timeout=SECONDS_TO_ANSWER)
        members = {key.hex() for key, node in nodes.items() if node.node_name != GUEST}
        if not members & set(find_node_ids()):
            options["_temp_dir"] = _become_node(stack, address)  # how Ray tells this guest from another
        stack.callback(ray.shutdown)
        return ray.init(address=address, **options).dashboard_url


def require_a_node(execution: Execution, say: Callable[[str], None]) -> None:
    """Refuse a trial that fits no node. An autoscaler first gets its chance to start one."""
    from ray.util import placement_group, remove_placement_group

    from tuners.resources import count_workers, trial_resources

    try:
        count_workers(replace(execution, elastic=False))
    except SetupError as error:
        if not has_autoscaler():
            raise
        say(f"{error} Waiting up to {MINUTES_FOR_A_NODE} minutes for the autoscaler to do so.")
        demand = placement_group([trial_resources(execution)])
        try:
            if not demand.wait(60 * MINUTES_FOR_A_NODE):
                raise
        finally:
            remove_placement_group(demand)


def has_autoscaler() -> bool:
    """Ray's launcher and KubeRay give each node this label, and a plain `ray start` does not."""
    import ray

    return any("ray.io/node-group" in node["Labels"] for node in ray.nodes())


def _become_node(stack: ExitStack, address: str) -> str:
    """A driver must be on a node. This one runs no trials, and ends with the study. Gives its folder."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.services import get_node_ip_address

    folder, here = str(stack.enter_context(scratch_folder())), get_node_ip_address(address)
    settings = RayParams(
        gcs_address=address, node_ip_address=here, node_name=GUEST, temp_dir=folder, num_cpus=0, num_gpus=0
    )
    node = Node(settings, head=False)
    stack.callback(node.kill_all_processes, check_alive=False, allow_graceful=True)
    return folder


def _in_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


@contextmanager
def _refusing(address: str, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise InputError(f"Cannot join the Ray cluster at {address!r}: {error}") from None
