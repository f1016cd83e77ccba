"""Fitting several models on one log, and measuring them side by side."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from raycal.errors import InputError, unknown
from raycal.logs.log import Log
from raycal.models.blocks import cut_blocks
from raycal.models.kinds import MODELS, find_model, timed_fit
from raycal.models.model import Model
from raycal.quality import measures
from raycal.quality.evaluator import ModelEvaluator, Rows
from raycal.quality.options import CompareOptions
from raycal.quality.result import TRUTH, YARDSTICK, Comparison
from raycal.quality.rollouts import short_errors, short_segments
from raycal.tasks.kinds import task_for
from raycal.tasks.task import Task

ProgressCallback = Callable[[str, float], None]  # what is being done, and the share that is done
BLOCKS, HELD_OUT_BLOCK, MIN_TRANSITIONS = 5, 2, 100


def compare(log: Log, *, progress: ProgressCallback | None = None, **options: Any) -> Comparison:
    """Fit each model on four fifths of the log, and measure it on the rest. See `CompareOptions`."""
    config = CompareOptions(**options)
    if not isinstance(log, Log):
        raise InputError(
            f"compare takes a Log, not a {type(log).__name__}. Call raycal.read_log on it first."
        )
    if log.transitions < MIN_TRANSITIONS:
        raise InputError(f"The log has {log.transitions} transitions; comparing needs {MIN_TRANSITIONS}.")
    report = progress or (lambda doing, share: None)
    # A plant's held-out rows are one stretch, so that a long rollout can be compared with them.
    held = cut_blocks(log, BLOCKS, "contiguous" if log.continuing else "spread") == HELD_OUT_BLOCK
    training = int((~held).sum())
    if any(size >= training for size in config.sizes):
        raise InputError(f"Each --size must be below {training:,}, the transitions that are not held out.")
    task = task_for(log)
    names = list(dict.fromkeys(config.models)) or [n for n in MODELS if task.form in find_model(n).forms]
    for name in config.settings:
        if name not in names:
            raise unknown("model among those compared", name, names)
    for name in names:
        _unfitted(log, task, held, name, config)  # refuses bad settings
    evaluator = ModelEvaluator(log, task, held, config)

    from raycal.models.laplacian import learn_representation

    parts = len(names) + 1
    report("Measuring the truth", 0)
    rows = list(evaluator.reference_rows())
    report("Learning a Laplacian space", 0.3 / parts)
    laplacian = learn_representation(log.select(~held), seed=config.seed)
    rows += evaluator.distance_maps(laplacian)

    def report_model(name: str, doing: str, share: float) -> None:
        report(f"{doing} {name}", (names.index(name) + 1 + share) / parts)

    skipped = {}
    for name in names:
        try:
            found = _fit_and_measure(name, evaluator, laplacian, partial(report_model, name))
            rows += [(table, frame.assign(model=name)) for table, frame in found]
        except InputError as error:
            if config.models:
                raise
            skipped[name] = str(error)
    report("Done", 1)

    tables = _tables(rows)
    about = evaluator.info([name for name in names if name not in skipped], skipped)
    return Comparison(about, _summary(tables), **tables)


def _unfitted(log: Log, task: Task, held: np.ndarray, name: str, options: CompareOptions) -> Model:
    return find_model(name).unfitted(log, task, 1, np.where(held, 0, -1), **options.settings.get(name, {}))


def _fit_and_measure(
    name: str, evaluator: ModelEvaluator, laplacian: measures.Embedding, progress: ProgressCallback
) -> Rows:
    """Fit one kind of model on each sample size and then on all training rows, and measure that last fit."""
    options, count = evaluator.options, np.cumsum(~evaluator.held)
    sizes = [*sorted(set(options.sizes)), int(count[-1])]
    for number, size in enumerate(sizes):

        def fitting(share: float, number: int = number) -> None:
            progress("Fitting", (number + share) / len(sizes) / 2)

        fitting(0)
        keep = evaluator.held | (count <= size)
        log, held = evaluator.log if keep.all() else evaluator.log.select(keep), evaluator.held[keep]
        model = timed_fit(_unfitted(log, evaluator.task, held, name, options), options.seed, fitting)
        segments = short_segments(log, np.flatnonzero(held), 1, options.seed)
        error = short_errors(model, segments, options.seed, {"rmse": evaluator.unit})
        yield "fits", error.drop(columns="step").assign(transitions=size, seconds=model.notes["fit_seconds"])
        if "history" in model.notes:
            losses = pd.DataFrame(model.notes["history"]).melt("epoch", var_name="curve", value_name="loss")
            yield "losses", losses.assign(transitions=size)
    progress("Measuring", 0.5)
    yield from evaluator.model_rows(model, laplacian, lambda share: progress("Measuring", (1 + share) / 2))


def _tables(rows: list[tuple[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    parts = defaultdict(list)
    for table, frame in rows:
        parts[table].append(frame[sorted(frame, key=lambda column: column != "model")])
    joined = {table: pd.concat(frames, ignore_index=True) for table, frames in parts.items()}
    return {"losses": pd.DataFrame(columns=["model", "transitions", "curve", "epoch", "loss"])} | joined


def _summary(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    shares = {
        model: rows["share"].to_numpy().reshape(-1, measures.BINS)
        for model, rows in tables["histograms"].groupby("model", sort=False)
    }
    truth = shares.pop(TRUTH)
    errors = tables["errors"].groupby("model")
    invalid = tables["invalid"].pivot_table("share", "model", "kind")
    summary = pd.DataFrame(
        {
            "histogram": {model: measures.histogram_distance(own, truth) for model, own in shares.items()},
            "rmse_1": errors["rmse"].first(),
            "rmse": errors["rmse"].mean(),
            "laplacian_rmse": errors["laplacian_rmse"].mean(),
            "dtw": tables["dtw"].groupby("model")["distance"].last(),
            "kl": tables["mdps"].groupby("model")["kl"].mean(),
            "invalid": invalid["any"],
            "outside": invalid["outside the data"],
            "fit_seconds": tables["fits"].groupby("model")["seconds"].last(),
        },
        index=pd.Index(list(shares), name="model"),
    )
    ranked = summary["histogram"].drop(YARDSTICK).sort_values(kind="stable").index
    return summary.loc[[YARDSTICK, *ranked]].round({"fit_seconds": 2})
