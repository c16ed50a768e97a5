"""Scoring a trial's policy: at a point of its curve, and at its end."""

import functools
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from jamlab.envs import Evaluator, Policy, make_evaluator
from jamlab.envs.global_random import own_global_random
from jamlab.envs.making import without_mixture
from jamlab.envs.worst_case import sampled_scores
from jamlab.errors import RunError
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.files import to_json


def score_point(spec: TrialSpec, policy: Policy, final: bool) -> dict[str, Any]:
    """One row of the learning curve."""
    with _evaluating(spec) as evaluator:
        scores = evaluator.score(policy, final=final)
    if not math.isfinite(scores["return"]):
        raise RunError(f"the policy's return was scored as {scores['return']}")
    return scores


def final_entries(spec: TrialSpec, policy: Policy, scores: dict[str, Any]) -> dict[str, Any]:
    """The `scores` and `behaviour` of a finished trial's record, given the scores of its last point."""
    with _evaluating(spec) as evaluator:
        sampled = sampled_scores(evaluator, policy)
        optimum = {"optimal_return": evaluator.optimal_return()}
        bound = {"optimum_is_upper_bound": evaluator.optimum_is_upper_bound}
        behaviour = evaluator.describe(policy)
    held_out = {name: _score_elsewhere(spec, policy, name) for name in spec.evaluate_on}
    scores = scores | sampled | optimum | bound | ({"evaluations": held_out} if held_out else {})
    return {"scores": scores, "behaviour": behaviour}


def _score_elsewhere(spec: TrialSpec, policy: Policy, name: str) -> dict[str, Any]:
    env, trained = spec.evaluate_on[name], split_id(without_mixture(spec.env), "env")[1]
    with _evaluating(replace(spec, env=env)) as evaluator:
        scores = evaluator.score(evaluator.adapt(policy, trained))
        if not math.isfinite(scores["return"]):
            raise RunError(f"evaluate_on.{name}: the policy's return was scored as {scores['return']}")
        return scores | {"optimal_return": evaluator.optimal_return()} | yardstick_entries(env)


def yardstick_entries(env: Mapping[str, Any]) -> dict[str, Any]:
    """`yardstick_of`, as it stands in a result."""
    name, value = yardstick_of(env) or (None, None)
    return {"yardstick": name, "yardstick_return": value}


def yardstick_of(env: Mapping[str, Any]) -> tuple[str, float] | None:
    """The name and the return of an environment's yardstick, which are the same for every seed."""
    return _yardstick(to_json(env))


@functools.lru_cache(maxsize=1024)
def _yardstick(env_json: str) -> tuple[str, float] | None:
    with own_global_random(0):
        return make_evaluator(*split_id(json.loads(env_json), "env")).yardstick()


@contextmanager
def _evaluating(spec: TrialSpec) -> Iterator[Evaluator]:
    """Whatever an evaluator or its environment does to the global generators, training does not notice."""
    with own_global_random(0):
        evaluator = _evaluator(to_json(spec.env))
    evaluator.use_seed(spec.seed)
    with own_global_random(evaluator.seed):
        yield evaluator


@functools.lru_cache(maxsize=8)
def _evaluator(env_json: str) -> Evaluator:
    return make_evaluator(*split_id(json.loads(env_json), "env"))


def forget_evaluators() -> None:
    """Their code may have been edited and imported again."""
    _evaluator.cache_clear()
    _yardstick.cache_clear()
