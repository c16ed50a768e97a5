"""Logging work that is done, such as a fusion or an evaluation, as one MLflow run.

Links from a result's MLflow run to the runs behind it.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from jamlab.errors import TrackingWarning
from jamlab.files import content_hash
from jamlab.settings import value_text
from jamlab.simulation_file import Link, link_tags
from jamlab.tracking import connection
from jamlab.tracking.connection import Run, Tracker, pages, ui_page
from jamlab.tracking.descriptions import link
from jamlab.tracking.second_process import where_mlflow_is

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


RESULT_TAG = "jamlab.result"
_NAME_LENGTH = 100


class _Entry(NamedTuple):
    experiment: str
    name: str
    params: Mapping[str, Any]
    metrics: dict[str, Any]
    files: list[Path]
    tags: dict[str, str]
    links: list[Link]
    description: Sequence[str]


def log_result(
    out: Path | str,
    experiment: str,
    name: str,
    params: Mapping[str, Any],
    metrics: Mapping[str, Any],
    files: Iterable[Path] = (),
    *,
    tags: Mapping[str, str] | None = None,
    links: Iterable[Link] = (),
    description: Sequence[str] = (),
) -> str | None:
    """The same result again completes its run, and adds none. A fault of MLflow's is a warning.

    Args:
        out: The output folder.
        experiment: MLflow's.
        name: Of the run.
        params: The settings, nested or not.
        metrics: Numbers, nested or not. A list is a curve from step 1, and None is left out.
        files: Sent last, so that a store of files that is away holds back nothing else.
        tags: Further tags.
        links: To the runs behind this one.
        description: Blocks of Markdown.

    Returns:
        The run's id, or None if MLflow did not take it.
    """
    links, metrics = list(links), connection.flatten(metrics)
    tags = link_tags(links) | dict(tags or {})
    entry = _Entry(experiment, name, params, metrics, list(files), tags, links, description)
    try:
        run_id, problem = where_mlflow_is(partial(_send, out, entry))
    except (EOFError, ConnectionError):
        run_id, problem = None, "it (the process that logs has ended)"
    if problem:
        text = f"the result is whole, but MLflow did not take {problem}. The same command sends what is missing."
        warnings.warn(text, TrackingWarning, stacklevel=3)
    return run_id


def _send(out: Path | str, entry: _Entry) -> tuple[str | None, str | None]:
    """The run's id, and what did not arrive."""
    key = {RESULT_TAG: content_hash([entry.name, entry.params, entry.metrics, sorted(entry.tags.items())], 16)}
    run_id, missing = None, "it"
    try:
        tracker = connection.connect(out)
        place = tracker.experiment(entry.experiment)
        run = next(tracker.search(key, place), None) or tracker.start_run(place, entry.name, entry.tags | key)
        try:
            if run.status != "FINISHED":
                tracker.log(run, entry.params, _points(entry.metrics, run.start))
                tracker.set_status(run, "FINISHED")
        except KeyboardInterrupt:
            tracker.set_status(run, "KILLED")
            raise
        run_id, missing = run.id, "its description"
        # The links go first, since the UI lets only the first line be clicked until "Show more" is.
        tracker.describe(run, [" · ".join(sources(tracker, entry.links)), *entry.description])
        missing = "its files"
        for path in entry.files:
            tracker.files(run.location).log_artifact(str(path))
    except Exception as error:  # MLflow, HTTP, SQL and storage each have their own
        return run_id, f"{missing} ({connection.cause(error)})"
    return run_id, None


def run_name(title: str, choices: Mapping[str, Any], identity: Any) -> str:
    """The title, the choices that set the run apart, and a hash for all else that does."""
    words = " ".join([title, *(f"{key}={value_text(value)}" for key, value in choices.items())])
    return f"{words[:_NAME_LENGTH]}{'…' * (len(words) > _NAME_LENGTH)} ({content_hash([choices, identity], 4)})"


def _points(metrics: Mapping[str, Any], time: int) -> list[connection.Point]:
    curves = {name: enumerate(each, 1) if isinstance(each, list) else [(0, each)] for name, each in metrics.items()}
    return [
        (name, float(value), time, step) for name, curve in curves.items() for step, value in curve if value is not None
    ]
