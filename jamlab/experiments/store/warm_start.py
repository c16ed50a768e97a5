"""Starting a trial from the checkpoint of one that differs only in having fewer steps."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from jamlab.errors import InputError
from jamlab.experiments.spec.stored_defaults import StoredIdentities
from jamlab.experiments.spec.trial import TrialSpec, default_score_every
from jamlab.experiments.store.trial_folder import STATE, TrialFolder
from jamlab.files import replacing
from jamlab.notices import notify


class Stored(NamedTuple):
    folder: TrialFolder
    spec: TrialSpec
    accepted: Mapping[str, Sequence[str]] | None  # by file, the hashes that count as its code; None if any code does
    on_use: Callable[[], None]


class ShorterTrials:
    """`stored` is read when the first new trial asks, so a sweep that only resumes pays nothing."""

    def __init__(self, stored: Iterable[Stored] = ()) -> None:
        self._unread = iter(stored)
        self._by_seed: dict[int, list[Stored]] = defaultdict(list)
        self._identities = StoredIdentities()

    def give_head_start(self, folder: TrialFolder, spec: TrialSpec) -> None:
        """Copy the state of the longest such trial, if there is one, into a new trial's folder."""
        for each in self._unread:
            self._by_seed[each.spec.seed].append(each)
        shorter = (each for each in self._by_seed[spec.seed] if each.spec.steps < spec.steps)
        for source, stored, accepted, on_use in sorted(shorter, key=lambda each: -each.spec.steps):
            # The state may have been deleted to make room, and a dropped case may name a module that is gone.
            with suppress(FileNotFoundError, InputError):
                if _has_the_points(stored, spec) and _same_code(stored, accepted, spec) and self._alike(stored, spec):
                    with (source.path / STATE).open("rb") as state, replacing(folder.path / STATE) as copy:
                        on_use()
                        shutil.copyfileobj(state, copy)
                    home = source.path.parents[1].name
                    notify(f"Trials carry on from their checkpoints in {home}, whose shorter results stay.")
                    return

    def _alike(self, stored: TrialSpec, spec: TrialSpec) -> bool:
        first, second = (self._identities.of(replace(each, steps=0, score_every=0)) for each in (stored, spec))
        return first == second


def _has_the_points(stored: TrialSpec, spec: TrialSpec) -> bool:
    """Past steps cannot be scored again, so a `score_every` that the user chose must fall on the stored points."""
    if spec.score_every == default_score_every(spec.steps):
        return stored.score_every <= spec.score_every
    return spec.score_every % stored.score_every == 0


def _same_code(stored: TrialSpec, accepted: Mapping[str, Sequence[str]] | None, spec: TrialSpec) -> bool:
    if accepted is None:
        return True
    if stored.code and stored.code.keys() != spec.code.keys():  # a trial of release 0.1.0 names none
        return False
    return all(digest in accepted.get(name, ()) for name, digest in spec.code.items())
