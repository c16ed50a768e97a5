"""Figures as wide as a journal's column, which is also the width of a phone.

No text is cut and none covers the data: it is wrapped, and the figure grows downward. The margins come from the
font's metrics, which takes half the time of Matplotlib's layout engines.
"""

import functools
import io
import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from jamlab.pages.figures import png_bytes, styled

WIDTH = 3.4  # inches, as are all lengths here
FONT_SIZE = 8
LINE = 1.25 * FONT_SIZE / 72
_EDGE, _TICK, _HANDLE = 0.04, 0.09, 0.45
_PIECES = re.compile(r".+?(?:[ ,_/:=]|\.(?!\d)|(?<=[a-z])(?=[A-Z][a-z])|$)")  # a line may end after any of these


class ColumnFigure(Figure):
    """A Matplotlib figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return png_bytes(self, 150)


def column_figure(draw: Callable[[Axes], object], title: str = "", height: float = 1.9, right: float = 0.12) -> Figure:
    """Let `draw` fill one pair of axes, then put the title above and the legend beneath.

    Args:
        draw: Draws on the axes. Whatever has a label goes into the legend, once for each label.
        title: As `plain_label` gives it.
        height: Of the axes.
        right: The room to the right of the axes.
    """
    figure = ColumnFigure(figsize=(WIDTH, height))
    figure.set_layout_engine("none")
    axes = styled(figure.add_axes((0.15, 0, 0.8, 1)))
    axes.tick_params(labelsize=FONT_SIZE, length=3, pad=2)
    axes.locator_params("y", nbins=7)
    draw(axes)
    if own := axes.get_legend():
        own.remove()

    left = 2 * _EDGE + _TICK + _widest(_tick_texts(axes.yaxis)) + _label(axes.yaxis, height)
    if isinstance(locator := axes.xaxis.get_major_locator(), MaxNLocator):
        room = (WIDTH - left - right) / (_widest(_tick_texts(axes.xaxis)) + 0.2)
        locator.set_params(nbins=max(2, min(6, int(room))))
    across = _tick_texts(axes.xaxis)
    if upright := _widest(across) + _EDGE > (WIDTH - left - right) / max(len(across), 1):
        axes.tick_params("x", labelrotation=90)
    else:
        right = max(right, _EDGE + _widest(across[-1:]) / 2)
    bottom = _EDGE + _TICK + (_widest(across) if upright else max(map(text_height, across), default=0))
    bottom += _label(axes.xaxis, WIDTH - left - right) + _legend(figure, *axes.get_legend_handles_labels())
    top = 2 * _EDGE + LINE * bool(axes.yaxis.get_major_formatter().get_offset())
    if title:
        heading = figure.suptitle(wrapped(title), fontsize=FONT_SIZE, linespacing=1.25)
        top += _EDGE + text_height(heading.get_text())
        heading.set_y(1 - _EDGE / (bottom + height + top))
    figure.set_figheight(total := bottom + height + top)
    axes.set_position((left / WIDTH, bottom / total, 1 - (left + right) / WIDTH, height / total))
    return figure


def wrapped(text: str, width: float = WIDTH - 4 * _EDGE) -> str:
    """All of `text`, in lines of at most `width`."""
    lines, used = [""], 0.0
    for piece in _PIECES.findall(text):
        for part in [piece] if text_width(piece) <= width else re.findall(r"\\\$|.", piece):
            if used and used + text_width(part.rstrip()) > width:
                lines.append("")
                used = 0.0
            lines[-1] += part
            used += text_width(part)
    return "\n".join(line.rstrip() for line in lines)


def text_width(text: str) -> float:
    return max(sum(map(_letter_width, line)) for line in text.split("\n"))


def text_height(text: str) -> float:
    return LINE * (text.count("\n") + 1)


def contact_sheet(figures: Sequence[Figure]) -> bytes:
    """The figures side by side as one PNG."""
    from PIL import Image

    pictures = [Image.open(io.BytesIO(png_bytes(figure, 150))) for figure in figures]
    columns = min(len(pictures), 2 if len(pictures) <= 8 else 4)
    width, height = (max(sizes) for sizes in zip(*(picture.size for picture in pictures), strict=True))
    sheet = Image.new("RGB", (columns * width, math.ceil(len(pictures) / columns) * height), "white")
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index % columns * width, index // columns * height))
    sheet.save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


@functools.cache
def _letter_width(letter: str) -> float:
    font = FontProperties(size=FONT_SIZE)
    with warnings.catch_warnings(action="ignore"):  # of a letter that the font lacks
        between, alone = (text_to_path.get_text_width_height_descent(t, font, False)[0] for t in (f"|{letter}|", "||"))
    return (between - alone) / 72


def _widest(texts: Sequence[str]) -> float:
    return max(map(text_width, texts), default=0.0)


def _tick_texts(axis: Axis) -> list[str]:
    places, (low, high) = axis.get_majorticklocs(), sorted(axis.get_view_interval())
    texts = axis.get_major_formatter().format_ticks(list(places))
    return [text for place, text in zip(places, texts, strict=True) if low <= place <= high]


def _label(axis: Axis, length: float) -> float:
    """Wrap an axis's label, and return the room that it takes."""
    axis.get_offset_text().set_fontsize(FONT_SIZE)
    axis.labelpad = 3
    text = axis.set_label_text(wrapped(axis.get_label_text(), length), fontsize=FONT_SIZE).get_text()
    return _EDGE + text_height(text) if text else 0.0


def _legend(figure: Figure, handles: list[Any], labels: list[str]) -> float:
    """Put the legend at the foot of the figure, and return the room that it takes."""
    entries = dict(zip(labels, handles, strict=True))
    if not entries:
        return 0.0
    texts = [wrapped(label, WIDTH - _HANDLE - 2 * _EDGE) for label in entries]
    widths = np.array([text_width(text) + _HANDLE for text in texts])
    fitting = (n for n in range(min(len(texts), 5), 1, -1) if sum(map(max, np.array_split(widths, n))) <= WIDTH)
    columns = 1 if any("\n" in text for text in texts) else next(fitting, 1)
    spacing = {"labelspacing": 0.25, "columnspacing": 1, "handlelength": 2.4, "handletextpad": 0.5, "borderpad": 0}
    figure.legend(
        entries.values(), texts, loc="lower center", ncols=columns, frameon=False, fontsize=FONT_SIZE, **spacing
    )
    return 3 * _EDGE + 1.05 * (sum(map(text_height, texts)) if columns == 1 else LINE * math.ceil(len(texts) / columns))
