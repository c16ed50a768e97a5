"""`python -m benchmarks.seeds_rejax ALGORITHM SEEDS STEPS DEVICES`: the sweep of `seeds.py`, in Rejax."""

import json
import sys
import time
from typing import Any

import jax
import rejax

WARMUP = 1000
SHARED = {"env": "CartPole-v1", "batch_size": 128, "fill_buffer": WARMUP, "learning_rate": 1e-3, "gamma": 0.99}
SHARED |= {"agent_kwargs": {"activation": "relu"}, "skip_initial_evaluation": True}


def main(name: str, seeds: int, steps: int, devices: int) -> None:
    """Train all seeds at once, and print the seconds, the updates and the returns as JSON."""
    jax.config.update("jax_num_cpu_devices", devices)
    length = {"total_timesteps": steps, "eval_freq": steps, "buffer_size": steps}
    if name == "sac":
        algorithm = rejax.SAC.create(**SHARED, **length, polyak=0.95, target_entropy_ratio=0.4)
    else:
        # Rejax's ε decays from the first step, and jamlab's from the end of the warm-up, over 2,000 updates.
        decay = {"exploration_fraction": (WARMUP + 2000) / steps, "eps_start": 1 + 0.95 * WARMUP / 2000}
        algorithm = rejax.DQN.create(**SHARED, **length, **decay, polyak=0.0, target_update_freq=100)
    unscored = algorithm.replace(eval_callback=lambda *_: 0)
    keys = jax.random.split(jax.random.PRNGKey(0), seeds).reshape(devices, -1, 2)
    train = jax.pmap(jax.vmap(lambda key: unscored.train(key)[0])).lower(keys).compile()
    started = time.perf_counter()
    states = jax.block_until_ready(train(keys))
    seconds = time.perf_counter() - started

    def mean_return(state: Any) -> jax.Array:
        _, episode_returns = algorithm.eval_callback(algorithm, state, state.rng)
        return episode_returns.mean()

    returns = jax.pmap(jax.vmap(mean_return))(states)
    print(json.dumps({"seconds": seconds, "updates": seeds * (steps - WARMUP), "returns": returns.ravel().tolist()}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
