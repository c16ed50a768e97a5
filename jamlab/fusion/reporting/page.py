"""A fusion as one self-contained HTML page."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jamlab import __version__
from jamlab.files import to_json
from jamlab.fusion.decision import verdict
from jamlab.fusion.reporting import plots, wording
from jamlab.fusion.reporting.result import FusionResult
from jamlab.fusion.reporting.tables import result_tables
from jamlab.pages import Page, new_figure
from jamlab.pages.page import Tone

_TONES: dict[str, Tone] = {verdict.DEMONSTRATED: "good", verdict.NOT_MET: "bad", verdict.WITHHELD: "bad"}


def report_page(result: FusionResult) -> Page:
    summary = result.to_dict()
    names = ", ".join(Path(name).name for name in result.files)
    page = Page(f"Fusion of {names}" if names else "Fusion", wording.headline(summary))
    if not result.trusted:
        page.note(wording.diagnostics_line(summary), "bad", "Diagnostics")
    if judged := summary["verdict"]:
        page.note(judged["text"], _TONES.get(judged["status"], "warning"), f"Verdict: {judged['status']}")
    page.table(["Question", "Answer"], wording.answer_lines(summary))
    for warning in summary["warnings"]:
        kind, _, message = warning.partition(": ")
        page.note(message, "warning", kind.capitalize())
    for add_section in (_curves, _uncertainty, _sampling, _provenance):
        add_section(page, result, summary)
    return page


def _curves(page: Page, result: FusionResult, summary: dict[str, Any]) -> None:
    page.heading("The curve and the stages")
    _plot(page, "The mean curve with its 90% band, beside the other methods.", plots.methods, result)
    _plot(
        page,
        "Each stage's data, and its own curve in the robust model.",
        plots.stages,
        result,
        result.fits["robust"].by_stage,
    )
    if result.settings.method == "paper":
        _plot(page, "The paper's method after each stage.", plots.stages, result, result.fit.by_stage)
    page.table(
        *wording.method_table(summary),
        f"The level needed is for {wording.requirement(summary)}. Trials borrowed are the further reference trials "
        "that would narrow the band as much; they measure narrowing, not accuracy.",
    )
    page.table(
        *wording.stage_table(summary),
        "Each stage's bias in the robust model. A negative shift puts its inflection at a lower level than the "
        "reference's; a ratio above 1 makes it steeper.",
    )


def _uncertainty(page: Page, result: FusionResult, summary: dict[str, Any]) -> None:
    page.heading("Uncertainty")
    by_stage = (
        result.fit.by_stage if result.reference.name in result.fit.by_stage else {result.reference.name: result.curves}
    )
    _plot(page, "Joint posterior: regions that hold 50% and 90%.", plots.joint_posterior, result, by_stage)
    _plot(
        page,
        "The success rate's density at each level; darker is more probable.",
        plots.rate_density,
        result.curves,
        result.levels,
    )
    level = summary["rates"][0]["sir"] if summary["rates"] else summary["inflection"]["median"]
    shown = {name: result.fits[name].curves for name in (result.settings.method, "reference-only")}
    _plot(page, "The success rate's distribution at one level.", plots.rate_histograms, shown, level)
    planned = summary["next_trials"]
    caption = (
        f"What {planned['trials']} more reference trials at a level would remove from the needed level's variance."
    )
    _plot(page, caption, plots.next_trials, result.levels, planned["by_level"])


def _sampling(page: Page, result: FusionResult, summary: dict[str, Any]) -> None:
    page.heading("Sampling and fit")
    page.paragraph(f"Diagnostics: {wording.diagnostics_line(summary)}.")
    draws = {"Inflection": result.curves.inflection, "Growth rate β": result.curves.beta}
    for name, chains in draws.items():
        _plot(page, f"{name}: the trace of each chain.", plots.trace, chains, name)
    _plot(page, "Autocorrelation, averaged over the chains.", plots.autocorrelation, draws)
    _plot(page, "ROC of the fused curve as a predictor of each stage's trials.", plots.roc, result)


def _provenance(page: Page, result: FusionResult, summary: dict[str, Any]) -> None:
    page.heading("Data and settings")
    for filename, (columns, rows) in result_tables(result).items():
        page.download(filename, columns, rows)
    page.table(
        ["Input", "SHA-256"],
        [
            *((Path(name).name, digest) for name, digest in result.files.items()),
            ("counts as fitted", summary["data_sha256"]),
        ],
    )
    changed = result.settings.model_dump(exclude_defaults=True) | {"seed": result.settings.seed}
    page.code(to_json({"jamlab": __version__, "settings": changed, "priors": summary["priors"]}, indent=2))


def _plot(page: Page, caption: str, draw: Callable[..., None], *arguments: Any) -> None:
    figure, (axes,) = new_figure(height=3.3, tight=False)
    draw(axes, *arguments)
    page.figure(figure, caption)
