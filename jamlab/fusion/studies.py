"""Repeat generation and fusion, and score each method against the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.curves import describe
from jamlab.fusion.designs import Design, DesignSource, load_design
from jamlab.fusion.methods import METHODS, find_method
from jamlab.fusion.parallel import IN_PROCESS, Executor, process_name
from jamlab.fusion.records import Array, level_range
from jamlab.fusion.sampling.chains import sweep_seconds
from jamlab.fusion.settings import FitSettings

STUDY_FORMAT = 1
MAX_REPETITIONS = 100_000
SCORED_LEVELS = 21
_REPETITIONS_PER_TASK = 5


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


@dataclass(frozen=True, eq=False)
class StudyResult:
    design: Design
    settings: FitSettings
    repetitions: int
    levels: Array
    scores: dict[str, Scores]
    workers: frozenset[str]

    def to_dict(self) -> dict[str, Any]:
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
        }


def rmse_per_level(errors: Array) -> Array:
    return np.sqrt(np.mean(errors**2, axis=0))


def study(
    design: DesignSource,
    methods: Sequence[str] = (),
    repetitions: int = 200,
    *,
    ray: bool | None = None,
    address: str | None = None,
    **options: Any,
) -> StudyResult:
    """Score `methods`, by default all, on the same generated campaigns. `options` are those of `FitSettings`.

    The fitted link, floor and ceiling are the design's unless given.
    """
    design = load_design(design)
    settings = FitSettings.parse(design.model_dump(include={"link", "floor", "ceiling"}) | options)
    names = list(dict.fromkeys(FitSettings.parse({"method": name}).method for name in methods or METHODS))
    for name in names:
        find_method(name)
    if not 1 <= repetitions <= MAX_REPETITIONS:
        raise InputError(f"repetitions: give 1 to {MAX_REPETITIONS:,}, not {repetitions}")
    stages = design.draw(np.random.default_rng(0))
    levels = np.linspace(*level_range(stages[-1:] if stages[-1].levels.size > 1 else stages), SCORED_LEVELS)
    sweeps = settings.chains * (settings.burn_in + settings.draws * settings.thin)
    per_sweep = sweep_seconds(2 * len(stages), sum(stage.levels.size for stage in stages), settings)
    batches = [
        (design, names, settings, levels, range(repetitions)[first : first + _REPETITIONS_PER_TASK])
        for first in range(0, repetitions, _REPETITIONS_PER_TASK)
    ]
    results = Executor(ray, address).map(_repeat, batches, repetitions * len(names) * sweeps * per_sweep)
    rows = np.concatenate([batch for batch, _ in results], axis=1)
    scores = {name: Scores(table[:, :-3], *table[:, -3:].T) for name, table in zip(names, rows, strict=True)}
    return StudyResult(design, settings, repetitions, levels, scores, frozenset(worker for _, worker in results))


def _repeat(design: Design, names: list[str], settings: FitSettings, levels: Array, batch: range) -> tuple[Array, str]:
    """The fields of `Scores` side by side, shaped (method, repetition, field)."""
    truth = design.true_rates(levels)
    rows: list[list[Array]] = [[] for _ in names]
    for repetition in batch:
        random = np.random.default_rng([settings.seed, repetition])
        stages = design.draw(random)
        seeded = settings.model_copy(update={"seed": int(random.integers(2**63))})
        for name, table in zip(names, rows, strict=True):
            fit = METHODS[name](stages, seeded, IN_PROCESS)
            rates = fit.curves.rates(levels)
            below = (rates < truth[:, None]).mean(axis=1)
            inflection = describe(fit.curves.inflection)
            covers = inflection["low"] <= design.stages[-1].inflection <= inflection["high"]
            table.append(
                np.r_[rates.mean(axis=1) - truth, np.mean(abs(below - 0.5) <= 0.45), covers, fit.diagnostics.passed]
            )
    return np.array(rows), process_name()
