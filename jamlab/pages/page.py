"""One HTML file that needs no network, no scripts and no other files."""

from __future__ import annotations

import base64
import math
from collections.abc import Iterable, Sequence
from importlib import resources
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from jamlab.files import write_atomically
from jamlab.pages.figures import png_bytes
from jamlab.pages.spreadsheet import csv_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tone = Literal["info", "good", "warning", "bad"]


def cell_text(cell: object) -> str:
    """Format a table cell: four significant digits for a float, a dash for a missing value."""
    if cell is None or (isinstance(cell, Real) and math.isnan(cell)):
        return "\N{EN DASH}"
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        number = float(cell)
        return f"{number:.0f}" if 1e4 <= abs(number) < 1e9 else f"{number:.4g}"
    return str(cell)


class Page:
    """A page built block by block. Every string is escaped: there is no way to insert markup."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self.title = title
        self.subtitle = subtitle
        self._blocks: list[dict[str, Any]] = []

    def heading(self, text: str, level: Literal[2, 3] = 2) -> None:
        self._add("heading", text=text, level=level)

    def paragraph(self, text: str) -> None:
        self._add("paragraph", text=text)

    def note(self, text: str, tone: Tone = "info", title: str = "") -> None:
        """Add a coloured box, for a verdict or a warning."""
        self._add("note", text=text, tone=tone, title=title)

    def code(self, text: str) -> None:
        """Add preformatted text, such as a command or a settings file."""
        self._add("code", text=text)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "") -> None:
        """Add a table, which scrolls sideways on a narrow screen."""
        cells = [[cell_text(cell) for cell in row] for row in rows]
        self._add("table", columns=columns, rows=cells, caption=caption)

    def figure(self, figure: Figure, caption: str) -> None:
        """Add a figure. Consecutive small figures sit side by side where the screen allows."""
        self.image(png_bytes(figure), caption, wide=figure.get_figwidth() > 7)

    def image(self, png: bytes, caption: str, *, wide: bool = False) -> None:
        """Add a figure that is already rendered as PNG."""
        if not self._blocks or self._blocks[-1]["kind"] != "gallery":
            self._add("gallery", images=[])
        self._blocks[-1]["images"].append({"data": _base64(png), "caption": caption, "wide": wide})

    def download(self, filename: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Add a link that saves the table as spreadsheet-safe CSV, held inside the page."""
        self._add("download", filename=filename, data=_base64(csv_text(columns, rows).encode()))

    def signature(self) -> None:
        """Add lines to sign on, which show only in print."""
        self._add("signature")

    def html(self) -> str:
        import jinja2

        source = resources.files("jamlab.pages").joinpath("page.html").read_text("utf-8")
        template = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        return template.render(title=self.title, subtitle=self.subtitle, blocks=self._blocks)

    def write(self, path: Path) -> Path:
        """Write the page to `path` atomically."""
        write_atomically(path, self.html())
        return path

    def _add(self, kind: str, **content: object) -> None:
        self._blocks.append({"kind": kind, **content})


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode("ascii")
