"""Setting a trial's damaged files aside, so that running it again rebuilds them.

Every other file of a trial can be made again from its state. So a trial with a sound state is resumed, and one without
is trained from the start. Nothing is deleted but drafts.
"""

import pickle
import time
import zipfile
import zlib
from pathlib import Path
from typing import Any

from jamlab.algorithms.policies import POLICY_FILE
from jamlab.errors import DamagedFile
from jamlab.experiments.store.trial_folder import (
    FAILED,
    FINISHED,
    PENDING,
    RECORD,
    RUNNING,
    STATE,
    STOPPED,
    TrialFolder,
    new_record,
)
from jamlab.files import remove_drafts, set_aside


def make_ready(folder: TrialFolder) -> None:
    """Leave a trial either whole and ended, or ready to run. A failed one gets another try."""
    remove_drafts(folder.path)
    resumable = (folder.path / STATE).exists()
    try:
        record = folder.record()
    except DamagedFile:
        set_aside(folder.path / RECORD, _remedy(resumable))
        record = new_record()
        if not resumable:
            start_again(folder)

    sizes = record.get("sizes", {})
    listed = [name for name in sizes if Path(name).name == name]  # a record cannot name a file outside its folder
    names = dict.fromkeys([STATE, POLICY_FILE, *listed])
    damaged = [name for name in names if _is_damaged(folder.path / name, sizes)]
    lacks_policy = record["status"] in (FINISHED, STOPPED) and not (folder.path / POLICY_FILE).exists()
    if STATE in damaged:
        resumable = False
    for name in damaged:
        set_aside(folder.path / name, _remedy(resumable))

    if damaged or lacks_policy:
        if resumable:
            folder.write_record(record | {"status": RUNNING, "env_steps": 0})  # the state has the true count
        else:
            start_again(folder)
    elif record["status"] == FAILED:
        folder.write_record(record | {"status": RUNNING, "error": None})


def discard_state(folder: TrialFolder, cause: str) -> dict[str, Any]:
    """For a state that turned out not to load. Returns the record to start from."""
    set_aside(folder.path / STATE, f"the trial is trained again ({cause})")
    return start_again(folder)


def start_again(folder: TrialFolder) -> dict[str, Any]:
    """Give a trial a fresh record, which is returned."""
    # `restarted` tells MLflow that the points it has are of another run.
    record = new_record() | {"status": PENDING, "restarted": str(time.time_ns())}
    folder.write_record(record)
    return record


def _remedy(resumable: bool) -> str:
    return "it is rebuilt from the trial's state" if resumable else "the trial is trained again"


def _is_damaged(path: Path, sizes: dict[str, int]) -> bool:
    """A missing file is not: users delete states to make room."""
    if not path.exists():
        return False
    size = path.stat().st_size
    if path.name in sizes and size != sizes[path.name]:
        return True
    if path.name == STATE:  # too large to read through; one that is damaged within shows when it is loaded
        with path.open("rb") as stream:
            stream.seek(max(size - 1, 0))
            return stream.read() != pickle.STOP
    if path.name == POLICY_FILE:
        try:
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is not None
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError):
            return True
    return False
