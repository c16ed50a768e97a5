"""Training as a trial does it, against the two things that it cannot do without: the loss and the environment's steps.

The ratio is their share of the time. The rest is Adam, replay, acting, and the Python between them. The settings are
those of `seeds.py` and `ppo.py`.
"""

from typing import Any

import gymnasium
import numpy as np

from benchmarks import ppo, scoring
from benchmarks.harness import Round, Row, Side
from benchmarks.seeds import AS_PEERS, TASKS

STEPS = 5120


def trained(env: str, algorithm: dict[str, Any]) -> Any:
    """The algorithm of a trial, past its warm-up."""
    from jamlab.experiments.spec.algorithm import trial_config

    built = trial_config({"id": env}, algorithm).debugging(seed=0).build_algo()
    built.keep_private()
    built.train_until(STEPS)
    return built


def whole(env: str, algorithm: dict[str, Any]) -> Round:
    """One iteration."""
    built = trained(env, algorithm)

    def one_round() -> float:
        built.train_until(built.env_steps + STEPS)
        return STEPS

    return one_round


def parts_of_sac(env: str, algorithm: dict[str, Any]) -> Round:
    """Random steps, and then as many passes through the loss."""
    built = trained(env, algorithm)
    sample = built.local_replay_buffer.sample_rows(built.settings.batch_size, 0)
    take_steps = scoring.alone(env)

    def one_round() -> float:
        steps = int(take_steps())  # type: ignore[arg-type]
        _differentiate(built, sample, steps)
        return steps

    return one_round


def parts_of_ppo(env: str, algorithm: dict[str, Any]) -> Round:
    """Random steps of the vector form, and then the passes through the loss that belong to so many."""
    built = trained(env, algorithm)
    settings = built.settings
    rows = built.rows_of(built.env_runner.collect(settings.rollout))
    sample = rows[: settings.batch_size], np.ones(settings.batch_size)
    envs = gymnasium.make_vec(env, settings.parallel_envs, "vector_entry_point")
    envs.reset(seed=0)
    all_actions = [envs.action_space.sample() for _ in range(STEPS // settings.parallel_envs)]

    def one_round() -> float:
        for actions in all_actions:
            envs.step(actions)
        _differentiate(built, sample, STEPS // settings.rollout * settings.updates_per_rollout)
        return STEPS

    return one_round


def _differentiate(built: Any, sample: tuple[Any, Any], times: int) -> None:
    from jamlab.algorithms.threads import small_network_mode

    with small_network_mode(threads=1):
        for _ in range(times):
            built.compiled_loss.differentiate(*sample)


def _row(env: str, algorithm: dict[str, Any], parts: Any) -> Row:
    ours = Side("jamlab", whole, (env, algorithm))
    peer = Side("its loss and the environment alone", parts, (env, algorithm))
    return Row(f"Training {algorithm['id']} on {env}", "steps", ours, [peer], rounds=9, watch_memory=False)


ROWS = [
    *(_row(env, {"id": "sac"} | AS_PEERS["sac"], parts_of_sac) for env in TASKS),
    _row(ppo.ENV, ppo.AT_ONCE["algorithm"], parts_of_ppo),
]
