"""A fusion as one self-contained HTML page.

It begins with the verdicts and the estimates, which `opening` makes. The sections here are for whoever checks those:
the stages and methods side by side, the uncertainty, the sampling, and the data and settings.
"""

from jamlab import __version__
from jamlab.files import to_json
from jamlab.fusion.decision.curve_answers import PLANNED_TRIALS
from jamlab.fusion.reporting import curve_text, plots
from jamlab.fusion.reporting.opening import add_plot, data_record, opening
from jamlab.fusion.reporting.result import FusionResult
from jamlab.fusion.reporting.summary import Summary
from jamlab.fusion.reporting.tables import result_tables
from jamlab.pages import Page, Table, csv_text


def report_page(result: FusionResult) -> Page:
    """The whole report."""
    summary = result.to_dict()
    page = opening(result, summary)
    if result.fits:
        _curves(page, result, summary)
        _uncertainty(page, result, summary)
        _sampling(page, result, summary)
    _provenance(page, result, summary)
    return page


def _curves(page: Page, result: FusionResult, summary: Summary) -> None:
    if len(result.stages) == 1 and result.fit is result.fits["robust"]:
        return  # it would only repeat the curve
    page.heading("The stages and the methods")
    caption = "Each stage's data, and its own curve in the robust model."
    add_plot(page, result, caption, plots.stages, result, result.fits["robust"].by_stage)
    if result.settings.method == "paper":
        add_plot(page, result, "The paper's method after each stage.", plots.stages, result, result.fit.by_stage)
    caption = (
        f"The level needed is for {curve_text.aim(summary['required_level'])}, and is a dash where the method can name "
        "none. Trials borrowed are the further reference trials that would carry as much information as the method "
        "takes from the other stages."
    )
    page.add_table(Table(*curve_text.method_table(summary), caption), "methods")
    caption = (
        "Each stage's bias in the robust model. A negative shift, or a ratio of levels below 1, puts its steepest "
        "point at a lower level than the reference's; a steepness ratio above 1 makes it steeper."
    )
    page.add_table(Table(*curve_text.stage_table(summary), caption), "stages")


def _uncertainty(page: Page, result: FusionResult, summary: Summary) -> None:
    page.heading("Uncertainty")
    by_stage = result.fit.by_stage
    if result.reference.name not in by_stage:  # the method gives the stages no curves of their own
        by_stage = {result.reference.name: result.curves}
    add_plot(page, result, "Joint posterior: regions that hold 50% and 90%.", plots.joint_posterior, result, by_stage)

    caption = "The success rate's density at each level; darker is more probable."
    add_plot(page, result, caption, plots.rate_density, result.curves, result.positions)

    level = summary["rates"][0]["sir"] if summary["rates"] else summary["inflection"]["median"]
    shown = {name: result.fits[name].curves for name in (result.settings.method, "reference-only")}
    caption = "The success rate's distribution at one level."
    add_plot(page, result, caption, plots.rate_histograms, shown, level, result.axis)

    shares = summary["next_trials"].get("by_level")
    if shares:
        trials = f"{PLANNED_TRIALS} more reference trials"
        caption = f"What {trials} at a level would remove from the needed level's variance."
        add_plot(page, result, caption, plots.next_trials, result.positions, shares)


def _sampling(page: Page, result: FusionResult, summary: Summary) -> None:
    page.heading("Sampling and fit")
    draws = {
        plots.STEEPEST_POINT: result.axis.level(result.curves.inflection),
        plots.STEEPNESS: -result.direction * result.curves.beta,
    }
    if result.diagnostics.workers:  # the level-by-level methods run no chains
        for name, chains in draws.items():
            add_plot(page, result, f"{name}: the trace of each chain.", plots.trace, chains, name)
        add_plot(page, result, "Autocorrelation, averaged over the chains.", plots.autocorrelation, draws)
    add_plot(page, result, "ROC of the fused curve as a predictor of each stage's trials.", plots.roc, result)


def _provenance(page: Page, result: FusionResult, summary: Summary) -> None:
    page.heading("Data, tables and settings")
    page.add_table(Table(["Item", "Record"], list(data_record(result, summary)), terms=True), "data")
    for filename, (columns, rows) in result_tables(result).items():
        page.download(filename, csv_text(columns, rows))
    changed = result.settings.model_dump(exclude_defaults=True) | {"seed": result.settings.seed}
    page.code(to_json({"jamlab": __version__, "settings": changed, "priors": summary["priors"]}, indent=2))
