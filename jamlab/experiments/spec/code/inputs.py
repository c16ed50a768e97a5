"""What a sweep's results rest on beside its settings and source: all that the user's code was seen to read.

The manifest keeps the hashes under `inputs`. A command carries on in a folder only if they still hold, and stops if
one changes while it runs. What the code writes, such as a log or a cache, is its output and does not count.

A command uses its `Inputs` in this order:

1. `watching`, around all of it, collects readings from `file_audit.Watch`.
2. `settle`, once each environment has played a seeded episode, fixes the state in which the command began.
3. `changes` compares that state with a sweep's manifest, so that a folder can be chosen.
4. `begin` takes over that folder's notes.
5. `admit`, before each result is stored, checks and notes what has been read since, here and in the workers.
"""

import fnmatch
import glob
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from jamlab.errors import RunError
from jamlab.experiments.spec.code.file_audit import (
    ABSENT,
    FILE,
    FOLDER,
    PATTERN,
    TREE,
    VARIABLE,
    WRITTEN,
    Reading,
    Source,
    Watch,
    digest_of,
)
from jamlab.experiments.spec.code.importer import forget_import
from jamlab.experiments.spec.code.snapshot import Snapshot
from jamlab.files import full_path
from jamlab.notices import notify
from jamlab.packing import files_under

ANY = "any"  # in place of a hash: the user has said that this source may change
Plays = list[str]  # the hashes of an environment's seeded episode, played twice: one, or two if it is not reproducible

# What a module may still hold from an earlier command of this process, as in a notebook: it will not read it again.
_held: dict[Source, Reading] = {}


@dataclass
class _Ledger:
    """The hashes that count as the same, by source and by environment."""

    digests: dict[Source, list[str]] = field(default_factory=dict)
    episodes: dict[str, list[Plays]] = field(default_factory=dict)


class Inputs:
    """What the user's code reads during one command. It knows of nothing until `watching` is entered."""

    def __init__(self) -> None:
        self.code = Snapshot()
        self.out = Path()
        self.in_use = False  # whether `settle` was called, as it is if there is code of the user's to watch
        self.episodes: dict[str, tuple[str, Plays]] = {}  # by the hash of an environment's settings, with its id

        self._watch: Watch | None = None
        self._lock = threading.Lock()  # any thread may read a file
        self._news: list[Reading] = []  # that `settle` or `admit` have yet to take
        self._readings: dict[Source, Reading] = {}  # the latest of each source, in this process
        self._read_each_time: set[Source] = set()  # by each new environment, so that no module holds on to them
        self._now: dict[Source, str] = {}  # the hash that each source had when this command first looked
        self._whole: list[Reading] = []  # of folders. They are noted once trials run, which shows if they write there
        self._outputs: set[Source] = set()
        self._makes_files = False  # whether the code reads files that it has a simulator write

        # Of the sweep that `begin` enters
        self._ledger = _Ledger()
        self._same_code = False
        self._save: Callable[..., None] = lambda **_: None

    @contextmanager
    def watching(self, out: Path) -> Iterator[Self]:
        """Note what the user's code reads in this process. Enter it before that code is imported."""
        self.out = out.resolve()
        for source, reading in list(_held.items()):
            if digest_of(source, self.out) != reading.digest:
                del _held[source]
                forget_import(reading.reader, f"{source} has changed")
        self._watch = Watch(self.out, self._hear, self.code.modules)
        try:
            with self._watch:
                yield self
        finally:
            for source, reading in self._readings.items():
                if source not in self._read_each_time and not self._is_output(source):
                    _held[source] = reading

    @contextmanager
    def playing_again(self) -> Iterator[None]:
        """What is read in a second environment of the same kind is not kept from the first."""
        assert self._watch
        self._watch.touched.clear()
        yield
        self._read_each_time |= self._watch.touched

    def settle(self, named_folders: Iterable[Path]) -> None:
        """Take what has been read so far as the state in which this command began.

        A folder that an option names, and in which no file was opened, may be read by compiled code. It counts whole.
        """
        self.in_use = True
        news = self._take_news()
        made = [reading for reading in news if reading.recent]  # by a simulator, where no write could be seen
        written = [reading for reading in news if reading.digest == WRITTEN]
        self._makes_files = bool(made)
        self._note_outputs(made + written)

        module_files = {str(module.path) for module in self.code.modules.values()}
        held = [reading for reading in _held.values() if reading.reader in module_files]
        for reading in held + news:
            if not self._is_output(reading.source):
                self._now[reading.source] = reading.digest
        for folder in dict.fromkeys(named_folders):
            if self._is_unseen_data(folder):
                source = Source(TREE, str(folder))
                self._whole.append(Reading(source, self._current(source)))

    def read_here(self, kind: str) -> list[str]:
        """The names of the sources of this kind that exist, and that the code has read in this process."""
        names = []
        for source, digest in self._now.items():
            was_read = source in self._readings or source in _held
            if was_read and source.kind == kind and digest != ABSENT:
                names.append(source.name)
        return names

    def changes(self, manifest: Mapping[str, Any]) -> list[str]:
        """In words, what is no longer as a sweep noted it."""
        ledger = self._read(manifest)
        changed = []
        for source, accepted in ledger.digests.items():
            if ANY not in accepted and self._current(source) not in accepted:
                changed.append(str(source))
        if changed:
            return changed  # which says more than that an episode differs
        for key, (env_id, plays) in self.episodes.items():
            if key in ledger.episodes and not _is_among(plays, ledger.episodes[key]):
                changed.append(f"a seeded episode of {env_id}")
        return changed

    def unlisted_files(self) -> list[Path]:
        """The files that the code has read here, and that no setting names."""
        return [Path(name) for name in self.read_here(FILE) if self.code.named_digest(name) is None]

    def begin(self, manifest: Mapping[str, Any], save: Callable[..., None], same_code: bool) -> None:
        """Keep the notes of the sweep that this command runs in. `save` takes entries of its manifest."""
        self._ledger = self._read(manifest)
        self._save = save
        self._same_code = same_code
        for source in [*self._ledger.digests, *self._readings, *_held]:
            if source in self._ledger.digests or source in self._now:
                self._accept(source, self._current(source))
        for key, (_, plays) in self.episodes.items():
            known = self._ledger.episodes.setdefault(key, [])
            if not _is_among(plays, known):
                known.append(plays)
        self._write()

    def inherit(self, manifest: Mapping[str, Any]) -> None:
        """A trial starts from a checkpoint of that sweep, and so rests on all that it read."""
        sources = self._read(manifest).digests.keys() - self._ledger.digests.keys()
        if sources:
            for source in sources:
                self._accept(source, self._current(source))
            self._write()

    def admit(self, of_workers: Iterable[tuple[Reading, str | None]] = ()) -> None:
        """Note what has been read since the last call. Call it before any result that rests on that is stored.

        Args:
            of_workers: Their readings, each with the name of its host if that is another.

        Raises:
            RunError: If results would rest on two versions of one source.
        """
        news: list[tuple[Reading, str | None]] = [(reading, None) for reading in self._take_news() + self._whole]
        news.extend(of_workers)
        self._whole = []
        if not news or not self.in_use:
            return
        self._note_outputs([reading for reading, _ in news if reading.digest == WRITTEN])
        for reading, host in news:
            self._admit(reading, host)
        self._write()

    def _admit(self, reading: Reading, host: str | None) -> None:
        source = reading.source
        digest = reading.digest
        accepted = self._ledger.digests.get(source, [])
        if self._is_output(source) or ANY in accepted:
            return
        if reading.recent and self._makes_files and not accepted:
            return  # one more file that the simulator made
        if source.kind == VARIABLE:  # a host may have its own, and the next command can only look at this one's
            if host and digest != self._current(source):
                notify(f"{host} has another value of {source.name} than this host, and its trials use that.")
            self._accept(source, self._current(source))
            return
        if host and self._current(source) == ABSENT and digest != ABSENT and set(accepted) <= {ABSENT}:
            notify(f"{source} is on {host} and not here, so it is checked only when a trial reads it.")
            self._accept(source, ABSENT)
            self._accept(source, digest)
            return

        expected = self._expected_digest(source, host)
        is_first_version = not accepted and expected in (None, digest)
        if digest in accepted or is_first_version:
            self._accept(source, digest)
        elif self._same_code:
            notify(f"{source} changes while trials run; as --same-code says that the results stay, they go on.")
            self._ledger.digests[source] = [ANY]
        elif host:
            raise RunError(f"{host} lacks {source}, or has another. List it under `files`, and leave it unchanged")
        else:
            raise RunError(
                f"{source} changed while trials ran, so they were stopped before old and new results could mix. "
                "The same command starts afresh, or carries on if the change is undone. "
                "If it leaves the results as they were, give --same-code"
            )

    def _expected_digest(self, source: Source, host: str | None) -> str | None:
        """The hash that a reading should have. None for a source that this host meets for the first time."""
        named = self.code.named_digest(source.name)
        if named:
            return named
        if host:
            return self._current(source)
        return self._now.get(source)

    def _is_unseen_data(self, folder: Path) -> bool:
        """Whether a folder may hold data that only compiled code reads."""
        assert self._watch
        busy_folders = (self.out, Path.cwd(), Path(tempfile.gettempdir()))  # what holds these changes all the time
        if any(busy.is_relative_to(folder.resolve()) for busy in busy_folders):
            return False
        if self._is_output(Source(TREE, str(folder))):
            return False
        if any(Path(full_path(name)).is_relative_to(full_path(folder)) for name in self.read_here(FILE)):
            return False
        was_written = any(self._watch.began <= file.stat().st_mtime <= time.time() for file in files_under(folder))
        return not was_written

    def _accept(self, source: Source, digest: str) -> None:
        """Note this hash as one that the sweep's results may rest on."""
        if self.code.named_digest(source.name) is None:  # the others are part of the code's own hashes
            accepted = self._ledger.digests.setdefault(source, [])
            if digest not in accepted:
                accepted.append(digest)

    def _hear(self, reading: Reading) -> None:
        with self._lock:
            self._news.append(reading)
        if reading.digest != WRITTEN:
            self._readings[reading.source] = reading

    def _take_news(self) -> list[Reading]:
        with self._lock:
            news = self._news
            self._news = []
        return news

    def _current(self, source: Source) -> str:
        if source not in self._now:
            self._now[source] = digest_of(source, self.out)
        return self._now[source]

    def _note_outputs(self, readings: list[Reading]) -> None:
        """Count these sources as the code's outputs, and no longer as inputs."""
        if not readings:
            return
        for reading in readings:
            source = _in_full(reading.source)
            self._outputs.add(source)
            if source.kind == FILE:  # a new file also changes the list of its folder
                self._outputs.add(Source(FOLDER, str(Path(source.name).parent)))
        for source in list(self._ledger.digests):
            if self._is_output(source):
                del self._ledger.digests[source]

    def _is_output(self, source: Source) -> bool:
        source = _in_full(source)
        written_files = (output.name for output in self._outputs if output.kind == FILE)
        if source.kind == PATTERN:
            return any(fnmatch.fnmatch(file, source.name) for file in written_files)
        if source.kind == TREE:
            return any(file.startswith(f"{source.name}/") for file in written_files)
        return source in self._outputs

    def _base(self) -> Path:
        """The folder that data is taken to move with: that of the user's first module."""
        for _, module in sorted(self.code.modules.items()):
            if not module.installed:
                return module.folder
        return Path.cwd()

    def _read(self, manifest: Mapping[str, Any]) -> _Ledger:
        stored = manifest.get("inputs")
        if not stored:
            return _Ledger()
        old_base = Path(stored["base"])
        new_base = self._base()
        digests = {}
        for kind, name, accepted in stored["sources"]:
            source = _moved(Source(kind, name), old_base, new_base)
            if not self._is_output(source):
                digests[source] = accepted
        return _Ledger(digests, stored["episodes"])

    def _write(self) -> None:
        sources = [[*source, accepted] for source, accepted in self._ledger.digests.items()]
        self._save(inputs={"base": str(self._base()), "sources": sources, "episodes": self._ledger.episodes})


def _is_among(plays: Plays, known: Iterable[Plays]) -> bool:
    """Whether these episodes give no sign of a change from any of the `known` ones."""
    for earlier in known:
        if set(plays) & set(earlier):
            return True
        # An environment that a seed does not fix shows nothing by its episodes, unless a seed did fix it before.
        if len(plays) > 1 and len(earlier) > 1:
            return True
    return False


def _in_full(source: Source) -> Source:
    if source.kind == VARIABLE:
        return source
    return Source(source.kind, full_path(source.name))


def _moved(source: Source, old_base: Path, new_base: Path) -> Source:
    """Where a source is now, if the project has been moved or copied."""
    if old_base == new_base or source.kind == VARIABLE or not Path(source.name).is_absolute():
        return source
    place = Path(os.path.normpath(new_base / os.path.relpath(source.name, old_base)))
    is_there = glob.glob(str(place), recursive=True) if source.kind == PATTERN else place.exists()  # noqa: PTH207
    return Source(source.kind, str(place)) if is_there else source
