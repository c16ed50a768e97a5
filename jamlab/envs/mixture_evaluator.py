"""The evaluator of an environment under `env.mixture`: the mean of what each case's own evaluator finds."""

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


class _PerCase(Policy):
    """A policy as each case's evaluator takes it."""

    def __init__(self, policies: list[Policy]) -> None:
        self.policies, self.stochastic, self.learns = policies, policies[0].stochastic, policies[0].learns


class MixtureEvaluator(Evaluator):
    """The optimum and the baselines are told which case they play, and a trained policy is not.

    Args:
        env_id: The Gymnasium id.
        options: With `mixture`.
        case_type: The environment's own evaluator.
    """

    optimum_is_upper_bound = True

    def __init__(self, env_id: str, options: Mapping[str, Any], case_type: type[Evaluator]) -> None:
        super().__init__(env_id, options)
        self.cases = [case_type(env_id, each) for each in mixture_cases(options)]
        self.quick_episodes, self.final_episodes = self.cases[0].quick_episodes, self.cases[0].final_episodes
        if any(len(case.phases()) > 1 for case in self.cases):
            raise InputError("env.mixture: cannot hold an environment that changes at a given mission")
        for case in self.cases:
            case.quick_episodes, case.final_episodes = map(self._share, (case.quick_episodes, case.final_episodes))
        self._seed_cases()

    @property
    def independent_copies(self) -> bool:
        return all(case.independent_copies for case in self.cases)

    def use_seed(self, seed: int) -> None:
        super().use_seed(seed)
        self._seed_cases()

    def optimal_return(self) -> float | None:
        optima = [optimum for case in self.cases if (optimum := case.optimal_return()) is not None]
        return float(np.mean(optima)) if len(optima) == len(self.cases) else None

    def yardstick(self) -> tuple[str, float] | None:
        found = [each for case in self.cases if (each := case.yardstick())]
        if len(found) < len(self.cases):
            return None
        return " or ".join(dict.fromkeys(name for name, _ in found)), float(np.mean([value for _, value in found]))

    def score(self, policy: Policy, greedy: bool = True, final: bool = True) -> dict[str, float]:
        scores = [case.score(own, greedy, final) for case, own in self._pairs(policy)]
        shared = [name for name in scores[0] if all(name in each for each in scores)]
        means = {name: float(np.mean([each[name] for each in scores])) for name in shared}
        if any(errors := [each.get("return_standard_error", 0.0) for each in scores]):
            means["return_standard_error"] = math.hypot(*errors) / len(scores)
        if cut := sum(each.get("episodes_cut", 0.0) for each in scores):
            means["episodes_cut"] = cut / len(scores)
        return means

    def baseline_policies(self) -> dict[str, Policy]:
        own = [case.baseline_policies() for case in self.cases]
        return {name: _PerCase([each[name] for each in own]) for name in own[0] if all(name in each for each in own)}

    def missions(self, policy: Policy, count: int, runs: int) -> NDArray[np.float64]:
        if policy.learns:
            raise InputError("env.mixture: a policy that learns flies its missions in one environment; --set one")
        return np.mean(
            [case.missions(own, count, math.ceil(runs / len(self.cases))) for case, own in self._pairs(policy)], axis=0
        )

    def adapt(self, policy: Policy, trained_options: Mapping[str, Any]) -> Policy:
        return _PerCase([case.adapt(policy, without_mixture(trained_options)) for case in self.cases])

    def trials(
        self, policy: Policy, levels: Sequence[float], count: int, seed: int, threshold: float | None = None
    ) -> list[int]:
        """Each trial draws its case, and the level goes over what the case sets."""
        rng, pairs, successes = np.random.default_rng(seed), list(self._pairs(policy)), []
        for level in levels:
            shares = rng.multinomial(count, np.full(len(pairs), 1 / len(pairs))).tolist()
            drawn = [(case, own, share) for (case, own), share in zip(pairs, shares, strict=True) if share]
            won = [case.trials(own, [level], share, int(rng.integers(2**31)), threshold) for case, own, share in drawn]
            successes.append(int(np.sum(won)))
        return successes

    def _pairs(self, policy: Policy) -> Iterator[tuple[Evaluator, Policy]]:
        policy = policy if isinstance(policy, _PerCase) else self.adapt(policy, self.options)
        assert isinstance(policy, _PerCase)
        return zip(self.cases, policy.policies, strict=True)

    def _share(self, episodes: int) -> int:
        return max(min(episodes, LEAST_EPISODES), math.ceil(episodes / len(self.cases)))

    def _seed_cases(self) -> None:
        for number, case in enumerate(self.cases):
            case.seed = int(np.random.default_rng([self.seed, number]).integers(2**31))
