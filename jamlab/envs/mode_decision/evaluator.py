"""Scores for the mode-decision environment: exact where that is possible, else from simulated missions.

A policy that maps one pulse to an action is asked about a fixed, quasi-random set of pulses from each state. Its mean
action probabilities then give its value on the hidden chain. Any other policy flies missions, whose returns are
steadied by a control variate. Either way a score is the true return, from true states.
"""

import itertools
import math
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

QUICK_PULSES = 512  # per state, for a point of a learning curve
FINAL_PULSES = 8192  # per state, for a final score
MOST_PULSES = 65_536  # over all states: with many states, each weighs less in the value
LOWEST_LEVEL = -60.0  # dB: the largest noise that the environment accepts
HIGHEST_LEVEL = 300.0
FEWEST_MISSIONS = 8  # of a simulated score, however long they are
DISCARD_ALL = 1.0  # the threshold under which the recogniser is neither fitted nor run
MISSIONS_AT_ONCE = 4096
FULL_COUNT_HORIZON = 2000  # longer missions are flown in smaller numbers, for the same number of steps


class ModeDecisionEvaluator(Evaluator):
    """The optimum, the baselines and a policy's scores against one radar."""

    quick_episodes = 128
    final_episodes = 2048
    independent_copies = True
    options_model = ModeDecisionOptions
    policy_options = ("filter", "filter_noise_scale")
    training_options = ("threshold",)  # it decides the rewards that an agent sees, and a score is of the true ones
    file_options = ("scenario",)
    source_keys = ("file", "generate")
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
        # The optimum sees the state, which any of these hides from a policy.
        self.optimum_is_upper_bound = any(
            (self.settings.noise, self.scenario.dropped_pulses, self.scenario.range_error)
        )

    @cached_property
    def _observations(self) -> NDArray[np.float32]:
        """By state, pulse and parameter."""
        # Sobol points come in powers of two, so the number of states is rounded up to one.
        rounded_states = 2 ** (len(self.scenario.states) - 1).bit_length()
        return self.pulses.quasi_random(min(FINAL_PULSES, MOST_PULSES // rounded_states))

    @cached_property
    def _optimal_values(self) -> NDArray[np.float64]:
        return self.chain.optimal_values()

    @classmethod
    def algorithm_settings(cls, algorithm_id: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that work well on the radar, at this noise."""
        return tuned_settings(algorithm_id, options)

    @classmethod
    def upgrade_options(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The filter of release 0.1.0 knew one kind of noise."""
        return {"filter_noise_scale": "state" if stored.get("filter") else "either", **stored}

    def optimal_return(self) -> float:
        """The best return of an agent that sees the radar's state and the step."""
        return float(self.chain.start @ self._optimal_values[0])

    def score(self, policy: Policy, greedy: bool = True, final: bool = True) -> dict[str, float]:
        """The true `return`, the `success` rate and the `episode_length` of a first mission."""
        if self._has_exact_value(policy):
            return self.chain.value(self.action_shares(policy, greedy, final))
        episodes, recorder = self._simulate(policy, greedy, self._mission_count(final))
        return recorder.reduce_variance(episodes).summary()

    def action_shares(self, policy: Policy, greedy: bool = True, final: bool = True) -> NDArray[np.float64]:
        """How often the policy takes each action in each state. A state that it never reached has a row of zeros."""
        if not self._has_exact_value(policy):
            _, recorder = self._simulate(policy, greedy, self._mission_count(final))
            visits = recorder.choices.sum(axis=1, keepdims=True)
            return recorder.choices / np.maximum(visits, 1)
        count = FINAL_PULSES if final else QUICK_PULSES
        observations = self._observations[:, :count]
        shares = np.array([policy.probabilities(pulses, greedy).mean(axis=0, dtype=float) for pulses in observations])
        dropped = self.scenario.dropped_pulses
        if dropped:
            blank_pulse = np.zeros_like(observations[0, :1])
            shares = (1 - dropped) * shares + dropped * policy.probabilities(blank_pulse, greedy)
        return shares / shares.sum(axis=1, keepdims=True)

    def baseline_policies(self) -> dict[str, Policy]:
        """Two policies that see nothing, and two that are told the true tables."""
        one_hot = np.eye(len(self.scenario.actions))  # a row is the probabilities of always taking one action

        def constant_return(probabilities: NDArray[np.float64]) -> float:
            in_every_state = np.tile(probabilities, (len(self.scenario.states), 1))
            return self.chain.value(in_every_state)["return"]

        return {
            "random": FixedPolicy(one_hot.mean(axis=0)),
            "best-constant": FixedPolicy(max(one_hot, key=constant_return)),
            "trust-recogniser": _TrustRecogniser(self.pulses, one_hot[self._best_actions()]),
            "known-model": _KnownModel(self),
        }

    def learning_baselines(self) -> dict[str, Policy]:
        """The bandit, which learns as it flies."""
        return {"thompson": ThompsonBandit(self.chain.briefing, fit_recogniser(self.pulses))}

    def yardstick(self) -> tuple[str, float] | None:
        """No policy reaches the optimum while the state is hidden."""
        if not self.optimum_is_upper_bound:
            return super().yardstick()
        return "known-model", self.score(_KnownModel(self))["return"]

    def phases(self) -> dict[int, dict[str, Any]]:
        """The whole options from the first mission on, and from that of the scenario's change."""
        return {first: options.model_dump(mode="json") for first, options in self._phases.items()}

    def missions(self, policy: Policy, count: int, runs: int) -> NDArray[np.float64]:
        """Missions are independent, so a policy that does not learn has one return in each run and phase."""
        is_exact = not policy.learns and self._has_exact_value(policy)
        rows = 1 if is_exact else runs
        returns = np.zeros((rows, count))
        control = np.zeros((rows, count))
        firsts = [first for first in self._phases if first <= count]
        for first, end in itertools.pairwise([*firsts, count + 1]):
            columns = range(first - 1, end - 1)  # missions are numbered from 1
            phase = type(self)(self.env_id, dict(self._phases[first]))
            phase.seed = self.seed
            phase.final_episodes = min(self.final_episodes, runs * count)
            if not policy.learns:
                returns[:, columns] = phase._returns_by_run(phase._for_these_conditions(policy), runs)[:, None]
                continue
            envs = ControlVariate(phase._make(policy, runs), phase.chain, phase._optimal_values)
            envs.reset(seed=self.seed + first)
            for column in counted(columns, "missions"):
                returns[:, column] = run_episodes(envs, policy, self.seed + column, carry_on=column > 0).returns
                control[:, column] = envs.control
        if policy.learns and returns.size > 1:
            return less_regression(returns, control)
        return returns

    def adapt(self, policy: Policy, trained_options: Mapping[str, Any]) -> Policy:
        """Refuse a policy that would misread this environment's observations or actions."""
        trained = ModeDecisionOptions.parse(trained_options)
        if trained.filter != self.settings.filter and not isinstance(policy, QMDPPolicy):
            raise InputError(f"env.filter: the policy was trained with {str(trained.filter).lower()}; keep that")
        observed = "states" if self._sees_beliefs(policy) else "pulses"
        for key in ("actions", observed):
            trained_on = len(getattr(trained.scenario, key))
            given = len(getattr(self.scenario, key))
            if trained_on != given:
                raise InputError(f"env.scenario: has {given} {key}, but the policy was trained on {trained_on}")
        return policy

    def facts(self) -> dict[str, float]:
        """How well the recogniser does on pulses that it was not fitted on, all states equally often."""
        states, count, parameters = self._observations.shape
        planes = fit_recogniser(self.pulses)
        pulses = self._observations.reshape(-1, parameters)
        true_states = np.repeat(np.arange(states), count)
        right = recognise(planes, pulses, states, 0.0) == true_states
        kept = recognise(planes, pulses, states, self.settings.threshold or 0.0) != DISCARDED
        facts = {"recognition_accuracy": float(right.mean()), "recognitions_kept": float(kept.mean())}
        if kept.any():
            facts["kept_accuracy"] = float(right[kept].mean())
        return facts

    def describe(self, policy: Policy) -> list[dict[str, Any]]:
        """For each true state: the policy's usual action, how often it takes that, and the best one."""
        actions = self.scenario.actions
        by_state = zip(self.scenario.states, self.action_shares(policy), self._best_actions(), strict=True)
        return [
            {
                "state": state,
                "usual action": actions[shares.argmax()] if shares.any() else "never reached",
                "share": shares.max(),
                "best action": actions[best],
            }
            for state, shares, best in by_state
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

    def _returns_by_run(self, policy: Policy, runs: int) -> NDArray[np.float64]:
        """The exact return alone, or else the mean of each run's equal share of a final score's missions."""
        if self._has_exact_value(policy):
            return np.array([self.score(policy)["return"]])
        per_run = math.ceil(self._mission_count(final=True) / runs)
        episodes, recorder = self._simulate(policy, greedy=True, count=runs * per_run)
        returns = recorder.reduce_variance(episodes).returns
        return returns.reshape(runs, per_run).mean(axis=1)

    def _count_successes(self, policy: Policy, count: int, rng: np.random.Generator) -> int:
        if self._has_exact_value(policy):
            return int(rng.binomial(count, self.score(policy)["success"]))
        policy = self._for_these_conditions(policy)
        successes = 0
        for flown in range(0, count, MISSIONS_AT_ONCE):
            envs = self._make(policy, min(MISSIONS_AT_ONCE, count - flown))
            episodes = run_episodes(envs, policy, int(rng.integers(2**62)))
            successes += int(np.count_nonzero(np.asarray(episodes.successes)))
        return successes

    def _for_these_conditions(self, policy: Policy) -> Policy:
        """`known-model` knows the conditions that it plays under, whichever evaluator it came from."""
        return _KnownModel(self) if isinstance(policy, _KnownModel) else policy

    def _sees_beliefs(self, policy: Policy) -> bool:
        """Baselines and QMDP policies read raw pulses whatever `filter` says."""
        return self.settings.filter and not isinstance(policy, _READ_PULSES)

    def _has_exact_value(self, policy: Policy) -> bool:
        return policy.memoryless and not self._sees_beliefs(policy)

    def _make(self, policy: Policy, count: int, threshold: float | None = DISCARD_ALL) -> gymnasium.vector.VectorEnv:
        """`count` missions for the policy. Scores need no recognition, unless the policy reads rewards."""
        if policy.reads_rewards:
            threshold = self.settings.threshold
        options = {**dict(self.settings), "filter": self._sees_beliefs(policy), "threshold": threshold}
        return gymnasium.make_vec(self.env_id, count, **options)

    def _mission_count(self, final: bool) -> int:
        """How many a simulated score flies."""
        if final and self.exact_episodes:
            return self.exact_episodes
        share = min(1, FULL_COUNT_HORIZON / self.scenario.horizon)
        full_count = self.final_episodes if final else self.quick_episodes
        return max(FEWEST_MISSIONS, round(share * full_count))

    def _simulate(self, policy: Policy, greedy: bool, count: int) -> tuple[Episodes, ControlVariate]:
        envs = self._make(policy, count)
        recorder = ControlVariate(envs, self.chain, self._optimal_values)
        return run_episodes(recorder, policy, self.seed, greedy), recorder

    def _best_actions(self) -> NDArray[np.int64]:
        """The optimal action in each state, at a mission's first step."""
        return self.chain.action_values(self._optimal_values[1]).argmax(axis=0)


class _TrustRecogniser(Policy):
    """Takes the recognised state for the true one, and plays that state's best action."""

    def __init__(self, pulses: Pulses, choices: NDArray[np.float64]) -> None:
        self._planes = fit_recogniser(pulses)
        self._choices = choices  # action probabilities by state

    def probabilities(self, observations: Any, greedy: bool = True) -> NDArray[np.float64]:
        return self._choices[recognise(self._planes, observations, len(self._choices), 0.0)]


_READ_PULSES = (QMDPPolicy, FixedPolicy, ThompsonBandit, _TrustRecogniser)


class _KnownModel(QMDPPolicy):
    """The QMDP policy that is given the true tables, start, noise and pulse ranges."""

    def __init__(self, evaluator: ModeDecisionEvaluator) -> None:
        scenario = evaluator.scenario
        state_levels, common_levels = levels_of(scenario.noise_scale, (evaluator.settings.noise,))
        model = RadarModel(
            transitions=scenario.transition_table(),
            start=scenario.start_distribution(),
            noise_levels=state_levels,
            noise_prior=np.ones(1),
            noise_freedom=scenario.noise_degrees_of_freedom,
            common_levels=common_levels,
        )
        true_briefing = replace(evaluator.chain.briefing, centres=evaluator.pulses.centres)
        super().__init__(true_briefing, model)
