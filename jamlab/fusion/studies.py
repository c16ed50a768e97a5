"""Repeat generation and fusion, and score each method and the verdict against the truth."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, get_args

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.axis import Axis
from jamlab.fusion.curves import describe
from jamlab.fusion.decision.assumptions import Assumption
from jamlab.fusion.decision.settings import VerdictSettings
from jamlab.fusion.decision.verdict import Judge, Status
from jamlab.fusion.designs import Design, DesignSource, load_design
from jamlab.fusion.methods import METHODS, find_method
from jamlab.fusion.parallel import IN_PROCESS, Executor, process_name
from jamlab.fusion.records import Array, has_curve, level_range
from jamlab.fusion.sampling.chains import sweep_seconds
from jamlab.fusion.settings import FitSettings

STUDY_FORMAT = 1
MAX_REPETITIONS = 100_000
SCORED_LEVELS = 21
_REPETITIONS_PER_TASK = 5
_SECONDS_A_VERDICT = 1e-3


@dataclass(frozen=True, eq=False)
class Scores:
    """One method's results, a row for each repetition."""

    errors: Array  # of the mean curve, at each scored level
    band_covers: Array  # the share of scored levels at which the 90% band holds the true rate
    inflection_covers: Array
    trusted: Array

    def summary(self) -> dict[str, float]:
        per_level = rmse_per_level(self.errors)
        return {
            "mean_rmse": float(per_level.mean()),
            "max_rmse": float(per_level.max()),
            "min_rmse": float(per_level.min()),
            "inflection_coverage": float(self.inflection_covers.mean()),
            "band_coverage": float(self.band_covers.mean()),
            "trusted": float(self.trusted.mean()),
        }


class StudySettings(VerdictSettings):
    """Everything that `study` takes as an option."""


class StudySummary(TypedDict):
    format: int
    design: dict[str, Any]
    settings: dict[str, Any]
    repetitions: int
    sir: list[float]
    methods: dict[str, dict[str, Any]]
    verdicts: list[dict[str, Any]]


@dataclass(frozen=True, eq=False)
class StudyResult:
    """What `study` found."""

    design: Design
    settings: StudySettings
    repetitions: int
    levels: Array
    scores: dict[str, Scores]
    statuses: list[tuple[Status, ...]]  # of each requirement's verdict, a row for each repetition
    workers: frozenset[str]

    def to_dict(self) -> StudySummary:
        """Each method's scores under `methods`, and the share of each verdict on each requirement under `verdicts`."""
        return {
            "format": STUDY_FORMAT,
            "design": self.design.model_dump(),
            "settings": self.settings.model_dump(exclude={"method"}),
            "repetitions": self.repetitions,
            "sir": self.levels.tolist(),
            "methods": {
                name: {**scores.summary(), "rmse": rmse_per_level(scores.errors).tolist()}
                for name, scores in self.scores.items()
            },
            "verdicts": [
                {
                    **{"sir": level, "rate": rate, "confidence": confidence},
                    "true_rate": float(self.design.true_rates(np.array(level))),
                    "shares": {status: found.count(status) / len(found) for status in get_args(Status)},
                }
                for (level, rate, confidence), *found in zip(self.settings.requirements, *self.statuses, strict=True)
            ],
        }


def rmse_per_level(errors: Array) -> Array:
    return np.sqrt(np.mean(errors**2, axis=0))


def study(
    design: DesignSource,
    methods: Sequence[str] = (),
    repetitions: int = 200,
    *,
    require_where: float | Sequence[float] = (),
    ray: bool | None = None,
    address: str | None = None,
    **options: Any,
) -> StudyResult:
    """Draw many campaigns from a design, score methods on them against the truth, and count the verdicts.

    Args:
        design: The name of one of `DESIGNS`, a design file, or its content.
        methods: Those to score. By default all or, with a requirement, only what the verdict needs. The first one
            decides whether a verdict rests on borrowed data.
        repetitions: How many campaigns to draw.
        require_where: True success rates. A requirement is placed at the level of each.
        ray: Whether repetitions run as Ray tasks; by default only a long study's do.
        address: A Ray cluster to join.
        **options: `require`, `rate`, `confidence`, the assumptions and the model's options, as in `fuse`. The link
            is the design's unless given, and so is the direction of a `least_steepness`.
    """
    design = load_design(design)
    settings = _settings(design, require_where, options)
    stages = design.draw(np.random.default_rng(0))
    Assumption.of(settings, stages[-2] if len(stages) > 1 else None)  # refuses before the work
    if not has_curve(stages) and (methods or not settings.require):
        raise InputError("the design has one level, so no method has a curve to score; give only a requirement")
    needed: Iterable[str] = METHODS
    if settings.require:
        needed = ["robust"] if len(stages) > 1 and has_curve(stages) else []
    names = list(dict.fromkeys(FitSettings.parse({"method": name}).method for name in methods or needed))
    for name in names:
        find_method(name)
    if not 1 <= repetitions <= MAX_REPETITIONS:
        raise InputError(f"repetitions: give 1 to {MAX_REPETITIONS:,}, not {repetitions}")
    levels = np.linspace(*level_range(stages[-1:] if stages[-1].levels.size > 1 else stages), SCORED_LEVELS)
    sweeps = settings.chains * (settings.burn_in + settings.draws * settings.thin)
    per_sweep = sweep_seconds(4 * len(stages), sum(stage.levels.size for stage in stages), settings)
    size = _REPETITIONS_PER_TASK * (1 if names else 100)
    batches = [
        (design, names, settings, levels, range(repetitions)[first : first + size])
        for first in range(0, repetitions, size)
    ]
    seconds = repetitions * (len(names) * sweeps * per_sweep + _SECONDS_A_VERDICT * len(settings.require))
    tables, statuses, workers = zip(*Executor(ray, address).map(_repeat, batches, seconds), strict=True)
    by_method = (np.vstack([batch[index] for batch in tables]) for index in range(len(names)))
    scores = {name: Scores(table[:, :-3], *table[:, -3:].T) for name, table in zip(names, by_method, strict=True)}
    judged = [row for batch in statuses for row in batch]
    return StudyResult(design, settings, repetitions, levels, scores, judged, frozenset(workers))


def _settings(design: Design, require_where: float | Sequence[float], options: dict[str, Any]) -> StudySettings:
    if "plan" in options:
        raise InputError("plan: a study draws the trials of its design; `jamlab plan` gives a plan's own chances")
    defaults = {"link": design.link}
    if options.get("least_steepness") is not None and options.get("direction", "auto") == "auto":
        options = options | {"direction": "rising" if design.stages[-1].steepness > 0 else "falling"}
    given = StudySettings.parse({"require": options.get("require")}).require
    placed = [design.curve().level_where(rate) for rate in np.atleast_1d(require_where).tolist()]
    return StudySettings.parse(defaults | options | {"require": [*given, *placed]})


def _repeat(
    design: Design, names: list[str], settings: StudySettings, levels: Array, batch: range
) -> tuple[Array, list[tuple[Status, ...]], str]:
    """The fields of `Scores` side by side, shaped (method, repetition, field), and each repetition's verdicts."""
    truth = design.true_rates(levels)
    rows: list[list[Array]] = [[] for _ in names]
    statuses = []
    for repetition in batch:
        random = np.random.default_rng([settings.seed, repetition])
        stages = design.draw(random)
        seeded = settings.model_copy(update={"seed": int(random.integers(2**63))})
        fits = [METHODS[name](stages, seeded, IN_PROCESS) for name in names]
        for fit, table in zip(fits, rows, strict=True):
            rates = fit.curves.rates(levels)
            below = (rates < truth[:, None]).mean(axis=1)
            inflection = describe(fit.curves.inflection)
            covers = inflection["low"] <= design.stages[-1].inflection <= inflection["high"]
            table.append(
                np.r_[rates.mean(axis=1) - truth, np.mean(abs(below - 0.5) <= 0.45), covers, fit.diagnostics.passed]
            )
        judge = Judge(stages, fits[0] if fits else None, Axis(), settings, named=True)
        statuses.append(tuple(map(judge.status, settings.requirements)))
    return np.array(rows), statuses, process_name()
