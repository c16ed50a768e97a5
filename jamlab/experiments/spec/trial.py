"""A trial, fully resolved: what the resolver makes, a worker runs, and a trial's `config.json` holds."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from jamlab.experiments.spec.labels import label
from jamlab.files import slug, to_json

CURVE_POINTS = 25


def default_score_every(steps: int) -> int:
    """The steps between scores that give a learning curve of about `CURVE_POINTS` points."""
    return math.ceil(steps / CURVE_POINTS)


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
        """What progress lines and MLflow call the trial."""
        return f"{label(self.params) or self.algorithm['id']} seed={self.seed}"

    @property
    def folder_name(self) -> str:
        """The name that a new folder for the trial gets."""
        return f"{slug(label(self.params) or self.algorithm['id'])}-seed{self.seed}-{self.key}"

    def settings_text(self) -> str:
        """Equal for the seeds of one setting. Far cheaper than its identity, so it is the key for caching that."""
        return to_json(vars(replace(self, seed=0, params={}, key="", code={}, defaults={})))
