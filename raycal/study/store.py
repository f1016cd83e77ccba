"""One copy of a study's models in Ray's object store, and the named actor that says where it is."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import ray


class ModelStore:
    """The driver owns the objects, so they outlive this actor, which Ray restarts with the same references."""

    def __init__(self, references: dict[str, ray.ObjectRef]) -> None:
        self._references = references

    def references(self) -> dict[str, ray.ObjectRef]:
        return self._references


@contextmanager
def share(study: str, objects: dict[str, Any]) -> Iterator[str]:
    """Put the objects in the store for the length of the block, under the name that this gives."""
    name = f"{study}-models-{uuid.uuid4().hex[:8]}"
    references = {key: ray.put(value) for key, value in objects.items()}
    actor = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(ModelStore)
    handle = actor.options(name=name).remote(references)  # type: ignore[attr-defined]
    try:
        yield name
    finally:
        ray.kill(handle)


@lru_cache(maxsize=4)
def fetch(store: str, key: str) -> Any:
    """A shared object, whose arrays are read-only views of the store's memory. A worker asks only once."""
    return ray.get(ray.get(ray.get_actor(store).references.remote())[key])
