"""The figures of a study."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from raycal.records import Candidate, Metric, Performance, ScheduleEntry
from raycal.report.formatting import number, value_text, varied
from raycal.report.sensitivity import numeric, profile, values_of
from raycal.report.svg import COLOURS, INK, MUTED, PALE, WIDTH, inline_svg

Limits = tuple[float, float]
PICK, ONLINE, DIVERGED = COLOURS[0], COLOURS[1], COLOURS[3]
MAX_POINTS = 10  # on a sensitivity curve
MAX_DOTS = 300
LONGEST_LABEL = 16
BLOW_UP = 100  # errors this many times the lowest lie off the scale


def _plot(height: float = 2.5, bottom: float = 0.42) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH, height))
    figure.set_layout_engine("none")  # fixed margins take a fraction of the time
    axes = figure.add_axes((0.17, bottom / height, 0.8, 1 - (bottom + 0.08) / height))
    axes.tick_params(labelsize=8, length=2)
    axes.grid(axis="y", color=PALE, alpha=0.4, linewidth=0.5)
    axes.set_axisbelow(True)
    return figure, axes


def _ticks(axis: Any, low: float, high: float, log: bool) -> None:
    if log:
        getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
        axis.set_major_locator(LogLocator(subs=(1, 3) if high / low < 300 else (1,), numticks=6))
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda value, _: number(value, 5))


def score_limits(scores: Sequence[Any], metric: Metric) -> Limits:
    """The range to show. One error that blew up must not flatten all the others."""
    known = np.array([score for score in scores if score is not None] or [0.0], float)
    if not metric.higher_is_better and known.min() > 0:
        known = known[known <= BLOW_UP * known.min()]
    return known.min(), known.max()


def _score_axis(axes: Axes, limits: Limits, metric: Metric) -> None:
    low, high = limits
    log = not metric.higher_is_better and 0 < 10 * low < high
    _ticks(axes.yaxis, low, high, log)
    margin = 0.1 * ((high - low) or abs(high) or 1)
    axes.set_ylim((low / 1.4, high * 1.4) if log else (low - margin, high + margin))
    axes.set_ylabel(metric.name)


def _value_axis(
    axis: Any, values: Sequence[Any], to_scale: bool, even: bool = False
) -> Callable[[Any], float]:
    """Lay a hyperparameter's values along an axis, and return where each one stands.

    An axis `to_scale` is logarithmic if they span a wide range, unless they were drawn `even`ly.
    """
    if to_scale:
        _ticks(axis, min(values), max(values), not even and 0 < 20 * min(values) <= max(values))
        return float
    texts = list(dict.fromkeys(map(value_text, sorted(values) if numeric(values) else values)))
    labels = [text if len(text) <= LONGEST_LABEL else f"…{text[1 - LONGEST_LABEL :]}" for text in texts]
    axis.set_ticks(range(len(texts)), labels)
    getattr(axis.axes, f"set_{axis.axis_name}lim")(-0.45, len(texts) - 0.55)
    return lambda value: texts.index(value_text(value)) if value_text(value) in texts else np.nan


def _curve(rows: Sequence[Candidate], name: str, choices: Any) -> list[Candidate]:
    """Where others vary too, the best of a few candidates says more about a range than each one does."""
    pooled = isinstance(choices, str) and len(varied(rows)) > 1
    return profile(rows, name, min(MAX_POINTS, max(3, len(rows) // 4)) if pooled else MAX_POINTS)


def sensitivity_limits(rows: Sequence[Candidate], space: Mapping[str, Any], metric: Metric) -> Limits:
    """One scale for all hyperparameters, so that their slopes compare."""
    best = [row for name, choices in space.items() for row in _curve(rows, name, choices)]
    scores = [score for row in best for score in (row.online_score, *row.copy_scores)]
    return score_limits(scores + [row.score for row in rows], metric)


@inline_svg
def sensitivity(
    rows: Sequence[Candidate], name: str, choices: Any, colours: list[str], limits: Limits, metric: Metric
) -> Figure:
    """`choices` is the hyperparameter's list or range in the space. `colours` has one for each copy."""
    values, best = values_of(rows, name), _curve(rows, name, choices)
    ordered = numeric(values)
    if not ordered:
        values = [value for value in choices if value in values_of(best, name)]
    texts = set(map(value_text, values))
    to_scale = ordered and (isinstance(choices, str) or len(texts) > MAX_POINTS)
    crowded = not to_scale and len(texts) * min(LONGEST_LABEL, max(map(len, texts))) > 40
    figure, axes = _plot(2.9, 0.7) if crowded else _plot(2.45, 0.25)
    place = _value_axis(axes.xaxis, values, to_scale, str(choices).startswith(("uniform", "randint")))
    if crowded:
        axes.tick_params("x", labelrotation=35, labelrotation_mode="xtick", labelsize=7)

    def places(some: Sequence[Candidate]) -> np.ndarray:
        return np.array([place(value) for value in values_of(some, name)])

    best.sort(key=lambda row: place(row.params[name]))
    x, dots, line = places(best), rows[:: len(rows) // MAX_DOTS + 1], "-" if ordered else ""
    axes.plot(places(dots), np.array([row.score for row in dots], float), ".", color=PALE, markersize=4)
    for copy, colour in enumerate(colours):
        columns = ([row.copy_scores for row in best], [row.copy_margins for row in best])
        means, margins = (np.array([own[copy] if copy < len(own) else np.nan for own in c]) for c in columns)
        if ordered and len(best) > 1:
            opacity = 0.3 / (len(colours) + 1)
            axes.fill_between(x, means - margins, means + margins, color=colour, alpha=opacity, linewidth=0)
            axes.plot(x, means, ".-", color=colour, alpha=0.55, linewidth=0.7, markersize=2)
        else:
            aside = x - 0.08 - 0.25 * copy / len(colours)
            axes.vlines(aside, means - margins, means + margins, color=colour, alpha=0.3, linewidth=1)
            axes.plot(aside, means, ".", color=colour, alpha=0.7, markersize=3)
    for online, colour, shift in ((True, ONLINE, 0 if to_scale else 0.08), (False, INK, 0)):
        score, low, high = np.array([row.performance(online)[:3] for row in best], float).T
        axes.vlines(x + shift, low, high, color=colour, linewidth=1, alpha=0.5)
        axes.plot(x + shift, score, f"o{line}", color=colour, markersize=3.5, linewidth=1.5)
    pick = places(rows[:1]), np.array(rows[0].score)
    axes.plot(*pick, "o", color=INK, markersize=10, markerfacecolor="none")

    _score_axis(axes, limits, metric)
    beyond = [row for row in [*dots, *best] if row.score is not None and row.score > limits[1]]
    failed = [row for row in [*dots, *best] if row.diverged]
    for some, marker, colour in ((beyond, "^", MUTED), (failed, "x", DIVERGED)):
        at = np.unique(places(some))
        edge = np.full(len(at), 0.025 if metric.higher_is_better else 0.975)
        axes.plot(at, edge, marker, color=colour, markersize=5, transform=axes.get_xaxis_transform())
    return figure


def _step_axis(axes: Axes, steps: int) -> None:
    axes.set(xlim=(0, steps), xlabel="step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


@inline_svg
def learning(
    curves: Mapping[str, Performance], baseline: float | None, limits: Limits, steps: int, metric: Metric
) -> Figure:
    """Each candidate's learning curve by its colour, with a band down to the pick's worst runs."""
    figure, axes = _plot(2.4)
    for colour, own in reversed(list(curves.items())):
        picked = colour == PICK
        curve = np.array(own.curve, float)
        at, known = (np.arange(len(curve)) + 0.5) * steps / max(1, len(curve)), np.isfinite(curve)
        axes.plot(at[known], curve[known], color=colour, linewidth=2.2 if picked else 1)
        if picked:
            worst = np.array(own.worst_curve, float)
            axes.fill_between(at[known], curve[known], worst[known], color=PICK, alpha=0.13, linewidth=0)
    if baseline is not None:
        axes.axhline(baseline, color=INK, linestyle="--", linewidth=1)
    _score_axis(axes, limits, metric)
    _step_axis(axes, steps)
    return figure


@inline_svg
def schedule(
    changes: Sequence[ScheduleEntry], name: str, fixed: Candidate | None, colour: str | None, steps: int
) -> Figure:
    figure, axes = _plot(1.7)
    values = values_of([*changes, *([fixed] if fixed else [])], name)
    heights = list(map(_value_axis(axes.yaxis, values, numeric(values)), values))
    axes.margins(y=0.15)
    if fixed:
        axes.plot([0, steps], [heights[-1]] * 2, color=colour or MUTED, linewidth=1.2)
    edges = [*(change.step for change in changes), steps]
    axes.step(edges, [heights[0], *heights[: len(changes)]], color=PICK, linewidth=2.2)
    _step_axis(axes, steps)
    return figure
