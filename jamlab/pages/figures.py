"""Matplotlib figures without pyplot, so without global state or a display."""

from __future__ import annotations

import io
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")

_MARGINS_INCHES = {"left": 0.75, "right": 0.2, "bottom": 0.55, "top": 0.35}


def new_figure(
    rows: int = 1, columns: int = 1, *, width: float = 5.6, height: float = 3.6, tight: bool = True
) -> tuple[Figure, list[Axes]]:
    """Return a figure of `width` by `height` inches and its axes, row by row.

    `tight=False` uses fixed margins, which halves the drawing time of plots with short labels.
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), layout="constrained" if tight else None)
    if not tight:
        figure.subplots_adjust(
            left=_MARGINS_INCHES["left"] / width,
            right=1 - _MARGINS_INCHES["right"] / width,
            bottom=_MARGINS_INCHES["bottom"] / height,
            top=1 - _MARGINS_INCHES["top"] / height,
        )
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in panels:
        axes.set_prop_cycle(color=list(COLOURS))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e6e6e6", linewidth=0.6)
        axes.set_axisbelow(True)
    return figure, panels


def plain_label(text: object) -> str:
    """Keep a user's text literal: Matplotlib parses `$...$` and hides labels that start with `_`."""
    label = str(text).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label


def png_bytes(figure: Figure, dots_per_inch: int = 110) -> bytes:
    """Render `figure`. A bitmap, unlike SVG, cannot carry markup into a page."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # once for each letter that the font lacks
        figure.savefig(buffer, format="png", dpi=dots_per_inch, metadata={"Software": None})
    return buffer.getvalue()
