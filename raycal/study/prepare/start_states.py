"""Where runs start, to mimic a deployment period (Coblin 7.3). Each function gives a mask of transitions."""

import numpy as np
import pandas as pd

from raycal.errors import InputError
from raycal.logs.log import Log
from raycal.logs.read import read_later
from raycal.logs.scaling import Scaling
from raycal.models.model import Model

SAMPLE = 100  # states of the deployment period
ONLINE_SHARE = 0.05  # of a later log that stands in for the sample; the rest stays unseen


def deployment_starts(starts: str, deployment: str | None, model: Model, later: Log | None) -> np.ndarray:
    log = model.log
    if starts == "month" and deployment:
        return in_month(log, deployment)
    if deployment:
        return nearest(log, model.task.scaling, model.blocks, read_later(deployment, log).states)
    if later is None:
        what = "date" if starts == "month" else "first rows, as a short log,"
        raise InputError(f"--starts {starts} needs the deployment's {what} in --deployment.")
    if starts == "month":
        return in_month(log, 0.0 if later.times is None else later.times[0])
    sample = later.states[: max(1, int(ONLINE_SHARE * len(later.states)))]
    return nearest(log, model.task.scaling, model.blocks, sample)


def in_month(log: Log, date: str | float) -> np.ndarray:
    """The same calendar month, in any year, as a date or a time in seconds."""
    if log.times is None or not log.dated:
        raise InputError("--starts month needs a log with dates. Try --starts nearest.")
    try:
        when = (
            pd.to_datetime(date, format="ISO8601") if isinstance(date, str) else pd.Timestamp(date, unit="s")
        )
    except ValueError:
        raise InputError(
            f"--deployment {date!r} is not a date. Write it like 2024-07 or 2024-07-15."
        ) from None
    months = log.times[log.rows].astype("datetime64[s]").astype("datetime64[M]").astype(int)
    mask = months % 12 + 1 == when.month
    if not mask.any():
        raise InputError(f"The model's log has no rows from {when.month_name()}. Try --starts nearest.")
    return mask


def nearest(log: Log, scaling: Scaling, blocks: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Each sampled state's nearest logged one in each block, so that every copy has starts of its own."""
    import faiss

    queries = scaling.apply(sample[np.linspace(0, len(sample) - 1, min(SAMPLE, len(sample))).astype(int)])
    names = np.unique(blocks)
    distances, found = np.empty((2, len(names), len(queries)))
    for i, block in enumerate(names):
        own = np.flatnonzero(blocks == block)
        near, places = faiss.knn(queries, scaling.apply(log.states[log.rows[own]]), 1)
        distances[i], found[i] = near[:, 0], own[places[:, 0]]
    # A copy lacks one block, so the two best blocks always hold its nearest state.
    mask = np.zeros(log.transitions, bool)
    mask[np.take_along_axis(found, distances.argsort(0)[:2], 0).astype(int)] = True
    return mask
