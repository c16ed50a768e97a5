"""`python -m benchmarks.seeds_rejax ALGORITHM ENV SEEDS STEPS DEVICES [compile]`: a sweep of `seeds.py`, in Rejax."""

import json
import sys
import time
from typing import Any

import jax
import numpy as np
import rejax

WARMUP = 1000


def create(name: str, env: str, steps: int) -> Any:
    """The algorithm, with the settings that jamlab has in `seeds.py`."""
    shared = {"env": env, "total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    shared |= {"learning_rate": 1e-3, "gamma": 0.99}
    if name == "ppo":  # as in `ppo.py`: rollouts of 1,024 steps, and batches of 128
        rollouts = {"num_envs": 16, "num_steps": 64, "num_minibatches": 8, "num_epochs": 10}
        return rejax.PPO.create(**shared, **rollouts, ent_coef=0.0, agent_kwargs={"activation": "tanh"})
    shared |= {"batch_size": 128, "fill_buffer": WARMUP, "buffer_size": steps, "agent_kwargs": {"activation": "relu"}}
    if name == "sac":
        return rejax.SAC.create(**shared, polyak=0.95, target_entropy_ratio=0.4)
    # Rejax's ε decays from the first step, and jamlab's from the end of the warm-up, over 2,000 updates.
    decay = {"exploration_fraction": (WARMUP + 2000) / steps, "eps_start": 1 + 0.95 * WARMUP / 2000}
    return rejax.DQN.create(**shared, **decay, polyak=0.0, target_update_freq=100)


def diverged(name: str, states: Any) -> int:
    """How many seeds act by weights that are NaN."""
    acting = states.q_ts if name == "ddqn" else states.actor_ts
    weights = np.asarray(jax.tree.leaves(acting.params)[0])  # by device and seed
    return int(np.isnan(weights).reshape(*weights.shape[:2], -1).any(axis=-1).sum())


def main(name: str, env: str, seeds: int, steps: int, devices: int, only_compile: bool) -> dict[str, Any]:
    """Train all seeds at once. Returns the seconds of training, and each seed's return in Rejax's own evaluation."""
    jax.config.update("jax_num_cpu_devices", devices)
    algorithm = create(name, env, steps)
    unscored = algorithm.replace(eval_callback=lambda *_: 0)

    def mean_return(state: Any) -> jax.Array:
        _, episode_returns = algorithm.eval_callback(algorithm, state, state.rng)
        return episode_returns.mean()

    keys = jax.random.split(jax.random.PRNGKey(0), seeds).reshape(devices, -1, 2)
    train = jax.pmap(jax.vmap(lambda key: unscored.train(key)[0])).lower(keys).compile()
    score = jax.pmap(jax.vmap(mean_return)).lower(train.out_info).compile()
    if only_compile:
        return {}
    started = time.perf_counter()
    states = jax.block_until_ready(train(keys))
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "returns": score(states).ravel().tolist(), "diverged": diverged(name, states)}


if __name__ == "__main__":
    numbers = map(int, sys.argv[3:6])
    print(json.dumps(main(sys.argv[1], sys.argv[2], *numbers, only_compile=sys.argv[6:] == ["compile"])))
