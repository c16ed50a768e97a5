"""The reports of `evaluate` and `compare`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jamlab.experiments.evaluation import plots, sentences
from jamlab.experiments.reporting.table import TOO_FEW_SEEDS, condition_cell
from jamlab.experiments.statistics import ENOUGH_SEEDS
from jamlab.files import write_atomically
from jamlab.pages import FORMATS, Page, Table
from jamlab.pages.column_figures import contact_sheet
from jamlab.settings import value_text

MOST_MISSION_FIGURES, MOST_ROWS = 24, 400
Result = Mapping[str, Any]
Flown = Mapping[str, Mapping[str, Result]]  # by condition and policy

_MISSION_CAPTIONS = {
    "return": "The mean return of each mission, with its 95% band. A grey line marks a change.",
    "regret": "The summed shortfall from the yardstick. A dot marks recovery.",
}


def write_evaluation(result: Result, flown: Flown, changes: Result, folder: Path) -> dict[str, str]:
    """Of one policy. Returns where the `report` is, and a `plot` of its figures."""
    page, conditions = Page(f"Evaluation of {result['policy']}", _changed(changes)), result["conditions"]
    optimum = "" if result["optimal_return"] is None else f", where the optimum is {result['optimal_return']:.4g}"
    optimum += " (an upper bound)" * result["optimum_is_upper_bound"]
    text = f"It returns {result['return']:.4g}{optimum}."
    for key, value in result.items():
        if key.startswith("return_from_mission_"):
            text += (
                f" From mission {key.rpartition('_')[2]} on, the environment has changed, and it returns {value:.4g}."
            )
    if conditions:
        worst = min(conditions, key=lambda each: each["return"])
        name, least = sentences.condition_name(worst), worst["return"]
        text += f" Of {len(conditions):,} other conditions, {name} gives the least: {least:.4g}."
    page.note(text)
    if conditions:
        page.heading("Other conditions")
        for key in dict.fromkeys(each["key"] for each in conditions):
            figure = plots.conditions_figure(result["policy"], [each for each in conditions if each["key"] == key])
            page.figure(
                figure, "Only this key is varied. Bars are 95% intervals of a simulated score.", f"conditions {key}"
            )
        page.add_table(_table(sentences.condition_rows(result)), "conditions")
    _add_missions(page, flown, [sentences.mission_row(t, name, each) for t in flown for name, each in flown[t].items()])
    page.heading("Scores")
    page.add_table(_table(sentences.score_rows(result)), "scores")
    if result["behaviour"]:
        page.heading("The policy")
        page.add_table(_table(result["behaviour"]), "policy")
    return _save(page, folder)


def write_sweep_evaluation(result: Result, changes: Result, folder: Path) -> dict[str, str]:
    """Of a whole sweep. Returns where the `report` is, and a `plot` of its figures."""
    page, cells = Page(f"Evaluation of {result['sweep']}", _changed(changes)), sentences.by_condition(result)
    page.paragraph("Each setting's interquartile mean over seeds, under each condition.")
    if any(group["seeds"] < ENOUGH_SEEDS for group in result["groups"]):
        page.note(TOO_FEW_SEEDS, "warning")
    best = [(title, *max(scores.items(), key=lambda item: item[1]["iqm"])) for title, scores in cells.items()]
    rows = [[title, name, condition_cell(scores)] for title, name, scores in best]
    caption = "The highest score, which need not be clearly ahead: compare the intervals below."
    page.add_table(Table(["condition", "highest", "IQM (95% interval)"], rows, caption), "highest")
    if "missions" in best[0][2]:
        _add_missions(page, cells, sentences.sweep_rows(result))
        return _save(page, folder)
    page.heading("Every setting")
    shown = list(cells.items())[: max(1, MOST_ROWS // len(result["groups"]))]
    for figure in plots.settings_figures(dict(shown)):
        page.figure(figure, "Interquartile mean over seeds, with its 95% interval.", "conditions")
    if len(shown) < len(cells):
        page.note(f"The first {len(shown):,} of {len(cells):,} conditions are drawn. The table has all.")
    page.add_table(_table(sentences.sweep_rows(result)), "conditions")
    return _save(page, folder)


def write_comparison(result: Result, changes: Result, folder: Path) -> Path:
    candidate, reference = result["candidate"], result["reference"]
    page = Page(f"{candidate['policy']} against {reference['policy']}", _changed(changes))
    first, second, gain, *advice = sentences.comparison_lines(result)
    page.note(" ".join([f"{first}. {second}.", *advice]), title=gain)
    caption = "Simulated success by level. Shaded: the 90% interval of the level at which each reaches the rate."
    page.figure(plots.success_figure(result), caption, "success")
    rows = list(zip(result["levels"], candidate["successes"], reference["successes"], strict=True))
    caption = f"Successes in {result['count']:,} trials a level, with seed {result['seed']}."
    caption += "" if result["threshold"] is None else f" The threshold is {value_text(result['threshold'])}."
    page.add_table(Table(["level (dB)", "candidate", "reference"], rows, caption), "success")
    return page.save(folder, FORMATS)


def _changed(changes: Result) -> str:
    return "With " + ", ".join(f"{key}={value_text(value)}" for key, value in changes.items()) if changes else ""


def _add_missions(page: Page, flown: Flown, rows: list[dict[str, Any]]) -> None:
    if not flown:
        return
    page.heading("Missions in a row")
    before = len(page.figures)
    for done, (title, curves) in enumerate(flown.items()):
        if len(page.figures) - before >= MOST_MISSION_FIGURES:
            page.note(
                f"The first {done:,} of {len(flown):,} conditions are drawn. The table and missions.csv have all."
            )
            break
        for kind, figure in plots.mission_figures(title, curves):
            page.figure(figure, _MISSION_CAPTIONS[kind], f"missions {kind} {title}")
    page.add_table(_table(rows), "missions")


def _table(rows: list[dict[str, Any]]) -> Table:
    return Table(list(rows[0]), [list(row.values()) for row in rows])


def _save(page: Page, folder: Path) -> dict[str, str]:
    """The figures of each kind also come together in one PNG."""
    for kind in dict.fromkeys(name.partition("-")[0] for name in page.figures):
        figures = [figure for name, figure in page.figures.items() if name.startswith(kind)]
        write_atomically(plot := folder / f"{kind}.png", contact_sheet(figures))
    return {"plot": str(plot), "report": str(page.save(folder, ["pdf"]))}
