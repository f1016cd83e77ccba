"""One copy of a study's models in Ray's object store, and the named actor that says where it is."""

import asyncio
import os
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from threadpoolctl import threadpool_limits

from raycal.errors import InputError
from raycal.study.cluster.user_code import Project

_CODE = "code"


class ModelStore:
    """The driver owns the objects, so they outlive this actor."""

    def __init__(self) -> None:
        self._held = asyncio.Event()

    async def hold(self, references: dict[str, ray.ObjectRef]) -> None:
        """Never returns, so that Ray calls it again when it restarts the actor."""
        self._references = references
        self._held.set()
        await asyncio.Event().wait()

    async def references(self) -> dict[str, ray.ObjectRef]:
        await self._held.wait()
        return self._references


@contextmanager
def share(study: str, objects: dict[str, Any], code: Sequence[Project] = ()) -> Iterator[str]:
    """Put the objects in the store for the length of the block, under the name that this gives.

    A worker installs the user's `code` before it fetches any of them.
    """
    name = f"{study}-models-{uuid.uuid4().hex[:8]}"
    references = {key: ray.put(value) for key, value in (objects | {_CODE: code}).items()}
    # Beside the driver: on a worker, it would keep an idle node alive, and go down with a spot instance.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(ModelStore)
    handle: Any = actor.options(name=name, scheduling_strategy=here).remote()
    holding = handle.hold.remote(references)
    try:
        yield name
    finally:
        ray.cancel(holding)  # or Ray announces a retry
        ray.kill(handle)


@lru_cache(maxsize=4)
def fetch(store: str, key: str) -> Any:
    """A shared object, whose arrays are read-only views of the store's memory. A worker asks only once."""
    return ray.get(_open(store)[key])


@lru_cache(maxsize=1)
def _open(store: str) -> dict[str, ray.ObjectRef]:
    """A worker's first use of a study."""
    _limit_threads()
    references: Any = ray.get(ray.get_actor(store).references.remote())
    context = ray.get_runtime_context()
    for project in ray.get(references[_CODE]):
        project.install(Path(context.get_temp_dir(), context.get_session_name(), "raycal-code"))
    return references


def _limit_threads() -> None:
    """A trial has one CPU, whatever the user's environment says. The variables reach later imports."""
    os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")})
    threadpool_limits(1)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


def require_store_memory(shared: Any) -> None:
    """Every node that runs trials holds one copy of what they share."""
    buffers: list[Any] = []
    need = len(ray.cloudpickle.dumps(shared, protocol=5, buffer_callback=buffers.append))
    need += sum(buffer.raw().nbytes for buffer in buffers)
    for node in ray.nodes():
        supply = sum(node["Resources"].get(kind, 0) for kind in ("memory", "object_store_memory"))
        if node["Alive"] and node["Resources"].get("CPU") and need > supply:
            raise InputError(
                f"The models need {need / 1e9:,.1f} GB on every node, and {node['NodeManagerHostname']} has "
                f"{supply / 1e9:,.1f} GB. Shorten the log, lower --bootstraps, or use larger machines."
            )
