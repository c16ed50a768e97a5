"""Scoring a trial's policy: at a point of its curve, and at its end."""

import functools
import json
from typing import Any

from jamlab.envs import Evaluator, Policy, make_evaluator
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.files import to_json


def score_point(spec: TrialSpec, policy: Policy, final: bool) -> dict[str, Any]:
    """One row of the learning curve."""
    return _evaluator(to_json(spec.env)).score(policy, final=final)


def final_entries(spec: TrialSpec, policy: Policy, scores: dict[str, Any]) -> dict[str, Any]:
    """The `scores` and `behaviour` of a finished trial's record, given the scores of its last point."""
    evaluator = _evaluator(to_json(spec.env))
    sampled = {"sampled_return": evaluator.score(policy, greedy=False)["return"]} if policy.stochastic else {}
    optimum = {"optimal_return": evaluator.optimal_return(), "optimum_is_upper_bound": evaluator.optimum_is_upper_bound}
    return {"scores": scores | sampled | optimum, "behaviour": evaluator.describe(policy)}


@functools.lru_cache(maxsize=8)
def _evaluator(env_json: str) -> Evaluator:
    return make_evaluator(*split_id(json.loads(env_json), "env"))
