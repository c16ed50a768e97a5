"""Scoring a policy: at a point of a trial's curve, at the trial's end, and later in `evaluate`.

The environment's `Evaluator` does the measuring. This module puts a result together from it: the policy's scores,
those after each change of an environment that changes, and the optimum and the yardstick to hold them against.

A trial is scored many times, and an evaluator may be slow to make, so evaluators are cached by the JSON of their `env`
section. A trial's scoring has global random generators of its own, so that how often it is scored does not change
what it learns.
"""

import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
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

Env = Mapping[str, Any]  # a resolved `env` section: the id and the options
Bind = Callable[[Env], tuple[Evaluator, Policy]]  # gives a section's evaluator, and the policy ready to play there


def sharing_in(spec: TrialSpec) -> Sharing:
    """Whether scoring would disturb the trial's training environment."""
    return _cached_sharing(to_json(spec.env))


def check_wrappers(spec: TrialSpec) -> None:
    """Raise `InputError` if the trial's policy would be saved without statistics that it depends on."""
    env_id, options = split_id(spec.env, "env")
    refuse_undeclared_statistics(functools.partial(make_env, env_id, options))


def score_point(spec: TrialSpec, policy: Policy, final: bool) -> dict[str, Any]:
    """One row of the learning curve."""
    with _trial_evaluator(spec.env, spec.seed) as evaluator:
        scores = evaluator.score(policy, final=final)
    if not math.isfinite(scores["return"]):
        raise RunError(f"the policy's return was scored as {scores['return']}")
    return scores


def final_entries(spec: TrialSpec, policy: Policy, scores: dict[str, Any]) -> dict[str, Any]:
    """The `scores` and `behaviour` of a finished trial's record, given the scores of its last point."""
    bind = functools.partial(_bind_trial, spec, policy)
    with _trial_evaluator(spec.env, spec.seed) as evaluator:
        scores = scores | sampled_scores(evaluator, policy)
        scores |= _scores_after_changes(spec.env, evaluator, bind)
        scores |= optimum_entries(evaluator)
        behaviour = evaluator.describe(policy)
    if spec.evaluate_on:
        scores["evaluations"] = {name: _score_held_out(spec, policy, name) for name in spec.evaluate_on}
    return {"scores": scores, "behaviour": behaviour}


def _score_held_out(spec: TrialSpec, policy: Policy, name: str) -> dict[str, Any]:
    """A trial's scores under one condition of `evaluate_on`."""
    env = spec.evaluate_on[name]
    bind = functools.partial(_bind_trial, spec, policy)
    with _trial_evaluator(env, spec.seed) as evaluator:
        scores = score_every_phase(env, evaluator, adapted(policy, spec.env, evaluator), bind)
        if not math.isfinite(scores["return"]):
            raise RunError(f"evaluate_on.{name}: the policy's return was scored as {scores['return']}")
        return scores | {"optimal_return": evaluator.optimal_return()} | yardstick_entries(env)


def _bind_trial(spec: TrialSpec, policy: Policy, env: Env) -> tuple[Evaluator, Policy]:
    evaluator = evaluator_of(env)
    evaluator.use_seed(spec.seed)
    return evaluator, adapted(policy, spec.env, evaluator)


def evaluator_of(env: Env) -> Evaluator:
    """A new evaluator of an `env` section."""
    env_id, options = split_id(env, "env")
    return make_evaluator(env_id, options)


def adapted(policy: Policy, trained_env: Env, evaluator: Evaluator) -> Policy:
    """A policy that was trained in `trained_env`, ready to play in the evaluator's environment."""
    _, trained_options = split_id(without_mixture(trained_env), "env")
    return evaluator.adapt(policy, trained_options)


def score_every_phase(env: Env, evaluator: Evaluator, policy: Policy, bind: Bind) -> dict[str, Any]:
    """A policy's final scores and, if the environment changes, its return and the optimum after each change.

    Args:
        env: The resolved section.
        evaluator: Its evaluator.
        policy: The policy, ready to play there.
        bind: Gives the evaluator and the policy of a later phase.
    """
    return evaluator.score(policy) | _scores_after_changes(env, evaluator, bind)


def _scores_after_changes(env: Env, evaluator: Evaluator, bind: Bind) -> dict[str, float]:
    """A score is that of a first mission, so each later phase is scored as an environment of its own."""
    scores = {}
    for mission, phase in later_phases(env, evaluator).items():
        phase_evaluator, policy = bind(phase)
        scores[f"return_from_mission_{mission}"] = phase_evaluator.score(policy)["return"]
        optimum = phase_evaluator.optimal_return()
        if optimum is not None:
            scores[f"optimal_return_from_mission_{mission}"] = optimum
    return scores


def later_phases(env: Env, evaluator: Evaluator) -> dict[int, dict[str, Any]]:
    """The section of each phase after the first, by the mission that it starts with."""
    phases = sorted(evaluator.phases().items())
    return {mission: {**env, **options} for mission, options in phases if mission > 1}


def optimum_entries(evaluator: Evaluator) -> dict[str, Any]:
    """The optimum, as it stands in a result."""
    return {"optimal_return": evaluator.optimal_return(), "optimum_is_upper_bound": evaluator.optimum_is_upper_bound}


def yardstick_entries(env: Env) -> dict[str, Any]:
    """`yardstick_of`, as it stands in a result."""
    name, value = yardstick_of(env) or (None, None)
    return {"yardstick": name, "yardstick_return": value}


def yardstick_of(env: Env) -> tuple[str, float] | None:
    """The name and the return of an environment's yardstick, which are the same for every seed."""
    return _cached_yardstick(to_json(env))


def forget_evaluators() -> None:
    """Empty the caches, since the user's code may have been edited and imported again."""
    _cached_evaluator.cache_clear()
    _cached_sharing.cache_clear()
    _cached_yardstick.cache_clear()


@contextmanager
def _trial_evaluator(env: Env, seed: int) -> Iterator[Evaluator]:
    """Whatever an evaluator or its environment does to the global generators, training does not notice."""
    with own_global_random(0):
        evaluator = _cached_evaluator(to_json(env))
    evaluator.use_seed(seed)
    with own_global_random(evaluator.seed):
        yield evaluator


@functools.lru_cache(maxsize=8)
def _cached_evaluator(env_json: str) -> Evaluator:
    return evaluator_of(json.loads(env_json))


@functools.lru_cache(maxsize=8)
def _cached_sharing(env_json: str) -> Sharing:
    with own_global_random(0):
        return find_sharing(_cached_evaluator(env_json))


@functools.lru_cache(maxsize=1024)
def _cached_yardstick(env_json: str) -> tuple[str, float] | None:
    with own_global_random(0):
        return evaluator_of(json.loads(env_json)).yardstick()
