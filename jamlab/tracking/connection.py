"""The MLflow connection: `OUT/mlflow.db`, or the server that `MLFLOW_TRACKING_URI` names."""

import errno
import logging
import math
import os
import posixpath
import re
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

from jamlab.errors import InputError
from jamlab.files import content_hash, output_path, to_json
from jamlab.settings import value_text
from jamlab.tracking import descriptions, mlflow_db

if TYPE_CHECKING:
    from mlflow import MlflowClient

DESCRIPTION = "mlflow.note.content"
# MLflow's limits on a name and on a value
_NAME_LENGTH = 250
_VALUE_LENGTH = 6000
_LONGEST_NUMBERED = 16  # a longer list of mappings is one parameter
_REMEDIES = {
    "No module named 'boto3'": "its artifacts go to S3, which needs the extra jamlab[s3]: pip install '.[s3]'",
    "Unable to locate credentials": "its artifacts go to S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
    "or AWS_EC2_METADATA_DISABLED=false to use an EC2 instance's role",
}
_LASTING = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG)
_TRY_LATER = (408, 409, 425, 429)  # of HTTP's client errors
_DATABASES = ("postgresql", "mysql", "mssql", "sqlite")
_VARIABLE = "MLFLOW_TRACKING_URI"
_EXPORTED = os.environ.get(_VARIABLE)

Point = tuple[str, float, int, int]  # name, value, time in milliseconds, step


def named_store() -> str | None:
    """The server or database that takes the place of `OUT/mlflow.db`.

    `mlflow.set_tracking_uri` sets the variable too. A script that points it at an output folder's own store does so to
    read from there, and each output folder keeps its own.
    """
    uri = os.environ.get(_VARIABLE)
    set_in_script = getattr(sys.modules.get("mlflow.tracking._tracking_service.utils"), "_tracking_uri", None)
    if uri and uri == set_in_script and mlflow_db.is_of_an_output_folder(uri):
        return _EXPORTED if _EXPORTED and not mlflow_db.is_of_an_output_folder(_EXPORTED) else None
    return uri or None


def tracking_uri(out: Path) -> str:
    uri, database = named_store() or "", database_of(out)
    if database is None or "?" in uri:  # the user's options stay
        return uri
    return mlflow_db.database_uri(database)  # in full: MLflow keeps a store by its text, whatever the working folder


def database_of(out: Path) -> Path | None:
    """The SQLite file that an output folder's results go to, unless they go to a server."""
    uri = named_store()
    return mlflow_db.database_path(uri) if uri else out.resolve() / mlflow_db.DATABASE


def has_store(out: Path) -> bool:
    """Whether there is one to look in, without making one."""
    database = database_of(out)
    return database is None or database.exists()


def store_key(out: Path) -> str:
    """Tells the stores of an output folder apart, wherever it is moved, and holds no password."""
    return "own" if uses_own_store(out) else content_hash(_without_passwords(tracking_uri(out)), 16)


def uses_own_store(out: Path) -> bool:
    return database_of(out) == out.resolve() / mlflow_db.DATABASE


def ui_page(route: str, **query: str) -> str:
    """A link that holds wherever the UI is served. Without a workflow, it would show its menus for language models."""
    return f"#/{route}?{urlencode({'workflowType': 'machine_learning', **query})}"


def server_url(run_id: str | None = None) -> str | None:
    """The server's UI, at a run's page if one is given, and without any password. None if there is no server."""
    parts = urlsplit(named_store() or "")
    if parts.scheme not in ("http", "https"):
        return None
    page = ui_page(f"runs/{run_id}") if run_id else ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/{page}"


def connect(out: Path | str) -> "Tracker":
    """Open the tracking store of an output folder, creating both if need be."""
    # MLflow would retry a dead server for minutes; callers keep their data and try again instead.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    out = output_path(out)
    uri, database = tracking_uri(out), database_of(out)
    if urlsplit(uri).scheme in ("http", "https") and not urlsplit(uri).hostname:  # MLflow would ask a host `api`
        raise InputError(f"{_VARIABLE}: names no host")
    if uses_own_store(out):
        mlflow_db.make_ready(make_output_folder(out))
    if database is None and urlsplit(uri).scheme.partition("+")[0] not in _DATABASES:
        try:
            return Tracker(MlflowClient(uri), None)
        except MlflowException as error:  # no server has been asked yet
            raise InputError(f"{_VARIABLE}: {cause(error)}") from None
    # A database has no place for files, and MLflow would put them under whatever the working folder is.
    beside = database.parent if database else out.resolve()
    return Tracker(MlflowClient(uri), beside / mlflow_db.ARTIFACTS / "runs")


def make_output_folder(out: Path | str) -> Path:
    try:
        (folder := output_path(out)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out}: cannot be used as the output folder: {error.strerror}") from None
    return folder.resolve()


def cause(error: Exception) -> str:
    """Why MLflow did not take something, in one line, with the remedy if one is known."""
    text = _without_passwords(str(error).partition("\n")[0]) or type(error).__name__
    return _REMEDIES.get(text, text[:300])


def can_pass(error: BaseException) -> bool:
    """Whether waiting may help, as for a server that is away. A refusal, or a fault in what was sent, stays."""
    if isinstance(error, ValueError | TypeError | ImportError):  # bad input and bad addresses among them
        return False
    if isinstance(error, OSError) and error.errno in _LASTING:
        return False
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
    status = error.get_http_status_code() if hasattr(error, "get_http_status_code") else 500
    if status < 500:
        return status in _TRY_LATER
    behind = error.__cause__ or error.__context__  # MLflow calls whatever went wrong beneath it an internal error
    return behind is None or can_pass(behind)


def now() -> int:
    return int(time.time() * 1000)


def flatten(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with dotted keys. A short list of mappings is numbered from 0."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, list) and 0 < len(value) <= _LONGEST_NUMBERED and isinstance(value[0], Mapping):
            value = dict(enumerate(value))
        inner = flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {f"{prefix}{key}": value}
        for name, item in inner.items():  # `a.b` may stand beside `a: {b: ...}`
            flat[f"{name}-{content_hash([name, str(key)], 6)}" if name in flat else name] = item
    return flat


def parameters(values: Mapping[str, Any]) -> dict[str, str]:
    """Settings as MLflow takes them, spelled as in the tables."""
    return {_legal(key): _shortened(value_text(value), _VALUE_LENGTH) for key, value in flatten(values).items()}


@dataclass
class Run:
    """What MLflow has of a run, as far as this process knows."""

    id: str
    experiment_id: str
    name: str
    status: str
    start: int
    location: str  # of its files
    params: set[str]
    tags: dict[str, str]

    @classmethod
    def of(cls, stored: Any) -> "Run":
        info, data = stored.info, stored.data
        known = info.run_id, info.experiment_id, info.run_name, info.status, info.start_time, info.artifact_uri
        return cls(*known, set(data.params), dict(data.tags))

    def page(self) -> str:
        return ui_page(f"experiments/{self.experiment_id}/runs/{self.id}")

    def chart(self, metric: str) -> str:
        shown = {"runs": [self.id], "experiments": [self.experiment_id], "metric": metric, "plot_metric_keys": [metric]}
        return ui_page("metric", x_axis="step", **{key: to_json(value) for key, value in shown.items()})


class Tracker:
    """Writes to MLflow, in batches, what a run lacks. `client` is the plain `MlflowClient`."""

    def __init__(self, client: "MlflowClient", artifact_root: Path | None) -> None:
        self.client, self.artifact_root = client, artifact_root

    def experiment(self, name: str) -> str:
        """The id of the experiment called `name`; created, or taken out of the bin, if need be."""
        from mlflow.exceptions import MlflowException

        found = self.client.get_experiment_by_name(name)
        if found is None:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            try:
                return self.client.create_experiment(name, self.artifact_root and self.artifact_root.as_uri(), tags)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
                found = self.client.get_experiment_by_name(name)
        if found.lifecycle_stage == "deleted":
            self.client.restore_experiment(found.experiment_id)
        return found.experiment_id

    def search(self, tags: Mapping[str, str], experiment_id: str | None = None, **attributes: str) -> Iterator[Run]:
        """The runs with these tags, newest first, in one experiment or in all. The values are ids, not users' text."""
        everywhere = pages(self.client.search_experiments)
        places = [experiment_id] if experiment_id else [each.experiment_id for each in everywhere]
        conditions = [f"tags.`{key}` = '{value}'" for key, value in tags.items()]
        conditions += [f"attributes.{key} = '{value}'" for key, value in attributes.items()]
        return map(Run.of, pages(partial(self.client.search_runs, places, " AND ".join(conditions))))

    def start_run(
        self, experiment_id: str, name: str, tags: Mapping[str, str] | None = None, start: int | None = None
    ) -> Run:
        from mlflow.tracking.context.default_context import DefaultRunContext

        user = {"mlflow.user": DefaultRunContext().tags()["mlflow.user"]}
        tags = user | {key: _shortened(str(value), _VALUE_LENGTH) for key, value in (tags or {}).items()}
        return Run.of(self.client.create_run(experiment_id, start, tags, _shortened(name, _NAME_LENGTH)))

    def log(
        self,
        run: Run,
        params: Mapping[str, Any] | None = None,
        points: Iterable[Point] = (),
        tags: Mapping[str, str] | None = None,
    ) -> None:
        """Write parameters, metric points and, last, tags. A point sent twice with the same time is stored once."""
        from mlflow.entities import Metric, Param, RunTag
        from mlflow.utils.validation import MAX_ENTITIES_PER_BATCH, MAX_PARAMS_TAGS_PER_BATCH

        # MLflow refuses to change a parameter, and an earlier command may have spelled it another way.
        new_params = [Param(key, value) for key, value in parameters(params or {}).items() if key not in run.params]
        # It would store an infinity as 1.8e308, which flattens every chart that shows it.
        metrics = [
            Metric(_legal(name), value, when, step) for name, value, when, step in points if math.isfinite(value)
        ]
        new_tags = [RunTag(key, value) for key, value in (tags or {}).items() if run.tags.get(key) != value]

        entries = len(metrics) + len(new_params) + len(new_tags)
        if entries > MAX_ENTITIES_PER_BATCH or len(new_params) > MAX_PARAMS_TAGS_PER_BATCH:
            # The client splits these into several requests, and would put the tags in the first.
            # But a tag may say that all the rest has arrived.
            self.client.log_batch(run.id, metrics, new_params)
            self.client.log_batch(run.id, tags=new_tags)
        elif entries:
            self.client.log_batch(run.id, metrics, new_params, new_tags)
        run.params.update(param.key for param in new_params)
        run.tags.update({tag.key: tag.value for tag in new_tags})

    def describe(self, run: Run, blocks: Iterable[str]) -> None:
        """Replace jamlab's part of a run's description with these blocks of Markdown."""
        before = self.client.get_run(run.id).data.tags.get(DESCRIPTION, "")  # someone may have edited it since
        after = descriptions.rewritten(before, blocks)
        if after and after != before:
            self.client.set_tag(run.id, DESCRIPTION, after)
        elif before and not after:
            self.client.delete_tag(run.id, DESCRIPTION)

    def set_status(self, run: Run, status: str, end: int | None = None) -> None:
        if status != "RUNNING":
            self.client.set_terminated(run.id, status, end)
        elif run.status != status:
            self.client.update_run(run.id, status)
        run.status = status

    def files(self, location: str) -> Any:
        """MLflow's `ArtifactRepository` at the location of a run or a model."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        if location.startswith("s3:"):
            os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")  # or boto3 asks a cloud's metadata address
            os.environ.setdefault("AWS_MAX_ATTEMPTS", "2")
        return get_artifact_repository(location, tracking_uri=self.client.tracking_uri)


def pages(search: Callable[..., Any]) -> Iterator[Any]:
    """All that one of the client's searches finds."""
    token = None
    while True:
        yield from (page := search(page_token=token))
        if not (token := page.token):
            return


def _legal(name: str) -> str:
    """A name that MLflow takes. One that has to be changed ends in its hash, so different names stay different."""
    if re.fullmatch(r"[\w\-. :/]+", name) and posixpath.normpath(name) == name and not name.startswith((".", "/")):
        return _shortened(name, _NAME_LENGTH)
    plain = re.sub(r"[^\w\-. ]|\.\.+|^\.", "_", name)
    return _shortened(f"{plain}-{content_hash(name, 6)}", _NAME_LENGTH)


def _without_passwords(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 11]}-{content_hash(text, 10)}"
