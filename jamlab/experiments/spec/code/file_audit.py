"""Watching what the user's code reads: files, the entries of folders, and environment variables.

Python's audit hook (PEP 578) tells of each file that is opened and each folder that is listed, and the call stack tells
for whom. Variables raise no such event, so `os.environ` is given a class that reports. What compiled code reads by
itself passes both; `run/seeded_episode.py` is there for that.
"""

import functools
import glob
import importlib.util
import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import jamlab
from jamlab.caches import cache_folder
from jamlab.experiments.spec.code.modules import Module, is_installed, meaning
from jamlab.files import content_hash

FILE, MODULE, FOLDER, PATTERN, VARIABLE = "file", "module", "folder", "pattern", "variable"
TREE = "tree"  # a folder with the content of every file in it
ABSENT, WRITTEN = "absent", "written"  # in place of a hash

_JAMLAB = str(Path(jamlab.__file__).parent)
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/usr/lib/", "/usr/share/", f"{_JAMLAB}/")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_PATTERN_EVENTS = {"pathlib.Path.glob": "", "pathlib.Path.rglob": "**"}
_EVENTS = {"open", "os.listdir", "os.scandir", "os.rename", "os.remove", "os.mkdir", "sqlite3.connect", "glob.glob/2"}
_EVENTS |= _PATTERN_EVENTS.keys()
_IMPORTING = "<frozen importlib._bootstrap"


class Source(NamedTuple):
    """A path stays relative if the code gave it so, since it then follows the working folder."""

    kind: str
    name: str

    def __str__(self) -> str:
        if self.kind == VARIABLE:
            return f"the variable {self.name}"
        return self.name if self.kind in (FILE, MODULE, TREE) else f"the list of files in {self.name}"


class Reading(NamedTuple):
    source: Source
    digest: str
    reader: str = ""  # the file of the code that read it
    recent: bool = False  # whether it was modified after the watch began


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
        matches = glob.glob(source.name, recursive=True) if source.kind == PATTERN else path.iterdir()  # noqa: PTH207
        entries = [Path(os.path.realpath(each.parent), each.name) for each in map(Path, matches)]
    except OSError:
        return ABSENT
    names = [entry.name for entry in entries if not out.is_relative_to(entry) and out not in entry.parents]
    return content_hash(sorted(name for name in names if not name.startswith((".", "__pycache__"))), 12)


def files_under(folder: Path) -> list[Path]:
    """At any depth, and in order, without hidden ones."""
    inside = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return [folder / path for path in inside if not any(part.startswith((".", "__pycache__")) for part in path.parts)]


class Watch:
    """While it is entered, `report` gets each source that is read for the first time, has changed, or is written.

    `modules` are the user's, by name. Their own files are not reported, since their source is read once and kept.
    """

    def __init__(self, out: Path, report: Callable[[Reading], None], modules: Mapping[str, Module]) -> None:
        self.out, self.modules, self._report = out, modules, report
        self.touched: set[Source] = set()  # every source that is read, also if that is no news
        self._stamps: dict[Source, object] = {}
        self._written: set[Source] = set()
        self._skipped = (*_SYSTEM, f"{cache_folder()}/")
        self._process, self._folder, self.began = os.getpid(), Path.cwd(), time.time()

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
        if os.getpid() != self._process or not (found := self._reader(frame)):
            return
        reader, importing = found
        for kind, given, writes in _paths(event, arguments, frame):
            if not isinstance(given, str | bytes | os.PathLike):
                continue  # a file that is open already
            name = os.fsdecode(given)
            if importing:  # of a module whose name was worked out at run time
                if kind != FILE or writes or not name.endswith((".py", ".pyc")):
                    continue
                kind, name = MODULE, importlib.util.source_from_cache(name) if "__pycache__" in name else name
            path = os.path.abspath(name)  # noqa: PTH100  (it also takes out `..`)
            if self._counts(path):
                follows = not Path(name).is_absolute() and Path.cwd() == self._folder
                self._note(Source(kind, os.path.normpath(name) if follows else path), reader, writes)

    def variable_event(self, name: str, frame: FrameType, writes: bool) -> None:
        """Only what the user's code asks for by itself counts: libraries read many that change no result."""
        if os.getpid() == self._process and self._is_users(frame) and self._reader(frame):
            self._note(Source(VARIABLE, name), frame.f_code.co_filename, writes)

    def _note(self, source: Source, reader: str, writes: bool) -> None:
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
                found = Path(source.name).stat()
                if source.kind == FILE and not stat.S_ISREG(found.st_mode):
                    return
                stamp = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
                recent = source.kind == FILE and self.began <= found.st_mtime <= time.time()
        if source not in self._stamps or self._stamps[source] != stamp:
            self._stamps[source] = stamp
            self._report(Reading(source, digest_of(source, self.out), reader, recent))

    def _counts(self, path: str) -> bool:
        if "/__pycache__" in path or path.startswith(self._skipped):
            return False
        if any(path == str(module.path) for module in self.modules.values()):
            return False
        if not is_installed(path):
            return True
        packages = (module.path.parent for module in self.modules.values() if module.is_package)
        return any(Path(path).is_relative_to(folder) for folder in packages)

    def _reader(self, innermost: FrameType) -> tuple[str, bool] | None:
        """The file of the user's code for which this is done, if any, and whether it is importing a module.

        The script that called jamlab is on the stack too, but beyond all of jamlab's own frames.
        """
        reader, importing, within_jamlab = None, False, False
        for frame in _stack(innermost):
            file = frame.f_code.co_filename
            if file.startswith(f"{_JAMLAB}/"):
                if reader:
                    return reader, importing
                within_jamlab = True
            elif reader:
                continue
            elif self._is_users(frame):
                reader = file
            elif frame.f_code.co_name == "<module>" or frame.f_globals.get("__name__") == "linecache":
                return None  # a library that sets itself up, or source that is looked up for a message
            elif file.startswith(_IMPORTING) and frame.f_code.co_name != "get_data":  # `pkgutil` reads data by that
                importing = True
        # A thread of the user's own, or a module that Ray imports for a worker
        if reader and not within_jamlab and any(reader == str(module.path) for module in self.modules.values()):
            return reader, importing
        return None

    def _is_users(self, frame: FrameType) -> bool:
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__")
        if file.startswith("<"):  # generated code, or that of a prompt
            return module == "__main__"
        return module in self.modules or not _is_library(file)


_watches: list[Watch] = []
_thread = threading.local()
_Environ: Any = type(os.environ)
_copying: set[tuple[CodeType, int]] = set()  # instructions that take all variables at once, as for a new process


class _ReportingEnviron(_Environ):
    def __getitem__(self, name: str) -> str:
        _variable_event(name, writes=False)
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: str) -> None:
        _variable_event(name, writes=True)
        super().__setitem__(name, value)

    def keys(self) -> Any:
        caller = sys._getframe(1)
        _copying.add((caller.f_code, caller.f_lasti))
        return super().keys()


def _variable_event(name: str, writes: bool) -> None:
    if not isinstance(name, str) or getattr(_thread, "busy", False):
        return
    for frame in _stack(sys._getframe(2)):
        in_python = frame.f_globals.get("__name__") in ("os", "collections.abc")
        if in_python and frame.f_code.co_name in ("get", "getenv", "__contains__", "setdefault", "update"):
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


def _paths(event: str, arguments: tuple[Any, ...], frame: FrameType) -> list[tuple[str, Any, bool]]:
    """The kind and the path of each source in an event, and whether it is written."""
    first = arguments[0]
    if event == "open":
        return [(FILE, first, bool(arguments[2] & _WRITING))]
    if event == "sqlite3.connect":
        return [(FILE, first, False)]
    if event == "os.rename":
        return [(FILE, first, True), (FILE, arguments[1], True)]
    if event in ("os.remove", "os.mkdir"):
        return [(FILE, first, True)]
    if event == "glob.glob/2":
        return [(PATTERN, Path(os.fsdecode(arguments[2] or ""), os.fsdecode(first)), False)]
    if event in _PATTERN_EVENTS:
        return [(PATTERN, Path(glob.escape(str(first)), _PATTERN_EVENTS[event], arguments[1]), False)]
    if event == "os.scandir" and frame.f_globals.get("__name__") in ("glob", "pathlib"):
        return []  # its pattern says which entries count
    return [(FOLDER, "." if first is None else first, False)]


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


@functools.cache
def _is_library(file: str) -> bool:
    # Compiled extensions give their frames relative names.
    return file.startswith(f"{_JAMLAB}/") or is_installed(file) or file.endswith((".pyx", ".pxi"))
