"""A sweep's page: the finding first, then the tables and figures behind it.

It is built in three steps: `opening`, `add_figures` and `add_details`. A notebook shows the first two. A large sweep
has figures only of its best settings, while the tables and the CSV files have all.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jamlab.experiments.reporting import data_tables, plots
from jamlab.experiments.reporting.conclusion import Finding
from jamlab.experiments.reporting.data_tables import DescribedPolicy
from jamlab.experiments.reporting.sweeps import Environment, Setting, Sweeps, best_first
from jamlab.experiments.reporting.table import closing_table
from jamlab.experiments.spec.labels import SWEEP, Labels, told_apart
from jamlab.experiments.store.trial_folder import ENDED, FAILED, FINISHED
from jamlab.pages import COLOURS, Page, Table
from jamlab.pages.figures import parts_by_colour

LEAST_DRAWN = 6  # settings of each environment that is drawn at all
MOST_GRID_ROWS = 60
MOST_GRID_COLUMNS = 16

Cases = list[dict[str, Any]]  # of one axis of a sweep; each sets one or more keys


def opening(sweeps: Sweeps, finding: Finding) -> Page:
    """A page with the finding and the closing table."""
    trials = [trial for _, trial, _ in sweeps.trials()]
    title = " against ".join(sweeps.labels.value(SWEEP, name) for name in sweeps.experiments)
    subtitle = f"{len(sweeps.candidates or sweeps.settings):,} settings, {len(trials):,} trials"
    if not sweeps.several:
        [experiment] = sweeps.experiments.values()
        subtitle = experiment.description or subtitle
    page = Page(title, subtitle)

    page.note(finding.text, "good" if finding.clear else "info", finding.headline)
    unfinished = sum(trial["status"] not in ENDED for trial in trials)
    if unfinished:
        page.note(f"{unfinished:,} trials have not ended. Run the sweep's command again to finish them.", "warning")
    if finding.table:
        page.add_table(finding.table, "finding")

    page.heading("Finalists, on fresh seeds" if sweeps.candidates and not sweeps.several else "Final scores")
    settings = []
    for env in sweeps.environments:
        settings += best_first(env.settings)
    _add_scores(page, sweeps, settings, "scores")
    return page


def add_figures(page: Page, sweeps: Sweeps, top: int) -> Sequence[Environment]:
    """Draw the final scores and the learning curves of the `top` settings. Returns those, by environment."""
    drawn = _best_settings(sweeps.environments, top)
    _note_what_is_left_out(page, sweeps, drawn)
    panels = {}
    for env in drawn:
        if env.ranking:
            panels[env.title] = [(setting.short, setting) for setting in env.ranking]
    if panels:
        for figure in plots.final_scores(panels):
            page.figure(figure, "Interquartile mean, its 95% interval, and each seed.", "scores")
    _add_curves(page, drawn)
    return drawn


def add_details(page: Page, sweeps: Sweeps, drawn: Sequence[Environment], comparisons: Table) -> None:
    """Add each further section that these sweeps have something for."""
    _add_worst_cases(page, drawn)
    if comparisons.rows:
        page.heading("Which setting beats which")
        page.add_table(comparisons, "comparisons")
    if sweeps.several:
        _add_differences(page, sweeps)
    else:
        _add_heat_map(page, sweeps)
    _add_policies(page, sweeps, drawn)
    if sweeps.candidates:
        page.heading("Every setting tried")
        page.paragraph("These scores chose the finalists, so the best of them are flattered by luck.")
        _add_scores(page, sweeps, best_first(sweeps.candidates), "candidates")
    _add_failures(page, sweeps)


def _add_scores(page: Page, sweeps: Sweeps, settings: Sequence[Setting], name: str) -> None:
    """The closing table, without the columns that are empty."""
    headings, rows, notes = closing_table([setting.summary for setting in settings], sweeps.labels.given)
    is_filled = [any(row[column] != "-" for row in rows) for column in range(len(headings))]
    headings = list(itertools.compress(headings, is_filled))
    rows = [list(itertools.compress(row, is_filled)) for row in rows]
    page.add_table(Table(headings, rows, " ".join(notes), data_tables.groups(settings)), name)


def _best_settings(environments: Sequence[Environment], top: int) -> Sequence[Environment]:
    """At most `top` settings, shared equally. Where that would leave each too few, the last environments get none."""
    if sum(len(env.settings) for env in environments) <= top:
        return environments
    share = max(min(LEAST_DRAWN, top), top // len(environments))
    room = top
    drawn = []
    for env in environments:
        best = set(best_first(env.settings)[:share])
        if len(best) > room:
            break
        room -= len(best)
        in_file_order = [setting for setting in env.settings if setting in best]
        drawn.append(Environment(env.title, env.key, in_file_order))
    return drawn


def _note_what_is_left_out(page: Page, sweeps: Sweeps, drawn: Sequence[Environment]) -> None:
    count = sum(len(env.settings) for env in drawn)
    total = len(sweeps.settings)
    if count == total:
        return
    if len(drawn) < len(sweeps.environments):
        which = f"the best of each of the first {len(drawn):,} of {len(sweeps.environments):,} environments"
    elif len(drawn) > 1:
        which = "the best of each environment"
    else:
        which = "the best"
    page.note(
        f"The figures and the learned policies show {count:,} of {total:,} settings, {which}. "
        f"The other tables and the CSV files have all, and 'jamlab report --top {total}' draws them."
    )


def _add_curves(page: Page, drawn: Sequence[Environment]) -> None:
    settings = [setting for env in drawn for setting in env.settings]
    if not any(setting.band.seeds for setting in settings):
        return
    page.heading("Learning curves")
    # A setting keeps its style from one environment to the next, as long as there are colours enough.
    names = list(dict.fromkeys(setting.short for setting in settings))
    fixed_styles = {}
    if len(names) <= len(COLOURS):
        fixed_styles = {name: style for style, name in enumerate(names)}
    for env in drawn:
        _add_curves_of(page, env, fixed_styles)


def _add_curves_of(page: Page, env: Environment, fixed_styles: Mapping[str, int]) -> None:
    """One figure or, with more settings than colours, several, best first and on the same scale."""
    settings = [setting for setting in env.settings if setting.band.seeds]
    all_bands = [setting.band for setting in settings]
    is_split = len(settings) > len(COLOURS)
    if is_split:
        settings = best_first(settings)

    first_rank = 1
    for part in parts_by_colour(settings):
        curves = [
            plots.Curve(setting.short, setting.band, fixed_styles.get(setting.short, place))
            for place, setting in enumerate(part)
        ]
        figure = plots.learning_curves(env.title, curves, [setting.group for setting in part], all_bands)
        name = f"curves {env.key}"
        caption = "Interquartile mean over seeds, with its 95% band."
        if is_split:
            name += f" from {first_rank}"
            caption += f" Ranks {first_rank} to {first_rank + len(part) - 1} of {len(settings)} drawn."
        left_out = sum(len(setting.group.trials) - setting.band.seeds for setting in part)
        if left_out:
            caption += f" Trials left out because they did not get as far: {left_out:,}."
        page.figure(figure, caption, name)
        first_rank += len(part)


def _add_worst_cases(page: Page, drawn: Sequence[Environment]) -> None:
    panels = {}
    for env in drawn:
        settings = [setting for setting in env.ranking if "worst_case_return" in setting.summary]
        panels[env.title] = [(setting.short, setting.summary) for setting in settings]
    if any(panels.values()):
        page.heading("Against the worst opponent")
        for figure in plots.worst_cases(panels):
            page.figure(figure, "The gap from the worst case to the game's value is exploitability.", "worst-cases")


def _add_differences(page: Page, sweeps: Sweeps) -> None:
    rows = [[key, *values] for key, values in sweeps.differences().items()]
    if rows:
        page.heading("What differs between the sweeps")
        page.add_table(Table(["key", *sweeps.experiments], rows, "Resolved values, defaults included."), "differences")


def _add_heat_map(page: Page, sweeps: Sweeps) -> None:
    """The scores over the sweep's two longest axes."""
    [experiment] = sweeps.experiments.values()
    varied = {name: cases for name, cases in experiment.axes().items() if len(cases) > 1}
    scored = [setting for setting in sweeps.settings if setting.scored]
    if len(varied) < 2 or not scored:
        return
    row_axis, column_axis = sorted(varied, key=lambda name: -len(varied[name]))[:2]
    row_cases = varied[row_axis]
    column_cases = varied[column_axis]

    cells = np.full((len(row_cases), len(column_cases)), np.nan)
    for setting in scored:
        block = np.ix_(_places_of(setting, row_cases), _places_of(setting, column_cases))
        cells[block] = np.fmax(cells[block], setting.summary["iqm"])

    labels = sweeps.labels
    both = [row_axis, column_axis]
    rows = plots.GridAxis(labels.heading(row_axis, both), _case_names(labels, row_axis, row_cases))
    columns = plots.GridAxis(labels.heading(column_axis, both), _case_names(labels, column_axis, column_cases))
    page.heading("Two keys at once")
    caption = "Interquartile means. Where other keys vary too, each cell shows their best setting."
    if len(row_cases) <= MOST_GRID_ROWS and len(column_cases) <= MOST_GRID_COLUMNS:
        page.figure(plots.heat_map(cells, rows, columns), caption, "grid")
    else:
        page.paragraph(f"A grid of more than {MOST_GRID_ROWS} by {MOST_GRID_COLUMNS} cases is not drawn.")

    table_rows = []
    for name, scores in zip(rows.cases, cells.tolist(), strict=True):
        table_rows.append([name, *(None if math.isnan(score) else score for score in scores)])
    table = Table([f"{rows.title} by {columns.title}", *columns.cases], table_rows, caption)
    page.add_table(table, "grid", fold="As a table")


def _places_of(setting: Setting, cases: Cases) -> list[int]:
    """Its place among the cases of an axis. A setting that the axis makes no difference to is in them all."""
    keys = {key for case in cases for key in case}
    values = {key: value for key, value in setting.group.params.items() if key in keys}
    if values in cases:
        return [cases.index(values)]
    return [place for place, case in enumerate(cases) if values.items() <= case.items()]


def _case_names(labels: Labels, axis: str, cases: Cases) -> list[str]:
    names = []
    for case in cases:
        if axis in case:  # the axis is one key
            names.append(labels.value(axis, case[axis]))
        else:
            names.append(labels.name(case) or "default")
    return told_apart(names, cases)


def _add_policies(page: Page, sweeps: Sweeps, drawn: Sequence[Environment]) -> None:
    policies = [_median_policy(setting) for setting in sweeps.settings if setting.scored]
    described = {policy.setting: policy for policy in policies if policy.rows}
    if not described:
        return
    page.heading("Learned policies")
    page.paragraph("Each setting's median seed. tables/policies.csv has them all.")
    for env in drawn:
        for setting in env.ranking:
            if setting in described:
                policy = described[setting]
                table = Table(list(policy.rows[0]), [list(row.values()) for row in policy.rows])
                page.add_table(table, fold=f"{setting.name}: seed {policy.seed}")
    page.tables["policies"] = Table(*data_tables.policies(list(described.values())))  # saved, but not shown


def _median_policy(setting: Setting) -> DescribedPolicy:
    """That of the finished trial with the median return."""
    trials = setting.group.trials
    finished = [index for index, trial in enumerate(trials) if trial["status"] == FINISHED]
    finished.sort(key=lambda index: trials[index]["return"])
    median = finished[len(finished) // 2]
    rows = setting.group.folders[median].record().get("behaviour") or []
    return DescribedPolicy(setting, trials[median]["seed"], rows)


def _add_failures(page: Page, sweeps: Sweeps) -> None:
    rows = []
    for setting, trial, _ in sweeps.trials():
        if trial["status"] == FAILED:
            rows.append([setting.name, trial["seed"], trial["error"]])
    if rows:
        page.heading("Failed trials")
        page.add_table(Table(["setting", "seed", "error"], rows), "failed")
