"""The tabular algorithms on the UAV network, and its exact solution."""

import numpy as np

from benchmarks.harness import Round, Row, Side

ENV = "jamlab/UavNetwork-v0"


def through_train(config_name: str, actions: int, iterations: int) -> Round:
    """Default settings; the environment's steps and RLlib's bookkeeping are in the time."""
    import jamlab.algorithms

    config = getattr(jamlab.algorithms, config_name)().environment(ENV, env_config={"actions": actions})
    algorithm = config.debugging(seed=0).build_algo()

    def one_round() -> float:
        before = algorithm.env_steps
        for _ in range(iterations):
            algorithm.train()
        return algorithm.env_steps - before

    return one_round


def numpy_loop(actions: int, episodes: int = 10_000) -> Round:
    """Q-learning at its plainest: rewards looked up in a table, draws made ahead, no environment and no move class."""
    from jamlab.envs.uav_network.options import UavNetworkOptions

    rewards = UavNetworkOptions(actions=actions).network().rewarded.mean_score
    steps = len(rewards)
    rng = np.random.default_rng(0)
    values = np.zeros((steps + 1, actions))

    def one_round() -> float:
        draws = rng.random((episodes, steps)).tolist()
        picks = rng.integers(actions, size=(episodes, steps)).tolist()
        for episode in range(episodes):
            for step in range(steps):
                action = values[step].argmax() if draws[episode][step] < 0.9 else picks[episode][step]
                target = rewards[step, action] + 0.9 * values[step + 1].max()
                values[step, action] += 0.5 * (target - values[step, action])
        return episodes * steps

    return one_round


def solve_and_score(actions: int, delay: int) -> Round:
    """Tables, optimum and baselines from nothing, against a following jammer. Work is entries of the table."""
    from jamlab.envs.uav_network import baselines
    from jamlab.envs.uav_network.evaluator import UavNetworkEvaluator
    from jamlab.envs.uav_network.network import build_network

    def one_round() -> float:
        build_network.cache_clear()
        scenario = {"jammer1": {"behaviour": "follow", "delay": delay}}
        evaluator = UavNetworkEvaluator(ENV, {"actions": actions, "scenario": scenario})
        evaluator.optimal_return()
        for baseline in (baselines.uniformly_random, baselines.default_scan, baselines.sir_only):
            evaluator.score(baseline(evaluator.network), final=False)
        return evaluator.network.situations * actions

    return one_round


SIZES = (1125, 8575)
ROWS = [
    *(
        Row(
            f"dgql through train(), {actions:,} actions",
            "steps",
            Side("jamlab dgql", through_train, ("DGQLConfig", actions, 40)),
            [Side("plain NumPy loop", numpy_loop, (actions,), target=5)],
        )
        for actions in SIZES
    ),
    *(
        Row(
            f"factored-q through train(), {actions:,} actions",
            "steps",
            Side("jamlab factored-q", through_train, ("FactoredQConfig", actions, 2)),
            rounds=3,
        )
        for actions in SIZES
    ),
    *(
        Row(
            f"UAV optimum and baselines, {actions:,} actions, a follower with delay {delay}",
            "table entries",
            Side("jamlab", solve_and_score, (actions, delay)),
            rounds=3,
        )
        for actions, delay in ((1125, 1), (8575, 1), (8575, 2))
    ),
]
