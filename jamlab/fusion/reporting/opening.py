"""How a fusion's page begins, which is also what a notebook shows.

Each requirement gets a sheet with all that a signature vouches for. The data follow, and then the fitted curve, as an
estimate.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from jamlab import __version__
from jamlab.fusion.decision.verdict import DEMONSTRATED, NOT_MET, WITHHELD, Verdict
from jamlab.fusion.decision.verdict_text import listed, title
from jamlab.fusion.methods.per_level import LevelRates
from jamlab.fusion.reporting import curve_text, plots
from jamlab.fusion.reporting.fitted import Fitted
from jamlab.fusion.reporting.summary import Summary
from jamlab.pages import Page, Table
from jamlab.pages.column_figures import column_figure
from jamlab.pages.page import Tone

_TONES: dict[str, Tone] = {DEMONSTRATED: "good", NOT_MET: "bad", WITHHELD: "bad"}
_MOST_NAMED = 3  # stages, or files
_MOST_SHEET_LEVELS = 12  # so that a sheet stays one


def opening(result: Fitted, summary: Summary) -> Page:
    """A page with the verdicts, the estimates and the warnings."""
    names = ", ".join(Path(name).name for name in result.records.files)
    heading = f"Fusion of {names}" if names else "Fusion"
    page = Page(f"{heading}: {result.condition}" if result.condition else heading)
    if not result.trusted:
        page.note(curve_text.diagnostics_line(summary), "bad", "Diagnostics")
    for verdict in summary["verdicts"]:
        with page.sheet():
            _add_verdict(page, result, summary, verdict)
    if not result.fits:
        page.paragraph(curve_text.no_curve(summary))
    else:
        page.heading("An estimate from the fitted curve")
        page.paragraph(_what_the_curve_rests_on(summary))
        answers = list(curve_text.answer_lines(summary))
        page.add_table(
            Table(["Question", "Estimate"], answers, f"{curve_text.headline(summary)}.", terms=True), "estimates"
        )
        add_plot(page, result, "The mean curve with its 90% band, beside the other methods.", plots.methods, result)
    for warning in summary["warnings"]:
        kind, _, message = warning.partition(": ")
        page.note(message, "warning", kind.capitalize())
    return page


def add_plot(page: Page, result: Fitted, caption: str, draw: Callable[..., None], *arguments: Any) -> None:
    """Add a figure that `draw(axes, *arguments)` fills, with its levels in the user's unit."""

    def fill(axes: Axes) -> None:
        draw(axes, *arguments)
        plots.show_unit(axes, result.axis)

    page.figure(column_figure(fill), caption, draw.__name__)


def data_record(result: Fitted, summary: Summary) -> Iterator[tuple[str, str]]:
    """What the whole page rests on."""
    yield from _input_files(result)
    yield "Counts", f"SHA-256 {summary['data_sha256']}"
    for stage in summary["stages"]:
        yield "Trials", f"{stage['name']}: {stage['successes']:,} of {stage['trials']:,} succeeded"
    if result.fits:
        yield from _curve_record(result, summary)
    yield "Software", f"jamlab {__version__}"


def _input_files(result: Fitted) -> Iterator[tuple[str, str]]:
    for name, digest in result.records.files.items():
        yield "Input file", f"{Path(name).name}, SHA-256 {digest}"


def _add_verdict(page: Page, result: Fitted, summary: Summary, verdict: Verdict) -> None:
    page.note(verdict["text"], _TONES.get(verdict["status"], "warning"), f"Verdict: {title(verdict)}")
    page.add_table(Table(["Item", "Record"], list(_verdict_record(result, summary, verdict)), terms=True), "record")
    if 1 < len(verdict["levels"]) <= _MOST_SHEET_LEVELS:
        rows = [[row["sir"], row["successes"], row["trials"], f"{row['bound']:.1%}"] for row in verdict["levels"]]
        columns = [result.axis.label, "Successes", "Trials", "Highest rate if the requirement is missed"]
        page.add_table(Table(columns, rows, "The levels that the test used."), "tested-levels")
    page.signature(f"For the verdict and the record above, on the counts with SHA-256 {summary['data_sha256']}.")


def _verdict_record(result: Fitted, summary: Summary, verdict: Verdict) -> Iterator[tuple[str, str]]:
    reference = summary["stages"][-1]
    kind = ", in simulation" if reference["simulated"] else ""
    yield "Trials", f"{reference['name']}{kind}: {reference['successes']:,} of {reference['trials']:,} succeeded"
    if len(result.records.files) <= _MOST_NAMED:
        yield from _input_files(result)
    p_value = verdict["p_value_of_less" if verdict["status"] == NOT_MET else "p_value"]
    if p_value is not None:
        plan = result.settings.plan
        test = "The exact binomial test in stages" if plan and plan.stages else "The exact test of Morris (1988)"
        if verdict["days"]:
            test += ", with the allowance of Korn and Graubard (1998) for days"
        yield "Test", f"{test}: p = {p_value:.3g}, where it takes {1 - verdict['confidence']:.3g} or less."
    if len(verdict["levels"]) == 1 and verdict["levels"][0]["sir"] != verdict["sir"]:
        [row] = verdict["levels"]
        counts = f"{row['successes']:,} of {row['trials']:,} succeeded at {result.axis.text(row['sir'])}"
        yield "Level used", f"{counts}, where a miss allows a rate of {row['bound']:.1%} at most."
    if verdict["assumptions"]:
        yield "Assumed", " ".join(f"{clause[0].upper()}{clause[1:]}." for clause in verdict["assumptions"])
    if verdict["objection"]:
        yield "Against that", f"In the trials, {verdict['objection']}."
    if summary["left_out"]:
        yield "Columns left out", "; ".join(f"'{name}' ({why})" for name, why in summary["left_out"].items())
    kinds = list(dict.fromkeys(warning.partition(": ")[0] for warning in summary["warnings"]))
    yield "Warnings", f"{listed(kinds).capitalize()}: see below." if kinds else "None."


def _what_the_curve_rests_on(summary: Summary) -> str:
    *others, reference = summary["stages"]
    own = f"the {reference['trials']:,} trials of '{reference['name']}'"
    names = listed([f"'{stage['name']}'" for stage in others])
    if len(others) > _MOST_NAMED:
        names = f"the {len(others)} other stages"
    borrowed = summary["borrowed_trials"]
    if not others:
        return f"The curve rests on {own} and on an assumed shape."
    if borrowed is None:
        return f"The curve mixes {names} with {own}, to a degree that this method cannot state."
    share = borrowed / (borrowed + reference["trials"])
    return f"The curve rests on an assumed shape, and takes about {share:.0%} of its information from {names}."


def _curve_record(result: Fitted, summary: Summary) -> Iterator[tuple[str, str]]:
    settings = result.settings
    axis = ", on a log axis" if settings.log else ""
    if isinstance(result.curves, LevelRates):
        nearest = f"The steepest point and the steepness are those of the nearest {settings.link} curve{axis}."
        yield "Curve", f"The {settings.method} method: a rate at each level, joined by straight lines. {nearest}"
        yield "Sampling", f"Seed {settings.seed}; {summary['diagnostics']['draws']:,} independent draws."
    else:
        bounds = [f"{key} {'estimated' if key in summary['priors'] else 'fixed'}" for key in ("floor", "ceiling")]
        yield "Curve", f"The {settings.method} method: {settings.link} link, {', '.join(bounds)}{axis}."
        yield "Sampling", f"Seed {settings.seed}; diagnostics {curve_text.diagnostics_line(summary)}."
