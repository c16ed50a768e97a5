"""What a sweep's results rest on beside its settings and source: all that the user's code was seen to read.

The manifest keeps the hashes under `inputs`. A command carries on in a folder only if they still hold, and stops if
one changes while it runs. What the code writes, such as a log or a cache, is its output and does not count.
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
    files_under,
)
from jamlab.experiments.spec.code.importer import forget_import
from jamlab.experiments.spec.code.snapshot import Snapshot
from jamlab.notices import notify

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
    """Of one command. It knows of nothing until `watching` is entered."""

    def __init__(self) -> None:
        self.episodes: dict[str, tuple[str, Plays]] = {}  # by the hash of an environment's settings, with its id
        self.out, self.in_use = Path(), False
        self.code = Snapshot()
        self._watch: Watch | None = None
        self._news: list[Reading] = []
        self._lock = threading.Lock()
        self._readings: dict[Source, Reading] = {}  # of this process
        self._read_each_time: set[Source] = set()
        self._now: dict[Source, str] = {}
        self._whole: list[Reading] = []  # of folders. They are noted once trials run, which shows if they write there
        self._outputs: set[Source] = set()
        self._makes_files = False  # whether the code reads files that it has a simulator write
        self._ledger, self._same_code = _Ledger(), False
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
        readers = {str(module.path) for module in self.code.modules.values()}
        held = [reading._replace(recent=False) for reading in _held.values() if reading.reader in readers]
        news = self._take_news()
        made = [reading for reading in news if reading.recent]
        self._makes_files = bool(made)
        self._note_outputs([*made, *(reading for reading in news if reading.digest == WRITTEN)])
        for reading in [*held, *news]:
            if not self._is_output(reading.source):
                self._now[reading.source] = reading.digest
        for folder in dict.fromkeys(named_folders):
            if self._is_unseen_data(folder):
                source = Source(TREE, str(folder))
                self._whole.append(Reading(source, self._current(source)))

    def read_here(self, kind: str) -> list[str]:
        """The names of the sources of this kind that exist, and that the code has read in this process."""
        return [
            source.name
            for source, digest in self._now.items()
            if source.kind == kind and digest != ABSENT and (source in self._readings or source in _held)
        ]

    def changes(self, manifest: Mapping[str, Any]) -> list[str]:
        """In words, what is no longer as a sweep noted it."""
        ledger = self._read(manifest)
        changed = [
            str(source)
            for source, accepted in ledger.digests.items()
            if ANY not in accepted and self._current(source) not in accepted
        ]
        played = [
            f"a seeded episode of {env_id}"
            for key, (env_id, plays) in self.episodes.items()
            if key in ledger.episodes and not any(_alike(plays, each) for each in ledger.episodes[key])
        ]
        return changed or played

    def unlisted_files(self) -> list[Path]:
        """The files that the code has read here, and that no setting names."""
        return [Path(name) for name in self.read_here(FILE) if self.code.named_digest(name) is None]

    def begin(self, manifest: Mapping[str, Any], save: Callable[..., None], same_code: bool) -> None:
        """Keep the notes of the sweep that this command runs in. `save` takes entries of its manifest."""
        self._ledger, self._save, self._same_code = self._read(manifest), save, same_code
        for source in [*self._ledger.digests, *self._readings, *_held]:
            if source in self._ledger.digests or source in self._now:
                self._accept(source, self._current(source))
        for key, (_, plays) in self.episodes.items():
            known = self._ledger.episodes.setdefault(key, [])
            if not any(_alike(plays, each) for each in known):
                known.append(plays)
        self._write()

    def inherit(self, manifest: Mapping[str, Any]) -> None:
        """A trial starts from a checkpoint of that sweep, and so rests on all that it read."""
        if sources := self._read(manifest).digests.keys() - self._ledger.digests.keys():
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
        news = [*((reading, None) for reading in [*self._take_news(), *self._whole]), *of_workers]
        self._whole = []
        if not news or not self.in_use:
            return
        self._note_outputs([reading for reading, _ in news if reading.digest == WRITTEN])
        for reading, host in news:
            self._admit(reading, host)
        self._write()

    def _admit(self, reading: Reading, host: str | None) -> None:
        source, digest = reading.source, reading.digest
        accepted = self._ledger.digests.get(source, [])
        if self._is_output(source) or ANY in accepted:
            return
        if reading.recent and self._makes_files and not accepted:
            return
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
        expected = self.code.named_digest(source.name) or (self._current(source) if host else self._now.get(source))
        if digest in accepted or (not accepted and expected in (None, digest)):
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

    def _is_unseen_data(self, folder: Path) -> bool:
        assert self._watch
        if any(place.is_relative_to(folder.resolve()) for place in (self.out, Path.cwd(), Path(tempfile.gettempdir()))):
            return False
        if self._is_output(Source(TREE, str(folder))):
            return False
        top = _in_full(Source(TREE, str(folder))).name
        if any(Path(_in_full(Source(FILE, name)).name).is_relative_to(top) for name in self.read_here(FILE)):
            return False
        return not any(self._watch.began <= file.stat().st_mtime <= time.time() for file in files_under(folder))

    def _accept(self, source: Source, digest: str) -> None:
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
            news, self._news = self._news, []
        return news

    def _current(self, source: Source) -> str:
        if source not in self._now:
            self._now[source] = digest_of(source, self.out)
        return self._now[source]

    def _note_outputs(self, readings: list[Reading]) -> None:
        for reading in readings:
            source = _in_full(reading.source)
            self._outputs.add(source)
            if source.kind == FILE:
                self._outputs.add(Source(FOLDER, str(Path(source.name).parent)))
        for source in list(self._ledger.digests) if readings else ():
            if self._is_output(source):
                del self._ledger.digests[source]

    def _is_output(self, source: Source) -> bool:
        source = _in_full(source)
        if source.kind == PATTERN:
            return any(each.kind == FILE and fnmatch.fnmatch(each.name, source.name) for each in self._outputs)
        if source.kind == TREE:
            return any(each.kind == FILE and each.name.startswith(f"{source.name}/") for each in self._outputs)
        return source in self._outputs

    def _base(self) -> Path:
        """The folder that data is taken to move with."""
        own = [module.folder for _, module in sorted(self.code.modules.items()) if not module.installed]
        return own[0] if own else Path.cwd()

    def _read(self, manifest: Mapping[str, Any]) -> _Ledger:
        if not (stored := manifest.get("inputs")):
            return _Ledger()
        then, now = Path(stored["base"]), self._base()
        digests = {_moved(Source(kind, name), then, now): accepted for kind, name, accepted in stored["sources"]}
        kept = {source: accepted for source, accepted in digests.items() if not self._is_output(source)}
        return _Ledger(kept, stored["episodes"])

    def _write(self) -> None:
        sources = [[*source, accepted] for source, accepted in self._ledger.digests.items()]
        self._save(inputs={"base": str(self._base()), "sources": sources, "episodes": self._ledger.episodes})


def _alike(first: Plays, second: Plays) -> bool:
    """An environment that a seed does not fix shows nothing by its episodes, unless a seed did fix it before."""
    return bool(set(first) & set(second)) or (len(first) > 1 and len(second) > 1)


def _in_full(source: Source) -> Source:
    return source if source.kind == VARIABLE else Source(source.kind, os.path.abspath(source.name))  # noqa: PTH100


def _moved(source: Source, then: Path, now: Path) -> Source:
    """Where a source is now, if the project has been moved or copied."""
    if then == now or source.kind == VARIABLE or not Path(source.name).is_absolute():
        return source
    place = Path(os.path.normpath(now / os.path.relpath(source.name, then)))
    found = glob.glob(str(place), recursive=True) if source.kind == PATTERN else place.exists()  # noqa: PTH207
    return Source(source.kind, str(place)) if found else source
