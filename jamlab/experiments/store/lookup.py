"""Which folder a command belongs in: one that holds the same settings, code and inputs, or a new one."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from jamlab.errors import InputError
from jamlab.experiments.spec.code.inputs import Inputs
from jamlab.experiments.spec.environment import named_files
from jamlab.experiments.spec.experiment import Experiment
from jamlab.experiments.spec.identity import setting_identity
from jamlab.experiments.spec.labels import value_text
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.stored_defaults import Precedent, given_value, upgraded
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.sweep_folder import UNUSED, SweepFolder
from jamlab.experiments.store.trial_folder import CONFIG
from jamlab.experiments.store.warm_start import ShorterTrials, Stored
from jamlab.files import content_hash, slug
from jamlab.notices import notify
from jamlab.settings import canonical, normal_key, same

MOST_NAMED = 4
_HASH = "[0-9a-f]" * 10


@dataclass
class _Match:
    """A folder whose trials are what this experiment asks for, apart from these kinds of change."""

    sweep: SweepFolder
    code: list[str]
    files: list[str] = field(default_factory=list)  # that an options model read
    precedents: list[Precedent] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)  # that the user's code read
    shorter: bool = False  # whether its trials have fewer steps

    def holds(self, same_code: bool) -> bool:
        """Whether its results are those that would be made today."""
        return not self.files and (same_code or not (self.code or self.inputs))

    @property
    def changed_defaults(self) -> dict[str, tuple[object, object]]:
        return {key: pair for precedent in self.precedents for key, pair in precedent.differences().items()}


def find_folder(
    resolver: Resolver, specs: Sequence[TrialSpec], out: Path, single: bool, same_code: bool
) -> SweepFolder:
    """The folder for a sweep's `specs`, or for a `single` run. If it holds earlier defaults, `resolver` takes them on.

    With `same_code`, the latest folder with these settings is used even though the user's code or data has changed.
    """
    experiment = resolver.experiment
    code = {name: digest for spec in specs for name, digest in spec.code.items()}
    stem = slug(experiment.name) + ("-run" if single else "")
    shorter = ShorterTrials(_trials_named(resolver, out, same_code))
    matches = []
    for sweep in _latest_first(out.glob(f"{stem}-{_HASH}")):
        if match := _match(sweep, resolver, specs[0] if single else None, code):
            if match.holds(same_code) and not match.shorter:
                _carry_on(match, resolver, specs)
                return SweepFolder(sweep.path, shorter)
            matches.append(match)

    settings = sorted({setting_identity(spec) for spec in specs if spec.seed == specs[0].seed})
    asked = specs[0].seed if single else experiment.search and _shape(experiment)
    new = SweepFolder(out / f"{stem}-{content_hash([experiment.name, settings, asked, canonical(code)], 10)}", shorter)
    taken = {match.sweep.path: match.sweep.manifest["id"] for match in matches if match.inputs}
    while new.path in taken:
        edition = content_hash(taken[new.path] + new.path.name, 10)
        new = SweepFolder(out / f"{stem}-{edition}", shorter)
        new.manifest["edition"] = edition

    if begun := next((match for match in matches if match.holds(same_code)), None):  # with fewer steps
        _carry_on(begun, resolver, specs)
    elif matches and not new.path.exists():
        latest = matches[0]
        advice = " If the change leaves the results as they were, delete the new folder and give --same-code."
        notify(
            f"{_listed(latest.code + latest.files or latest.inputs)} changed since {latest.sweep.path.name} was made, "
            f"so this starts afresh in {new.path.name}.{'' if latest.files else advice}"
        )
    return new


def _latest_first(paths: Iterable[Path]) -> list[SweepFolder]:
    return sorted(map(SweepFolder, paths), key=SweepFolder.last_use, reverse=True)


def _trials_named(resolver: Resolver, out: Path, same_code: bool) -> Iterator[Stored]:
    """Of every sweep and single run of this experiment whose inputs still hold, the latest first."""
    name = resolver.experiment.name
    for sweep in _latest_first(path for kind in ("", "-run") for path in out.glob(f"{slug(name)}{kind}-{_HASH}")):
        with suppress(InputError, OSError):
            sweep.read()
            if sweep.manifest.get("experiment", {}).get("name") != name:
                continue
            if same_code or not _changed_inputs(sweep, resolver.inputs):
                accepted = None if same_code else sweep.manifest.get("code")
                inherit = partial(resolver.inputs.inherit, sweep.manifest)
                yield from (Stored(folder, spec, accepted, inherit) for folder, spec in sweep.stored())


def _changed_inputs(sweep: SweepFolder, inputs: Inputs) -> list[str]:
    """Earlier releases noted none. There, a file that the code reads has changed if it is newer than the sweep."""
    if "inputs" in sweep.manifest:
        return inputs.changes(sweep.manifest)
    newer = [str(path) for path in inputs.unlisted_files() if path.stat().st_mtime > sweep.last_use()[1]]
    return newer if newer and _has_its_own_times(sweep) else []


def _has_its_own_times(sweep: SweepFolder) -> bool:
    """Copying a project can give every file the time of the copy, and then their order says nothing."""
    for folder, _ in sweep.stored():
        with suppress(InputError):
            curve = folder.record()["curve"]
            if curve and (folder.path / CONFIG).stat().st_mtime <= curve[-1]["time"] / 1000:
                return True
    return False


def _match(sweep: SweepFolder, resolver: Resolver, single: TrialSpec | None, code: dict[str, str]) -> _Match | None:
    experiment = resolver.experiment
    try:
        sweep.read()
        earlier = Experiment.parse(sweep.manifest.get("experiment"))
    except (InputError, OSError):
        return None
    if earlier.name != experiment.name or not (single or _shape(earlier) == _shape(experiment)):
        return None
    known = sweep.manifest.get("code", {})
    match = _Match(sweep, [name for name, digest in code.items() if digest not in known.get(name, [digest])])
    for stored in sweep.settings():
        if single and stored.seed != single.seed:
            return None
        params = single.params if single else stored.params
        try:
            precedent = Precedent(upgraded(stored), resolver.setting(params))
            then, now = earlier.given(stored.params), experiment.given(params)
        except InputError:
            continue  # a case that this experiment has dropped, with a module or a file that is gone
        if stored.steps < precedent.today.steps:
            match.shorter = True
            today = replace(precedent.today, steps=stored.steps, score_every=stored.score_every)
            precedent = Precedent(precedent.stored, today)
        if setting_identity(precedent.stored) != setting_identity(precedent.today):
            named = named_files(now["env"], experiment.folder)
            files = {f"env.{normal_key(key.partition('.')[0])}": str(path) for key, path in named.items()}
            differences = precedent.differences()
            lengths = {(spec.steps, spec.score_every) for spec in (stored, precedent.today)}
            if not differences or len(lengths) > 1:
                return None
            for key in differences:
                if not same(given_value(then, key), given_value(now, key)):
                    return None
                if key in files:
                    match.files.append(files[key])
                elif same(*differences[key]):  # but for an order, which has a meaning here
                    return None
        else:  # at most spelled otherwise
            precedent = Precedent(precedent.today, precedent.today)
        match.precedents.append(precedent)
        if "code" in sweep.manifest:  # a file that this setting has come to use, or no longer uses
            used = resolver.code.hashes(precedent.today.env, precedent.today.algorithm)
            match.code += [name for name in used if name not in known]
            match.code += [name for name in stored.code if name not in used and UNUSED not in known.get(name, ())]
    if not match.precedents:
        return None
    match.inputs = _changed_inputs(sweep, resolver.inputs)
    return match


def _carry_on(match: _Match, resolver: Resolver, specs: Sequence[TrialSpec]) -> None:
    name = match.sweep.path.name
    if changed := match.code or match.inputs:
        notify(f"{_listed(changed)} changed; as --same-code says that the results stay, {name} is carried on.")
    if "code" not in match.sweep.manifest and any(resolver.code.archive(spec.code) for spec in specs[:1]):
        notify(
            f"{name} was made before jamlab noted the user's code, so a change since then would go unseen. "
            "If there was one, give the experiment another name."
        )
    elif "inputs" not in match.sweep.manifest and (files := resolver.inputs.unlisted_files()):
        notify(
            f"{name} was made before jamlab noted the files that your code reads, so it is taken to have been made "
            f"with today's {_listed(list(map(str, files)))}. If it was not, give the experiment another name."
        )
    if defaults := match.changed_defaults:
        resolver.precedents = match.precedents
        kept = [f"{key}={value_text(old)[:60]} (now {value_text(new)[:60]})" for key, (old, new) in defaults.items()]
        notify(
            f"{name} was begun under earlier defaults, and carries on with them: {_listed(kept)}. "
            "For today's, give the experiment another name."
        )


def _shape(experiment: Experiment) -> object:
    """What is varied. More values, seeds, samples or finalists extend a sweep."""
    search = experiment.search.model_dump(exclude={"samples", "finalists", "final_seeds"}) if experiment.search else {}
    ranges = {normal_key(key): values for key, values in search.get("ranges", {}).items()}
    return canonical([sorted(map(normal_key, experiment.sweep)), search | {"ranges": ranges}])


def _listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
