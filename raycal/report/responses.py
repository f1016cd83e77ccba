"""The report's step responses: a figure for each action and reading, with its gain, lag and dead time."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from matplotlib.figure import Figure

from raycal.records import About, StepResponse
from raycal.report.formatting import number
from raycal.report.svg import PALE, WIDTH, inline_svg

UNITS = {"h": 3600, "min": 60, "s": 1}


def response_panels(about: About, colours: Mapping[str, str]) -> list[dict[str, Any]]:
    responses = about.evidence.actions.responses if about.evidence.actions else []
    if not responses:
        return []
    unit, step = _time_unit(about.conditions.period_s, responses[0].steps[-1])
    panels = []
    for (action, column), group in groupby(responses, lambda each: (each.action, each.column)):
        kinds = list(group)
        rows = [_row(each, unit, step) for each in kinds]
        panels.append(
            {"action": action, "column": column, "figure": _figure(kinds, colours, unit, step), "rows": rows}
        )
    return panels


def _time_unit(period: float | None, steps: int) -> tuple[str, float]:
    """A unit that suits a test of so many steps, and one step in it."""
    if period is None:
        return "steps", 1.0
    unit = next((unit for unit, seconds in UNITS.items() if period * steps >= 5 * seconds), "s")
    return unit, period / UNITS[unit]


def _row(response: StepResponse, unit: str, step: float) -> dict[str, str]:
    gain, lag = f"{number(response.gain / step, 3)} per {unit.replace('steps', 'step')}", "ramps"
    if response.lag is not None:
        gain, lag = number(response.gain, 3), f"{number(response.lag * step, 3)} {unit}"
    return {
        "kind": response.kind,
        "gain": gain,
        "lag": lag,
        "dead_time": f"{number(response.dead_time * step, 3)} {unit}",
    }


@inline_svg
def _figure(responses: Sequence[StepResponse], colours: Mapping[str, str], unit: str, step: float) -> Figure:
    figure = Figure((WIDTH, 2.1))
    axes = figure.subplots()
    axes.axhline(0, color=PALE, linewidth=0.8)
    for each in responses:
        times = [0, *(step * count for count in each.steps)]
        for curve in each.curves:
            axes.plot(times, [0, *curve], color=colours[each.kind], linewidth=0.8, alpha=0.7)
    axes.set_xlabel(unit, labelpad=1)
    axes.margins(x=0)
    return figure
