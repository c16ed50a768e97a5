"""Links from a result's MLflow run to the runs behind it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from jamlab.simulation_file import Link
from jamlab.tracking.connection import Run, Tracker, pages, ui_page
from jamlab.tracking.descriptions import link

# The tags by which the runs at the far end are found, even if they were made again since
SIMULATION_TAG, TRIAL_TAG, SWEEP_TAG = "jamlab.records", "jamlab.trial", "jamlab.parent_of"
_MOST = 6  # of each kind; the tags have them all


def sources(tracker: Tracker, links: Iterable[Link]) -> Iterator[str]:
    """A phrase in Markdown for each simulation, sweep and policy that the links name."""
    links = sorted(set(links))
    for kind, tag, title in (("simulation", SIMULATION_TAG, "Simulated trials"), ("sweep", SWEEP_TAG, "Sweep")):
        for id_ in _ids(links, kind):
            run = next(tracker.search({tag: id_}), None)
            yield f"**{title}:** {link(run.name, run.page()) if run else _elsewhere(id_)}"
    for run in (runs := training_runs(tracker, links)):
        yield f"**Policy:** {policy_links(tracker, run)}"
    for trial in sorted(set(_ids(links, "training_trial")) - {run.tags.get(TRIAL_TAG) for run in runs}):
        yield f"**Policy:** {_elsewhere(trial)}"


def training_runs(tracker: Tracker, links: Sequence[Link]) -> list[Run]:
    """By their ids, or else by their trials."""
    runs = [run for id_ in _ids(links, "training_run") for run in tracker.search({}, run_id=id_)]
    for trial in _ids(links, "training_trial"):
        if all(run.tags.get(TRIAL_TAG) != trial for run in runs):
            runs += islice(tracker.search({TRIAL_TAG: trial}), 1)
    return runs


def policy_links(tracker: Tracker, run: Run) -> str:
    text = f"{link(run.name, run.page())}, with its {link('learning curve', run.chart('return'))}"
    for model in (each for each in models_of(tracker, run) if each.status == "READY"):
        return f"{text}, as a {link('model', ui_page(f'experiments/{run.experiment_id}/models/{model.model_id}'))}"
    return text


def models_of(tracker: Tracker, run: Run) -> list[Any]:
    """Its `LoggedModel`s, newest first. A server before MLflow 3 knows none."""
    from mlflow.exceptions import MlflowException

    search = partial(tracker.client.search_logged_models, [run.experiment_id], f"source_run_id = '{run.id}'")
    try:
        return list(pages(search))
    except MlflowException as error:
        if error.error_code != "ENDPOINT_NOT_FOUND":
            raise
        return []


def _ids(links: Sequence[Link], kind: str) -> list[str]:
    """They come from users' files, and go into a query."""
    return [id_ for other, id_ in links if other == kind and str(id_).isalnum()][:_MOST]


def _elsewhere(id_: str) -> str:
    return f"{id_}, not found in this store"
