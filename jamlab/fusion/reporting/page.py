"""A fusion as one self-contained HTML page."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jamlab import __version__
from jamlab.files import to_json
from jamlab.fusion.decision import verdict
from jamlab.fusion.decision.answers import PLANNED_TRIALS
from jamlab.fusion.reporting import plots, record, wording
from jamlab.fusion.reporting.result import FusionResult
from jamlab.fusion.reporting.summary import Summary
from jamlab.fusion.reporting.tables import result_tables
from jamlab.pages import Page, new_figure
from jamlab.pages.page import Tone

_TONES: dict[str, Tone] = {verdict.DEMONSTRATED: "good", verdict.NOT_MET: "bad", verdict.WITHHELD: "bad"}


def report_page(result: FusionResult) -> Page:
    summary = result.to_dict()
    names = ", ".join(Path(name).name for name in result.files)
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
    for add_section in (_record, _curves, _uncertainty, _sampling, _provenance):
        add_section(page, result, summary)
    return page


def _record(page: Page, result: FusionResult, summary: Summary) -> None:
    """All that a signature vouches for, ahead of the figures."""
    page.heading("Data, method and assumptions")
    page.table(["Item", "Record"], record.record_lines(summary, result.files))
    if summary["verdicts"]:
        page.signature()


def _curves(page: Page, result: FusionResult, summary: Summary) -> None:
    page.heading("The curve and the stages")
    _plot(page, result, "The mean curve with its 90% band, beside the other methods.", plots.methods, result)
    if len(result.stages) == 1 and result.fit is result.fits["robust"]:
        return  # the rest would only repeat it
    _plot(
        page,
        result,
        "Each stage's data, and its own curve in the robust model.",
        plots.stages,
        result,
        result.fits["robust"].by_stage,
    )
    if result.settings.method == "paper":
        _plot(page, result, "The paper's method after each stage.", plots.stages, result, result.fit.by_stage)
    page.table(
        *wording.method_table(summary),
        f"The level needed is for {wording.requirement(summary)}. Trials borrowed are the further reference trials "
        "that would carry as much information as the method takes from the other stages.",
    )
    page.table(
        *wording.stage_table(summary),
        "Each stage's bias in the robust model. A negative shift, or a ratio of levels below 1, puts its inflection "
        "at a lower level than the reference's; a steepness ratio above 1 makes it steeper.",
    )


def _uncertainty(page: Page, result: FusionResult, summary: Summary) -> None:
    page.heading("Uncertainty")
    by_stage = (
        result.fit.by_stage if result.reference.name in result.fit.by_stage else {result.reference.name: result.curves}
    )
    _plot(page, result, "Joint posterior: regions that hold 50% and 90%.", plots.joint_posterior, result, by_stage)
    _plot(
        page,
        result,
        "The success rate's density at each level; darker is more probable.",
        plots.rate_density,
        result.curves,
        result.positions,
    )
    level = summary["rates"][0]["sir"] if summary["rates"] else summary["inflection"]["median"]
    shown = {name: result.fits[name].curves for name in (result.settings.method, "reference-only")}
    _plot(
        page, result, "The success rate's distribution at one level.", plots.rate_histograms, shown, level, result.axis
    )
    if shares := summary["next_trials"].get("by_level"):
        caption = (
            f"What {PLANNED_TRIALS} more reference trials at a level would remove from the needed level's variance."
        )
        _plot(page, result, caption, plots.next_trials, result.positions, shares)


def _sampling(page: Page, result: FusionResult, summary: Summary) -> None:
    page.heading("Sampling and fit")
    draws = {"Inflection": result.axis.level(result.curves.inflection), "Growth rate β": result.curves.beta}
    if result.diagnostics.workers:  # the level-by-level methods run no chains
        for name, chains in draws.items():
            _plot(page, result, f"{name}: the trace of each chain.", plots.trace, chains, name)
        _plot(page, result, "Autocorrelation, averaged over the chains.", plots.autocorrelation, draws)
    _plot(page, result, "ROC of the fused curve as a predictor of each stage's trials.", plots.roc, result)


def _provenance(page: Page, result: FusionResult, summary: Summary) -> None:
    page.heading("Tables and settings")
    for filename, (columns, rows) in result_tables(result).items():
        page.download(filename, columns, rows)
    changed = result.settings.model_dump(exclude_defaults=True) | {"seed": result.settings.seed}
    page.code(to_json({"jamlab": __version__, "settings": changed, "priors": summary["priors"]}, indent=2))


def _plot(page: Page, result: FusionResult, caption: str, draw: Callable[..., None], *arguments: Any) -> None:
    figure, (axes,) = new_figure(height=3.3, tight=False)
    draw(axes, *arguments)
    plots.show_unit(axes, result.axis)
    page.figure(figure, caption)
