"""A trial, fully resolved."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from jamlab.experiments.spec.labels import label
from jamlab.files import content_hash, slug


@dataclass(frozen=True)
class TrialSpec:
    """All that decides a trial's result, with defaults filled in and files read. `params` is what was varied."""

    env: dict[str, Any]
    algorithm: dict[str, Any]
    steps: int
    score_every: int
    seed: int
    params: dict[str, Any]

    @cached_property
    def key(self) -> str:
        return content_hash([self.env, self.algorithm, self.steps, self.score_every, self.seed], 10)

    @property
    def name(self) -> str:
        return f"{label(self.params) or self.algorithm['id']} seed={self.seed}"

    @property
    def folder_name(self) -> str:
        return f"{slug(label(self.params) or self.algorithm['id'])}-seed{self.seed}-{self.key}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
