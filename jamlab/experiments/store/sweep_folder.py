"""A sweep on disk: its manifest, its trials and the lock that keeps a second driver out."""

import json
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jamlab.errors import InputError
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.trial_folder import TrialFolder, read_versioned
from jamlab.files import remove_drafts, to_json, write_atomically

SWEEP_FORMAT = 1
MANIFEST = "sweep.json"


class SweepFolder:
    """The manifest lists, by folder name, the trials of the latest command: `trials`, and `finals` for a search."""

    def __init__(self, path: Path) -> None:
        self.path, self.root = path, path / "trials"
        self.manifest: dict[str, Any] = {
            "id": uuid.uuid4().hex,
            "trials": [],
            "finals": [],
            "suggestions": [],
            "keys": {},
        }

    @classmethod
    def open(cls, path: Path) -> "SweepFolder":
        folder = cls(path)
        folder.manifest = read_versioned(path / MANIFEST, SWEEP_FORMAT)
        return folder

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder for one driver, and pick up where the last one stopped."""
        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"{self.path}: the same experiment is running here now; wait, or use another --out"
            ) from None
        try:
            remove_drafts(self.path)
            for leftover in self.path.glob(".tune-*"):
                shutil.rmtree(leftover, ignore_errors=True)
            if (self.path / MANIFEST).exists():
                self.manifest = self.open(self.path).manifest
            yield
        finally:
            lock.release()

    def prepare(self, specs: Sequence[TrialSpec]) -> list[TrialFolder]:
        """Folders for these trials. Refuses a setting that now means something else than it did."""
        known = self.manifest["keys"]
        keys = {f"{json.dumps(spec.params, sort_keys=True)} seed {spec.seed}": spec.key for spec in specs}
        for setting, key in keys.items():
            if known.get(setting, key) != key:
                raise InputError(
                    f"{self.path}: holds results for {setting} that were made with other values: a scenario file "
                    "or a default has changed since. Give the experiment another name, or use another --out"
                )
        known |= keys
        folders = [TrialFolder(self.root / spec.folder_name) for spec in specs]
        for folder, spec in zip(folders, specs, strict=True):
            folder.prepare(spec)
        return folders

    def update(self, **entries: Any) -> None:
        self.manifest |= entries
        write_atomically(self.path / MANIFEST, to_json({"format": SWEEP_FORMAT, **self.manifest}))

    def folders(self, stage: str) -> list[TrialFolder]:
        return [TrialFolder(self.root / name) for name in self.manifest[stage]]
