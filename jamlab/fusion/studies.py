"""Repeat generation and fusion, and score each method and the verdict against the truth.

Each repetition draws a campaign from the design with a seed of its own, and every method sees the same campaign.
Repetitions go to the executor in batches, so the results do not depend on where they run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict, get_args

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.axis import Axis
from jamlab.fusion.curves import describe
from jamlab.fusion.decision.assumptions import Assumption
from jamlab.fusion.decision.settings import VerdictSettings
from jamlab.fusion.decision.verdict import Judge, Status
from jamlab.fusion.designs import Design, DesignSource, load_design
from jamlab.fusion.methods import METHODS, Fit, find_method
from jamlab.fusion.parallel import IN_PROCESS, Executor, process_name
from jamlab.fusion.records import Array, Stage, has_curve, level_range
from jamlab.fusion.sampling.chains import sweep_seconds
from jamlab.fusion.settings import FitSettings

STUDY_FORMAT = 1
MAX_REPETITIONS = 100_000
SCORED_LEVELS = 21
_REPETITIONS_PER_TASK = 5
_VERDICTS_PER_TASK = 500  # repetitions, where no method is fitted
_SECONDS_A_VERDICT = 1e-3


@dataclass(frozen=True, eq=False)
class Scores:
    """One method's results, a row for each repetition."""

    errors: Array  # of the mean curve, at each scored level
    band_covers: Array  # the share of scored levels at which the 90% band holds the true rate
    inflection_covers: Array
    trusted: Array

    def summary(self) -> dict[str, float]:
        """The scores over all repetitions."""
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
    """What `StudyResult.to_dict` returns."""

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
            "verdicts": [self._verdict_shares(index) for index in range(len(self.settings.requirements))],
        }

    def _verdict_shares(self, index: int) -> dict[str, Any]:
        level, rate, confidence = self.settings.requirements[index]
        statuses = [repetition[index] for repetition in self.statuses]
        return {
            "sir": level,
            "rate": rate,
            "confidence": confidence,
            "true_rate": float(self.design.true_rates(np.array(level))),
            "shares": {status: statuses.count(status) / len(statuses) for status in get_args(Status)},
        }


class _Batch(NamedTuple):
    """What a task found."""

    scores: Array  # shaped (method, repetition, field), with the fields of `Scores` side by side
    statuses: list[tuple[Status, ...]]
    worker: str


def rmse_per_level(errors: Array) -> Array:
    """The root mean square of errors shaped (repetition, level)."""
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
    stages = design.draw(np.random.default_rng(0))  # only to check the settings against, and to size the work
    Assumption.of(settings, stages[-2] if len(stages) > 1 else None)  # refuses before the work
    names = _method_names(methods, stages, settings)
    if not 1 <= repetitions <= MAX_REPETITIONS:
        raise InputError(f"repetitions: give 1 to {MAX_REPETITIONS:,}, not {repetitions}")
    low, high = level_range(stages[-1:] if stages[-1].levels.size > 1 else stages)
    levels = np.linspace(low, high, SCORED_LEVELS)

    size = _REPETITIONS_PER_TASK if names else _VERDICTS_PER_TASK
    jobs = []
    for first in range(0, repetitions, size):
        jobs.append((design, names, settings, levels, range(first, min(first + size, repetitions))))
    seconds = repetitions * _seconds_a_repetition(len(names), stages, settings)
    batches = Executor(ray, address).map(_repeat, jobs, seconds)

    scores = {}
    for index, name in enumerate(names):
        table = np.vstack([batch.scores[index] for batch in batches])
        band_covers, inflection_covers, trusted = table[:, SCORED_LEVELS:].T
        scores[name] = Scores(table[:, :SCORED_LEVELS], band_covers, inflection_covers, trusted)
    statuses = [row for batch in batches for row in batch.statuses]
    workers = frozenset(batch.worker for batch in batches)
    return StudyResult(design, settings, repetitions, levels, scores, statuses, workers)


def _settings(design: Design, require_where: float | Sequence[float], options: dict[str, Any]) -> StudySettings:
    if "plan" in options:
        raise InputError("plan: a study draws the trials of its design; `jamlab plan` gives a plan's own chances")
    defaults = {"link": design.link}
    if options.get("least_steepness") is not None and options.get("direction", "auto") == "auto":
        options = options | {"direction": "rising" if design.stages[-1].steepness > 0 else "falling"}
    given = StudySettings.parse({"require": options.get("require")}).require
    placed = [design.curve().level_where(rate) for rate in np.atleast_1d(require_where).tolist()]
    return StudySettings.parse(defaults | options | {"require": [*given, *placed]})


def _method_names(methods: Sequence[str], stages: list[Stage], settings: StudySettings) -> list[str]:
    if not has_curve(stages) and (methods or not settings.require):
        raise InputError("the design has one level, so no method has a curve to score; give only a requirement")
    if methods:
        names = [FitSettings.parse({"method": name}).method for name in methods]  # in their usual spelling
        for name in names:
            find_method(name)
        return list(dict.fromkeys(names))
    if not settings.require:
        return list(METHODS)
    # A verdict needs a fit only to say whether it rests on borrowed data.
    return ["robust"] if len(stages) > 1 and has_curve(stages) else []


def _seconds_a_repetition(method_count: int, stages: list[Stage], settings: StudySettings) -> float:
    sweeps = settings.chains * (settings.burn_in + settings.draws * settings.thin)
    dimensions = 4 * len(stages)  # a location, a steepness, a floor and a ceiling each
    per_sweep = sweep_seconds(dimensions, sum(stage.levels.size for stage in stages), settings)
    return method_count * sweeps * per_sweep + _SECONDS_A_VERDICT * len(settings.require)


def _repeat(design: Design, names: list[str], settings: StudySettings, levels: Array, repetitions: range) -> _Batch:
    truth = design.true_rates(levels)
    rows_by_method: list[list[Array]] = [[] for _ in names]
    statuses = []
    for repetition in repetitions:
        random = np.random.default_rng([settings.seed, repetition])
        stages = design.draw(random)
        seeded = settings.model_copy(update={"seed": int(random.integers(2**63))})
        fits = [METHODS[name](stages, seeded, IN_PROCESS) for name in names]
        for fit, rows in zip(fits, rows_by_method, strict=True):
            rows.append(_score(fit, levels, truth, design.stages[-1].inflection))
        judge = Judge(stages, fits[0] if fits else None, Axis(), settings, named=True)
        statuses.append(tuple(map(judge.status, settings.requirements)))
    return _Batch(np.array(rows_by_method), statuses, process_name())


def _score(fit: Fit, levels: Array, true_rates: Array, true_inflection: float) -> Array:
    """The fields of `Scores` side by side, for one fit."""
    rates = fit.curves.rates(levels)
    errors = rates.mean(axis=1) - true_rates
    share_below_truth = (rates < true_rates[:, None]).mean(axis=1)
    band_covers = np.mean(abs(share_below_truth - 0.5) <= 0.45)
    inflection = describe(fit.curves.inflection)
    inflection_covers = inflection["low"] <= true_inflection <= inflection["high"]
    return np.append(errors, [band_covers, inflection_covers, fit.diagnostics.passed])
