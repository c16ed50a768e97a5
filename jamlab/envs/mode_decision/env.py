"""`jamlab/ModeDecision-v0` for `gymnasium.make` and `gymnasium.make_vec`.

Both are thin shells around `dynamics.Missions`: the single environment flies a batch of one.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import BriefedBox, Briefing
from jamlab.envs.mode_decision.dynamics import ChangingMissions, FilteredMissions, Missions, Outcome
from jamlab.envs.mode_decision.scenario import ModeDecisionOptions

# The `restart` of a batch of one, made once to keep it out of every step
_RESTART = np.ones(1, bool)
_CARRY_ON = np.zeros(1, bool)


def _spaces(options: ModeDecisionOptions) -> tuple[spaces.Box, spaces.Discrete]:
    briefing = Briefing.of(options.scenario)
    states, parameters = briefing.centres.shape
    actions: spaces.Discrete = spaces.Discrete(len(briefing.actions))
    if options.filter:
        return BriefedBox(0.0, 1.0, states, briefing), actions
    noisy = any(phase.noise for phase in options.phases().values())
    # Noise is not clipped. A finite bound that nothing reaches keeps Gymnasium's checker quiet.
    bound = 1e30 if noisy or options.scenario.range_error else 1.0
    return BriefedBox(-bound, bound, parameters, briefing), actions


def _missions(options: ModeDecisionOptions, count: int) -> Missions | ChangingMissions:
    missions_type = FilteredMissions if options.filter else Missions
    phases = options.phases()
    before = missions_type(phases[1], count)
    if len(phases) == 1:
        return before
    change_at = max(phases)
    after = missions_type(phases[change_at], count)
    return ChangingMissions(before, after, change_at, count)


class ModeDecisionEnv(gymnasium.Env[NDArray[np.float32], int]):
    """Keep a multi-function radar from resolving your range, by choosing a working mode at each step.

    Observation: one pulse description, scaled so that clean pulses span [-1, 1]. Noisy ones go beyond.

    Action: a working mode. It selects the table by which the radar's hidden state moves.

    Reward: by the *recognised* states, +0.1 when the threat falls, -0.15 when it rises, and from 0.1
    (least threat) to 0 (most) when it stays; 0 if either recognition was discarded.

    Ending: two steps in a row in the last state fail (-10); `horizon` steps without that succeed (+10).
    Both are `terminated`.

    Arguments:
        noise: standard deviation of pulse noise, in half ranges of the state's parameter.
        threshold: recognitions less likely than this are discarded. 0 or None keeps all; 1 discards all.
        filter: observe a probability for each state instead, and get the reward expected under that belief.
            The filter is told the pulse ranges and the reward rule; it is told no table and no noise level.
        filter_noise_scale: `state` or `common` tells the filter the kind of noise; with `either` it finds out.
        scenario: a YAML path or a mapping; by default the paper's radar.

    `info` is for scoring only: `state`, `recognised` (-1 when discarded), `true_reward` and `is_success`.
    The tables are in `options.scenario.transition_table()`.
    """

    def __init__(self, render_mode: None = None, **options: Any) -> None:
        self.options = ModeDecisionOptions.parse(options)
        self.observation_space, self.action_space = _spaces(self.options)
        self._missions = _missions(self.options, 1)
        self._action = np.zeros(1, np.int64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """Start a mission, and return its first observation and `info`."""
        super().reset(seed=seed)
        outcome = self._missions.advance(self._action, _RESTART, self.np_random)
        return outcome.observations[0], self._info(outcome)

    def step(self, action: int) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        """Use one working mode for one step."""
        self._action[0] = action
        outcome = self._missions.advance(self._action, _CARRY_ON, self.np_random)
        return outcome.observations[0], outcome.rewards.item(), outcome.ended.item(), False, self._info(outcome)

    @staticmethod
    def _info(outcome: Outcome) -> dict[str, Any]:
        return {
            "state": outcome.states.item(),
            "recognised": outcome.recognised.item(),
            "true_reward": outcome.true_rewards.item(),
            "is_success": outcome.succeeded.item(),
        }


class ModeDecisionVectorEnv(VectorEnv):
    """Many `ModeDecisionEnv` at once. An episode that ended restarts on the next step."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int = 1, render_mode: None = None, **options: Any) -> None:
        self.options = ModeDecisionOptions.parse(options)
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = _spaces(self.options)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._missions = _missions(self.options, num_envs)
        self._ended = np.ones(num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """Start every mission anew."""
        super().reset(seed=seed)
        self._ended = np.ones(self.num_envs, bool)
        observations, *_, info = self.step(np.zeros(self.num_envs, np.int64))
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """One step of every mission."""
        outcome = self._missions.advance(np.asarray(actions, np.int64), self._ended, self.np_random)
        self._ended = outcome.ended.copy()
        info = {
            "state": outcome.states,
            "recognised": outcome.recognised,
            "true_reward": outcome.true_rewards,
            "is_success": outcome.succeeded,
        }
        # Beside each key, Gymnasium wants a mask of the environments that have it.
        info |= {f"_{key}": np.ones(self.num_envs, bool) for key in info}
        truncated = np.zeros(self.num_envs, bool)
        return outcome.observations, outcome.rewards, outcome.ended, truncated, info
