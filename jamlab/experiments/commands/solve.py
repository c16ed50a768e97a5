"""`solve`: the exact optimum and the baselines of an experiment's environments."""

from typing import Any, cast

from jamlab.envs import make_evaluator
from jamlab.experiments.spec.loading import ExperimentSource, load_experiment
from jamlab.experiments.spec.names import is_env_key, joined
from jamlab.experiments.spec.overrides import Overrides
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.types import Solution
from jamlab.files import to_json


def solve(experiment: ExperimentSource, overrides: Overrides = None) -> Solution:
    """The optimum and the baselines of an experiment's environments.

    Args:
        experiment: A YAML path, a shipped name or a mapping.
        overrides: Dotted keys and their values, or `KEY=VALUE` texts.

    Returns:
        What `jamlab solve --json` prints.
    """
    resolver = Resolver(load_experiment(experiment, overrides))
    base = resolver.env(resolver.base_params())
    grid = resolver.experiment.grid()
    envs = [resolver.env(params) for params in grid]

    # Settings that differ only in their algorithm share an environment, which is solved and listed once.
    distinct = {to_json(env): env for env in [base, *envs]}
    solutions = {key: _solve(env) for key, env in distinct.items()}
    members: dict[str, list[dict[str, Any]]] = {}
    for params, env in zip(grid, envs, strict=True):
        members.setdefault(to_json(env), []).append(params)
    words = resolver.experiment.names(resolver.experiment.labels).environments(list(members.values()))
    cases = []
    for (key, settings), of_env in zip(members.items(), words, strict=True):
        env_params = {name: value for name, value in settings[-1].items() if is_env_key(name)}
        cases.append({"name": joined(of_env.values()), "params": env_params, **solutions[key]})
    return cast(Solution, solutions[to_json(base)] | {"cases": cases})


def _solve(env: dict[str, Any]) -> dict[str, Any]:
    evaluator = make_evaluator(*split_id(env, "env"))
    scores = evaluator.baselines()
    return {
        "optimal_return": evaluator.optimal_return(),
        "optimum_is_upper_bound": evaluator.optimum_is_upper_bound,
        "optimum_is_lower_bound": evaluator.optimum_is_lower_bound,
        "baselines": {name: score["return"] for name, score in scores.items()},
        "baseline_scores": scores,
        "facts": evaluator.facts(),
    }
