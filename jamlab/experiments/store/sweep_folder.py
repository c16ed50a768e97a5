"""A sweep on disk: its manifest, its trials and the lock that keeps a second driver out."""

import shutil
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jamlab.errors import DamagedFile, InputError
from jamlab.experiments.spec.code.snapshot import Snapshot
from jamlab.experiments.spec.earlier import StoredIdentities
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.formats import read_stored, write_stored
from jamlab.experiments.store.repair import make_ready
from jamlab.experiments.store.shorter import ShorterTrials
from jamlab.experiments.store.trial_folder import CONFIG, RECORD, SOURCE, TrialFolder
from jamlab.files import remove_drafts, set_aside, to_json, write_atomically

MANIFEST = "sweep.json"
STAGES = ("trials", "finals")
UNUSED = "unused"  # in place of a hash: the same code may also do without this file
_SPARE = ".sweep.json"  # nothing else holds the MLflow id and a search's suggestions
_LOCK = ".lock"
_REQUIRED = ("id", "trials", "finals", "suggestions")


class SweepFolder:
    """The manifest lists, by folder name, the trials of the latest command: `trials`, and `finals` for a search.

    Its `code` has, for each of the user's files, the hashes that count as the same code.
    """

    def __init__(self, path: Path, shorter: ShorterTrials | None = None) -> None:
        self.path, self.root = path, path / "trials"
        self.manifest: dict[str, Any] = {"id": uuid.uuid4().hex, "trials": [], "finals": [], "suggestions": []}
        self._identities = StoredIdentities()
        self._shorter = shorter or ShorterTrials()

    @classmethod
    def open(cls, path: Path) -> "SweepFolder":
        folder = cls(path)
        folder.read()
        return folder

    def read(self) -> None:
        try:
            self.manifest = read_stored(self.path / MANIFEST, _REQUIRED)
        except (DamagedFile, FileNotFoundError):
            if not (self.path / _SPARE).exists():
                raise
            self.manifest = read_stored(self.path / _SPARE, _REQUIRED)

    def last_use(self) -> tuple[bool, float]:
        """Sorts folders by their latest command, after those in which no trial got anywhere."""
        used = max((path.stat().st_mtime for path in self.path.glob("*sweep.json")), default=0.0)
        return any(self.root.glob(f"*/{RECORD}")), used

    def is_running(self) -> bool:
        try:
            with FileLock(self.path / _LOCK, timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # nothing runs in a folder that cannot be written
            return False

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder for one driver, and pick up where the last one stopped."""
        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / _LOCK, timeout=0.5)  # longer than `is_running` holds it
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
            try:
                read_stored(self.path / MANIFEST, _REQUIRED)
            except DamagedFile:
                set_aside(self.path / MANIFEST, "it is rebuilt")
            except FileNotFoundError:
                pass
            with suppress(DamagedFile, FileNotFoundError):
                self.read()
            yield
        finally:
            lock.release()

    def settings(self) -> Iterator[TrialSpec]:
        """One stored trial of each setting that any command has asked for."""
        seen = set()
        for _, spec in self.stored():
            if (text := spec.settings_text()) not in seen:
                seen.add(text)
                yield spec

    def prepare(self, specs: Sequence[TrialSpec], code: Snapshot) -> list[TrialFolder]:
        """For each trial, the folder that holds it already or a new one, ready to run in."""
        folders, accepted = [], self.manifest.setdefault("code", {})
        for spec in specs:
            folder = self._index.setdefault(
                (self._identities.of(spec), spec.seed), TrialFolder(self.root / spec.folder_name)
            )
            if not (folder.path / CONFIG).exists() and not (folder.path / RECORD).exists():
                self._shorter.give_head_start(folder, spec)
            self._write_config(folder, spec)
            make_ready(folder)
            self._write_source(folder, spec, code)
            for name, digest in (dict.fromkeys(folder.spec().code, UNUSED) | spec.code).items():
                accepted[name] = list(dict.fromkeys([*accepted.get(name, []), digest]))
            folders.append(folder)
        return folders

    def update(self, **entries: Any) -> None:
        self.manifest |= entries
        for name in (MANIFEST, _SPARE):
            write_stored(self.path / name, self.manifest)

    def folders(self, stage: str) -> list[TrialFolder]:
        return [TrialFolder(self.root / name) for name in dict.fromkeys(self.manifest[stage])]

    def stored(self) -> Iterator[tuple[TrialFolder, TrialSpec]]:
        for path in sorted(self.root.glob(f"*/{CONFIG}")):
            with suppress(DamagedFile):
                yield (folder := TrialFolder(path.parent)), folder.spec()

    @cached_property
    def _index(self) -> dict[tuple[str, int], TrialFolder]:
        """By identity and not by name, since names hold labels, and the keys of the release that made them."""
        index: dict[tuple[str, int], TrialFolder] = {}
        for folder, spec in self.stored():
            with suppress(InputError):  # a case that was dropped, with a module that is gone
                index.setdefault((self._identities.of(spec), spec.seed), folder)
        return index

    @staticmethod
    def _write_config(folder: TrialFolder, spec: TrialSpec) -> None:
        try:
            if to_json((stored := folder.spec()).params) != to_json(spec.params):
                folder.write_spec(replace(stored, params=spec.params))  # only the label changes
        except FileNotFoundError:
            folder.write_spec(spec)
        except DamagedFile:
            set_aside(folder.path / CONFIG, "it is rebuilt")
            folder.write_spec(spec)

    @staticmethod
    def _write_source(folder: TrialFolder, spec: TrialSpec, code: Snapshot) -> None:
        """The source that the trial began with. That of a trial which began with other code is not at hand."""
        path = folder.path / SOURCE
        if not spec.code or (path.exists() and zipfile.is_zipfile(path)):
            return
        if path.exists():
            set_aside(path, "it is rebuilt if the code is as it was")
        if folder.spec().code == spec.code and (archive := code.archive(spec.code)):
            write_atomically(path, archive)


def sweeps_in(folder: Path) -> list[SweepFolder]:
    """Those in an output folder, or else the one that `folder` is. Their manifests are not read yet."""
    # With `trials`, since a file of the manifest's name may be the user's, such as saved `--json` output.
    candidates = [folder, *sorted(path.parent for path in folder.glob("*/trials"))]
    sweeps = [SweepFolder(path) for path in candidates if any((path / name).exists() for name in (MANIFEST, _SPARE))]
    return [sweep for sweep in sweeps if sweep.root.is_dir()]
