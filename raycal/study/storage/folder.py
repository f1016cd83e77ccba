"""A study's `out` folder: one study at a time, and never two different ones."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from raycal.errors import InputError
from raycal.files import write_text
from raycal.logs.log import Log
from raycal.records import FORMAT, StudyResult
from raycal.study.stages import ONLINE_STAGES
from raycal.study.storage.journal import Journal

MANIFEST = "study.json"
JOURNAL = "journal.jsonl"
OWN_NAMES = (
    *("result.json", "best.yaml", "runs.csv", "report.html", "optuna.db", JOURNAL),
    *("study.yaml", "scaling.json", "pretrained.npz", "models", "checkpoints"),
)


@contextmanager
def lock_folder(folder: Path, identity: dict[str, Any], budget: dict[str, int]) -> Iterator[Journal]:
    """Hold the folder for the study of this identity, and give its journal.

    `budget` may not be less than that of a result in the folder.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock")
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another study is running in {folder}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    try:
        journal = Journal(folder / JOURNAL)
        stored = read_manifest(folder) if (folder / MANIFEST).exists() else None
        if stored is None:
            _require_unused(folder)
        if stored and journal.runs:
            before, spent = stored["identity"], stored.get("budget", {})
            if not any(run.stage in ONLINE_STAGES for run in journal.runs):  # it may be mended, or left out
                before.pop("online", None)
                spent.pop("online_runs", None)
            _require_same(folder, before, identity)
            _require_no_less(folder, spent, budget)
            if not is_scored_differently(folder, identity):
                update_manifest(folder, identity=before | identity)
            elif not _is_finished(folder, len(journal.runs), budget):
                raise InputError(
                    f"{folder} holds the runs of an earlier raycal, which scored them differently, so no "
                    "more can be added. `raycal report` still shows them. To tune anew, choose another --out."
                )
        else:  # with no runs, there is nothing to mix up
            write_json(folder / MANIFEST, {"format": FORMAT, "identity": identity})
        for partial in (*folder.glob(".*.[0-9]*.partial"), *folder.glob("models/.*.partial")):
            partial.unlink()  # left by a kill in mid-write
        yield journal
    finally:
        lock.release()


def is_scored_differently(folder: Path, identity: dict[str, Any]) -> bool:
    return bool(read_manifest(folder)["identity"].get("scoring", 1) != identity.get("scoring", 1))


def _is_finished(folder: Path, runs: int, budget: dict[str, int]) -> bool:
    """Whether its result is whole, and this budget asks for no more."""
    stored = read_manifest(folder)
    concluded = stored.get("concluded") == runs and (folder / "result.json").exists()
    return concluded and stored.get("budget") == budget and read_result(folder).complete


def read_manifest(folder: Path) -> dict[str, Any]:
    return read_json(folder / MANIFEST)


def update_manifest(folder: Path, **parts: Any) -> None:
    write_json(folder / MANIFEST, read_manifest(folder) | parts)


def read_json(path: Path) -> dict[str, Any]:
    """One of the study's versioned files."""
    try:
        data = json.loads(path.read_bytes())
        version = data["format"]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Is this a study's --out folder?") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} was not written by raycal, or it is damaged. Choose another --out."
        ) from None
    if version != FORMAT:
        raise InputError(
            f"{path} has study format {version}, and this raycal reads {FORMAT}. Upgrade raycal."
        )
    return data


def read_result(folder: Path) -> StudyResult:
    return StudyResult.from_data(read_json(folder / "result.json"), folder / "result.json")


def write_json(path: Path, data: dict[str, Any]) -> None:
    write_text(path, json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def fingerprint(value: Any) -> str:
    """A short digest of JSON data."""
    return blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=8).hexdigest()


def log_fingerprint(log: Log) -> str:
    """A digest of what the log holds, wherever its files lie and however they were saved."""
    arrays, data = log.pack()
    digest = blake2b(digest_size=8)
    for name in sorted(arrays.keys() - {"sampled_actions"}):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    content = {
        name: value
        for name, value in data.items()
        if name not in ("reading", "preparation", "sampled_actions")
    }
    # Logs that do not use these fields keep the digest that release 0.1 gave them. A constant
    # setpoint is left out too: it only restates the reward or a setting.
    content["loops"] = {name: to for name, to in log.loops.items() if isinstance(to, str)}
    for name in ("loops", "other_setpoints", "action_ranges", "action_levels"):
        if not content[name]:
            del content[name]
    digest.update(fingerprint(content).encode())
    return f"{log.transitions} transitions, digest {digest.hexdigest()}"


def _require_unused(folder: Path) -> None:
    if taken := [name for name in OWN_NAMES if (folder / name).exists()]:
        raise InputError(
            f"{folder} holds no study, and its {taken[0]} would be overwritten. Choose another --out."
        )


def _require_same(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    now = json.loads(json.dumps(now))
    changes = [
        f"{name} was {before[name]!r} and is now {now[name]!r}"
        for name in now
        if name != "scoring" and before.get(name, now[name]) != now[name]
    ]
    if changes:
        raise InputError(
            f"{folder} holds a different study: {'; '.join(changes)}. "
            "Choose another --out, or give the earlier settings to resume it."
        )


def _require_no_less(folder: Path, before: dict[str, int], now: dict[str, int]) -> None:
    if lower := [
        f"{name} was {was} and is now {now[name]}" for name, was in before.items() if now[name] < was
    ]:
        raise InputError(
            f"{folder} holds the result of a larger study, whose runs would be left out: {'; '.join(lower)}. "
            "Choose another --out, or give the earlier settings. To end it sooner, add --time-budget."
        )
