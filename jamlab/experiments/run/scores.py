"""Scoring a trial's policy: at a point of its curve, and at its end."""

import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from jamlab.envs import Evaluator, Policy, make_evaluator
from jamlab.envs.evaluator import sampled_scores
from jamlab.envs.factory import make_env, without_mixture
from jamlab.envs.global_random import own_global_random
from jamlab.envs.registry import find_sharing
from jamlab.envs.shared_simulator import Sharing
from jamlab.envs.wrapper_evaluator import refuse_undeclared_statistics
from jamlab.errors import RunError
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.files import to_json


def sharing_in(spec: TrialSpec) -> Sharing:
    """Whether scoring would disturb the trial's training environment."""
    return _sharing(to_json(spec.env))


def check_wrappers(spec: TrialSpec) -> None:
    """Raise `InputError` if the trial's policy would be saved without statistics that it depends on."""
    refuse_undeclared_statistics(functools.partial(make_env, *split_id(spec.env, "env")))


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
        later = scores_after_changes(spec.env, evaluator, functools.partial(_bind, spec, policy))
        optimum = {"optimal_return": evaluator.optimal_return()}
        bound = {"optimum_is_upper_bound": evaluator.optimum_is_upper_bound}
        behaviour = evaluator.describe(policy)
    held_out = {name: _score_elsewhere(spec, policy, name) for name in spec.evaluate_on}
    scores = scores | sampled | later | optimum | bound | ({"evaluations": held_out} if held_out else {})
    return {"scores": scores, "behaviour": behaviour}


def _score_elsewhere(spec: TrialSpec, policy: Policy, name: str) -> dict[str, Any]:
    env, trained = spec.evaluate_on[name], split_id(without_mixture(spec.env), "env")[1]
    with _evaluating(replace(spec, env=env)) as evaluator:
        scores = evaluator.score(evaluator.adapt(policy, trained))
        scores |= scores_after_changes(env, evaluator, functools.partial(_bind, spec, policy))
        if not math.isfinite(scores["return"]):
            raise RunError(f"evaluate_on.{name}: the policy's return was scored as {scores['return']}")
        return scores | {"optimal_return": evaluator.optimal_return()} | yardstick_entries(env)


def scores_after_changes(
    env: Mapping[str, Any], evaluator: Evaluator, bind: Callable[[dict[str, Any]], tuple[Evaluator, Policy]]
) -> dict[str, float]:
    """A score is that of a first mission. These are the return and the optimum of each later phase, if there is one.

    Args:
        env: The resolved section.
        evaluator: Its evaluator.
        bind: Gives the evaluator of another section, and the policy that plays there.
    """
    scores = {}
    for mission, phase in later_phases(env, evaluator).items():
        later, policy = bind(phase)
        scores[f"return_from_mission_{mission}"] = later.score(policy)["return"]
        if (optimum := later.optimal_return()) is not None:
            scores[f"optimal_return_from_mission_{mission}"] = optimum
    return scores


def later_phases(env: Mapping[str, Any], evaluator: Evaluator) -> dict[int, dict[str, Any]]:
    """The section of each phase after the first, by the mission that it starts with."""
    return {mission: {**env, **options} for mission, options in sorted(evaluator.phases().items()) if mission > 1}


def _bind(spec: TrialSpec, policy: Policy, env: dict[str, Any]) -> tuple[Evaluator, Policy]:
    evaluator = make_evaluator(*split_id(env, "env"))
    evaluator.use_seed(spec.seed)
    return evaluator, evaluator.adapt(policy, split_id(without_mixture(spec.env), "env")[1])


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


@functools.lru_cache(maxsize=8)
def _sharing(env_json: str) -> Sharing:
    with own_global_random(0):
        return find_sharing(_evaluator(env_json))


def forget_evaluators() -> None:
    """Their code may have been edited and imported again."""
    _evaluator.cache_clear()
    _sharing.cache_clear()
    _yardstick.cache_clear()
