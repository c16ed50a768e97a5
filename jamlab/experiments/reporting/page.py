"""A sweep's report: one self-contained HTML page, the tidy CSV behind it, and a search's winner."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jamlab.errors import InputError
from jamlab.experiments.reporting import plots
from jamlab.experiments.reporting.table import TOO_FEW_SEEDS, closing_table
from jamlab.experiments.spec.experiment import Experiment
from jamlab.experiments.spec.labels import label, value_text
from jamlab.experiments.statistics import ENOUGH_SEEDS, interval, probability_better
from jamlab.experiments.store.groups import Group, group_trials, ranked
from jamlab.experiments.store.sweep_folder import MANIFEST, SweepFolder
from jamlab.experiments.store.trial_folder import ENDED, FAILED, FINISHED, flat_scores
from jamlab.files import user_path, write_atomically
from jamlab.pages import COLOURS, Page, write_csv
from jamlab.yaml_input import dump_yaml

MOST_PANELS, MOST_RANKED, MOST_COMPARED, MOST_EMBEDDED_ROWS = 12, 30, 6, 100_000


def report(folder: Path | str) -> list[Path]:
    """Rebuild the report of a sweep's folder, or of every sweep in an output folder.

    Args:
        folder: A sweep's folder, or the output folder above it.

    Returns:
        The pages that were written.
    """
    folder = user_path(folder)
    # Subfolders first: a file of that name in the output folder is the user's, such as saved `--json` output.
    manifests = sorted(folder.glob(f"*/{MANIFEST}")) or list(folder.glob(MANIFEST))
    sweeps = [sweep for path in manifests if (sweep := SweepFolder.open(path.parent)).manifest["trials"]]
    if not sweeps:
        raise InputError(f"{folder}: holds no sweep; give a sweep's folder, or the output folder above it")
    return [write_report(sweep)[0] for sweep in sweeps]


def write_report(sweep: SweepFolder) -> list[Path]:
    """Returns the files written, the page first."""
    experiment = Experiment.parse(sweep.manifest["experiment"], str(sweep.path / MANIFEST))
    tried, finals = (group_trials(sweep.folders(stage)) for stage in ("trials", "finals"))
    groups = finals or tried
    best_first = [group for group in ranked(groups) if len(group.returns)]
    trials = [trial for group in tried + finals for trial in group.trials]

    page = Page(experiment.name, experiment.description or f"{len(tried)} settings, {len(trials)} trials")
    if unfinished := sum(trial["status"] not in ENDED for trial in trials):
        page.note(f"{unfinished} trials have not ended. Run the sweep's command again to finish them.", "warning")
    page.heading("Finalists, on fresh seeds" if finals else "Final scores")
    _add_table(page, groups)
    if best_first:
        page.figure(
            plots.final_scores(best_first[:MOST_RANKED]), "Interquartile mean, its 95% interval, and each seed."
        )
        _add_worst_cases(page, groups)
        _add_curves(page, groups)
        _add_comparisons(page, best_first)
    axes = sorted(
        ((name, cases) for name, cases in experiment.axes().items() if len(cases) > 1), key=lambda a: -len(a[1])
    )
    if len(axes) > 1 and best_first:
        page.heading("Two keys at once")
        page.figure(
            plots.heat_map(best_first, *axes[:2]), "Where other keys vary too, each cell shows their best setting."
        )
    _add_behaviour(page, best_first[:MOST_COMPARED])
    if finals:
        page.heading("Every setting tried")
        page.paragraph("These scores chose the finalists, so the best of them are flattered by luck.")
        _add_table(page, tried)
    if failed := [trial for trial in trials if trial["status"] == FAILED]:
        page.heading("Failed trials")
        page.table(["setting", "seed", "error"], [[label(t["params"]), t["seed"], t["error"]] for t in failed])

    page.heading("Data")
    files = [sweep.path / "report.html", *_add_data(page, sweep.path, tried + finals), sweep.path / "experiment.yaml"]
    page.code(text := dump_yaml(experiment.model_dump(exclude_defaults=True)))
    write_atomically(files[-1], text)
    if finals and best_first:
        files.append(_write_winner(sweep.path, experiment, best_first[0]))
    page.write(files[0])
    return files


def _add_table(page: Page, groups: Sequence[Group]) -> None:
    headings, rows, notes = closing_table([group.summary() for group in ranked(groups)])
    page.table(headings, rows, " ".join(note for note in notes if note != TOO_FEW_SEEDS))
    if TOO_FEW_SEEDS in notes:
        page.note(TOO_FEW_SEEDS, "warning")


def _add_worst_cases(page: Page, groups: Sequence[Group]) -> None:
    known = [group for group in groups if any("worst_case_return" in trial for trial in group.trials)]
    known = [group for group in known if "worst_case_return" in group.summary()]
    if known:
        page.heading("Against the worst opponent")
        panels = _by_environment(known[:MOST_RANKED])
        rows = {title: [(text, group.summary()) for text, group in members] for title, members in panels.items()}
        cut = f" The first {MOST_RANKED} of {len(known)} settings." * (len(known) > MOST_RANKED)
        page.figure(plots.worst_cases(rows), f"The gap from the worst case to the game's value is exploitability.{cut}")


def _by_environment(groups: Sequence[Group]) -> dict[str, list[tuple[str, Group]]]:
    """Settings that share an environment, each under the rest of its label. If none share one, all together."""
    panels: dict[str, list[tuple[str, Group]]] = {}
    for group in groups:
        env = {key: value for key, value in group.params.items() if key.startswith("env")}
        rest = {key: value for key, value in group.params.items() if key not in env}
        panels.setdefault(label(env), []).append((label(rest) or group.label, group))
    return panels if len(panels) < len(groups) else {"": [(group.label, group) for group in groups]}


def _add_curves(page: Page, groups: Sequence[Group]) -> None:
    page.heading("Learning curves")
    panels = _by_environment(groups)
    for title, members in list(panels.items())[:MOST_PANELS]:
        best = ranked([group for _, group in members])[: len(COLOURS)]
        shown = [(text, group) for text, group in members if any(group is other for other in best)]
        cut = f" The best {len(shown)} of {len(members)} settings." if len(shown) < len(members) else ""
        page.figure(plots.learning_curves(title, shown), f"Interquartile mean over seeds, with its 95% band.{cut}")
    if len(panels) > MOST_PANELS:
        page.paragraph(f"The first {MOST_PANELS} of {len(panels)} environments are drawn; the CSV has all.")


def _add_comparisons(page: Page, best_first: Sequence[Group]) -> None:
    rows = []
    for title, members in list(_by_environment(best_first).items())[:MOST_PANELS]:
        for index, (first_text, first) in enumerate(members[:MOST_COMPARED]):
            for second_text, second in members[index + 1 : MOST_COMPARED]:
                low, high = interval(probability_better, first.returns, second.returns)
                if min(len(first.returns), len(second.returns)) < ENOUGH_SEEDS:
                    verdict = "too few seeds to tell"
                else:
                    verdict = "first is better" if low > 0.5 else "second is better" if high < 0.5 else "cannot tell"
                chance = f"{probability_better(first.returns, second.returns):.2f}"
                span = None if math.isnan(low) else f"{low:.2f} to {high:.2f}"
                rows.append([f"{title} {first_text}".strip(), second_text, chance, span, verdict])
    if rows:
        page.heading("Which setting beats which")
        caption = "The chance that one run of the first beats one of the second. Not corrected for the number of pairs."
        page.table(["first", "second", "probability", "95% interval", "verdict"], rows, caption)


def _add_behaviour(page: Page, groups: Sequence[Group]) -> None:
    """The policy of each setting's median seed."""
    tables = []
    for group in groups:
        finished = [pair for pair in zip(group.trials, group.folders, strict=True) if pair[0]["status"] == FINISHED]
        trial, folder = sorted(finished, key=lambda pair: pair[0]["return"])[len(finished) // 2]
        if rows := folder.record().get("behaviour"):
            tables.append((f"{group.label}: seed {trial['seed']}, the median", rows))
    if tables:
        page.heading("Learned policies")
    for title, rows in tables:
        page.heading(title, 3)
        page.table(list(rows[0]), [list(row.values()) for row in rows])


def _add_data(page: Page, folder: Path, groups: Sequence[Group]) -> list[Path]:
    """One row per trial, and one per trial and scored step."""
    keys = list(dict.fromkeys(key for group in groups for key in group.params))
    trials = [(flat_scores(t), path) for group in groups for t, path in zip(group.trials, group.folders, strict=True)]
    scores = list(
        dict.fromkeys(
            key for trial, _ in trials for key in trial if key not in ("params", "checkpoint", "mlflow_run_id")
        )
    )
    sizes = 0
    measures: dict[str, None] = {}
    for _, path in trials:
        curve = path.record()["curve"]
        sizes += len(curve)
        measures |= dict.fromkeys(name for row in curve for name in row if name != "time")

    def setting(trial: dict[str, Any]) -> list[Any]:
        values = [trial["params"].get(key, "") for key in keys]
        return [value if isinstance(value, int | float) else value_text(value) for value in values]

    def trial_rows() -> Iterator[list[Any]]:
        return ([*setting(trial), *map(trial.get, scores)] for trial, _ in trials)

    def curve_rows() -> Iterator[list[Any]]:
        return (
            [*setting(t), t["seed"], *map(row.get, measures)] for t, path in trials for row in path.record()["curve"]
        )

    page.download("trials.csv", keys + scores, trial_rows())
    if sizes <= MOST_EMBEDDED_ROWS:
        page.download("curves.csv", [*keys, "seed", *measures], curve_rows())
    else:
        page.paragraph("The curves are too long to embed; they are in curves.csv beside this page.")
    return [
        write_csv(folder / "trials.csv", keys + scores, trial_rows()),
        write_csv(folder / "curves.csv", [*keys, "seed", *measures], curve_rows()),
    ]


def _write_winner(folder: Path, experiment: Experiment, winner: Group) -> Path:
    """Fully resolved, so that it runs from any folder."""
    spec = winner.folders[0].spec()
    content = {"name": f"{experiment.name[:190]}-winner", "steps": spec.steps, "seeds": experiment.seeds}
    content |= experiment.model_dump(
        include={"score_every", "evaluate_on", *experiment.run_options()}, exclude_defaults=True
    )
    write_atomically(folder / "winner.yaml", dump_yaml(content | {"algorithm": spec.algorithm, "env": spec.env}))
    return folder / "winner.yaml"
