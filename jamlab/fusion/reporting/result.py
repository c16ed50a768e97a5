"""A fusion's result, as `fuse` returns it.

The summary is worked out once, when it is first needed. Users get copies of it, so they cannot change what is saved.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jamlab.fusion.decision.settings import FusionSettings
from jamlab.fusion.decision.verdict import Verdict
from jamlab.fusion.records import Array
from jamlab.fusion.reporting.by_condition import ByCondition
from jamlab.fusion.reporting.curve_text import short_summary
from jamlab.fusion.reporting.fitted import Fitted, RateSummary
from jamlab.fusion.reporting.summary import Summary, summarise
from jamlab.simulation_file import link_tags


@dataclass(frozen=True, eq=False, repr=False)
class FusionResult(Fitted):
    """The fits of one fusion, and the answers drawn from them. It prints as the command's summary."""

    @property
    def files(self) -> dict[str, str]:
        """The SHA-256 of each input file."""
        return self.records.files

    @property
    def training_tags(self) -> dict[str, str]:
        """The simulations and training runs behind simulated stages."""
        return link_tags(self.records.links)

    @property
    def warnings(self) -> list[str]:
        """Reasons to read the result with care."""
        return list(self._summary["warnings"])

    @property
    def verdicts(self) -> list[Verdict]:
        """One for each requirement, with its `status` and its `text`."""
        return copy.deepcopy(self._summary["verdicts"])

    def rate_at(self, level: float) -> RateSummary:
        """The success rate's distribution at `level`, and the probability that it reaches the settings' `rate`."""
        FusionSettings.parse(self.settings.model_dump() | {"at": level})  # refuses a level that `--at` would refuse
        return self.described_rate(level, self.settings.rate)

    def required_level(self, rate: float | None = None, confidence: float | None = None) -> float:
        """The level at which the fused curve reaches a success rate; infinite if it may never.

        Args:
            rate: The success rate; by default the settings'.
            confidence: The probability wanted, which is the fitted curve's and no verdict's; by default the settings'.
        """
        changes = {key: value for key, value in (("rate", rate), ("confidence", confidence)) if value is not None}
        asked = FusionSettings.parse(self.settings.model_dump() | changes)
        return self.level_needed(self.curves, asked.rate, asked.confidence)

    def posterior(self) -> dict[str, Array]:
        """Draws shaped (chain, draw), as ArviZ's `from_dict` takes them. Stages are numbered as in `stages`."""
        curves = self.curves
        draws = {"inflection": self.axis.level(curves.inflection), "alpha": curves.alpha, "beta": curves.beta}
        draws |= self.estimated_bounds
        if self.group_spread is not None:
            draws["group_spread"] = self.group_spread
        if self.settings.method == "robust":
            for number, stage in enumerate(self.stages[:-1], 1):
                stage_curves = self.fit.by_stage[stage.name]
                draws[f"stage_{number}_inflection"] = self.axis.level(stage_curves.inflection)
                draws[f"stage_{number}_beta"] = stage_curves.beta
        return draws

    def to_arviz(self) -> Any:
        """The draws as the `DataTree` that ArviZ works on."""
        from arviz_base import from_dict

        return from_dict({"posterior": self.posterior()})

    def to_dict(self) -> Summary:
        """Every answer, as strict JSON values. It depends on the counts and settings, not on how they were saved."""
        return copy.deepcopy(self._summary)

    def __str__(self) -> str:
        return short_summary(self._summary)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from jamlab.fusion.reporting.opening import opening

        return opening(self, self._summary)._repr_html_()

    @cached_property
    def _summary(self) -> Summary:
        return summarise(self)


class ResultsByCondition(ByCondition[FusionResult]):
    """What `fuse(by=…)` returns: a result for each value of the columns named."""

    def _repr_html_(self) -> str:
        return "<hr>".join(result._repr_html_() for result in self.values())
