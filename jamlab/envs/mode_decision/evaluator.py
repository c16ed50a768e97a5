"""Scores for the mode-decision environment: exact where that is possible, else from simulated missions."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import gymnasium
import numpy as np
from numpy.typing import NDArray

from jamlab.envs.evaluator import Evaluator
from jamlab.envs.mode_decision.bandit import ThompsonBandit
from jamlab.envs.mode_decision.filter import RadarModel
from jamlab.envs.mode_decision.good_settings import tuned_settings
from jamlab.envs.mode_decision.likelihood import levels_of
from jamlab.envs.mode_decision.pulses import Pulses
from jamlab.envs.mode_decision.qmdp import QMDPPolicy
from jamlab.envs.mode_decision.recogniser import DISCARDED, fit_recogniser, recognise
from jamlab.envs.mode_decision.scenario import ModeDecisionOptions
from jamlab.envs.mode_decision.values import ControlVariate, HiddenChain, less_regression
from jamlab.envs.policy import FixedPolicy, Policy
from jamlab.envs.rollout import Episodes, run_episodes
from jamlab.errors import InputError
from jamlab.progress import counted

QUICK_PULSES, FINAL_PULSES = 512, 8192  # per state
MOST_PULSES = 65_536  # over all states: with many states, each weighs less in the value
LOWEST_LEVEL, HIGHEST_LEVEL = -60.0, 300.0  # dB; the first is the largest noise that the environment accepts
MISSIONS_AT_ONCE = 4096
FULL_COUNT_HORIZON = 2000  # longer missions are flown in smaller numbers, for the same number of steps


class ModeDecisionEvaluator(Evaluator):
    """A policy that maps one pulse to an action is valued through its mean action probabilities in each state."""

    quick_episodes, final_episodes = 128, 2048
    independent_copies = True
    options_model = ModeDecisionOptions
    policy_options = ("filter", "filter_noise_scale")
    file_options, source_keys = ("scenario",), ("file", "generate")
    levels = "-20:10:1"
    robustness: ClassVar = {
        "noise": [0, 0.5, 1, 1.5, 2, 3],
        "scenario.perturbation": [0, 0.1, 0.2, 0.3, 0.5],
        "scenario.noise_degrees_of_freedom": [None, 10, 5, 3, 2.5],
        "scenario.dropped_pulses": [0, 0.1, 0.2, 0.4, 0.6],
        "scenario.noise_scale": ["state", "common"],
        "scenario.range_error": [0, 0.25, 0.5, 1, 2],
    }

    def __init__(self, env_id: str, options: Mapping[str, Any]) -> None:
        super().__init__(env_id, options)
        self._phases = ModeDecisionOptions.parse(options).phases()
        self.settings = self._phases[1]  # a score is that of a first mission
        self.scenario = self.settings.scenario
        self.chain = HiddenChain.of(self.scenario)
        self.pulses = Pulses(self.scenario, self.settings.noise)
        self.optimum_is_upper_bound = any(
            (self.settings.noise, self.scenario.dropped_pulses, self.scenario.range_error)
        )

    @cached_property
    def _observations(self) -> NDArray[np.float32]:
        return self.pulses.quasi_random(min(FINAL_PULSES, MOST_PULSES >> (len(self.scenario.states) - 1).bit_length()))

    @cached_property
    def _optimal_values(self) -> NDArray[np.float64]:
        return self.chain.optimal_values()

    @classmethod
    def algorithm_settings(cls, algorithm_id: str, options: Mapping[str, Any]) -> dict[str, Any]:
        return tuned_settings(algorithm_id, options)

    @classmethod
    def upgrade_options(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The filter of release 0.1.0 knew one kind of noise."""
        return {"filter_noise_scale": "state" if stored.get("filter") else "either", **stored}

    def optimal_return(self) -> float:
        return float(self.chain.start @ self._optimal_values[0])

    def score(self, policy: Policy, greedy: bool = True, final: bool = True) -> dict[str, float]:
        if self._has_exact_value(policy):
            return self.chain.value(self.action_shares(policy, greedy, final))
        episodes, recorder = self._simulate(policy, greedy, final)
        return recorder.reduce_variance(episodes).summary()

    def action_shares(self, policy: Policy, greedy: bool = True, final: bool = True) -> NDArray[np.float64]:
        """How often the policy takes each action in each state. A state that it never reached has a row of zeros."""
        if not self._has_exact_value(policy):
            choices = self._simulate(policy, greedy, final)[1].choices
            return choices / np.maximum(choices.sum(axis=1, keepdims=True), 1)
        observations = self._observations[:, : FINAL_PULSES if final else QUICK_PULSES]
        shares = np.array([policy.probabilities(rows, greedy).mean(axis=0, dtype=float) for rows in observations])
        if dropped := self.scenario.dropped_pulses:
            shares = (1 - dropped) * shares + dropped * policy.probabilities(np.zeros_like(observations[0, :1]), greedy)
        return shares / shares.sum(axis=1, keepdims=True)

    def baseline_policies(self) -> dict[str, Policy]:
        constants = np.eye(len(self.scenario.actions))
        states = len(self.scenario.states)
        best = max(constants, key=lambda row: self.chain.value(np.tile(row, (states, 1)))["return"])
        return {
            "random": FixedPolicy(constants.mean(axis=0)),
            "best-constant": FixedPolicy(best),
            "trust-recogniser": _TrustRecogniser(self.pulses, constants[self._best_actions()]),
            "known-model": _KnownModel(self),
        }

    def learning_baselines(self) -> dict[str, Policy]:
        return {"thompson": ThompsonBandit(self.chain.briefing, fit_recogniser(self.pulses))}

    def yardstick(self) -> tuple[str, float] | None:
        """No policy reaches the optimum while the state is hidden."""
        if not self.optimum_is_upper_bound:
            return super().yardstick()
        return "known-model", self.score(_KnownModel(self))["return"]

    def phases(self) -> dict[int, dict[str, Any]]:
        return {first: options.model_dump(mode="json") for first, options in self._phases.items()}

    def missions(self, policy: Policy, count: int, runs: int) -> NDArray[np.float64]:
        """Missions are independent, so a policy that does not learn has one score in each phase."""
        returns, control = np.zeros((2, runs if policy.learns else 1, count))
        firsts = [first for first in self._phases if first <= count]
        for first, end in itertools.pairwise([*firsts, count + 1]):
            phase = type(self)(self.env_id, dict(self._phases[first]))
            phase.seed, phase.final_episodes = self.seed, min(self.final_episodes, runs * count)
            if not policy.learns:
                returns[0, first - 1 : end - 1] = phase.score(phase._told_anew(policy))["return"]
                continue
            envs = ControlVariate(phase._make(policy, runs), phase.chain, phase._optimal_values)
            envs.reset(seed=self.seed + first)
            for index in counted(range(first - 1, end - 1), "missions"):
                returns[:, index] = run_episodes(envs, policy, self.seed + index, carry_on=index > 0).returns
                control[:, index] = envs.control
        return less_regression(returns, control) if policy.learns and returns.size > 1 else returns

    def adapt(self, policy: Policy, trained_options: Mapping[str, Any]) -> Policy:
        """Refuse a policy that would misread this environment's observations or actions."""
        trained = ModeDecisionOptions.parse(trained_options)
        filtered = self._sees_beliefs(policy)
        if trained.filter != self.settings.filter and not isinstance(policy, QMDPPolicy):
            raise InputError(f"env.filter: the policy was trained with {str(trained.filter).lower()}; keep that")
        for key in ("actions", "states" if filtered else "pulses"):
            trained_on, given = len(getattr(trained.scenario, key)), len(getattr(self.scenario, key))
            if trained_on != given:
                raise InputError(f"env.scenario: has {given} {key}, but the policy was trained on {trained_on}")
        return policy

    def facts(self) -> dict[str, float]:
        """How well the recogniser does on pulses that it was not fitted on, all states equally often."""
        states, count, parameters = self._observations.shape
        planes, pulses = fit_recogniser(self.pulses), self._observations.reshape(-1, parameters)
        right = recognise(planes, pulses, states, 0.0) == np.repeat(np.arange(states), count)
        kept = recognise(planes, pulses, states, self.settings.threshold or 0.0) != DISCARDED
        facts = {"recognition_accuracy": float(right.mean()), "recognitions_kept": float(kept.mean())}
        return facts | ({"kept_accuracy": float(right[kept].mean())} if kept.any() else {})

    def describe(self, policy: Policy) -> list[dict[str, Any]]:
        actions = self.scenario.actions
        return [
            {
                "state": state,
                "usual action": actions[row.argmax()] if row.any() else "never reached",
                "share": row.max(),
                "best action": actions[best],
            }
            for state, row, best in zip(
                self.scenario.states, self.action_shares(policy), self._best_actions(), strict=True
            )
        ]

    def render(self, policy: Policy, path: Path, seed: int = 0) -> None:
        """One mission, as a `.png`."""
        from jamlab.envs.mode_decision.rendering import record_mission, render_mission

        if path.suffix.lower() != ".png":
            raise InputError(f"{path}: a mission is drawn as a .png file")
        filtered = self._sees_beliefs(policy)
        envs = self._make(policy, 1, self.settings.threshold)
        mission = record_mission(envs, policy, filtered, len(self.scenario.states), seed)
        render_mission(mission, self.chain.briefing, self._best_actions(), path)

    def trials(
        self, policy: Policy, levels: Sequence[float], count: int, seed: int, threshold: float | None = None
    ) -> list[int]:
        """A trial is a mission, and succeeds by surviving."""
        self._refuse_change()
        if threshold is not None:
            raise InputError("threshold: a mission succeeds by surviving, so there is no threshold to set")
        if not all(LOWEST_LEVEL <= level <= HIGHEST_LEVEL for level in levels):
            raise InputError(f"levels: a signal-to-noise ratio must be from {LOWEST_LEVEL:g} to {HIGHEST_LEVEL:g} dB")
        rng = np.random.default_rng(seed)
        return [self._at_level(level)._count_successes(policy, count, rng) for level in counted(levels, "levels")]

    def options_at(self, level: float) -> dict[str, Any]:
        """A level of L dB is a noise of 10 ** (-L / 20)."""
        return {"noise": 10 ** (-level / 20)}

    def _at_level(self, level: float) -> Self:
        return type(self)(self.env_id, dict(self.settings) | self.options_at(level))

    def _count_successes(self, policy: Policy, count: int, rng: np.random.Generator) -> int:
        if self._has_exact_value(policy):
            return int(rng.binomial(count, self.score(policy)["success"]))
        policy = self._told_anew(policy)
        sizes = [min(MISSIONS_AT_ONCE, count - done) for done in range(0, count, MISSIONS_AT_ONCE)]
        batches = (run_episodes(self._make(policy, size), policy, int(rng.integers(2**62))) for size in sizes)
        return sum(int(np.count_nonzero(np.asarray(batch.successes))) for batch in batches)

    def _told_anew(self, policy: Policy) -> Policy:
        """`known-model` knows the conditions that it plays under, whichever evaluator it came from."""
        return _KnownModel(self) if isinstance(policy, _KnownModel) else policy

    def _sees_beliefs(self, policy: Policy) -> bool:
        """Baselines and QMDP policies read raw pulses whatever `filter` says."""
        return self.settings.filter and not isinstance(policy, _READ_PULSES)

    def _has_exact_value(self, policy: Policy) -> bool:
        return policy.memoryless and not self._sees_beliefs(policy)

    def _make(self, policy: Policy, count: int, threshold: float | None = 1.0) -> gymnasium.vector.VectorEnv:
        """Scores need no recognition, and a threshold of 1 spares its cost, unless the policy reads rewards."""
        threshold = self.settings.threshold if policy.reads_rewards else threshold
        options = {**dict(self.settings), "filter": self._sees_beliefs(policy), "threshold": threshold}
        return gymnasium.make_vec(self.env_id, count, **options)

    def _simulate(self, policy: Policy, greedy: bool, final: bool) -> tuple[Episodes, ControlVariate]:
        share = min(1, FULL_COUNT_HORIZON / self.scenario.horizon)
        envs = self._make(policy, max(8, round(share * (self.final_episodes if final else self.quick_episodes))))
        recorder = ControlVariate(envs, self.chain, self._optimal_values)
        return run_episodes(recorder, policy, self.seed, greedy), recorder

    def _best_actions(self) -> NDArray[np.int64]:
        return self.chain.action_values(self._optimal_values[1]).argmax(axis=0)


class _TrustRecogniser(Policy):
    """Takes the recognised state for the true one, and plays that state's best action."""

    def __init__(self, pulses: Pulses, choices: NDArray[np.float64]) -> None:
        self._planes, self._choices = fit_recogniser(pulses), choices

    def probabilities(self, observations: Any, greedy: bool = True) -> NDArray[np.float64]:
        return self._choices[recognise(self._planes, observations, len(self._choices), 0.0)]


_READ_PULSES = (QMDPPolicy, FixedPolicy, ThompsonBandit, _TrustRecogniser)


class _KnownModel(QMDPPolicy):
    """The QMDP policy that is given the true tables, start, noise and pulse ranges."""

    def __init__(self, evaluator: ModeDecisionEvaluator) -> None:
        scenario = evaluator.scenario
        own, common = levels_of(scenario.noise_scale, (evaluator.settings.noise,))
        tables, start = scenario.transition_table(), scenario.start_distribution()
        model = RadarModel(tables, start, own, np.ones(1), scenario.noise_degrees_of_freedom, common)
        super().__init__(replace(evaluator.chain.briefing, centres=evaluator.pulses.centres), model)
