"""How a fusion's page begins, which is also what a notebook shows."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from jamlab.fusion.decision import verdict
from jamlab.fusion.reporting import plots, record, wording
from jamlab.fusion.reporting.fitted import Fitted
from jamlab.fusion.reporting.summary import Summary
from jamlab.pages import Page
from jamlab.pages.column import column_figure
from jamlab.pages.page import Tone

_TONES: dict[str, Tone] = {verdict.DEMONSTRATED: "good", verdict.NOT_MET: "bad", verdict.WITHHELD: "bad"}


def opening(result: Fitted, summary: Summary) -> Page:
    """The verdicts, the answers and the warnings."""
    names = ", ".join(Path(name).name for name in result.records.files)
    title = f"Fusion of {names}" if names else "Fusion"
    page = Page(f"{title}: {result.condition}" if result.condition else title)
    if not result.trusted:
        page.note(wording.diagnostics_line(summary), "bad", "Diagnostics")
    for judged in summary["verdicts"]:
        page.note(judged["text"], _TONES.get(judged["status"], "warning"), f"Verdict: {judged['status']}")
    page.paragraph(record.reliance(summary))
    page.heading("Answers from the fitted curve")
    page.table(["Question", "Answer"], wording.answer_lines(summary), f"{wording.headline(summary)}.")
    for warning in summary["warnings"]:
        kind, _, message = warning.partition(": ")
        page.note(message, "warning", kind.capitalize())
    return page


def add_curve(page: Page, result: Fitted) -> None:
    add_plot(page, result, "The mean curve with its 90% band, beside the other methods.", plots.methods, result)


def add_plot(page: Page, result: Fitted, caption: str, draw: Callable[..., None], *arguments: Any) -> None:
    def fill(axes: Axes) -> None:
        draw(axes, *arguments)
        plots.show_unit(axes, result.axis)

    page.figure(column_figure(fill), caption, draw.__name__)
