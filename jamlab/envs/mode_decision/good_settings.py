"""Algorithm settings that work well on the radar. They were chosen on seeds from 100.

They take the place of an algorithm's defaults on this environment, and a user's settings take theirs.
"""

from collections.abc import Mapping
from typing import Any

from jamlab.envs.mode_decision.scenario import ModeDecisionOptions
from jamlab.settings import normal_key

HEAVY_NOISE = 1.0  # above it, raw pulses of neighbouring states overlap

# The +10 for surviving arrives at a step that the observation does not reveal. To a critic it is noise a hundred
# times the size of the differences between actions, which the low Huber threshold keeps out.
_REPLAY: dict[str, Any] = {
    "gamma": 0.9,
    "huber_threshold": 0.25,
    "n_step": 1,
    "reward_scale": 1.0,
    "layer_norm": False,
    "updates_per_step": 1.0,
}
_SAC = _REPLAY | {
    "actor_learning_rate": 5e-4,
    "critic_learning_rate": 5e-4,
    "temperature_learning_rate": 1e-3,
    "target_entropy": 0.6,
    "critic_entropy": 1.0,
}
# A good policy seldom meets the dangerous states, so random actions have to supply the pulses that tell them apart.
# Slow, normalised critics average out the recogniser's wrong rewards. States differ in ranges of single
# parameters, which a first layer of ramps finds from far fewer pulses.
_SAC_IN_HEAVY_NOISE = _SAC | {
    "explore_probability": {"start": 0.9, "end": 0.3, "updates": 9000},
    "hidden": [128, 64],
    "first_layer": "ramps",
    "layer_norm": True,
    "huber_threshold": 0.15,
    "critic_learning_rate": 2e-4,
    "temperature_learning_rate": 2e-3,
    "target_entropy": 0.45,
    "critic_entropy": 0.0,
    "tau": 0.1,
}
_DDQN = _REPLAY | {"learning_rate": 3e-4, "target_interval": 50, "explore_probability": {"end": 0.1, "updates": 2000}}
_PPO: dict[str, Any] = {
    "activation": "relu",
    "gamma": 0.9,
    "learning_rate": 3e-3,
    "rollout": 500,
    "gae_lambda": 0.5,
    "entropy_bonus": 0.05,
}
# While pulses show the state, one-step advantages keep the +10 out. In heavy noise they are biased, and do worse.
_PPO_IN_LIGHT_NOISE = _PPO | {"gae_lambda": 0.0, "learning_rate": 6e-3, "batch_size": 250}


def tuned_settings(algorithm_id: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings for an algorithm under the environment's options. Most algorithms have none."""
    given = {key: value for key, value in options.items() if normal_key(key) in ("noise", "filter")}
    conditions = ModeDecisionOptions.parse(given, prefix="env")
    heavy_noise = conditions.noise > HEAVY_NOISE
    if algorithm_id in ("sac", "sac-per", "sac-adper"):
        return _SAC_IN_HEAVY_NOISE if heavy_noise and not conditions.filter else _SAC
    if algorithm_id == "ppo":
        return _PPO if heavy_noise else _PPO_IN_LIGHT_NOISE
    if algorithm_id == "ddqn":
        return _DDQN
    return {}
