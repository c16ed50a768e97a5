"""Watching what the user's code reads: files, the entries of folders, and environment variables.

Python's audit hook (PEP 578) tells of each file that is opened and each folder that is listed, and the call stack tells
for whom. Variables raise no such event, so `os.environ` is given a class that reports. What compiled code reads by
itself passes both; `run/seeded_episode.py` is there for that.

A `Watch` turns these events into readings, each a `Source` with its hash. `inputs.py` decides what they mean.
"""

import functools
import glob
import importlib.util
import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import jamlab
from jamlab.caches import cache_folder
from jamlab.experiments.spec.code.modules import Module, is_installed, meaning
from jamlab.files import content_hash, full_path
from jamlab.packing import files_under, is_hidden

# The kinds of source. Manifests store these words.
FILE = "file"
MODULE = "module"  # one whose name was worked out at run time, so that `modules.closure` could not see it
FOLDER = "folder"  # the names of its entries
PATTERN = "pattern"  # the names that match a glob pattern
TREE = "tree"  # a folder with the content of every file in it
VARIABLE = "variable"

# In place of a hash
ABSENT = "absent"
WRITTEN = "written"

_JAMLAB = str(Path(jamlab.__file__).parent)
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/usr/lib/", "/usr/share/", f"{_JAMLAB}/")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_PATTERN_EVENTS = {"pathlib.Path.glob": "", "pathlib.Path.rglob": "**"}  # with what each puts before the pattern
_EVENTS = {"open", "os.listdir", "os.scandir", "os.rename", "os.remove", "os.mkdir", "sqlite3.connect", "glob.glob/2"}
_EVENTS |= _PATTERN_EVENTS.keys()
_IMPORTING = "<frozen importlib._bootstrap"
_ENVIRON_HELPERS = ("get", "getenv", "__contains__", "setdefault", "update")  # they reach a variable for their caller


class Source(NamedTuple):
    """Something that code reads. A path that was given as relative stays so, since it follows the working folder."""

    kind: str
    name: str

    def __str__(self) -> str:
        if self.kind == VARIABLE:
            return f"the variable {self.name}"
        if self.kind in (FOLDER, PATTERN):
            return f"the list of files in {self.name}"
        return self.name


class Reading(NamedTuple):
    """A source, with the hash that it had when it was read."""

    source: Source
    digest: str
    reader: str = ""  # the file of the code that read it
    recent: bool = False  # whether it was modified after the watch began


class _Access(NamedTuple):
    """One path in an audit event."""

    kind: str
    path: object  # as the caller gave it, which may also be a file descriptor
    writes: bool = False


class _Caller(NamedTuple):
    """The user's code for which a file is accessed."""

    file: str
    is_importing: bool


def digest_of(source: Source, out: Path) -> str:
    """The hash of what is there now. The output folder `out` does not count among a folder's entries."""
    if source.kind == VARIABLE:
        value = os.environ.get(source.name)
        return ABSENT if value is None else content_hash(value, 12)
    path = Path(source.name)
    try:
        if source.kind == FILE:
            return content_hash(path, 12) if path.is_file() else ABSENT
        if source.kind == MODULE:
            return meaning(path.read_bytes())
        if source.kind == TREE:
            return content_hash([(file.relative_to(path), content_hash(file)) for file in files_under(path)], 12)
        if source.kind == PATTERN:
            return _names_digest(map(Path, glob.glob(source.name, recursive=True)), out)  # noqa: PTH207
        return _names_digest(path.iterdir(), out)
    except OSError:
        return ABSENT


def _names_digest(entries: Iterable[Path], out: Path) -> str:
    """The hash of these entries' names, without those that running a sweep would add."""
    names = []
    for entry in entries:
        place = Path(os.path.realpath(entry.parent), entry.name)
        holds_output = out.is_relative_to(place) or out in place.parents
        if not holds_output and not is_hidden(place.name):
            names.append(place.name)
    return content_hash(sorted(names), 12)


class Watch:
    """While it is entered, `report` gets each source that is read for the first time, has changed, or is written.

    `modules` are the user's, by name. Their own files are not reported, since their source is read once and kept.
    """

    def __init__(self, out: Path, report: Callable[[Reading], None], modules: Mapping[str, Module]) -> None:
        self.out = out
        self.modules = modules
        self.began = time.time()
        self.touched: set[Source] = set()  # every source that is read, also if that is no news
        self._report = report
        self._stamps: dict[Source, object] = {}  # cheap signs of change, so that no source is hashed at every reading
        self._written: set[Source] = set()
        self._skipped = (*_SYSTEM, f"{cache_folder()}/")
        self._process = os.getpid()  # a forked child inherits the hook, and is not watched
        self._working_folder = Path.cwd()

    def __enter__(self) -> "Watch":
        _add_hook()
        _watches.append(self)
        os.environ.__class__ = _ReportingEnviron
        return self

    def __exit__(self, *_: object) -> None:
        _watches.remove(self)
        if not _watches:
            os.environ.__class__ = _Environ

    def file_event(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        """Note the paths of an audit event, if it happens for the user's code. `frame` is the one that raised it."""
        if os.getpid() != self._process:
            return
        caller = self._caller(frame)
        if caller is None:
            return
        for kind, given, writes in _accesses(event, arguments, frame):
            if not isinstance(given, str | bytes | os.PathLike):
                continue  # a file that is open already
            name = os.fsdecode(given)
            if caller.is_importing:  # of all that the import system touches, only the module's source counts
                if kind != FILE or writes or not name.endswith((".py", ".pyc")):
                    continue
                kind = MODULE
                if "__pycache__" in name:
                    name = importlib.util.source_from_cache(name)
            path = full_path(name)
            if not self._counts(path):
                continue
            if not Path(name).is_absolute() and Path.cwd() == self._working_folder:
                path = os.path.normpath(name)
            self._note(Source(kind, path), caller.file, writes)

    def variable_event(self, name: str, frame: FrameType, writes: bool) -> None:
        """Only what the user's code asks for by itself counts: libraries read many that change no result."""
        if os.getpid() == self._process and self._is_users(frame) and self._caller(frame):
            self._note(Source(VARIABLE, name), frame.f_code.co_filename, writes)

    def _note(self, source: Source, reader: str, writes: bool) -> None:
        """Report an access, unless it is no news. A source that was written once is an output from then on."""
        if source in self._written:
            return
        if writes:
            self._written.add(source)
            self._report(Reading(source, WRITTEN))
            return
        self.touched.add(source)
        stamp: object = None
        recent = False
        if source.kind in (VARIABLE, PATTERN):
            stamp = digest_of(source, self.out)
        else:
            with suppress(OSError):
                status = Path(source.name).stat()
                if source.kind == FILE and not stat.S_ISREG(status.st_mode):
                    return
                stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
                recent = source.kind == FILE and self.began <= status.st_mtime <= time.time()
        if source not in self._stamps or self._stamps[source] != stamp:
            self._stamps[source] = stamp
            self._report(Reading(source, digest_of(source, self.out), reader, recent))

    def _counts(self, path: str) -> bool:
        """Whether a path may be the user's data: not the system's, a cache, a known module or a library's file."""
        if "/__pycache__" in path or path.startswith(self._skipped):
            return False
        if self._is_module(path):
            return False
        if not is_installed(path):
            return True
        packages = (module.path.parent for module in self.modules.values() if module.is_package)
        return any(Path(path).is_relative_to(folder) for folder in packages)

    def _caller(self, innermost: FrameType) -> _Caller | None:
        """The innermost code of the user's on the stack, if jamlab called it.

        The script that called jamlab is on the stack too, but beyond all of jamlab's own frames.
        """
        users_file = None
        is_importing = False
        within_jamlab = False
        for frame in _stack(innermost):
            file = frame.f_code.co_filename
            if file.startswith(f"{_JAMLAB}/"):
                if users_file:
                    return _Caller(users_file, is_importing)
                within_jamlab = True
            elif users_file:
                continue
            elif self._is_users(frame):
                users_file = file
            elif frame.f_code.co_name == "<module>" or frame.f_globals.get("__name__") == "linecache":
                return None  # a library that sets itself up, or source that is looked up for a message
            elif file.startswith(_IMPORTING) and frame.f_code.co_name != "get_data":  # `pkgutil` reads data by that
                is_importing = True
        # With no frame of jamlab's at all: a thread of the user's own, or a module that Ray imports for a worker.
        if users_file and not within_jamlab and self._is_module(users_file):
            return _Caller(users_file, is_importing)
        return None

    def _is_module(self, path: str) -> bool:
        return any(path == str(module.path) for module in self.modules.values())

    def _is_users(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        module = frame.f_globals.get("__name__")
        if file.startswith("<"):  # generated code, or that of a prompt
            return module == "__main__"
        return module in self.modules or not _is_library(file)


_watches: list[Watch] = []
_thread = threading.local()  # `busy` while a watch is at work, since hashing a file raises events of its own
_Environ: Any = type(os.environ)
_copying: set[tuple[CodeType, int]] = set()  # instructions that take all variables at once, as for a new process


class _ReportingEnviron(_Environ):
    """The class that `os.environ` has while any watch is entered."""

    def __getitem__(self, name: str) -> str:
        _variable_event(name, writes=False)
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: str) -> None:
        _variable_event(name, writes=True)
        super().__setitem__(name, value)

    def keys(self) -> Any:
        # A copy asks for the keys and then for each value, from one instruction. That is no interest in any of them.
        caller = sys._getframe(1)
        _copying.add((caller.f_code, caller.f_lasti))
        return super().keys()


def _variable_event(name: str, writes: bool) -> None:
    if not isinstance(name, str) or getattr(_thread, "busy", False):
        return
    for frame in _stack(sys._getframe(2)):  # from the caller of `_ReportingEnviron`'s method
        in_standard_library = frame.f_globals.get("__name__") in ("os", "collections.abc")
        if in_standard_library and frame.f_code.co_name in _ENVIRON_HELPERS:
            continue
        if (frame.f_code, frame.f_lasti) not in _copying:
            with _unwatched():
                for watch in _watches.copy():
                    watch.variable_event(name, frame, writes)
        return


@functools.cache
def _add_hook() -> None:
    """Once, since a hook cannot be taken away."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _watches and not getattr(_thread, "busy", False):
        with _unwatched(), suppress(OSError, ValueError):  # a bad path: the call itself is about to say so
            for watch in _watches.copy():
                watch.file_event(event, arguments, sys._getframe(1))


@contextmanager
def _unwatched() -> Iterator[None]:
    _thread.busy = True
    try:
        yield
    finally:
        _thread.busy = False


def _accesses(event: str, arguments: tuple[Any, ...], frame: FrameType) -> list[_Access]:
    """The paths in an event. Python's "Audit events table" gives the arguments of each."""
    path = arguments[0]
    if event == "open":
        flags = arguments[2]
        return [_Access(FILE, path, writes=bool(flags & _WRITING))]
    if event == "sqlite3.connect":
        return [_Access(FILE, path)]
    if event == "os.rename":
        target = arguments[1]
        return [_Access(FILE, path, writes=True), _Access(FILE, target, writes=True)]
    if event in ("os.remove", "os.mkdir"):
        return [_Access(FILE, path, writes=True)]
    if event == "glob.glob/2":
        root = arguments[2] or ""
        return [_Access(PATTERN, Path(os.fsdecode(root), os.fsdecode(path)))]
    if event in _PATTERN_EVENTS:
        pattern = arguments[1]
        return [_Access(PATTERN, Path(glob.escape(str(path)), _PATTERN_EVENTS[event], pattern))]
    if event == "os.scandir" and frame.f_globals.get("__name__") in ("glob", "pathlib"):
        return []  # its pattern says which entries count
    return [_Access(FOLDER, "." if path is None else path)]


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


@functools.cache
def _is_library(file: str) -> bool:
    # Compiled extensions give their frames relative names.
    return file.startswith(f"{_JAMLAB}/") or is_installed(file) or file.endswith((".pyx", ".pxi"))
