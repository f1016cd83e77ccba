"""A comparison of models as one page."""

from itertools import cycle
from pathlib import Path

import pandas as pd

from raycal.files import write_text
from raycal.quality.result import TRUTH, YARDSTICK, Comparison
from raycal.report import comparison_figures as draw
from raycal.report.page import render
from raycal.report.svg import COLOURS, PALE

MAX_HISTOGRAMS = 6
CLOSE_UP_STEPS = 1_000


def write_page(comparison: Comparison, path: str | Path) -> None:
    about, rollouts = comparison.about, comparison.rollouts
    palette = dict(zip(about.compared, cycle(COLOURS), strict=False))
    colours = {model: palette[model] for model in comparison.summary.index if model in palette}
    histograms = dict(list(comparison.histograms.groupby("column", sort=False)))
    # Neighbouring columns of a wide log are often the same quantity.
    spread = list(histograms)[:: max(1, len(histograms) // MAX_HISTOGRAMS)]
    columns = list(dict.fromkeys([*about.shown, *spread]))
    close_up = rollouts[rollouts["step"] <= CLOSE_UP_STEPS]
    invalid = comparison.invalid[comparison.invalid["model"] != TRUTH]
    kinds = [kind for kind in invalid["kind"].unique() if kind != "any" or invalid["kind"].nunique() != 3]

    def by_column(rows: pd.DataFrame) -> dict:
        return {name: draw.rollouts(group, colours) for name, group in rows.groupby("column", sort=False)}

    page = render(
        "comparison.html",
        about=about,
        colours=colours,
        yardstick=YARDSTICK,
        truth=TRUTH,
        summary=comparison.summary,
        histograms={
            name: draw.histograms(histograms[name], colours)
            for name in columns[: max(MAX_HISTOGRAMS, len(about.shown))]
        },
        rollouts=by_column(rollouts),
        close_ups=by_column(close_up) if rollouts["step"].max() > 2 * CLOSE_UP_STEPS else {},
        close_up_steps=CLOSE_UP_STEPS,
        errors={
            "In Euclidean space": draw.curves(comparison.errors, "step", "rmse", colours, "RMSE"),
            "In Laplacian space": draw.curves(comparison.errors, "step", "laplacian_rmse", colours, "RMSE"),
        },
        invalid={
            kind: draw.shares(invalid[invalid["kind"] == kind], colours | {YARDSTICK: PALE}) for kind in kinds
        },
        dtw=comparison.dtw.pivot_table("distance", "model", "pattern", sort=False),
        sizes=comparison.mdps.pivot_table("size", "model", "grid", sort=False),
        divergences=comparison.mdps.pivot_table("kl", "model", "grid", sort=False),
        fits={
            "Training time": draw.curves(comparison.fits, "transitions", "seconds", colours, "seconds"),
            "One-step error": draw.curves(comparison.fits, "transitions", "rmse", colours, "RMSE"),
        }
        if comparison.fits["transitions"].nunique() > 1
        else {},
        losses={name: draw.losses(rows, colours[name]) for name, rows in comparison.losses.groupby("model")},
        distances={
            name: draw.distances(group, about.map_columns, about.map_origin)
            for name, group in comparison.distances.groupby("space")
        },
    )
    write_text(path, page)
