"""A sweep's runs in MLflow once no driver has them: ending those left open, and taking them out.

A copy of a sweep's folder has the same id as the original, so a run is touched only if it is shown to be this folder's.
"""

import platform
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from jamlab.errors import InputError, RunError
from jamlab.experiments.store.own_files import is_within, remove, report_files, trial_files
from jamlab.experiments.store.sweep_folder import OPEN_RUNS, SweepFolder, sweeps_in
from jamlab.experiments.store.trial_folder import ENDED, TrialFolder, new_record
from jamlab.experiments.tracking.sweep_runs import FOLDER_TAG, HOME_TAG, OWNER_TAG, end_run, home_of, listed_folders
from jamlab.notices import notify
from jamlab.tracking import connection
from jamlab.tracking.connection import Run, Tracker
from jamlab.tracking.result_runs import models_of


def delete_runs(sweep: SweepFolder) -> int:
    """Move the runs of a sweep, or of a single run's folder, to MLflow's bin, and return how many there were.

    The copies of its files in the output folder are removed, and so are its models, unless the registry has them. Call
    it before the folder is deleted, so that it can be repeated.

    Raises:
        RunError: If MLflow cannot be reached.
    """
    out = sweep.path.resolve().parent
    if not connection.has_store(out):
        return 0
    try:
        tracker = connection.connect(out)
        with_its_id = list(tracker.search({OWNER_TAG: sweep.manifest["id"]}))
        runs = _own_runs(sweep, with_its_id)
        registered = _registered_sources(tracker) if runs else ""
        for run in runs:
            _delete_run(tracker, sweep, run, registered)
    except Exception as error:  # MLflow, HTTP and SQL each have their own
        raise RunError(f"{sweep.path}: its MLflow runs could not be deleted: {connection.cause(error)}") from None
    kept = len(with_its_id) - len(runs)
    if kept:
        notify(f"{kept} MLflow runs stay, since they may be those of another copy of {sweep.path}.")
    return len(runs)


def end_abandoned_runs(sweeps: Iterable[SweepFolder]) -> None:
    """End the runs that a killed driver left RUNNING. MLflow is asked only about sweeps that may have some."""
    for sweep in sweeps:
        if not _may_be_abandoned(sweep):
            continue
        try:
            _end_open_runs(sweep)
        except Exception as error:  # MLflow, HTTP and SQL each have their own
            notify(f"{sweep.path} is not running, but MLflow could not be told ({connection.cause(error)}).")


def _end_open_runs(sweep: SweepFolder) -> None:
    tracker = connection.connect(sweep.path.resolve().parent)
    open_runs = list(tracker.search({OWNER_TAG: sweep.manifest["id"]}, status="RUNNING"))
    runs = _own_runs(sweep, open_runs)
    if sweep.is_running():  # it was started again meanwhile
        return
    for run in runs:
        record = new_record()  # stands in for the parent run, and for a trial that cannot be read
        if FOLDER_TAG in run.tags:
            with suppress(InputError):
                record = TrialFolder(sweep.root / run.tags[FOLDER_TAG]).record()
        end_run(tracker, run, record)
    (sweep.path / OPEN_RUNS).unlink(missing_ok=True)


def _may_be_abandoned(sweep: SweepFolder) -> bool:
    out = sweep.path.resolve().parent
    try:
        sweep.read()
        if (sweep.path / OPEN_RUNS).exists():
            left_open = (sweep.path / OPEN_RUNS).read_text() == connection.store_key(out)
        elif "inputs" not in sweep.manifest:  # earlier releases leave no mark
            left_open = any(trial.record()["status"] not in ENDED for trial in listed_folders(sweep))
        else:
            left_open = False
    except (InputError, OSError):
        return False
    return left_open and connection.has_store(out) and not sweep.is_running()


def _own_runs(sweep: SweepFolder, runs: list[Run]) -> list[Run]:
    """Those of the runs with the sweep's id that no other copy of its folder can have."""
    out = sweep.path.resolve().parent
    has_own_store = connection.uses_own_store(out)
    if has_own_store and not any(_is_a_copy(other, sweep) for other in sweeps_in(out)):
        return runs
    own_homes = {home_of(sweep)}
    if not has_own_store:
        homes = {run.tags[HOME_TAG] for run in runs if HOME_TAG in run.tags}
        own_homes |= {home for home in homes if _has_moved_from(home, sweep)}
    return [run for run in runs if run.tags.get(HOME_TAG) in own_homes]


def _has_moved_from(home: str, sweep: SweepFolder) -> bool:
    """Whether a run's home is on this host, and holds no other copy of the sweep now."""
    host, _, path = home.partition(":")
    return host == platform.node() and not _is_a_copy(SweepFolder(Path(path)), sweep)


def _is_a_copy(other: SweepFolder, sweep: SweepFolder) -> bool:
    """Whether it is another folder that has the same id, or cannot be read and so may have."""
    if other.path.resolve() == sweep.path.resolve():
        return False
    try:
        other.read()
    except FileNotFoundError:
        return False
    except (InputError, OSError):
        return True
    return other.manifest["id"] == sweep.manifest["id"]


def _registered_sources(tracker: Tracker) -> str:
    """Where the files of every version in the registry are, as one text to look for ids in."""
    from jamlab.experiments.tracking.models import source_of

    versions = connection.pages(tracker.client.search_model_versions)
    return " ".join(source_of(tracker, version) for version in versions)


def _delete_run(tracker: Tracker, sweep: SweepFolder, run: Run, registered: str) -> None:
    """Delete a run, its models and its files, except those that are among the `registered` sources."""
    from jamlab.experiments.tracking.models import POLICY_TAG, model_files

    for model in models_of(tracker, run):
        if POLICY_TAG in model.tags and model.model_id not in registered:
            folder = _local_folder(tracker, model.artifact_location)
            if folder:
                remove(model_files(folder), folder.parent)
            tracker.client.delete_logged_model(model.model_id)
    folder = _local_folder(tracker, run.location)
    if folder and run.id not in registered:
        if FOLDER_TAG in run.tags:
            source = sweep.root / run.tags[FOLDER_TAG]
            originals = trial_files(TrialFolder(source))
        else:
            source = sweep.path
            originals = report_files(sweep)
        remove([folder / path.relative_to(source) for path in originals], folder.parent)
    tracker.client.delete_run(run.id)


def _local_folder(tracker: Tracker, location: str) -> Path | None:
    """The folder at this location, if it is among the files that jamlab keeps beside the store."""
    if tracker.artifact_root is None or not location.startswith("file:"):
        return None
    folder = Path(url2pathname(urlsplit(location).path))
    return folder if is_within(folder, tracker.artifact_root.parent) else None
