"""A sweep's page: the finding first, then the tables and figures behind it."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jamlab.experiments.reporting import data_tables, plots
from jamlab.experiments.reporting.conclusion import Finding
from jamlab.experiments.reporting.sweeps import Environment, Setting, Sweeps, best_first
from jamlab.experiments.reporting.table import closing_table
from jamlab.experiments.spec.labels import SWEEP, told_apart
from jamlab.experiments.store.groups import Group
from jamlab.experiments.store.trial_folder import ENDED, FAILED, FINISHED
from jamlab.pages import COLOURS, Page, Table

LEAST_DRAWN = 6  # of each environment that is drawn at all
MOST_CASES = (60, 16)  # down and across a heat map


def opening(sweeps: Sweeps, finding: Finding) -> Page:
    """The finding and the closing table."""
    trials = [trial for _, trial, _ in sweeps.trials()]
    size = f"{len(sweeps.candidates or sweeps.settings):,} settings, {len(trials):,} trials"
    description = "" if sweeps.several else next(iter(sweeps.experiments.values())).description
    page = Page(" against ".join(sweeps.labels.value(SWEEP, name) for name in sweeps.experiments), description or size)
    page.note(finding.text, "good" if finding.clear else "info", finding.headline)
    if unfinished := sum(trial["status"] not in ENDED for trial in trials):
        page.note(f"{unfinished:,} trials have not ended. Run the sweep's command again to finish them.", "warning")
    if finding.table:
        page.add_table(finding.table, "finding")
    page.heading("Finalists, on fresh seeds" if sweeps.candidates and not sweeps.several else "Final scores")
    _add_scores(page, sweeps, [s for env in sweeps.environments for s in best_first(env.settings)], "scores")
    return page


def add_figures(page: Page, sweeps: Sweeps, top: int) -> Sequence[Environment]:
    """The final scores and the learning curves of the `top` settings, which it returns."""
    drawn = _drawn(sweeps.environments, top)
    if (count := sum(len(env.settings) for env in drawn)) < len(sweeps.settings):
        where = f", the best of each of the first {len(drawn):,} of {len(sweeps.environments):,} environments"
        which = (
            where if len(drawn) < len(sweeps.environments) else ", the best" + " of each environment" * (len(drawn) > 1)
        )
        page.note(
            f"The figures and the learned policies show {count:,} of {len(sweeps.settings):,} settings{which}. "
            f"The other tables and the CSV files have all, and 'jamlab report --top {len(sweeps.settings)}' draws them."
        )
    if scored := {env.title: env.ranking for env in drawn if env.ranking}:
        rows = {title: [(s.short, (s.summary, s.group.returns)) for s in each] for title, each in scored.items()}
        for figure in plots.final_scores(rows):
            page.figure(figure, "Interquartile mean, its 95% interval, and each seed.", "scores")
    _add_curves(page, drawn)
    return drawn


def add_details(page: Page, sweeps: Sweeps, drawn: Sequence[Environment], comparisons: Table) -> None:
    _add_worst_cases(page, drawn)
    if comparisons.rows:
        page.heading("Which setting beats which")
        page.add_table(comparisons, "comparisons")
    if not sweeps.several:
        _add_heat_map(page, sweeps)
    elif differences := sweeps.differences():
        page.heading("What differs between the sweeps")
        rows = [[key, *values] for key, values in differences.items()]
        page.add_table(Table(["key", *sweeps.experiments], rows, "Resolved values, defaults included."), "differences")
    _add_policies(page, sweeps, drawn)
    if sweeps.candidates:
        page.heading("Every setting tried")
        page.paragraph("These scores chose the finalists, so the best of them are flattered by luck.")
        _add_scores(page, sweeps, best_first(sweeps.candidates), "candidates")
    if failed := [
        [s.name, trial["seed"], trial["error"]] for s, trial, _ in sweeps.trials() if trial["status"] == FAILED
    ]:
        page.heading("Failed trials")
        page.add_table(Table(["setting", "seed", "error"], failed), "failed")


def _add_scores(page: Page, sweeps: Sweeps, settings: Sequence[Setting], name: str) -> None:
    headings, rows, notes = closing_table([setting.summary for setting in settings], sweeps.labels.given)
    filled = [any(row[index] != "-" for row in rows) for index in range(len(headings))]
    headings, *rows = (list(itertools.compress(row, filled)) for row in [headings, *rows])
    columns, numbers = data_tables.groups(settings)
    page.add_table(Table(headings, rows, " ".join(notes), (columns, list(numbers))), name)


def _drawn(environments: Sequence[Environment], top: int) -> Sequence[Environment]:
    if sum(len(env.settings) for env in environments) <= top:
        return environments
    share, drawn = max(min(LEAST_DRAWN, top), top // len(environments)), []
    for env in environments:
        best = set(best_first(env.settings)[:share])
        if (top := top - len(best)) < 0:
            break
        drawn.append(Environment(env.title, env.key, [setting for setting in env.settings if setting in best]))
    return drawn


def _add_curves(page: Page, drawn: Sequence[Environment]) -> None:
    """A setting keeps its style from one environment to the next, as long as there are colours enough."""
    names = list(dict.fromkeys(setting.short for env in drawn for setting in env.settings))
    if any(setting.band.seeds for env in drawn for setting in env.settings):
        page.heading("Learning curves")
    for env in drawn:
        settings = [setting for setting in env.settings if setting.band.seeds]
        parts = math.ceil(len(settings) / len(COLOURS))
        ordered = best_first(settings) if parts > 1 else settings
        for places in np.array_split(np.arange(len(settings)), parts) if parts else ():
            part = [ordered[place] for place in places]
            styles = [names.index(s.short) for s in part] if len(names) <= len(COLOURS) else range(len(part))
            bands = [(setting.short, setting.band, style) for setting, style in zip(part, styles, strict=True)]
            caption = "Interquartile mean over seeds, with its 95% band."
            caption += f" Ranks {places[0] + 1} to {places[-1] + 1} of {len(settings)} drawn." * (parts > 1)
            if short := sum(len(setting.group.trials) - setting.band.seeds for setting in part):
                caption += f" Trials left out because they did not get as far: {short:,}."
            figure = plots.learning_curves(env.title, bands, [s.group for s in part], [s.band for s in settings])
            page.figure(figure, caption, f"curves {env.key}" + f" from {places[0] + 1}" * (parts > 1))


def _add_worst_cases(page: Page, drawn: Sequence[Environment]) -> None:
    rows = {e.title: [(s.short, s.summary) for s in e.ranking if "worst_case_return" in s.summary] for e in drawn}
    if any(rows.values()):
        page.heading("Against the worst opponent")
        for figure in plots.worst_cases(rows):
            page.figure(figure, "The gap from the worst case to the game's value is exploitability.", "worst-cases")


def _add_heat_map(page: Page, sweeps: Sweeps) -> None:
    [experiment], labels = sweeps.experiments.values(), sweeps.labels
    axes = sorted((axis for axis in experiment.axes().items() if len(axis[1]) > 1), key=lambda axis: -len(axis[1]))[:2]
    scored = [setting for setting in sweeps.settings if setting.scored]
    if len(axes) < 2 or not scored:
        return
    cells = np.full([len(cases) for _, cases in axes], np.nan)
    for setting in scored:
        place = np.ix_(*(_cases_of(setting.group, cases) for _, cases in axes))
        cells[place] = np.fmax(cells[place], setting.summary["iqm"])
    down, across = (
        (
            labels.heading(name, dict(axes)),
            told_apart(
                [labels.value(name, c[name]) if name in c else labels.name(c) or "default" for c in cases], cases
            ),
        )
        for name, cases in axes
    )
    page.heading("Two keys at once")
    caption = "Interquartile means. Where other keys vary too, each cell shows their best setting."
    if np.less_equal(cells.shape, MOST_CASES).all():
        page.figure(plots.heat_map(cells, down, across), caption, "grid")
    else:
        page.paragraph(f"A grid of more than {MOST_CASES[0]} by {MOST_CASES[1]} cases is not drawn.")
    rows = [
        [name, *(None if math.isnan(c) else c for c in row)] for name, row in zip(down[1], cells.tolist(), strict=True)
    ]
    page.add_table(Table([f"{down[0]} by {across[0]}", *across[1]], rows, caption), "grid", fold="As a table")


def _cases_of(group: Group, cases: list[dict[str, Any]]) -> list[int]:
    """Its own case of an axis. A setting that the axis makes no difference to is in them all."""
    keys = {key for case in cases for key in case}
    own = {key: value for key, value in group.params.items() if key in keys}
    return [cases.index(own)] if own in cases else [i for i, case in enumerate(cases) if own.items() <= case.items()]


def _add_policies(page: Page, sweeps: Sweeps, drawn: Sequence[Environment]) -> None:
    """The policy of each setting's median seed."""
    described = {}
    for setting in (setting for setting in sweeps.settings if setting.scored):
        both = zip(setting.group.trials, setting.group.folders, strict=True)
        finished = sorted((pair for pair in both if pair[0]["status"] == FINISHED), key=lambda pair: pair[0]["return"])
        trial, folder = finished[len(finished) // 2]
        if rows := folder.record().get("behaviour"):
            described[setting] = setting, trial["seed"], rows
    if not described:
        return
    page.heading("Learned policies")
    page.paragraph("Each setting's median seed. tables/policies.csv has them all.")
    for setting, seed, rows in (described[s] for env in drawn for s in env.ranking if s in described):
        page.add_table(Table(list(rows[0]), [list(row.values()) for row in rows]), fold=f"{setting.name}: seed {seed}")
    columns, cells = data_tables.policies(list(described.values()))
    page.tables["policies"] = Table(columns, list(cells))
