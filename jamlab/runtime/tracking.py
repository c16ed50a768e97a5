"""The MLflow connection: `OUT/mlflow.db`, or the server that `MLFLOW_TRACKING_URI` names."""

import logging
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from filelock import FileLock

from jamlab.errors import InputError
from jamlab.files import content_hash, output_path, set_aside

if TYPE_CHECKING:
    from mlflow import MlflowClient

ARTIFACTS = "mlflow-artifacts"
LOST_MARK = ".mlflow.lost"  # stands from when a damaged store is set aside until the sweeps are copied again
_CHECKED_BYTES = 64 * 2**20  # a larger store is not read through at every start
# MLflow's limits on one request and one value
_METRICS_PER_BATCH, _PARAMS_PER_BATCH, _NAME_LENGTH, _PARAM_LENGTH = 1000, 100, 250, 6000

Point = tuple[str, float, int, int]  # name, value, time in milliseconds, step


def tracking_uri(out: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote(str(out.resolve() / 'mlflow.db'))}"


def connect(out: Path | str) -> "Tracker":
    """Open the tracking store of an output folder, creating both if need be."""
    # MLflow would retry a dead server for minutes; callers keep their data and try again instead.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    out = make_output_folder(out)
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return Tracker(MlflowClient(tracking_uri(out)), None)
    with FileLock(out / ".mlflow.lock"):  # two processes must not both create the schema
        _set_aside_if_damaged(out)
        _create_database(out)
        client = MlflowClient(tracking_uri(out))
        _follow_moved_folder(out)
    return Tracker(client, out / ARTIFACTS)


def make_output_folder(out: Path | str) -> Path:
    try:
        (folder := output_path(out)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out}: cannot be used as the output folder: {error.strerror}") from None
    return folder.resolve()


def _set_aside_if_damaged(out: Path) -> None:
    if not (path := out / "mlflow.db").exists():
        return
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            [(pages,)], [(size,)] = (database.execute(f"PRAGMA {name}") for name in ("page_count", "page_size"))
            whole = "runs" in tables and path.stat().st_size % size == 0
            if whole and (
                pages * size > _CHECKED_BYTES or database.execute("PRAGMA quick_check").fetchone() == ("ok",)
            ):
                return
    except sqlite3.OperationalError:  # locked or not writable, which is no damage
        raise
    except sqlite3.DatabaseError:
        pass
    (out / LOST_MARK).touch()
    set_aside(path, "sweeps are copied to a new one from their folders, and a fusion when it is run again")
    for ending in ("-journal", "-wal", "-shm"):
        path.with_name(path.name + ending).unlink(missing_ok=True)


def _create_database(out: Path) -> None:
    """Build the schema under another name, so that a kill cannot leave a half-migrated store."""
    if (out / "mlflow.db").exists():
        return
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    draft = out / f".mlflow.db.{time.time_ns()}.draft"
    try:
        SqlAlchemyStore(f"sqlite:///{quote(str(draft))}", (out / ARTIFACTS).as_uri()).engine.dispose()
        draft.replace(out / "mlflow.db")
        if engine := SqlAlchemyStore._engine_map.get(tracking_uri(out)):  # still open on a file that had this name
            engine.dispose()
    finally:
        draft.unlink(missing_ok=True)


def _follow_moved_folder(out: Path) -> None:
    """MLflow stores absolute artifact locations. Point them at wherever the folder is now."""
    root = (out / ARTIFACTS).as_uri()
    with closing(sqlite3.connect(out / "mlflow.db", timeout=60)) as database, database:
        for (location,) in database.execute("SELECT artifact_location FROM experiments").fetchall():
            parent, found, _ = location.rpartition(f"/{ARTIFACTS}/")
            old_root = f"{parent}/{ARTIFACTS}"
            if found and old_root != root:
                for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    database.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old) + 1) = :old || '/'",
                        {"old": old_root, "new": root},
                    )


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with dotted keys."""
    flat = {}
    for key, value in values.items():
        inner = flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {f"{prefix}{key}": value}
        for name, item in inner.items():  # `a.b` may stand beside `a: {b: ...}`
            flat[f"{name}-{content_hash([name, str(key)], 6)}" if name in flat else name] = item
    return flat


class Tracker:
    """Batched writes to MLflow. `client` is the plain `MlflowClient`."""

    def __init__(self, client: "MlflowClient", artifact_root: Path | None) -> None:
        self.client = client
        self._artifact_root = artifact_root

    def experiment(self, name: str) -> str:
        """The id of the experiment called `name`; created, or taken out of the bin, if need be."""
        from mlflow.exceptions import MlflowException

        found = self.client.get_experiment_by_name(name)
        if found is None:
            location = (self._artifact_root / "runs").as_uri() if self._artifact_root else None
            tags = {"mlflow.experimentKind": "custom_model_development"}
            try:
                return self.client.create_experiment(name, location, tags)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
                found = self.client.get_experiment_by_name(name)
        if found.lifecycle_stage == "deleted":
            self.client.restore_experiment(found.experiment_id)
        return found.experiment_id

    def search(self, tags: Mapping[str, str], experiment_id: str | None = None) -> Iterator[Any]:
        """The runs with these tags, newest first, in one experiment or in all. The values are ids, not users' text."""
        everywhere = _pages(self.client.search_experiments)
        places = [experiment_id] if experiment_id else [each.experiment_id for each in everywhere]
        condition = " AND ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        return _pages(partial(self.client.search_runs, places, condition))

    def start_run(self, experiment_id: str, name: str, tags: Mapping[str, str] | None = None) -> str:
        return self.client.create_run(experiment_id, run_name=name, tags=dict(tags or {})).info.run_id

    def log(self, run_id: str, params: Mapping[str, Any] | None = None, points: Iterable[Point] = ()) -> None:
        """Write parameters and metric points. A point sent twice with the same time is stored once."""
        from mlflow.entities import Metric, Param

        entries = [
            Param(_param_name(key), _shortened(str(value), _PARAM_LENGTH))
            for key, value in flatten(params or {}).items()
        ]
        # MLflow would store an infinity as 1.8e308, which flattens every chart that shows it.
        metrics = [Metric(_legal(name), value, *when) for name, value, *when in points if abs(value) < float("inf")]
        while entries or metrics:
            batch, entries = entries[:_PARAMS_PER_BATCH], entries[_PARAMS_PER_BATCH:]
            room = _METRICS_PER_BATCH - len(batch)
            self.client.log_batch(run_id, metrics=metrics[:room], params=batch)
            metrics = metrics[room:]

    def log_run(
        self,
        experiment: str,
        name: str,
        params: Mapping[str, Any],
        metrics: Mapping[str, float],
        artifacts: Iterable[Path] = (),
        tags: Mapping[str, str] | None = None,
    ) -> str:
        """Record work that is already done as one finished run, and return its id."""
        run_id = self.start_run(self.experiment(experiment), name, tags)
        now = int(time.time() * 1000)
        self.log(run_id, params, [(key, float(value), now, 0) for key, value in metrics.items()])
        for path in artifacts:
            self.client.log_artifact(run_id, str(path))
        self.client.set_terminated(run_id)
        return run_id


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    token = None
    while True:
        yield from (page := search(max_results=500, page_token=token))
        if not (token := page.token):
            return


def _legal(name: str) -> str:
    """MLflow refuses most punctuation in names, and names that look like paths."""
    return _shortened(re.sub(r"[^\w\-. ]|\.\.+|^\.", "_", name), _NAME_LENGTH)


def _param_name(name: str) -> str:
    """Different settings keep different names, also where MLflow's rules would make them alike."""
    return name if _legal(name) == name else _legal(f"{name}-{content_hash(name, 6)}")


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 11]}-{content_hash(text, 10)}"
