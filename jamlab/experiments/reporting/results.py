"""`load_results` and `report`: what sweeps found, for Python and as files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from jamlab.errors import InputError
from jamlab.experiments.reporting import data_tables
from jamlab.experiments.reporting.comparisons import Comparisons
from jamlab.experiments.reporting.conclusion import find
from jamlab.experiments.reporting.sweeps import Sweeps, best_first
from jamlab.experiments.store.sweep_folder import SweepFolder, sweeps_in
from jamlab.files import content_hash, slug, user_path, write_atomically
from jamlab.pages import FORMATS, Page, Table, checked_formats, csv_text
from jamlab.tracking.connection import make_output_folder
from jamlab.yaml_input import dump_yaml

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

TOP = 60
MOST_EMBEDDED_LETTERS = 3_000_000
Folder = Path | str


class Results:
    """What `load_results` returns. It prints as its finding, and a notebook shows its table and curves too.

    In each DataFrame the varied keys are columns, such as `env.noise`, and `setting` is the name that figures show.
    """

    def __init__(self, sweeps: Sweeps, top: int = TOP) -> None:
        if top < 1:
            raise InputError(f"top: should be 1 or more, not {top}")
        self._sweeps, self._top = sweeps, top
        self._comparisons = Comparisons(sweeps.environments)
        self._finding = find(sweeps, self._comparisons)

    @property
    def finding(self) -> str:
        """Who is best, by how much and how surely."""
        return str(self._finding)

    @cached_property
    def trials(self) -> DataFrame:
        """A row for each trial: its seed, status, scores and `checkpoint`."""
        return _frame(data_tables.trials(self._sweeps))

    @cached_property
    def curves(self) -> DataFrame:
        """A row for each trial and scored `step`, and a column for each curve."""
        return _frame(data_tables.curves(self._sweeps))

    @cached_property
    def groups(self) -> DataFrame:
        """A row for each setting, best first, with `iqm`, `low` and `high`. Of a search, the finalists."""
        return _frame(data_tables.groups(best_first(self._sweeps.settings)))

    @cached_property
    def bands(self) -> DataFrame:
        """A row for each setting and `step`: the learning curves as they are drawn."""
        return _frame(data_tables.bands(self._sweeps.settings))

    @cached_property
    def comparisons(self) -> DataFrame:
        """A row for each pair of settings in an environment, with its corrected interval and p-value."""
        return _frame(self._comparisons.table().data or ([], []))

    @property
    def figures(self) -> dict[str, Figure]:
        """The report's Matplotlib figures, by file name. `save` writes them as you leave them."""
        return self._page.figures

    @property
    def tables(self) -> dict[str, Table]:
        """The report's tables, by file name. Each has `csv()`, `latex()` and `markdown()`."""
        return self._page.tables

    def save(self, folder: Folder, formats: Iterable[str] = FORMATS, overwrite: bool = False) -> Path:
        """Write the page, the CSV files, `tables/` and `figures/`.

        Args:
            folder: Where to. An earlier report there is replaced.
            formats: Of the figures: `svg`, which is always written, `pdf` and `png`.
            overwrite: Also replace files of the same names that no report wrote.

        Returns:
            The page.
        """
        formats = checked_formats(formats)
        return self._page.save(make_output_folder(folder), formats, self._data, overwrite)

    def __repr__(self) -> str:
        return self.finding

    def _repr_html_(self) -> str:
        from jamlab.experiments.reporting.page import add_figures, opening

        add_figures(page := opening(self._sweeps, self._finding), self._sweeps, self._top)
        return page._repr_html_()

    @cached_property
    def _data(self) -> dict[str, str]:
        """Without what changes when a folder is moved or logged again."""
        return {
            "trials.csv": csv_text(*data_tables.trials(self._sweeps, without=("checkpoint", "mlflow_run_id"))),
            "curves.csv": csv_text(*data_tables.curves(self._sweeps)),
            "bands.csv": csv_text(*data_tables.bands(self._sweeps.settings)),
        }

    @cached_property
    def _page(self) -> Page:
        from jamlab.experiments.reporting.page import add_details, add_figures, opening

        page = opening(self._sweeps, self._finding)
        add_details(page, self._sweeps, add_figures(page, self._sweeps, self._top), self._comparisons.table())
        page.heading("Data")
        page.paragraph(
            "Beside this page, tables/ has each table as CSV, LaTeX and Markdown, and figures/ has each figure as SVG. "
            "'jamlab report' adds PDF and PNG."
        )
        for name, text in self._data.items():
            if len(text) <= MOST_EMBEDDED_LETTERS:
                page.download(name, text)
            else:
                page.paragraph(f"{name} is too long to hold in this page, and lies beside it.")
        for experiment in self._sweeps.experiments.values():
            page.code(dump_yaml(experiment.model_dump(exclude_defaults=True)))
        return page


def load_results(folder: Folder, *others: Folder, labels: Mapping[str, str] | None = None, top: int = TOP) -> Results:
    """Read what a sweep has found so far. Nothing is written, and Ray is not started.

    Args:
        folder: A sweep's folder, or an output folder that holds one sweep.
        others: Further sweeps to compare it with. The column `sweep` tells them apart.
        labels: Names for keys and values, over those of the experiment file.
        top: The most settings that the figures show.

    Returns:
        The trials, curves and groups as DataFrames, and the report's finding, figures and tables.
    """
    return Results(Sweeps([_one_sweep(each) for each in (folder, *others)], labels), top)


def report(
    folder: Folder,
    *others: Folder,
    labels: Mapping[str, str] | None = None,
    top: int = TOP,
    formats: Iterable[str] = FORMATS,
    to: Folder | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Rebuild the report of a sweep, or of each in an output folder, or compare sweeps in one report.

    Args:
        folder: A sweep's folder, or the output folder above it.
        others: Further sweeps to compare it with. That report goes in `comparisons/`, beside the first sweep.
        labels: Names for keys and values, over those of the experiment file.
        top: The most settings that the figures show.
        formats: Of the figures: `svg`, which is always written, `pdf` and `png`.
        to: Another folder to write the report in.
        overwrite: In that folder, also replace files of the same names that no report wrote.

    Returns:
        The pages that were written.
    """
    formats = checked_formats(formats)
    if overwrite and to is None:
        raise InputError("overwrite: has a meaning only with --to")
    if others or to is not None:
        sweeps = Sweeps([_one_sweep(each) for each in (folder, *others)], labels)
        name = slug("-vs-".join(each.name for each in sweeps.experiments.values()))
        key = content_hash([each.manifest["id"] for each in sweeps.folders], 10)
        beside = sweeps.folders[0].path.resolve().parent / "comparisons" / f"{name}-{key}"
        return [Results(sweeps, top).save(beside if to is None else to, formats, overwrite)]
    folders = [_one_sweep(folder)] if labels else _begun(folder)
    return [write_report(Sweeps([each], labels), top, formats)[1][0] for each in folders]


def write_report(sweeps: Sweeps, top: int = TOP, formats: Iterable[str] = ()) -> tuple[str, list[Path]]:
    """Write one sweep's report into its folder. Returns the finding, and the page followed by the experiment files."""
    results, [folder], [experiment] = Results(sweeps, top), sweeps.folders, sweeps.experiments.values()
    texts = {"experiment.yaml": dump_yaml(experiment.model_dump(exclude_defaults=True))}
    if sweeps.candidates and (winner := best_first(sweeps.settings)[0]).scored:
        spec = winner.group.folders[0].spec()  # fully resolved, so that it runs from any folder
        content = {"name": f"{experiment.name[:190]}-winner", "steps": spec.steps, "seeds": experiment.seeds}
        content |= experiment.model_dump(
            include={"score_every", "files", "evaluate_on", *experiment.run_options()}, exclude_defaults=True
        )
        texts["winner.yaml"] = dump_yaml(content | {"algorithm": spec.algorithm, "env": spec.env})
    for name, text in texts.items():
        write_atomically(folder.path / name, text)
    page = results.save(folder.path, formats, overwrite=True)
    return results.finding, [page, *(folder.path / name for name in texts)]


def _begun(folder: Folder) -> list[SweepFolder]:
    opened = (SweepFolder.open(each.path) for each in sweeps_in(user_path(folder)))
    sweeps = [sweep for sweep in opened if sweep.manifest["trials"]]
    if not sweeps:
        raise InputError(f"{folder}: holds no sweep; give a sweep's folder, or the output folder above it")
    return sweeps


def _one_sweep(folder: Folder) -> SweepFolder:
    first, *rest = sweeps = _begun(folder)
    if rest:
        names = ", ".join(each.path.name for each in sweeps[:6]) + " and more" * (len(sweeps) > 6)
        raise InputError(f"{folder}: holds {len(sweeps)} sweeps; give the folder of one: {names}")
    return first


def _frame(table: tuple[Iterable[str], Iterable[Iterable[object]]]) -> DataFrame:
    import pandas

    frame = pandas.DataFrame(list(table[1]), columns=list(table[0]))
    # A score that no row has is still a number.
    return (
        frame.astype(dict.fromkeys(frame.columns[frame.isna().all()].difference(_TEXT), float)) if len(frame) else frame
    )


_TEXT = ("error", "host", "code", "git_commit", "algorithm_version", "mlflow_run_id")
