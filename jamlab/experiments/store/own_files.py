"""Which files of a sweep's folder jamlab wrote, and removing those alone.

A file counts if the folder's own records list it, or its format has it under a fixed name. Links never count and are
never followed, since jamlab makes none. A folder goes only once it is empty.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from jamlab.errors import InputError
from jamlab.experiments.store.sweep_folder import LOCK, MANIFEST, OPEN_RUNS, SPARE, SweepFolder
from jamlab.experiments.store.trial_folder import TRIAL_FILES, TrialFolder
from jamlab.files import DRAFT, is_plain_file

_REPORT_LIST = ".exported"
_EVERY_REPORT = ("report.html", "trials.csv", "curves.csv")
_UNLISTED_ATTACHMENTS = ("learned-model.csv", "learned-model.json")  # earlier releases list them only at the end
_SET_ASIDE = re.compile(r"(.+)\.damaged\d*")


def own_files(sweep: SweepFolder) -> list[Path]:
    """Of the sweep and its trials. The manifest comes last, since it shows whose the folder is."""
    files = [path for trial in sweep.own_trials() for path in trial_files(trial)]
    files += report_files(sweep)
    files += _named(sweep.path, [OPEN_RUNS, LOCK, MANIFEST, SPARE])
    return [path for path in files if is_within(path, sweep.path)]


def trial_files(trial: TrialFolder) -> list[Path]:
    """Its config comes last, since that shows whose the folder is."""
    attachments: Iterable[str] = _UNLISTED_ATTACHMENTS
    with suppress(InputError, OSError):
        record = trial.record()
        attachments = record.get("files") or record.get("sizes") or attachments
    return _named(trial.path, [*(name for name in attachments if name not in TRIAL_FILES), *TRIAL_FILES])


def report_files(sweep: SweepFolder) -> list[Path]:
    if is_plain_file(sweep.path / _REPORT_LIST):
        listed = (sweep.path / _REPORT_LIST).read_text(errors="replace").split()
    elif all(is_plain_file(sweep.path / name) for name in _EVERY_REPORT):  # release 0.1.0 kept no list
        listed = [*_EVERY_REPORT]
    else:
        return []
    names = [*listed, "experiment.yaml", _REPORT_LIST]
    if sweep.manifest["suggestions"]:
        names.append("winner.yaml")
    files = []
    for part in ("figures", "tables"):
        files += _named(sweep.path / part, [Path(name).name for name in names if Path(name).parent == Path(part)])
    return files + _named(sweep.path, names)


def is_within(path: Path, top: Path) -> bool:
    """Whether `path` lies under `top`, with no link on the way from there."""
    return path.is_relative_to(top) and path.resolve() == top.resolve() / path.relative_to(top)


def remove(files: Iterable[Path], top: Path) -> None:
    """Remove those that are plain files under `top`, and each folder up to `top` itself that this leaves empty."""
    for path in files:
        if is_plain_file(path) and is_within(path, top):
            path.unlink()
            with suppress(OSError):  # a folder that is not empty
                for folder in path.relative_to(top).parents:
                    (top / folder).rmdir()


def _named(folder: Path, names: Iterable[str]) -> list[Path]:
    """The files with these names, in that order, with their drafts and what was set aside of them."""
    places = {name: place for place, name in enumerate(names)}
    found = []
    for path in folder.iterdir() if folder.is_dir() else ():
        derived = DRAFT.fullmatch(path.name) or _SET_ASIDE.fullmatch(path.name)
        name = derived[1] if derived else path.name
        if name in places and is_plain_file(path):
            found.append((not derived, places[name], path))
    return [path for *_, path in sorted(found)]
