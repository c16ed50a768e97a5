"""How many episodes a score rests on, and how long each may last."""

from collections.abc import Callable
from contextlib import closing

import gymnasium
import numpy as np
from numpy.typing import NDArray

from jamlab.envs.episodes import MAX_EPISODE_STEPS, Episodes, run_episodes
from jamlab.envs.global_random import own_global_random
from jamlab.envs.policy import Policy
from jamlab.envs.side_by_side import SideBySide
from jamlab.envs.wrapper_statistics import wrappers_of
from jamlab.progress import counted

AT_ONCE, PRECISION = 100, 0.01
UNLIMITED_STEPS = 10_000  # where episodes are cut if the environment has no TimeLimit


def play(
    make: Callable[[], gymnasium.Env],
    policy: Policy,
    seed: int,
    episodes: int,
    greedy: bool = True,
    *,
    steps: int = 0,
    least_if_cut: int | None = None,
) -> tuple[Episodes, dict[str, float]]:
    """Whole episodes, and the mean of each number in their `info`. The global generators are left as they were.

    Args:
        make: Makes the environment.
        policy: The policy that plays.
        seed: The same seed gives the same episodes.
        episodes: How many to play.
        greedy: Whether the policy takes its likeliest action, or draws one.
        steps: Play on until this many steps are taken, or the standard error is `PRECISION` of the mean return.
        least_if_cut: Stop after this many episodes if one had to be cut, since each of those takes long.
    """
    rng, parts = np.random.default_rng(seed), []
    with own_global_random(seed), closing(SideBySide(make, policy)) as envs:
        limited = _has_time_limit(envs)
        count = min(AT_ONCE, episodes, episodes if limited else least_if_cut or episodes)
        while count:
            envs.resize(count)
            block_seed = int(rng.integers(2**31))
            with own_global_random(block_seed):  # again, since an environment may seed them when it is made
                limit = MAX_EPISODE_STEPS if limited else UNLIMITED_STEPS
                parts.append(run_episodes(envs, policy, block_seed, greedy, limit))
            played = Episodes.joined(parts)
            rough = played.returns.std() > PRECISION * abs(played.returns.mean()) * len(played.returns) ** 0.5
            more = AT_ONCE if rough and played.lengths.sum() < steps else 0
            count = 0 if played.cut and least_if_cut else min(AT_ONCE, max(episodes - len(played.returns), more))
        return played, envs.info_means()


def play_runs(
    make: Callable[[], gymnasium.Env], policy: Policy, seed: int, runs: int, count: int
) -> NDArray[np.float64]:
    """Returns by run and episode. A run is `count` episodes in a row of one environment, which is seeded once."""
    with own_global_random(seed), closing(SideBySide(make, policy)) as envs:
        envs.resize(runs)
        limit = MAX_EPISODE_STEPS if _has_time_limit(envs) else UNLIMITED_STEPS
        with own_global_random(seed):
            played = [
                run_episodes(envs, policy, seed + number, True, limit, number > 0)
                for number in counted(range(count), "missions")
            ]
    return np.column_stack([each.returns for each in played])


def _has_time_limit(envs: SideBySide) -> bool:
    return any(isinstance(each, gymnasium.wrappers.TimeLimit) for each in wrappers_of(envs.envs[0]))
