"""Figures with a named row for each item, on one scale. A long list goes on in further figures."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jamlab.pages.column_figures import FONT_SIZE, LINE, WIDTH, column_figure, text_height, text_width, wrapped
from jamlab.pages.figures import plain_label

Item = TypeVar("Item")
Panels = Mapping[str, Sequence[tuple[str, Item]]]  # under each title, names and their items

_WIDEST_BESIDE, _TALLEST = 1.5, 7.0  # inches


class _Row(NamedTuple):
    text: str
    height: float
    item: Any = None  # None for a title


def row_figures(
    panels: Panels[Item], draw: Callable[[Axes, list[float], list[Item]], None], label: str
) -> list[Figure]:
    """`draw` is given the axes, where each row lies on the vertical one, and the items. Long names go above rows."""
    widest = max(text_width(plain_label(name)) for rows in panels.values() for name, _ in rows)
    beside = widest <= _WIDEST_BESIDE
    figures = []
    for rows in _pages(panels, WIDTH - 0.4 - widest * beside, beside):
        fill = functools.partial(_fill, rows=rows, draw=draw, label=label, beside=beside)
        figures.append(column_figure(fill, height=sum(row.height for row in rows) + LINE / 2))
    low, high = zip(*(figure.axes[0].get_xlim() for figure in figures), strict=True)
    for figure in figures:
        figure.axes[0].set_xlim(min(low), max(high))
    return figures


def _pages(panels: Panels[Item], width: float, beside: bool) -> Iterator[list[_Row]]:
    page: list[_Row] = []
    for title, items in panels.items():
        text = wrapped(plain_label(title), 0.88 * width)  # bold letters are wider
        heading = [_Row(text, text_height(text) + 0.4 * LINE)] if title else []
        for index, (name, item) in enumerate(items):
            text = plain_label(name) if beside else wrapped(plain_label(name), width)
            row = _Row(text, 1.15 * LINE + text_height(text) * (not beside), item)
            if page and sum(each.height for each in page) + row.height > _TALLEST:
                yield page
                page = []
            page += [*heading * (not index or not page), row]
    yield page


def _fill(axes: Axes, rows: Sequence[_Row], draw: Callable[..., None], label: str, beside: bool) -> None:
    top, places = 0.0, []
    for text, height, item in rows:
        if item is None or not beside:
            axes.text(
                0.01,
                top + 0.3 * LINE * (item is None),
                text,
                fontsize=FONT_SIZE,
                va="top",
                linespacing=1.25,
                transform=axes.get_yaxis_transform(),
                weight="bold" if item is None else "normal",
            )
        top += height
        places += [top - 0.6 * LINE] * (item is not None)
    named = [row for row in rows if row.item is not None]
    draw(axes, places, [row.item for row in named])
    axes.set_yticks(places * beside, [row.text for row in named] * beside)
    axes.spines["left"].set_visible(beside)
    axes.set(xlabel=label, ylim=(top + LINE / 4, -LINE / 4))
