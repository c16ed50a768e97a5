"""The style that all figures share, and their files as SVG, PDF and PNG.

Figures are made without pyplot, so without global state or a display. Matplotlib is imported when the first one is
made, since most commands draw nothing.
"""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from jamlab.errors import InputError
from jamlab.notices import notify
from jamlab.pages.tables import one_line
from jamlab.settings import unknown

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Item = TypeVar("Item")

# Okabe and Ito's palette stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_DASHES = ("-", (0, (4, 1.2)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (8, 1.5)), (0, (2, 2)), (0, (4, 1, 1, 1, 1, 1)))
BAND_OPACITY = 0.16  # of an interval behind its line

# No dates and no random ids, so that the same figure gives the same file.
_METADATA: dict[str, dict[str, Any]] = {
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "pdf": {"CreationDate": None},
    "png": {"Software": None},
}
FORMATS = tuple(_METADATA)
# Text stays text in SVG, and PDF gets TrueType fonts, since publishers refuse Matplotlib's default Type 3.
_SAVING: Any = {"svg.fonttype": "none", "svg.hashsalt": "jamlab", "pdf.fonttype": 42, "savefig.bbox": "standard"}


def new_figure(
    rows: int = 1, columns: int = 1, *, width: float = 5.6, height: float = 3.6
) -> tuple[Figure, list[Axes]]:
    """Return a figure of `width` by `height` inches and its axes, row by row."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, [styled(axes) for axes in figure.subplots(rows, columns, squeeze=False).flat]


def styled(axes: Axes) -> Axes:
    """Give `axes` the shared colours and a light grid, and return them."""
    axes.set_prop_cycle(color=list(COLOURS))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e6e6", linewidth=0.6)
    axes.set_axisbelow(True)
    return axes


def restacked(figure: Figure) -> Figure:
    """Put the panels of a `new_figure` beneath each other, for a narrow screen."""
    panels = [axes for axes in figure.axes if axes.get_subplotspec()]  # a colour bar follows its panel
    grid = figure.add_gridspec(len(panels))
    for row, axes in enumerate(panels):
        axes.set_subplotspec(grid[row])
    figure.set_size_inches(4.2, 0.6 + 2.7 * len(panels))
    for legend in list(figure.legends):
        legend.remove()
        texts = [text.get_text() for text in legend.get_texts()]
        handles = [handle for handle in legend.legend_handles if handle]
        figure.legend(handles, texts, loc="outside upper center", ncols=2, fontsize=9, frameon=False)
    return figure


def line_style(index: int) -> dict[str, Any]:
    """A colour and a dash pattern, which also tells lines apart in grey print. The first 49 are all different."""
    turn, place = divmod(index, len(COLOURS))
    return {"color": COLOURS[place], "linestyle": _DASHES[(place + turn) % len(_DASHES)]}


def parts_by_colour(items: Sequence[Item]) -> list[Sequence[Item]]:
    """The items in order, in as few parts as give each item of a part its own colour. The parts are about equal."""
    parts = []
    for parts_left in range(math.ceil(len(items) / len(COLOURS)), 0, -1):
        size = math.ceil(len(items) / parts_left)
        parts.append(items[:size])
        items = items[size:]
    return parts


def plain_label(text: object) -> str:
    """Keep a user's text literal: Matplotlib parses `$...$` and hides labels that start with `_`."""
    label = one_line(str(text)).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label


def figure_bytes(figure: Figure, form: str, dots_per_inch: int = 300) -> bytes:
    """Render `figure` in one of `FORMATS`."""
    import matplotlib

    buffer = io.BytesIO()
    with matplotlib.rc_context(_SAVING), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(buffer, format=form, dpi=dots_per_inch, metadata=_METADATA[form])
    lacks_letters = any("missing from font" in str(warning.message) for warning in caught)
    if lacks_letters and form != "svg":  # an SVG is shown with the viewer's fonts
        notify("Some letters are boxes in PDF and PNG figures. Name a font that has them in Matplotlib's font.family.")
    return buffer.getvalue()


def png_bytes(figure: Figure, dots_per_inch: int = 110) -> bytes:
    """Render `figure` as a PNG for the screen."""
    return figure_bytes(figure, "png", dots_per_inch)


def checked_formats(formats: Iterable[str]) -> list[str]:
    """The formats in lower case. Raises `InputError` for one that figures are not written in."""
    if isinstance(formats, str):
        formats = [formats]
    formats = [form.strip().lower() for form in formats]
    for form in formats:
        if form not in FORMATS:
            raise InputError(unknown("figure format", form, FORMATS))
    return formats
