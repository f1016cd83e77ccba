"""How much of the past an agent has to see, going by the models with memory and by --delay."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from raycal.models.model import Model
from raycal.quality.step_response import FirstOrder, response_length, shown_outputs, step_responses
from raycal.tasks.past import NOTHING, PastFeatures, Window

PENDING_WINDOWS = 4  # the actions within the dead time are given as at most so many means
MAX_SPAN = 30  # of a trend, in steps


def past_features(models: Sequence[Model]) -> PastFeatures | None:
    """Each loop's error, each scored reading's trend, and the actions whose effect is still to come."""
    log = models[0].log
    model = next((model for model in models if model.notes.get("memory", 1) > 1), None)
    if log.actions is None or not (model or log.delay):
        return None
    features: dict[str, tuple[Window, Window]] = {}
    dead_times, spans = [0] * len(log.action_columns), [0] * len(log.action_columns)
    if model:
        for measurement, setpoint in log.loops.items():
            if isinstance(setpoint, str):
                pair = (Window(log.columns.index(name), 0, 1) for name in (setpoint, measurement))
                features[f"{measurement} error"] = next(pair), next(pair)
        trends: dict[int, int] = {}
        for action, response in enumerate(step_responses(model, response_length(model)).mean(0)):
            outputs = shown_outputs(model, response)
            fits = [FirstOrder.fit(response[:, output]) for output in outputs]
            dead_times[action] = max(fit.dead_time for fit in fits)
            spans[action] = int(np.clip((fits[0].lag or 2 * fits[0].dead_time) / 3, 2, MAX_SPAN))
            trends = dict.fromkeys(outputs, spans[action]) | trends
        for column, span in sorted(trends.items()):
            # Against means, since the difference of two single readings is mostly noise.
            for first, stop in ((1, 1 + span // 2), (1 + span // 2, 1 + 2 * span)):
                name = f"{log.columns[column]} less {_ago(first, stop - 1)}"
                features[name] = Window(column, 0, 1), Window(column, first, stop)
    for action, (name, span) in enumerate(zip(log.action_columns, spans, strict=True)):
        pending = log.delay + dead_times[action]
        edges = np.linspace(0, pending, PENDING_WINDOWS + 1).round().astype(int).tolist()
        for first, stop in pairwise(sorted({*edges, pending + span})):
            features[f"{name} {_ago(first + 1, stop)}"] = (
                Window(len(log.columns) + action, first, stop),
                NOTHING,
            )
    return PastFeatures.fit(log, features)


def _ago(first: int, last: int) -> str:
    return f"{first} ago" if first == last else f"{first} to {last} ago"
