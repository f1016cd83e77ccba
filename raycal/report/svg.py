"""Matplotlib figures as inline SVG, in the pages' style."""

import warnings
from collections.abc import Callable
from functools import wraps
from io import StringIO
from typing import Any, ParamSpec

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

P = ParamSpec("P")

INK, MUTED, PALE = "#1d2430", "#5b6575", "#c3cad5"
COLOURS = ["#1f6fc5", "#e07b00", "#118a5b", "#c5334d", "#7a4fc7"]  # blue, orange, green, red, violet
COLOURS += ["#8a5a2b", "#d257b0", "#0f9fb3", "#8f9400", "#333b48"]
WIDTH = 3.7  # inches; a figure this wide still reads on a phone, and three fit side by side on a laptop
STYLE: Any = {
    "text.parse_math": False,  # a sensor may be named "Cost [$] in $"
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "raycal",
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 8.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": PALE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": PALE,
    "ytick.color": PALE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "figure.figsize": (WIDTH, 2.7),
    "figure.constrained_layout.use": True,
}


def inline_svg(draw: Callable[P, Figure]) -> Callable[P, Markup]:
    """Make a function that draws a `Figure` draw it in `STYLE`, and return it as an `<svg>` element."""

    @wraps(draw)
    def drawn(*args: P.args, **kwargs: P.kwargs) -> Markup:
        text = StringIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
            metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            draw(*args, **kwargs).savefig(text, format="svg", transparent=True, metadata=metadata)
        return Markup("<svg" + text.getvalue().partition("<svg")[2])

    return drawn
