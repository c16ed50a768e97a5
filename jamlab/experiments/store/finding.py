"""Which folder a command belongs in: one that holds the same settings and code, or a new one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from jamlab.errors import InputError
from jamlab.experiments.spec.earlier import Precedent, given_value, upgraded
from jamlab.experiments.spec.environment import named_files
from jamlab.experiments.spec.experiment import Experiment
from jamlab.experiments.spec.identity import setting_identity
from jamlab.experiments.spec.labels import value_text
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.shorter import ShorterTrials, Stored
from jamlab.experiments.store.sweep_folder import UNUSED, SweepFolder
from jamlab.files import content_hash, slug
from jamlab.notices import notify
from jamlab.settings import canonical, normal_key, same

MOST_NAMED = 4
_HASH = "[0-9a-f]" * 10


@dataclass
class _Match:
    """A folder whose trials are what this experiment asks for, apart from these three kinds of change."""

    sweep: SweepFolder
    code: list[str]
    files: list[str] = field(default_factory=list)  # that an options model read
    precedents: list[Precedent] = field(default_factory=list)

    @property
    def changed_defaults(self) -> dict[str, tuple[object, object]]:
        return {key: pair for precedent in self.precedents for key, pair in precedent.differences().items()}


def find_folder(
    resolver: Resolver, specs: Sequence[TrialSpec], out: Path, single: bool, same_code: bool
) -> SweepFolder:
    """The folder for a sweep's `specs`, or for a `single` run. If it holds earlier defaults, `resolver` takes them on.

    With `same_code`, the latest folder with these settings is used even though the user's code has changed.
    """
    experiment, code = resolver.experiment, {name: digest for spec in specs for name, digest in spec.code.items()}
    stem = slug(experiment.name) + "-run" * single
    settings = sorted({setting_identity(spec) for spec in specs if spec.seed == specs[0].seed})
    asked = specs[0].seed if single else experiment.search and _shape(experiment)
    shorter = ShorterTrials(_trials_named(experiment.name, out, same_code))
    new = SweepFolder(out / f"{stem}-{content_hash([experiment.name, settings, asked, canonical(code)], 10)}", shorter)
    folders = [SweepFolder(path) for path in out.glob(f"{stem}-{_HASH}")]
    matches = []
    for sweep in sorted(folders, key=SweepFolder.last_use, reverse=True):
        if match := _match(sweep, resolver, specs[0] if single else None, code):
            if not match.files and (same_code or not match.code):
                _carry_on(match, resolver, specs)
                return SweepFolder(sweep.path, shorter)
            matches.append(match)
    if matches and not new.path.exists():
        latest = matches[0]
        advice = " If the change leaves the results as they were, delete the new folder and give --same-code."
        notify(
            f"{_listed(latest.code + latest.files)} changed since {latest.sweep.path.name} was made, "
            f"so this starts afresh in {new.path.name}.{'' if latest.files else advice}"
        )
    return new


def _trials_named(name: str, out: Path, same_code: bool) -> Iterator[Stored]:
    """Of every sweep and single run of this experiment, the latest first."""
    folders = [SweepFolder(path) for kind in ("", "-run") for path in out.glob(f"{slug(name)}{kind}-{_HASH}")]
    for sweep in sorted(folders, key=SweepFolder.last_use, reverse=True):
        with suppress(InputError, OSError):
            sweep.read()
            if sweep.manifest.get("experiment", {}).get("name") == name:
                accepted = None if same_code else sweep.manifest.get("code", {})
                yield from ((folder, spec, accepted) for folder, spec in sweep.stored())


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
    return match if match.precedents else None


def _carry_on(match: _Match, resolver: Resolver, specs: Sequence[TrialSpec]) -> None:
    name = match.sweep.path.name
    if match.code:
        notify(f"{_listed(match.code)} changed; as --same-code says that the results stay, {name} is carried on.")
    if "code" not in match.sweep.manifest and any(resolver.code.archive(spec.code) for spec in specs[:1]):
        notify(
            f"{name} was made before jamlab noted the user's code, so a change since then would go unseen. "
            "If there was one, give the experiment another name."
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
    return ", ".join(names[:MOST_NAMED]) + (f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED))
