"""Saving a single result, such as a fusion or an evaluation, and logging it as one MLflow run.

A result is saved in three steps: `result_folder` names and makes its folder, `write_json` and the like fill it, and
`log_result` copies it to MLflow. The folder is named after its content and the run is tagged with a hash of its own,
so the same command again adds neither. The run's description links to the runs behind it, found by their tags.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jamlab.errors import TrackingWarning
from jamlab.files import content_hash, to_json, user_path, write_atomically
from jamlab.settings import value_text
from jamlab.simulation_file import Link, link_tags
from jamlab.tracking import connection
from jamlab.tracking.connection import Run, Tracker, pages, ui_page
from jamlab.tracking.descriptions import link
from jamlab.tracking.second_process import where_mlflow_is

if TYPE_CHECKING:
    from mlflow.entities import LoggedModel

# The tags by which runs are found, even if they were made again since
RESULT_TAG = "jamlab.result"
SIMULATION_TAG = "jamlab.records"
TRIAL_TAG = "jamlab.trial"
SWEEP_TAG = "jamlab.parent_of"
_NAME_LENGTH = 100
_MOST_LINKS = 6  # of each kind in a description; the tags have them all


# The folder


def result_folder(out: Path | str, kind: str, name: str, identity: object, digits: int) -> Path:
    """Make the folder `OUT/KIND/NAME-HASH`, and return it. It is a relative path if `out` is.

    Args:
        out: The output folder.
        kind: The folder that holds all results of this kind.
        name: Fit for a file name, as `slug` makes it.
        identity: All that decides the content, so that a result can replace only its equal.
        digits: Of the hash.
    """
    folder = Path(out) / kind / f"{name}-{content_hash(identity, digits)}"
    connection.make_output_folder(folder)
    return user_path(folder)


def write_json(path: Path, content: object, indent: int = 2) -> Path:
    """Write strict JSON in one step, and return `path`."""
    write_atomically(path, to_json(content, indent))
    return path


def result_files(folder: Path | str) -> list[Path]:
    """The files directly in a result's folder, without hidden ones."""
    return sorted(path for path in Path(folder).glob("[!.]*") if path.is_file())


# The run


class _Result(NamedTuple):
    """The arguments of `log_result`, on their way to the process that logs."""

    experiment: str
    name: str
    params: Mapping[str, Any]
    metrics: dict[str, Any]
    files: list[Path]
    tags: dict[str, str]
    links: list[Link]
    description: Sequence[str]


def run_name(title: str, choices: Mapping[str, Any], identity: object) -> str:
    """The title, the choices that set the run apart, and a hash for all else that does."""
    settings = [f"{key}={value_text(value)}" for key, value in choices.items()]
    words = " ".join([title, *settings])
    if len(words) > _NAME_LENGTH:
        words = f"{words[:_NAME_LENGTH]}…"
    return f"{words} ({content_hash([choices, identity], 4)})"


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
    """Log a result as one run. The same result again completes its run. A fault of MLflow's is a warning.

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
    links = list(links)
    tags = link_tags(links) | dict(tags or {})
    result = _Result(experiment, name, params, connection.flatten(metrics), list(files), tags, links, description)
    try:
        run_id, problem = where_mlflow_is(partial(_send, out, result))
    except (EOFError, ConnectionError):
        run_id = None
        problem = "it (the process that logs has ended)"
    if problem:
        text = f"the result is whole, but MLflow did not take {problem}. The same command sends what is missing."
        warnings.warn(text, TrackingWarning, stacklevel=3)
    return run_id


def _send(out: Path | str, result: _Result) -> tuple[str | None, str | None]:
    """The run's id, and what did not arrive."""
    identity = [result.name, result.params, result.metrics, sorted(result.tags.items())]
    key = {RESULT_TAG: content_hash(identity, 16)}
    run_id = None
    missing = "it"
    try:
        tracker = connection.connect(out)
        run = _finished_run(tracker, result, key)
        run_id = run.id

        missing = "its description"
        # The links go first, since the UI lets only the first line be clicked until "Show more" is.
        first_line = " · ".join(_source_phrases(tracker, result.links))
        tracker.describe(run, [first_line, *result.description])

        missing = "its files"
        for path in result.files:
            tracker.files(run.location).log_artifact(str(path))
    except Exception as error:  # MLflow, HTTP, SQL and storage each have their own
        return run_id, f"{missing} ({connection.cause(error)})"
    return run_id, None


def _finished_run(tracker: Tracker, result: _Result, key: dict[str, str]) -> Run:
    """The run with the tag `key`, started if there is none, with the result's parameters and metrics."""
    experiment_id = tracker.experiment(result.experiment)
    run = next(tracker.search(key, experiment_id), None)
    if run is None:
        run = tracker.start_run(experiment_id, result.name, result.tags | key)
    if run.status != "FINISHED":
        try:
            tracker.log(run, result.params, _points(result.metrics, run.start))
            tracker.set_status(run, "FINISHED")
        except KeyboardInterrupt:
            tracker.set_status(run, "KILLED")
            raise
    return run


def _points(metrics: Mapping[str, Any], time: int) -> list[connection.Point]:
    points = []
    for name, metric in metrics.items():
        curve = enumerate(metric, 1) if isinstance(metric, list) else [(0, metric)]
        for step, value in curve:
            if value is not None:
                points.append((name, float(value), time, step))
    return points


# The runs behind it


def training_runs(tracker: Tracker, links: Sequence[Link]) -> list[Run]:
    """The runs that trained the policies which the links name, found by their ids, or else by their trials."""
    runs: list[Run] = []
    for run_id in _ids(links, "training_run"):
        runs.extend(tracker.search({}, run_id=run_id))
    for trial in _ids(links, "training_trial"):
        if any(run.tags.get(TRIAL_TAG) == trial for run in runs):
            continue
        newest = next(tracker.search({TRIAL_TAG: trial}), None)
        if newest:
            runs.append(newest)
    return runs


def policy_links(tracker: Tracker, run: Run) -> str:
    """Markdown with links to a training run, its learning curve, and its newest model if it has one."""
    text = f"{link(run.name, run.page())}, with its {link('learning curve', run.chart('return'))}"
    for model in models_of(tracker, run):
        if model.status == "READY":
            page = ui_page(f"experiments/{run.experiment_id}/models/{model.model_id}")
            return f"{text}, as a {link('model', page)}"
    return text


def models_of(tracker: Tracker, run: Run) -> list["LoggedModel"]:
    """The models of a run, newest first. A server before MLflow 3 knows none."""
    from mlflow.exceptions import MlflowException

    search = partial(tracker.client.search_logged_models, [run.experiment_id], f"source_run_id = '{run.id}'")
    try:
        return list(pages(search))
    except MlflowException as error:
        if error.error_code != "ENDPOINT_NOT_FOUND":
            raise
        return []


def _source_phrases(tracker: Tracker, links: Iterable[Link]) -> Iterator[str]:
    """A phrase in Markdown for each simulation, sweep and policy that the links name."""
    links = sorted(set(links))
    for kind, tag, title in (("simulation", SIMULATION_TAG, "Simulated trials"), ("sweep", SWEEP_TAG, "Sweep")):
        for id_ in _ids(links, kind):
            run = next(tracker.search({tag: id_}), None)
            target = link(run.name, run.page()) if run else _elsewhere(id_)
            yield f"**{title}:** {target}"
    runs = training_runs(tracker, links)
    for run in runs:
        yield f"**Policy:** {policy_links(tracker, run)}"
    trials_with_a_run = {run.tags.get(TRIAL_TAG) for run in runs}
    for trial in sorted(set(_ids(links, "training_trial")) - trials_with_a_run):
        yield f"**Policy:** {_elsewhere(trial)}"


def _ids(links: Sequence[Link], kind: str) -> list[str]:
    """The first ids of this kind. They come from users' files and go into a query, so only plain ones count."""
    ids = [id_ for link_kind, id_ in links if link_kind == kind and str(id_).isalnum()]
    return ids[:_MOST_LINKS]


def _elsewhere(id_: str) -> str:
    return f"{id_}, not found in this store"
