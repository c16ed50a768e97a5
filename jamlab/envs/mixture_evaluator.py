"""The evaluator of an environment under `env.mixture`: the mean of what each case's own evaluator finds.

Cases are equally likely, so none is drawn for a score. An exact score stays exact, and a simulated one shares its
episodes out among the cases.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.evaluator import Evaluator
from jamlab.envs.factory import mixture_cases, without_mixture
from jamlab.envs.policy import Policy
from jamlab.errors import InputError

LEAST_EPISODES = 16  # of a case, unless its evaluator plays fewer anyway


def _shared_keys(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    return [key for key in mappings[0] if all(key in mapping for mapping in mappings)]


class _PerCase(Policy):
    """A policy as each case's evaluator takes it."""

    def __init__(self, policies: list[Policy]) -> None:
        self.policies = policies
        self.stochastic = policies[0].stochastic
        self.learns = policies[0].learns


class MixtureEvaluator(Evaluator):
    """The optimum and the baselines are told which case they play, and a trained policy is not.

    Args:
        env_id: The Gymnasium id.
        options: With `mixture`.
        case_type: The environment's own evaluator.
    """

    def __init__(self, env_id: str, options: Mapping[str, Any], case_type: type[Evaluator]) -> None:
        super().__init__(env_id, options)
        self.cases = [case_type.class_for(case)(env_id, case) for case in mixture_cases(options)]
        # Being told the case raises the optimum, so the mean of what searches found bounds nothing.
        self.optimum_is_upper_bound = not any(case.optimum_is_lower_bound for case in self.cases)
        self.quick_episodes = self.cases[0].quick_episodes
        self.final_episodes = self.cases[0].final_episodes
        if any(len(case.phases()) > 1 for case in self.cases):
            raise InputError("env.mixture: cannot hold an environment that changes at a given mission")
        for case in self.cases:
            case.quick_episodes = self._share(case.quick_episodes)
            case.final_episodes = self._share(case.final_episodes)
        self._seed_cases()

    @property
    def independent_copies(self) -> bool:
        return all(case.independent_copies for case in self.cases)

    def use_seed(self, seed: int) -> None:
        super().use_seed(seed)
        self._seed_cases()

    def use_budget(self, training_steps: float | None, exact_episodes: int | None) -> None:
        super().use_budget(training_steps, exact_episodes)
        steps_of_case = training_steps / len(self.cases) if training_steps else None
        for case in self.cases:
            case.use_budget(steps_of_case, exact_episodes)

    def optimal_return(self) -> float | None:
        if not self.optimum_is_upper_bound:
            return None
        optima = []
        for case in self.cases:
            optimum = case.optimal_return()
            if optimum is None:
                return None
            optima.append(optimum)
        return float(np.mean(optima))

    def yardstick(self) -> tuple[str, float] | None:
        yardsticks = []
        for case in self.cases:
            yardstick = case.yardstick()
            if yardstick is None:
                return None
            yardsticks.append(yardstick)
        names, returns = zip(*yardsticks, strict=True)
        return " or ".join(dict.fromkeys(names)), float(np.mean(returns))

    def score(self, policy: Policy, greedy: bool = True, final: bool = True) -> dict[str, float]:
        scores = [case.score(case_policy, greedy, final) for case, case_policy in self._pairs(policy)]
        means = {name: float(np.mean([score[name] for score in scores])) for name in _shared_keys(scores)}
        for error in [f"{name}_standard_error" for name in means]:
            if any(error in score for score in scores):  # the cases' episodes are independent, so their variances add
                means[error] = math.hypot(*(score.get(error, 0.0) for score in scores)) / len(scores)
        played = sum(score.get("episodes_played", 0) for score in scores)
        if played:
            means["episodes_played"] = played
        cut = sum(score.get("episodes_cut", 0.0) for score in scores)
        if cut:
            means["episodes_cut"] = cut / len(scores)
        return means

    def baseline_policies(self) -> dict[str, Policy]:
        by_case = [case.baseline_policies() for case in self.cases]
        return {name: _PerCase([policies[name] for policies in by_case]) for name in _shared_keys(by_case)}

    def missions(self, policy: Policy, count: int, runs: int) -> NDArray[np.float64]:
        if policy.learns:
            raise InputError("env.mixture: a policy that learns flies its missions in one environment; --set one")
        runs_per_case = max(2, math.ceil(runs / len(self.cases)))  # one row would pass for exact
        returns = [case.missions(case_policy, count, runs_per_case) for case, case_policy in self._pairs(policy)]
        return np.mean(np.broadcast_arrays(*returns), axis=0)  # an exact case has only one row

    def adapt(self, policy: Policy, trained_options: Mapping[str, Any]) -> Policy:
        return _PerCase([case.adapt(policy, without_mixture(trained_options)) for case in self.cases])

    def trials(
        self, policy: Policy, levels: Sequence[float], count: int, seed: int, threshold: float | None = None
    ) -> list[int]:
        """Each trial draws its case, and the level goes over what the case sets."""
        rng = np.random.default_rng(seed)
        pairs = list(self._pairs(policy))
        chances = np.full(len(pairs), 1 / len(pairs))
        successes = []
        for level in levels:
            shares = rng.multinomial(count, chances).tolist()
            total = 0
            for (case, case_policy), share in zip(pairs, shares, strict=True):
                if share:
                    [won] = case.trials(case_policy, [level], share, int(rng.integers(2**31)), threshold)
                    total += int(won)
            successes.append(total)
        return successes

    def _pairs(self, policy: Policy) -> Iterator[tuple[Evaluator, Policy]]:
        """Each case, with the policy as it plays there."""
        if not isinstance(policy, _PerCase):
            policy = self.adapt(policy, self.options)
        assert isinstance(policy, _PerCase)
        return zip(self.cases, policy.policies, strict=True)

    def _share(self, episodes: int) -> int:
        share = max(min(episodes, LEAST_EPISODES), math.ceil(episodes / len(self.cases)))
        return type(episodes)(share)  # a `Usual` number stays one

    def _seed_cases(self) -> None:
        for number, case in enumerate(self.cases):
            case.seed = int(np.random.default_rng([self.seed, number]).integers(2**31))
