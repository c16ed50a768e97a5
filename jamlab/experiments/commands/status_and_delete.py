"""What an output folder holds, and deleting a sweep from it."""

from collections import Counter
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from jamlab.errors import DamagedFile, InputError
from jamlab.experiments.store.own_files import own_files, remove
from jamlab.experiments.store.sweep_folder import STAGES, SweepFolder, sweeps_in
from jamlab.experiments.store.trial_folder import ENDED, FAILED, PENDING, TrialFolder
from jamlab.experiments.tracking.cleanup import delete_runs, end_abandoned_runs
from jamlab.experiments.types import SweepStatus
from jamlab.files import user_path
from jamlab.notices import notify


def status(folder: Path | str = "runs") -> list[SweepStatus]:
    """How far each sweep and single run is, the latest first. It works while they run.

    It changes no result. MLflow runs that a killed command left open are marked as killed.

    Args:
        folder: An output folder, or one sweep's folder.

    Returns:
        What `jamlab status --json` prints under `sweeps`.
    """
    if not (path := user_path(folder)).is_dir():
        raise InputError(f"{folder}: no such folder")
    sweeps = sweeps_in(path)
    end_abandoned_runs(sweeps)
    return sorted(map(_status, sweeps), key=lambda each: each["last_change"], reverse=True)


def delete(folder: Path | str) -> None:
    """Delete a sweep or single run for good, and move its MLflow runs to MLflow's bin. This does not ask.

    Only what jamlab wrote is deleted. If the folder holds anything else, that stays, and a note says so.

    Args:
        folder: The sweep's own folder. One that is running is refused.
    """
    sweep = deletable(folder)
    with sweep.locked():
        with suppress(DamagedFile, FileNotFoundError):
            sweep.read()
        delete_runs(sweep)  # first: the folder holds the id that finds them
        remove(own_files(sweep), sweep.path)
    for emptied in (sweep.root, sweep.path):
        with suppress(OSError):
            emptied.rmdir()
    if sweep.path.exists():
        left = (path for path in sorted(sweep.path.rglob("*")) if path.is_symlink() or not path.is_dir())
        example = next(left, None) or next(sweep.path.iterdir(), sweep.path)
        name = example.relative_to(sweep.path)
        notify(f"{sweep.path} stays, since it holds what jamlab did not write, such as {name}.")


def deletable(folder: Path | str) -> SweepFolder:
    sweep = SweepFolder(user_path(folder).resolve())
    if [each.path for each in sweeps_in(sweep.path)] != [sweep.path]:
        raise InputError(f"{folder}: is not the folder of one sweep; `jamlab status` lists them")
    if sweep.is_running():
        raise InputError(f"{folder}: is running; stop it first")
    return sweep


def _status(sweep: SweepFolder) -> SweepStatus:
    running, readable = sweep.is_running(), False
    with suppress(InputError, FileNotFoundError):
        sweep.read()
        readable = True
    experiment = sweep.manifest.get("experiment", {})
    trials = [_progress(folder) for stage in STAGES for folder in sweep.folders(stage)]
    counts, total = Counter(state for state, _ in trials), len(trials)
    if (search := experiment.get("search")) and not sweep.manifest["finals"]:  # it lists trials as it draws them
        total = max(total, search["samples"] * len(experiment["seeds"]))
        total += min(search["finalists"], search["samples"]) * search["final_seeds"]
    ended = sum(counts[state] for state in ENDED)
    size, changed = _size_and_last_change(sweep.path)
    return {
        "name": experiment.get("name", sweep.path.name),
        "folder": str(sweep.path),
        "state": "running"
        if running
        else "damaged"
        if not readable or counts["damaged"]
        else "finished"
        if 0 < total == ended
        else "interrupted",
        "trials": total,
        "ended": ended,
        "failed": counts[FAILED],
        "progress": sum(share for _, share in trials) / max(total, 1),
        "bytes": size,
        "last_change": datetime.fromtimestamp(changed).astimezone().isoformat(timespec="seconds"),
    }


def _progress(folder: TrialFolder) -> tuple[str, float]:
    """A trial's status, and the share of its steps that it has behind it."""
    try:
        record = folder.record()
        if record["status"] in (*ENDED, PENDING):
            return record["status"], float(record["status"] in ENDED)
        return record["status"], min(record["env_steps"] / folder.spec().steps, 1.0)
    except (DamagedFile, FileNotFoundError):
        return "damaged", 0.0


def _size_and_last_change(folder: Path) -> tuple[int, float]:
    size, changed = 0, 0.0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a running sweep replaces its files
            if path.is_file() and (found := path.lstat()).st_size:  # not the lock, which any look touches
                size, changed = size + found.st_size, max(changed, found.st_mtime)
    return size, changed
