"""Scoring a policy: at a point of a trial's curve, at the trial's end, and later in `evaluate`.

The environment's `Evaluator` does the measuring. This module puts a result together from it: the policy's scores,
those after each change of an environment that changes, and the optimum, the yardstick and the baselines to hold them
against.

A trial is scored many times, and an evaluator may be slow to make, so evaluators are cached by the JSON of their `env`
section. A trial's scoring has global random generators of its own, so that how often it is scored does not change
what it learns.
"""

import functools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from jamlab.envs import Evaluator, GameEvaluator, Policy, make_evaluator
from jamlab.envs.evaluator import WORST_CASE_SCORES
from jamlab.envs.factory import make_env, without_mixture
from jamlab.envs.global_random import own_global_random
from jamlab.envs.registry import find_sharing
from jamlab.envs.shared_simulator import Sharing
from jamlab.envs.wrapper_evaluator import refuse_undeclared_statistics
from jamlab.errors import InputError, RunError
from jamlab.experiments.spec.code.importer import serving
from jamlab.experiments.spec.metric import SAMPLED, Metric, draws_actions
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.files import to_json
from jamlab.settings import unknown

AS_TRAINED = ""  # in place of the name of a condition
QUICK_OPPONENT = 0.1  # the share of its steps that an opponent gets at a point of a curve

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
    with _trial_evaluator(spec.env, spec, final) as evaluator:
        scores = final_scores(evaluator, policy) if final else evaluator.score(policy, final=False)
        scores |= _metric_scores(Metric(score=spec.metric), evaluator, policy, scores, final)
    if not math.isfinite(scores["return"]):
        raise RunError(f"the policy's return was scored as {scores['return']}")
    return scores


def final_scores(evaluator: Evaluator, policy: Policy, greedy: bool = True, quick: bool = False) -> dict[str, float]:
    """The evaluator's final scores. Where a game's lack the exploitability, a trained opponent bounds it.

    `quick` is for a point of a curve, whose opponent is trained more briefly.
    """
    scores = evaluator.score(policy, greedy=greedy, final=True)
    offers_game = type(evaluator).game is not Evaluator.game
    if "exploitability" in scores or not offers_game:
        return scores
    from jamlab.algorithms.self_play.opponent import opponent_scores

    steps = math.ceil(evaluator.opponent_steps * (QUICK_OPPONENT if quick else 1))
    return scores | opponent_scores(evaluator, policy, scores, steps, greedy)


def _metric_scores(
    metric: Metric, evaluator: Evaluator, policy: Policy, scores: Mapping[str, float], final: bool
) -> dict[str, float]:
    """What a point needs beside its `scores` to have the metric: sampled play, or a score that only a final one has."""
    is_in_full_score = not final and metric.greedy_score not in scores
    if metric.is_sampled and policy.stochastic:
        return sampled_scores(evaluator, policy, final or is_in_full_score, quick=not final)
    if is_in_full_score:
        in_full = final_scores(evaluator, policy, quick=True)
        return {name: value for name, value in in_full.items() if name == metric.greedy_score}
    return {}


def sampled_scores(evaluator: Evaluator, policy: Policy, final: bool = True, quick: bool = False) -> dict[str, float]:
    """The scores of a policy that draws its actions, as `sampled_NAME`. Empty for one that does not.

    An opponent can foresee a likeliest action, but not a draw.
    """
    if not policy.stochastic:
        return {}
    if final:
        scores = final_scores(evaluator, policy, greedy=False, quick=quick)
    else:
        scores = evaluator.score(policy, greedy=False, final=False)
    return {SAMPLED + name: value for name, value in scores.items()}


def check_metric(resolver: Resolver, specs: Iterable[TrialSpec]) -> None:
    """Refuse a metric that none of the environments scores. It takes the scores of random play to know."""
    metric = resolver.experiment.metric
    if metric.greedy_score == "return":
        return
    known: dict[str, float] = {}
    for env in {to_json(spec.env): spec.env for spec in specs}.values():
        with serving(resolver.code.modules), own_global_random(0):
            evaluator = evaluator_of(env)
            if isinstance(evaluator, GameEvaluator) and metric.greedy_score in WORST_CASE_SCORES:
                return
            random_play = evaluator.baseline_policies()["random"]
            for final in (False, True):
                known |= evaluator.score(random_play, final=final)
                if metric.greedy_score in known:
                    return
    message = f"{resolver.experiment.source}: metric: {unknown('score', metric.greedy_score, known)}"
    if metric.greedy_score.startswith("info_"):
        message += " (a number in `info` counts only if random play gives it too)"
    raise InputError(message)


def final_entries(spec: TrialSpec, policy: Policy, scores: dict[str, Any]) -> dict[str, Any]:
    """The `scores`, `behaviour` and `baselines` of a finished trial's record, given the scores of its last point."""
    bind = functools.partial(_bind_trial, spec, policy)
    with _trial_evaluator(spec.env, spec) as evaluator:
        if not draws_actions(scores):  # unless the metric has asked for them already
            scores = scores | sampled_scores(evaluator, policy)
        scores = scores | _scores_after_changes(spec.env, evaluator, bind)
        scores |= optimum_entries(evaluator)
        behaviour = evaluator.describe(policy)
    if spec.evaluate_on:
        scores["evaluations"] = {name: _score_held_out(spec, policy, name) for name in spec.evaluate_on}
    entries = {"scores": scores, "behaviour": behaviour}
    if spec.scores_baselines:
        entries |= _baseline_entries(spec)
    return entries


def _baseline_entries(spec: TrialSpec) -> dict[str, Any]:
    """The baselines' scores by condition. A baseline that cannot play costs no trial: the report says why it lacks."""
    envs = {AS_TRAINED: spec.env, **spec.evaluate_on}
    try:
        return {"baselines": {condition: baselines_of(env, spec.score_episodes) for condition, env in envs.items()}}
    except Exception as error:  # a user's environment may raise anything
        return {"baselines_error": f"{type(error).__name__}: {error}"}


def _score_held_out(spec: TrialSpec, policy: Policy, name: str) -> dict[str, Any]:
    """A trial's scores under one condition of `evaluate_on`."""
    env = spec.evaluate_on[name]
    bind = functools.partial(_bind_trial, spec, policy)
    with _trial_evaluator(env, spec) as evaluator:
        player = adapted(policy, spec.env, evaluator)
        scores = score_every_phase(env, evaluator, player, bind) | sampled_scores(evaluator, player)
        if not math.isfinite(scores["return"]):
            raise RunError(f"evaluate_on.{name}: the policy's return was scored as {scores['return']}")
        return scores | {"optimal_return": evaluator.optimal_return()} | yardstick_entries(env)


def _bind_trial(spec: TrialSpec, policy: Policy, env: Env) -> tuple[Evaluator, Policy]:
    evaluator = evaluator_of(env)
    _assign(evaluator, spec, final=True)
    return evaluator, adapted(policy, spec.env, evaluator)


def _assign(evaluator: Evaluator, spec: TrialSpec, final: bool) -> None:
    """Have it play the episodes that belong to the trial."""
    evaluator.use_seed(spec.seed)
    training_steps = spec.steps if final else spec.score_every
    evaluator.use_budget(training_steps or None, spec.score_episodes)  # a user's own Tuner sets no `steps`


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
    return final_scores(evaluator, policy) | _scores_after_changes(env, evaluator, bind)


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
    return {
        "optimal_return": evaluator.optimal_return(),
        "optimum_is_upper_bound": evaluator.optimum_is_upper_bound,
        "optimum_is_lower_bound": evaluator.optimum_is_lower_bound,
    }


def yardstick_entries(env: Env) -> dict[str, Any]:
    """`yardstick_of`, as it stands in a result."""
    name, value = yardstick_of(env) or (None, None)
    return {"yardstick": name, "yardstick_return": value}


def yardstick_of(env: Env) -> tuple[str, float] | None:
    """The name and the return of an environment's yardstick, which are the same for every seed."""
    return _cached_yardstick(to_json(env))


def baselines_of(env: Env, score_episodes: int | None = None) -> dict[str, dict[str, float]]:
    """The scores of an environment's baselines by name.

    They are the same for every seed. So seeds do not average their error away, and short trials do not shorten them.
    """
    return _cached_baselines(to_json(env), score_episodes)


def forget_evaluators() -> None:
    """Empty the caches, since the user's code may have been edited and imported again."""
    _cached_evaluator.cache_clear()
    _cached_sharing.cache_clear()
    _cached_yardstick.cache_clear()
    _cached_baselines.cache_clear()


@contextmanager
def _trial_evaluator(env: Env, spec: TrialSpec, final: bool = True) -> Iterator[Evaluator]:
    """Whatever an evaluator or its environment does to the global generators, training does not notice."""
    with own_global_random(0):
        evaluator = _cached_evaluator(to_json(env))
    _assign(evaluator, spec, final)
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


@functools.lru_cache(maxsize=1024)
def _cached_baselines(env_json: str, score_episodes: int | None) -> dict[str, dict[str, float]]:
    with own_global_random(0):
        evaluator = evaluator_of(json.loads(env_json))
        evaluator.use_budget(None, score_episodes)
        return evaluator.baselines()
