"""The reported score, the loaded policy and the exported file are those of the live algorithm."""

import runpy

import numpy as np
import pytest

from jamlab.algorithms import BeliefConfig, load_policy
from jamlab.algorithms.base import BenchAlgorithm
from jamlab.envs.mode_decision.qmdp import QMDPPolicy
from jamlab.envs.wrapper_statistics import last_normaliser
from jamlab.errors import InputError
from jamlab.experiments.run.scores import score_point

STOCK = "ray.rllib.algorithms."
DENSE = {"model_config": {"fcnet_hiddens": [16], "head_fcnet_hiddens": [8]}}
LSTM = {"model_config": {"fcnet_hiddens": [16], "use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 5}}
PPO = {"lr": 0.01, "train_batch_size_per_learner": 150, "minibatch_size": 75, "num_epochs": 4, "gamma": 0}
APPO = {"lr": 0.01, "train_batch_size_per_learner": 50}
REPLAY = {"num_steps_sampled_before_learning_starts": 270, "train_batch_size_per_learner": 32}
REPLAY["min_sample_timesteps_per_iteration"] = 100
UNIFORM = {"replay_buffer_config": {"type": "EpisodeReplayBuffer"}}
OURS = {"id": "ppo", "hidden": [16], "rollout": 150, "epochs": 4, "learning_rate": 0.01, "gamma": 0}
SMALL, RECORDED = {"hidden": [16], "warmup": 200, "batch_size": 32}, {"wrappers": ["stock_parts:Record"]}
UAV, PICKLED = {"id": "jamlab/UavNetwork-v0", **RECORDED}, ("module", "connectors")
FAR, NORMALISED = {"offset": 50.0}, {"offset": 50.0, "wrappers": ["NormalizeObservation", "NormalizeReward"]}

# The environment, the algorithm, and the kind of policy file
CASES = {
    "sac": ({"shows": "dict", "masked": True}, {"id": "sac", "history": 2, **SMALL}, "network"),
    "sac-per": ({"shows": "image", "takes": "multiple"}, {"id": "sac-per", **SMALL}, "network"),
    "sac-adper": ({"takes": "box"}, {"id": "sac-adper", "activation": "tanh", **SMALL}, "network"),
    "ddqn": ({"masked": True}, {"id": "ddqn", "history": 1, **SMALL}, "network"),
    "q-learning": ({"shows": "discrete"}, {"id": "q-learning"}, "table"),
    "dgql": (UAV, {"id": "dgql", "parallel_envs": 2}, "table"),
    "factored-q": (UAV, {"id": "factored-q"}, "table"),
    "belief": ({"id": "jamlab/ModeDecision-v0", "noise": 1.5, **RECORDED}, {"id": "belief"}, "belief"),
    "ppo, normalised": (NORMALISED, OURS, "network"),
    "ppo, masks and history": ({"shows": "dict", "masked": True}, OURS | {"history": 2}, "network"),
    "ppo, several actions": ({"shows": "image", "takes": "multiple"}, OURS, "network"),
    "ppo, continuous": ({"takes": "box"}, OURS | {"activation": "silu"}, "network"),
    "PPO, filter": (FAR, {"id": "stock_parts:FilteredPPO", **PPO, **DENSE}, "network"),
    "PPO, filter and memory": (FAR, {"id": "stock_parts:FilteredPPO", **PPO, **LSTM}, "network"),
    "PPO, rewards as input": ({"shows": "dict"}, {"id": "stock_parts:RewardedPPO", **PPO, **DENSE}, "connectors"),
    "PPO, own module": ({}, {"id": "stock_parts:OwnModulePPO", **PPO}, "module"),
    "PPO, convolutions": ({"shows": "image"}, {"id": STOCK + "ppo:PPO", **PPO}, "connectors"),
    "DQN, filter": (FAR, {"id": "stock_parts:FilteredDQN", "lr": 0.01, **REPLAY, **DENSE}, "network"),
    "DQN, memory": ({}, {"id": STOCK + "dqn:DQNConfig", **REPLAY, **LSTM, **UNIFORM}, "network"),
    "SAC, filter": (FAR | {"takes": "box"}, {"id": "stock_parts:FilteredSAC", **REPLAY, **DENSE}, "network"),
    "APPO, filter and memory": (FAR, {"id": "stock_parts:FilteredAPPO", **APPO, **LSTM}, "network"),
    "APPO, masks": ({"masked": True}, {"id": STOCK + "appo:APPOConfig", **APPO, **DENSE}, "network"),
}


def play_live(algorithm, episodes):
    """RLlib's own greedy sampling, with the statistics as training left them."""
    runner = algorithm.env_runner
    if isinstance(algorithm.config, BeliefConfig):  # RLlib's runner keeps no belief
        planner, env = QMDPPolicy(algorithm.module.briefing, algorithm.module.posterior.mean()), runner.create_env()
        for seed in range(episodes):
            planner.begin()
            observation, ended = env.reset(seed=seed)[0], False
            while not ended:
                observation, _, ended, _, _ = env.step(planner(observation))
        return
    if isinstance(algorithm, BenchAlgorithm):
        for _ in range(episodes // algorithm.config.evaluation_duration):
            algorithm.evaluate()
        return
    for connector in runner._env_to_module.connectors:
        connector._update_stats = False
    if normaliser := last_normaliser(runner.env.unwrapped.envs[0].env):
        normaliser.update_running_mean = False
    runner.sample(num_episodes=episodes, explore=False)


@pytest.mark.parametrize("case", CASES)
def test_scores_and_saved_policies_are_those_of_the_live_algorithm(case, parts, build, tmp_path):
    env, settings, kind = CASES[case]
    spec, algorithm = build(env, settings)
    algorithm.train_until(300)
    assert algorithm.updates > 0
    algorithm.export_policy().save(tmp_path / "policy.npz")
    policy = load_policy(tmp_path, trusted=kind in PICKLED)
    assert policy.kind == kind

    parts.EPISODES.clear()
    play_live(algorithm, 20)
    episodes = list(parts.EPISODES)
    assert len(episodes) >= 20
    returns = [sum(step[-1] for step in episode) for episode in episodes]
    scores = score_point(spec, algorithm.export_policy(), final=False)
    error = np.hypot(np.std(returns) / 20**0.5, scores["return_standard_error"])
    assert abs(scores["return"] - np.mean(returns)) <= 4 * error
    if case in ("ppo, normalised", "PPO, filter"):
        assert scores["return"] > 6  # without its statistics a policy would guess, and get 3.3

    players = [(policy.begin, policy)]
    if kind not in PICKLED:
        policy.export(tmp_path / "policy.py")
        exported = runpy.run_path(tmp_path / "policy.py")
        players.append((exported.get("reset", list), exported["act"]))
    else:
        with pytest.raises(InputError, match=r"pickle.*--trust"):
            load_policy(tmp_path)
        with pytest.raises(InputError, match="cannot be exported"):
            policy.export(tmp_path / "policy.py")
    for begin, act in players:
        for episode in episodes:
            begin()
            for observation, info, action, reward in episode:
                chosen = act(observation, info) if env.get("masked") else act(observation)
                np.testing.assert_allclose(chosen, action, atol=1e-4)
                policy.rewarded([reward])


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (NORMALISED, {"id": "ddqn", "gamma": 0, "learning_rate": 0.01, **SMALL}),
        ({"shows": "discrete", "wrappers": ["stock_parts:Rank"]}, {"id": "q-learning", "gamma": 0, "parallel_envs": 1}),
    ],
)
def test_a_saved_policy_is_scored_with_its_wrappers_statistics(env, settings, build, tmp_path):
    spec, algorithm = build(env, settings)
    algorithm.train_until(800)
    algorithm.export_policy().save(tmp_path / "policy.npz")
    assert score_point(spec, load_policy(tmp_path), final=False)["return"] > 8
