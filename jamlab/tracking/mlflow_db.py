"""An output folder's own store, `mlflow.db`: making it, and keeping it usable after damage, upgrades and moves.

`make_ready` does all of this under a lock, before MLflow opens the file. A damaged store is set aside, an earlier
schema is migrated on a copy, and the locations of files are rewritten if the folder has moved. A file that jamlab
cannot show to be a store is never touched.
"""

import functools
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from jamlab.caches import cache_folder
from jamlab.errors import InputError
from jamlab.files import set_aside, write_atomically
from jamlab.notices import notify

DATABASE = "mlflow.db"
ARTIFACTS = "mlflow-artifacts"
LOST_MARK = ".mlflow.lost"  # stands from when a damaged store is set aside until the sweeps are copied again
_LOCK = ".mlflow.lock"
_SQLITE_HEADER = b"SQLite format 3\0"
_CHECKED_BYTES = 64 * 2**20  # a larger store is not read through at every start
# The tables and columns that hold locations of files
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def database_uri(path: Path) -> str:
    """The URI of an SQLite file, whatever characters its path has."""
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(path)).render_as_string()


def database_path(uri: str) -> Path | None:
    """The file that a URI names, if it is that of an SQLite database."""
    if not uri.startswith("sqlite:///"):
        return None
    from sqlalchemy import make_url

    path = Path(make_url(uri).database or "")
    return path.parent.resolve() / path.name


def is_of_an_output_folder(uri: str) -> bool:
    """Whether this names a store that `make_ready` has made."""
    path = database_path(uri)
    return path is not None and path.name == DATABASE and path.with_name(_LOCK).exists()


def make_ready(out: Path) -> None:
    """Leave a store in `out` that the installed MLflow opens."""
    path = out / DATABASE
    with FileLock(out / _LOCK):  # two processes must not both create the schema
        _set_aside_if_damaged(path)
        if path.exists():
            _migrate(path)
        else:
            _create(path)
        _follow_moved_folder(path)


def _open(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path, timeout=60))


def _table_names(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM sqlite_master")}


def _pragma(database: sqlite3.Connection, name: str) -> Any:
    return database.execute(f"PRAGMA {name}").fetchone()[0]


def _is_whole(path: Path) -> bool:
    try:
        with _open(path) as database:
            if not _table_names(database) >= {"runs", "alembic_version"}:
                return False
            page_size = _pragma(database, "page_size")
            if path.stat().st_size % page_size:  # it was cut short
                return False
            if _pragma(database, "page_count") * page_size > _CHECKED_BYTES:
                return True
            return _pragma(database, "quick_check") == "ok"
    except sqlite3.OperationalError:  # locked or not writable, which is no damage
        raise
    except sqlite3.DatabaseError:
        return False


def _set_aside_if_damaged(path: Path) -> None:
    if not path.exists() or _is_whole(path):
        return
    if not _was_a_store(path):
        raise InputError(f"{path}: is no MLflow store, and is left as it is; move it, or use another output folder")
    path.with_name(LOST_MARK).touch()
    kept = set_aside(path, "sweeps are copied to a new one from their folders, and a fusion when it is run again")
    for ending in ("-journal", "-wal", "-shm"):
        with suppress(FileNotFoundError):  # SQLite would apply them to the new store
            path.with_name(path.name + ending).replace(kept.with_name(kept.name + ending))


def _was_a_store(path: Path) -> bool:
    """Whether a file that is not a whole store is a damaged one, and not another thing of the same name."""
    if path.is_symlink():
        return False
    with suppress(sqlite3.DatabaseError), _open(path) as database:
        tables = _table_names(database)
        if tables:
            return bool(tables & {"alembic_version", "experiment_tags", "latest_metrics"})
    with path.open("rb") as stream:
        begins_as_one = _SQLITE_HEADER.startswith(stream.read(len(_SQLITE_HEADER)))
    return begins_as_one or path.with_name(ARTIFACTS).is_dir()


def _create(path: Path) -> None:
    """MLflow builds a schema by running all its migrations, so an empty store is kept to copy from."""
    from mlflow import __version__
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    empty = cache_folder() / f"empty-mlflow-{__version__}-{_latest_revision()}.db"
    with _draft(path) as draft:
        if empty.exists() and _is_whole(empty):
            _copy(empty, draft)
        else:
            _bring_up_to_date(draft)
            with suppress(OSError):
                write_atomically(empty, draft.read_bytes())
        draft.replace(path)
    engine = SqlAlchemyStore._engine_map.get(database_uri(path))
    if engine:  # still open on a file that had this name
        engine.dispose()


def _migrate(path: Path) -> None:
    """MLflow refuses an earlier schema, or changes it in place, with no backup and no transaction."""
    from mlflow import __version__

    with _open(path) as database:
        row = database.execute("SELECT version_num FROM alembic_version").fetchone()
    revision = row[0] if row else None
    if revision == _latest_revision():
        return
    if revision not in _revisions():
        raise InputError(f"{path}: was written by a later MLflow than {__version__}; upgrade MLflow to use it")
    backup = path.with_name(f"{path.name}.{revision}.backup")
    with _draft(path) as draft:
        _copy(path, backup)
        _copy(backup, draft)
        try:
            _bring_up_to_date(draft)
        except Exception as error:  # Alembic, SQLAlchemy and MLflow each have their own
            cause = str(error).partition("\n")[0][:200]
            raise InputError(f"{path}: MLflow {__version__} cannot migrate it, so it is unchanged: {cause}") from None
        _copy(draft, path)
    notify(f"{path} is migrated to MLflow {__version__}. The earlier store is kept as {backup.name}.")


@functools.cache
def _revisions() -> list[str]:
    """Of the schema, as far as the installed MLflow knows them, latest first."""
    from alembic.script import ScriptDirectory
    from mlflow.store import db_migrations

    migrations = ScriptDirectory(db_migrations.__path__[0])
    return [migration.revision for migration in migrations.walk_revisions()]


def _latest_revision() -> str:
    return _revisions()[0]


def _bring_up_to_date(path: Path) -> None:
    """What `mlflow db upgrade` does, which also makes a new store."""
    from mlflow.store.db import utils
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    engine = utils.create_sqlalchemy_engine(database_uri(path))
    try:
        if path.exists():
            utils._upgrade_db(engine)
        else:
            utils._initialize_tables(engine)
    finally:
        engine.dispose()
    # Opening it checks the schema, and adds MLflow's default experiment.
    store = SqlAlchemyStore(database_uri(path), path.with_name(ARTIFACTS).as_uri())
    store.engine.dispose()


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    """A schema is changed under another name, so that a kill cannot leave half of it."""
    draft = path.with_name(f".{path.name}.{time.time_ns()}.draft")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _copy(source: Path, target: Path) -> None:
    """In one transaction, which also those see who have `target` open."""
    with _open(source) as reading, _open(target) as writing:
        reading.backup(writing)


def _follow_moved_folder(path: Path) -> None:
    """MLflow stores absolute artifact locations. Point them at wherever the folder is now."""
    root = path.with_name(ARTIFACTS).as_uri()
    with _open(path) as database, database:  # the second is a transaction
        for (location,) in database.execute("SELECT artifact_location FROM experiments").fetchall():
            parent, separator, rest = location.rpartition(f"/{ARTIFACTS}/")
            is_ours = bool(separator) and rest in ("runs", "0")  # 0 is MLflow's default experiment
            old_root = f"{parent}/{ARTIFACTS}"
            if is_ours and old_root != root:
                _replace_root(database, old_root, root)


def _replace_root(database: sqlite3.Connection, old: str, new: str) -> None:
    for table, column in _LOCATIONS:
        database.execute(
            f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
            f"WHERE substr({column}, 1, length(:old) + 1) = :old || '/'",
            {"old": old, "new": new},
        )
