"""Algorithm settings that work well on the radar. They were chosen on seeds from 100."""

from typing import Any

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
_DDQN = _REPLAY | {"learning_rate": 3e-4, "target_interval": 50, "explore_probability": {"end": 0.1, "updates": 2000}}
_PPO: dict[str, Any] = {
    "activation": "relu",
    "gamma": 0.9,
    "learning_rate": 3e-3,
    "rollout": 500,
    "gae_lambda": 0.5,
    "entropy_bonus": 0.05,
}


def tuned_settings(algorithm_id: str) -> dict[str, Any]:
    """The settings for an algorithm, which are none for most."""
    if algorithm_id in ("sac", "sac-per", "sac-adper"):
        return _SAC
    return {"ddqn": _DDQN, "ppo": _PPO}.get(algorithm_id, {})
