"""Figures as wide as a journal's column, which is also the width of a phone.

No text is cut and none covers the data. The caller fixes the height of the axes and draws on them. Text that is too
long is then wrapped, each margin is added up from the text that lies in it, and the figure grows downward to fit.

Matplotlib's constrained layout would shrink the axes instead, and it doubles the time that a figure takes to save,
which a sweep spends after its last trial. So text is measured here, from the widths of the font's letters.
All lengths are in inches.
"""

import functools
import io
import math
import re
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from jamlab.pages.figures import png_bytes, styled

WIDTH = 3.4
FONT_SIZE = 8  # points
LINE_SPACING = 1.25
_POINTS_PER_INCH = 72
LINE = LINE_SPACING * FONT_SIZE / _POINTS_PER_INCH  # the height of a line of text

_GAP = 0.04  # between two texts, or between a text and the figure's edge
_TICK = 0.09  # a tick mark, and the space up to its label
_TICK_SPACING = 0.2  # the least space between two numbers on the horizontal axis
_LEGEND_HANDLE = 0.45  # the sample of a line in the legend, and the space around it
_MOST_LEGEND_COLUMNS = 5
_SCREEN_DOTS = 150  # per inch

# A line may end after a space or a mark, after a dot that is no decimal point, and between the words of CamelCase.
_WORD = re.compile(r".+?(?:[ ,_/:=]|\.(?!\d)|(?<=[a-z])(?=[A-Z][a-z])|$)")
_LETTER = re.compile(r"\\\$|.")  # an escaped dollar is one letter


class ColumnFigure(Figure):
    """A Matplotlib figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return png_bytes(self, _SCREEN_DOTS)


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
    axes = styled(figure.add_axes((0.15, 0, 0.8, 1)))  # placed for good below
    axes.tick_params(labelsize=FONT_SIZE, length=3, pad=2)
    axes.locator_params("y", nbins=7)
    draw(axes)
    legend_on_data = axes.get_legend()
    if legend_on_data:
        legend_on_data.remove()

    left = 2 * _GAP + _TICK + _widest(_tick_labels(axes.yaxis)) + _wrap_axis_label(axes.yaxis, height)

    ticks_height, overhang = _fit_horizontal_ticks(axes, WIDTH - left - right)
    right = max(right, overhang)

    label_height = _wrap_axis_label(axes.xaxis, WIDTH - left - right)
    legend_height = _add_legend(figure, axes)
    bottom = _GAP + _TICK + ticks_height
    bottom += label_height + legend_height

    top = 2 * _GAP
    if axes.yaxis.get_major_formatter().get_offset():  # such as "1e6", above the axis
        top += LINE
    if title:
        heading = figure.suptitle(wrapped(title), fontsize=FONT_SIZE, linespacing=LINE_SPACING)
        top += _GAP + text_height(heading.get_text())
        heading.set_y(1 - _GAP / (bottom + height + top))

    total_height = bottom + height + top
    figure.set_figheight(total_height)
    axes.set_position((left / WIDTH, bottom / total_height, 1 - (left + right) / WIDTH, height / total_height))
    return figure


def contact_sheet(figures: Sequence[Figure]) -> bytes:
    """The figures side by side as one PNG."""
    from PIL import Image

    pictures = [Image.open(io.BytesIO(png_bytes(figure, _SCREEN_DOTS))) for figure in figures]
    most_columns = 2 if len(pictures) <= 8 else 4
    columns = min(len(pictures), most_columns)
    rows = math.ceil(len(pictures) / columns)
    cell_width = max(picture.width for picture in pictures)
    cell_height = max(picture.height for picture in pictures)

    sheet = Image.new("RGB", (columns * cell_width, rows * cell_height), "white")
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        sheet.paste(picture, (column * cell_width, row * cell_height))
    buffer = io.BytesIO()
    sheet.save(buffer, "png")
    return buffer.getvalue()


def wrapped(text: str, width: float = WIDTH - 4 * _GAP) -> str:
    """All of `text`, in lines of at most `width`. A word that is wider than a line breaks between letters."""
    pieces = []
    for word in _WORD.findall(text):
        if text_width(word) <= width:
            pieces.append(word)
        else:
            pieces += _LETTER.findall(word)

    lines = [""]
    used = 0.0
    for piece in pieces:
        if used and used + text_width(piece.rstrip()) > width:
            lines.append("")
            used = 0.0
        lines[-1] += piece
        used += text_width(piece)
    return "\n".join(line.rstrip() for line in lines)


def text_width(text: str) -> float:
    """The width of the text's longest line."""
    return max(sum(map(_letter_width, line)) for line in text.split("\n"))


def text_height(text: str) -> float:
    """The height of all the text's lines."""
    return LINE * (text.count("\n") + 1)


@functools.cache
def _letter_width(letter: str) -> float:
    """Measured between two bars, since Matplotlib measures ink, and so leaves out the space around a letter."""
    font = FontProperties(size=FONT_SIZE)
    with warnings.catch_warnings(action="ignore"):  # of a letter that the font lacks
        with_letter, _, _ = text_to_path.get_text_width_height_descent(f"|{letter}|", font, ismath=False)
        bars_alone, _, _ = text_to_path.get_text_width_height_descent("||", font, ismath=False)
    return (with_letter - bars_alone) / _POINTS_PER_INCH


def _widest(texts: Sequence[str]) -> float:
    return max(map(text_width, texts), default=0.0)


def _tick_labels(axis: Axis) -> list[str]:
    """The labels of the ticks that lie in view."""
    places = axis.get_majorticklocs()
    low, high = sorted(axis.get_view_interval())
    labels = axis.get_major_formatter().format_ticks(list(places))
    return [label for place, label in zip(places, labels, strict=True) if low <= place <= high]


def _fit_horizontal_ticks(axes: Axes, width: float) -> tuple[float, float]:
    """Keep the labels of the horizontal axis apart: take fewer numbers, or else turn the labels upright.

    Returns:
        The height of the labels, and the room that the last of them needs to the right of the axes.
    """
    locator = axes.xaxis.get_major_locator()
    if isinstance(locator, MaxNLocator):
        fitting = int(width / (_widest(_tick_labels(axes.xaxis)) + _TICK_SPACING))
        locator.set_params(nbins=max(2, min(6, fitting)))

    labels = _tick_labels(axes.xaxis)
    room_for_one = width / max(len(labels), 1)
    if _widest(labels) + _GAP > room_for_one:
        axes.tick_params("x", labelrotation=90)
        return _widest(labels), 0.0
    height = max(map(text_height, labels), default=0)
    return height, _GAP + _widest(labels[-1:]) / 2


def _wrap_axis_label(axis: Axis, length: float) -> float:
    """Wrap an axis's label to the axis's `length`, and return the room that it takes across the axis."""
    axis.get_offset_text().set_fontsize(FONT_SIZE)
    axis.labelpad = 3
    text = wrapped(axis.get_label_text(), length)
    axis.set_label_text(text, fontsize=FONT_SIZE)
    return _GAP + text_height(text) if text else 0.0


def _add_legend(figure: Figure, axes: Axes) -> float:
    """Put the legend of `axes` at the foot of the figure, and return its height."""
    handles, labels = axes.get_legend_handles_labels()
    handle_by_label = dict(zip(labels, handles, strict=True))
    if not handle_by_label:
        return 0.0
    texts = [wrapped(label, WIDTH - _LEGEND_HANDLE - 2 * _GAP) for label in handle_by_label]
    columns = _legend_columns(texts)
    figure.legend(
        handle_by_label.values(),
        texts,
        loc="lower center",
        ncols=columns,
        frameon=False,
        fontsize=FONT_SIZE,
        labelspacing=0.25,
        columnspacing=1,
        handlelength=2.4,
        handletextpad=0.5,
        borderpad=0,
    )
    rows = math.ceil(len(texts) / columns)
    height = sum(map(text_height, texts)) if columns == 1 else LINE * rows
    return 3 * _GAP + 1.05 * height  # a legend's rows lie a little further apart than lines of text


def _legend_columns(texts: Sequence[str]) -> int:
    """The most columns that fit side by side."""
    if any("\n" in text for text in texts):
        return 1
    widths = np.array([text_width(text) + _LEGEND_HANDLE for text in texts])
    for count in range(min(len(texts), _MOST_LEGEND_COLUMNS), 1, -1):
        columns = np.array_split(widths, count)  # as Matplotlib shares the entries out
        if sum(column.max() for column in columns) <= WIDTH:
            return count
    return 1
