"""A trial, fully resolved."""

from dataclasses import dataclass, field, replace
from typing import Any

from jamlab.experiments.spec.labels import label
from jamlab.files import slug, to_json

CURVE_POINTS = 25


def default_score_every(steps: int) -> int:
    return -(-steps // CURVE_POINTS)


@dataclass(frozen=True)
class TrialSpec:
    """All that decides a trial's result, with defaults filled in and files read."""

    env: dict[str, Any]
    algorithm: dict[str, Any]
    steps: int
    score_every: int
    seed: int
    params: dict[str, Any]  # what was varied: a label, and no part of the identity
    key: str = ""  # see `identity.trial_key`
    code: dict[str, str] = field(default_factory=dict)  # a hash of each of the user's modules and files
    defaults: dict[str, Any] = field(default_factory=dict)  # of sections that have no model to fill them in
    evaluate_on: dict[str, Any] = field(default_factory=dict)  # by name, further environments to score in

    @property
    def name(self) -> str:
        return f"{label(self.params) or self.algorithm['id']} seed={self.seed}"

    @property
    def folder_name(self) -> str:
        return f"{slug(label(self.params) or self.algorithm['id'])}-seed{self.seed}-{self.key}"

    def settings_text(self) -> str:
        """Equal for the seeds of one setting. Far cheaper than its identity, so it is the key for caching that."""
        return to_json(vars(replace(self, seed=0, params={}, key="", code={}, defaults={})))
