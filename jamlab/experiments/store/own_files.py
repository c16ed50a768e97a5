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
    """The files of a sweep and its trials. The manifest comes last, since it shows whose the folder is."""
    files = []
    for trial in sweep.own_trials():
        files += trial_files(trial)
    files += report_files(sweep)
    files += _named(sweep.path, [OPEN_RUNS, LOCK, MANIFEST, SPARE])
    return [path for path in files if is_within(path, sweep.path)]


def trial_files(trial: TrialFolder) -> list[Path]:
    """The files of a trial. Its config comes last, since that shows whose the folder is."""
    listed: Iterable[str] = _UNLISTED_ATTACHMENTS
    with suppress(InputError, OSError):
        record = trial.record()
        listed = record.get("files") or record.get("sizes") or _UNLISTED_ATTACHMENTS
    attachments = [name for name in listed if name not in TRIAL_FILES]
    return _named(trial.path, [*attachments, *TRIAL_FILES])


def report_files(sweep: SweepFolder) -> list[Path]:
    """The files of a sweep's report, with its figures and tables."""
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
    """The files with these names, in that order, after their drafts and what was set aside of them."""
    ranks = {name: rank for rank, name in enumerate(names)}
    if not folder.is_dir():
        return []
    by_products = []
    originals = []
    for path in folder.iterdir():
        by_product = DRAFT.fullmatch(path.name) or _SET_ASIDE.fullmatch(path.name)
        name = by_product[1] if by_product else path.name
        if name not in ranks or not is_plain_file(path):
            continue
        if by_product:
            by_products.append((ranks[name], path))
        else:
            originals.append((ranks[name], path))
    return [path for _, path in sorted(by_products) + sorted(originals)]
