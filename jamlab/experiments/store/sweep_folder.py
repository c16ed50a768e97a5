"""A sweep on disk: its manifest, its trials and the lock that keeps a second driver out."""

import re
import uuid
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jamlab.errors import DamagedFile, InputError
from jamlab.experiments.spec.code.snapshot import Snapshot
from jamlab.experiments.spec.stored_defaults import StoredIdentities
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.formats import read_stored, write_stored
from jamlab.experiments.store.repair import make_ready
from jamlab.experiments.store.trial_folder import CONFIG, RECORD, SOURCE, TrialFolder
from jamlab.experiments.store.warm_start import ShorterTrials
from jamlab.files import content_hash, remove_drafts, set_aside, to_json, write_atomically

MANIFEST = "sweep.json"
STAGES = ("trials", "finals")
UNUSED = "unused"  # in place of a hash: the same code may also do without this file
SPARE = ".sweep.json"  # nothing else holds the MLflow id and a search's suggestions
LOCK = ".lock"
OPEN_RUNS = ".mlflow-open"  # stands while a driver has runs open in MLflow, so it outlives one that is killed
_TRIAL_NAME = re.compile(r".+-(seed\d+-[0-9a-f]{10,12})")
_REQUIRED = ("id", "trials", "finals", "suggestions")


class SweepFolder:
    """The manifest lists, by folder name, the trials of the latest command: `trials`, and `finals` for a search.

    Its `code` has, for each of the user's files, the hashes that count as the same code, and its `inputs` the same for
    what that code has read. An `edition` keeps its trials' keys apart from those of a sweep that differs only in those.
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
            if not (self.path / SPARE).exists():
                raise
            self.manifest = read_stored(self.path / SPARE, _REQUIRED)

    def is_ours(self) -> bool:
        """Whether jamlab made this folder. A file of the manifest's name may be the user's, such as saved output."""
        if not self.root.is_dir():
            return False
        for name in (MANIFEST, SPARE):
            with suppress(InputError, OSError):
                if re.fullmatch("[0-9a-f]{32}", str(read_stored(self.path / name, _REQUIRED)["id"])):
                    return True
        damaged = any((self.path / name).is_file() for name in (MANIFEST, SPARE))
        return damaged and bool(self.own_trials())

    def own_trials(self) -> list[TrialFolder]:
        """The folders under `trials` that jamlab made, without the user's own and their copies of a trial."""
        listed = {name for stage in STAGES for name in self.manifest[stage]}
        named = {path: _TRIAL_NAME.fullmatch(path.name) for path in sorted(self.root.glob("*")) if path.is_dir()}
        endings = {path: found[1] for path, found in named.items() if found}
        namesakes = Counter(endings.values())

        def is_own(folder: TrialFolder, ending: str) -> bool:
            try:
                spec = folder.spec()
            except (InputError, OSError):
                return False
            if namesakes[ending] > 1:
                return folder.path.name == spec.folder_name
            return spec.folder_name.endswith(ending)  # the label before it may have changed since

        folders = {TrialFolder(path): ending for path, ending in endings.items()}
        return [folder for folder, ending in folders.items() if folder.path.name in listed or is_own(folder, ending)]

    def last_use(self) -> tuple[bool, float]:
        """Sorts folders by their latest command, after those in which no trial got anywhere."""
        manifests = self.path / MANIFEST, self.path / SPARE
        used = max((path.stat().st_mtime for path in manifests if path.exists()), default=0.0)
        return any(self.root.glob(f"*/{RECORD}")), used

    def is_running(self) -> bool:
        try:
            with FileLock(self.path / LOCK, timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # nothing runs in a folder that cannot be written
            return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep every other command out."""
        lock = FileLock(self.path / LOCK, timeout=0.5)  # longer than `is_running` holds it
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"{self.path}: the same experiment is running here now; wait, or use another --out"
            ) from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder for one driver, and pick up where the last one stopped."""
        self.root.mkdir(parents=True, exist_ok=True)
        with self.locked():
            remove_drafts(self.path)
            try:
                read_stored(self.path / MANIFEST, _REQUIRED)
            except DamagedFile:
                set_aside(self.path / MANIFEST, "it is rebuilt")
            except FileNotFoundError:
                pass
            with suppress(DamagedFile, FileNotFoundError):
                self.read()
            yield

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
            if edition := self.manifest.get("edition"):
                spec = replace(spec, key=content_hash([spec.key, edition], len(spec.key)))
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
        for name in (MANIFEST, SPARE):
            write_stored(self.path / name, self.manifest)

    def folders(self, stage: str) -> list[TrialFolder]:
        return [TrialFolder(self.root / name) for name in dict.fromkeys(self.manifest[stage])]

    def stored(self) -> Iterator[tuple[TrialFolder, TrialSpec]]:
        for folder in self.own_trials():
            with suppress(DamagedFile, FileNotFoundError):
                yield folder, folder.spec()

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
    sweeps = [SweepFolder(path) for path in [folder, *sorted(path.parent for path in folder.glob("*/trials"))]]
    return [sweep for sweep in sweeps if sweep.is_ours()]
