"""The figures of a comparison. Each takes rows of its tables, and the colour of each model to draw."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from raycal.quality.result import TRUTH
from raycal.report.svg import INK, PALE, WIDTH, inline_svg

Colours = dict[str, str]
POINTS = 300  # across a strip; more would only make the page heavy


def _strips(colours: Colours) -> tuple[Figure, dict[str, Axes]]:
    """Small multiples: a low plot for each model, one above the other, on the same scales."""
    height = 0.62 * len(colours) + 0.45
    figure = Figure((WIDTH, height))
    figure.set_layout_engine("none")  # fixed margins take a fraction of the time
    margins = {"left": 0.14, "right": 0.97, "bottom": 0.4 / height, "top": 1 - 0.2 / height, "hspace": 0.5}
    column = figure.subplots(len(colours), sharex=True, sharey=True, squeeze=False, gridspec_kw=margins)[:, 0]
    for axes, (model, colour) in zip(column, colours.items(), strict=True):
        axes.set_title(model, loc="left", color=colour, fontsize=8.5, pad=2, y=1)
        axes.tick_params(labelsize=7.5, length=0)
    column[0].yaxis.set_major_locator(MaxNLocator(2))
    column[0].xaxis.set_major_locator(MaxNLocator(4))
    return figure, dict(zip(colours, column, strict=True))


def _downsample(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each short span, so that no spike is lost."""
    spans = rows["value"].groupby(np.arange(len(rows)) * POINTS // len(rows))
    kept = rows.loc[np.union1d(spans.idxmin(), spans.idxmax())]
    return kept["step"].to_numpy(), kept["value"].to_numpy()


@inline_svg
def rollouts(rows: pd.DataFrame, colours: Colours) -> Figure:
    figure, strips = _strips(colours)
    truth = _downsample(rows[rows["model"] == TRUTH])
    for model, axes in strips.items():
        axes.plot(*truth, color=PALE, linewidth=1.4)
        axes.plot(*_downsample(rows[rows["model"] == model]), color=colours[model], linewidth=0.7)
    axes.set_xlabel("step", labelpad=1)
    axes.margins(x=0)
    return figure


@inline_svg
def histograms(rows: pd.DataFrame, colours: Colours) -> Figure:
    figure, strips = _strips(colours)
    truth = rows[rows["model"] == TRUTH]
    edges = np.append(truth["low"], truth["high"].iloc[-1])
    for model, axes in strips.items():
        axes.stairs(truth["share"], edges, color=PALE, fill=True)
        axes.stairs(rows.loc[rows["model"] == model, "share"], edges, color=colours[model], linewidth=1.3)
    axes.set_ylim(0, min(1.05, 1.8 * truth["share"].max()))  # a stuck model's spike would flatten the rest
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


@inline_svg
def curves(rows: pd.DataFrame, x: str, y: str, colours: Colours, label: str) -> Figure:
    figure = Figure()
    axes = figure.subplots()
    for model, colour in colours.items():
        group = rows[rows["model"] == model].sort_values(x)
        axes.plot(group[x], group[y], color=colour, marker="." if len(group) < 10 else "")
    axes.set(xlabel=x, ylabel=label, ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


@inline_svg
def losses(rows: pd.DataFrame, colour: str) -> Figure:
    figure = Figure((WIDTH, 2))
    axes = figure.subplots()
    sizes = sorted(rows["transitions"].unique())
    for (size, curve), group in rows.groupby(["transitions", "curve"]):
        dashes = "-" if curve == "validation" else ":"
        label = f"{size:,} transitions" if dashes == "-" else None
        opacity = 0.2 + 0.8 * (sizes.index(size) + 1) / len(sizes)
        axes.plot(group["epoch"], group["loss"], dashes, color=colour, alpha=opacity, label=label)
    axes.set(xlabel="epoch", ylabel="loss")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if len(sizes) > 1:
        axes.legend()
    return figure


@inline_svg
def shares(rows: pd.DataFrame, colours: Colours) -> Figure:
    """A bar for the mean over runs, and a dot for each run."""
    figure = Figure((WIDTH, 0.22 * len(colours) + 0.5))
    axes = figure.subplots()
    for model, colour in colours.items():
        group = rows.loc[rows["model"] == model, "share"]
        axes.barh(model, group.mean(), color=colour)
        axes.plot(group, [model] * len(group), ".", color=INK, markersize=3, clip_on=False)
    axes.invert_yaxis()
    axes.set_xlim(0, max(0.01, 1.05 * rows["share"].max()))
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@inline_svg
def distances(rows: pd.DataFrame, columns: list[str], origin: list[float]) -> Figure:
    figure = Figure((WIDTH, 3.1))
    axes = figure.subplots()
    cells = rows.pivot(index="y", columns="x", values="distance")
    mesh = axes.pcolormesh(cells.columns, cells.index, cells, cmap="viridis_r", vmin=0, rasterized=True)
    axes.plot(*origin, "*", color="white", markeredgecolor=INK, markersize=12)
    axes.set(xlabel=columns[0], ylabel=columns[1])
    figure.colorbar(mesh, aspect=30)
    return figure
