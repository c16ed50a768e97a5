"""A fusion's result: the fits, and the answers drawn from them."""

import copy
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jamlab.files import to_json
from jamlab.fusion.best_fit import BestFit, best_fit
from jamlab.fusion.curves import Curves, describe
from jamlab.fusion.decision import answers, checks
from jamlab.fusion.decision.settings import FusionSettings
from jamlab.fusion.decision.verdict import judge
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.records import Array, Flag, Stage, direction_of, level_range
from jamlab.fusion.reporting.wording import short_summary
from jamlab.fusion.sampling.diagnostics import MAX_R_HAT, MIN_ESS, Diagnostics

RESULT_FORMAT = 1


@dataclass(frozen=True, eq=False, repr=False)
class FusionResult:
    stages: list[Stage]  # least trusted first; the last is the reference
    settings: FusionSettings
    fits: dict[str, Fit]  # the chosen method, then those shown beside it
    input_flags: list[Flag]
    files: dict[str, str]  # the SHA-256 of each input file
    training_tags: dict[str, str]  # the training runs behind simulated stages

    @property
    def fit(self) -> Fit:
        return self.fits[self.settings.method]

    @property
    def curves(self) -> Curves:
        return self.fit.curves

    @property
    def reference(self) -> Stage:
        return self.stages[-1]

    @cached_property
    def direction(self) -> int:
        """+1 if success rises with level, -1 if it falls."""
        return direction_of(self.stages, self.settings.direction)[0]

    @cached_property
    def levels(self) -> Array:
        """Where the curve is tabulated."""
        return np.linspace(*level_range(self.stages), answers.CURVE_POINTS)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Of the chosen method and, since a verdict rests on it too, of the reference's own fit."""
        needed = [self.fit] if self.settings.require is None else [self.fit, self.fits["reference-only"]]
        return Diagnostics.worst(fit.diagnostics for fit in needed)

    @property
    def trusted(self) -> bool:
        return self.diagnostics.passed

    @property
    def warnings(self) -> list[str]:
        return list(self._summary["warnings"])

    def rate_at(self, level: float) -> dict[str, float]:
        """The success rate's distribution at a level, and the probability that it reaches the settings' `rate`."""
        meets = answers.probability_of_meeting(self.curves, level, self.settings.rate)
        return {"sir": level, **describe(self.curves.rates([level])), "probability_of_meeting": meets}

    def required_level(self, rate: float | None = None, confidence: float | None = None) -> float:
        """The level needed for `rate` success with this confidence. Both default to the settings'."""
        changes = {key: value for key, value in (("rate", rate), ("confidence", confidence)) if value is not None}
        asked = FusionSettings.parse(self.settings.model_dump() | changes)
        return answers.required_level(self.curves, asked.rate, asked.confidence, self.direction)

    def posterior(self) -> dict[str, Array]:
        """Draws shaped (chain, draw), as ArviZ's `from_dict` takes them. Stages are numbered as in `stages`."""
        draws = {"inflection": self.curves.inflection, "alpha": self.curves.alpha, "beta": self.curves.beta}
        for number, stage in enumerate(self.stages[:-1], 1):
            curves = self.fit.by_stage.get(stage.name)
            if curves and self.settings.method == "robust":
                draws |= {f"stage_{number}_inflection": curves.inflection, f"stage_{number}_beta": curves.beta}
        return draws

    def to_arviz(self) -> Any:
        """The draws as the `DataTree` that ArviZ works on."""
        from arviz_base import from_dict

        return from_dict({"posterior": self.posterior()})

    def to_dict(self) -> dict[str, Any]:
        """Every answer, as strict JSON values. It depends on the counts and settings, not on how they were saved."""
        return copy.deepcopy(self._summary)

    def __str__(self) -> str:
        return short_summary(self._summary)

    __repr__ = __str__

    @cached_property
    def _summary(self) -> dict[str, Any]:
        settings, curves, alone = self.settings, self.curves, self.fits["reference-only"].curves
        best = {stage.name: best_fit(stage, curves.family) for stage in self.stages}
        verdict = None
        if settings.require is not None:
            verdict = judge(settings.require, curves, alone, self.stages, self.direction, self.trusted, settings)
        comparison = {name: self._headline(fit) for name, fit in self.fits.items()}
        summary = {
            "format": RESULT_FORMAT,
            "method": settings.method,
            "reference": self.reference.name,
            "direction": "rising" if self.direction > 0 else "falling",
            "inflection": describe(curves.inflection),
            "alpha": describe(curves.alpha),
            "beta": describe(curves.beta),
            "curve": answers.band(curves, self.levels),
            "rates": [self.rate_at(level) for level in self._asked_levels],
            "required_level": {"rate": settings.rate, "confidence": settings.confidence, "sir": self.required_level()},
            "verdict": verdict,
            "stages": [self._stage_summary(stage, best[stage.name]) for stage in self.stages],
            "borrowed_trials": comparison[settings.method]["borrowed_trials"],
            "comparison": comparison,
            "next_trials": answers.next_trials(curves, self.levels, curves.level_for(settings.rate)),
            "auc": answers.roc(curves, self.reference)[2],
            "diagnostics": {
                "r_hat": self.diagnostics.r_hat,
                "ess": self.diagnostics.ess,
                "passed": self.trusted,
                "draws": curves.alpha.size,
                "extensions": self.diagnostics.extensions,
            },
            "warnings": [str(flag) for flag in self._flags(best)],
            "priors": self.fit.priors,
            "settings": settings.model_dump(),
            "data_sha256": self._data_hash(),
        }
        return json.loads(to_json(summary))

    @property
    def _asked_levels(self) -> list[float]:
        required = [] if self.settings.require is None else [self.settings.require]
        return list(dict.fromkeys([*required, *self.settings.at]))

    def _headline(self, fit: Fit) -> dict[str, Any]:
        alone = self.fits["reference-only"].curves
        # Where the reference fixes no curve its own band is the prior's, and no number of trials is equivalent.
        countable = self.reference.pattern in ("overlapping", "one level")
        return {
            "inflection": describe(fit.curves.inflection),
            "beta": describe(fit.curves.beta),
            "required_level": answers.required_level(
                fit.curves, self.settings.rate, self.settings.confidence, self.direction
            ),
            "borrowed_trials": answers.borrowed_trials(fit.curves, alone, self.reference) if countable else None,
            "passed": fit.diagnostics.passed,
        }

    def _stage_summary(self, stage: Stage, best: BestFit) -> dict[str, Any]:
        robust = self.fits["robust"]
        estimate = None
        if stage.pattern == "overlapping":
            inflection = -best.alpha / best.beta if best.beta else None
            estimate = {"alpha": best.alpha, "beta": best.beta, "inflection": inflection, "deviance": best.deviance}
        return {
            "name": stage.name,
            "weight": stage.weight,
            "trials": stage.size,
            "successes": round(stage.successes.sum()),
            "levels": stage.levels.size,
            "maximum_likelihood": estimate,
            "bias": None if stage is self.reference else answers.bias(robust.by_stage[stage.name], robust.curves),
        }

    def _flags(self, best: dict[str, BestFit]) -> Iterator[Flag]:
        failed = {id(fit): name for name, fit in reversed(self.fits.items()) if not fit.diagnostics.passed}
        for name in reversed(failed.values()):
            found = self.fits[name].diagnostics
            yield Flag(
                "diagnostics",
                f"{name} has R-hat {found.r_hat:.3f} and {found.ess:.0f} effective draws, against at most {MAX_R_HAT} "
                f"and at least {MIN_ESS}; raise --draws, --burn-in or --extensions",
            )
        yield from self.input_flags
        yield from self.fit.flags
        yield from checks.stage_flags(self.stages, best, self.curves.family)
        if not direction_of(self.stages, self.settings.direction)[1]:
            way = "rise" if self.direction > 0 else "fall"
            yield Flag(
                "direction", f"the data show no clear trend; success was taken to {way} with level (--direction)"
            )
        named = {"the inflection": float(np.median(self.curves.inflection)), "the level needed": self.required_level()}
        asked = [("the level asked about", level) for level in self._asked_levels]
        yield from checks.extrapolation_flags(self.reference, [*named.items(), *asked])

    def _data_hash(self) -> str:
        content = [[stage.name, stage.levels, stage.successes, stage.trials] for stage in self.stages]
        return hashlib.sha256(to_json(content).encode()).hexdigest()
