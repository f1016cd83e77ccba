"""HDF5 and npz files of named arrays, as Minari, D4RL, d3rlpy and Stable Baselines write them."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raycal.errors import InputError
from raycal.logs.formats.cells import refuse_images
from raycal.logs.formats.raw_table import Chunk, check_size
from raycal.logs.formats.sources import LogFile
from raycal.logs.names import name_suggests, natural_key
from raycal.logs.options import LogOptions

_METADATA = re.compile(r"(infos?|metadata)(/|$)")


def read_npz(file: LogFile, _options: LogOptions) -> Iterator[Chunk]:
    arrays = {}
    with np.lib.npyio.NpzFile(file.seekable(), allow_pickle=False) as archive:
        assert archive.zip is not None
        check_size(sum(member.file_size for member in archive.zip.infolist()) / 8)
        for name in archive:
            try:
                arrays[name] = np.asarray(archive[name])
            except ValueError:
                if not _METADATA.match(name):
                    raise InputError(
                        f"In {file}, {name!r} holds pickled objects, and loading a pickle can run code. "
                        "Save it as an array of numbers."
                    ) from None
    yield Chunk(_columns(arrays))


def read_hdf5(file: LogFile, _options: LogOptions) -> Iterator[Chunk]:
    import h5py

    with h5py.File(file.seekable(), "r") as store:
        found: dict[str, Any] = {}
        store.visititems(lambda name, item: found.update({name: item} if hasattr(item, "shape") else {}))
        if any(name.endswith(("block0_values", "_i_table/index/sorted")) for name in found):
            raise InputError(f"{file} is in pandas' own HDF5 layout. Save the DataFrame as Parquet.")
        found = {name: item for name, item in found.items() if item.shape and not item.external}
        check_size(sum(item.size for item in found.values()))
        episodes = _group_by_episode(found)
        if not episodes:
            yield Chunk(_columns(found))
        folder = file.path.parent if file.path.name == "main_data.hdf5" else None
        limit, choices = minari_metadata(folder, store.attrs)
        for number, key in enumerate(sorted(episodes, key=natural_key)):
            columns = _columns(episodes[key])
            count = len(next(iter(columns.values()), []))
            if "terminated" in episodes[key] and "terminated" not in columns:
                terminated = bool(store[f"terminated_{key}"][()])  # d3rlpy stores one flag for the episode
                columns["terminated"] = pa.array((np.arange(count) == count - 1) & terminated)
            yield Chunk(columns | episode_columns(count, number, limit), choices=choices)


def episode_columns(rows: int, episode: int, time_limit: int | None) -> dict[str, pa.Array]:
    """An episode's number and time limit as columns, for formats that store them apart from the steps."""
    constants = {"episode": episode} | ({"time_limit": time_limit} if time_limit else {})
    return {name: pa.array(np.full(rows, value)) for name, value in constants.items()}


def _group_by_episode(found: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Arrays by episode, where there is a group for each (Minari) or a number after each name (d3rlpy 2)."""
    episodes: dict[str, dict[str, Any]] = {}
    for path, item in found.items():
        if grouped := re.fullmatch(r"(?:data/)?((?:episode|demo|traj)_?\d+)/(.+)", path):
            episodes.setdefault(grouped[1], {})[grouped[2]] = item
        elif "rewards_0" in found and (numbered := re.fullmatch(r"(\D+)_(\d+)((?:_\d+)?)", path)):
            episodes.setdefault(numbered[2], {"terminated": np.array(0)})[numbered[1] + numbered[3]] = item
    return episodes


def minari_metadata(folder: Path | None, attributes: Mapping[str, Any]) -> tuple[int | None, range | None]:
    """The time limit and discrete actions in the metadata of a data set's `folder`, or else of its file."""
    if folder and (metadata := folder / "metadata.json").is_file():
        attributes = json.loads(metadata.read_bytes())
    spec, space = attributes.get("env_spec"), attributes.get("action_space")
    limit = json.loads(spec).get("max_episode_steps") if spec else None
    space = json.loads(space) if isinstance(space, str) and space.startswith("{") else space
    if not isinstance(space, dict) or space.get("type") != "Discrete":
        return limit, None
    return limit, range(space.get("start", 0), space.get("start", 0) + space["n"])


def _columns(arrays: Mapping[str, Any]) -> dict[str, pa.Array]:
    """A column for each component of the arrays that have a row per step, or one more for states."""
    arrays = {name: item for name, item in arrays.items() if item.shape and not _METADATA.match(name)}
    lengths = [len(item) for name, item in arrays.items() if name_suggests("action", name)]
    count = max(lengths or [len(item) for item in arrays.values()], default=0)
    columns = {}
    for path, item in arrays.items():
        name, width = path.replace("/", "_"), int(np.prod(item.shape[1:]))
        extra = len(item) - count
        if extra and not (extra == 1 and name_suggests("state", name)):
            if any(
                name_suggests(role, name) for role in ("state", "reward", "done", "terminated", "truncated")
            ):
                raise InputError(f"{path!r} has {len(item):,} rows, but there are {count:,} steps.")
            continue
        refuse_images(path, width)
        values = np.asarray(item).reshape(len(item), width)
        if values.dtype.kind not in "biufMU":
            continue
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        for i in range(width):
            label = name if width == 1 else f"{name}_{i}"
            columns[label] = pa.array(values[:count, i])
            if extra:
                columns[f"next_{label}"] = pa.array(values[1:, i])
    return columns
