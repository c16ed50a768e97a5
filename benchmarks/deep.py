"""SAC-ADPER and double DQN at the paper's size: two layers of 128, batches of 256, one update a step."""

import itertools
import tempfile
from typing import Any

import numpy as np

from benchmarks import references
from benchmarks.harness import Round, Row, Side
from benchmarks.references import BATCH, HIDDEN

ENV, NOISE = "jamlab/ModeDecision-v0", {"noise": 0.75}
SIZE = {"hidden": [HIDDEN, HIDDEN], "batch_size": BATCH}
UPDATES = 1000


def build(config_name: str = "SACADPERConfig", **settings: Any) -> Any:
    import jamlab.algorithms

    config = getattr(jamlab.algorithms, config_name)().environment(ENV, env_config=NOISE).debugging(seed=0)
    if config_name == "SACADPERConfig":
        config.training(priority_exponent={"updates": 10**6})  # so that α changes throughout
    algorithm = config.training(**SIZE | {"warmup": 2000} | settings).build_algo()
    algorithm.train_until(algorithm.settings.warmup + 1)
    algorithm.steps_per_iteration = UPDATES
    return algorithm


def through_train(config_name: str, settings: dict[str, Any] | None = None) -> Round:
    algorithm = build(config_name, **settings or {})
    return lambda: -algorithm.updates + algorithm.train()["updates"]


def update_alone() -> Round:
    from jamlab.algorithms.threads import small_network_mode

    algorithm = build()
    sample = algorithm.local_replay_buffer.sample_rows(BATCH, 0.4)

    @small_network_mode(threads=1)
    def one_round() -> float:
        for _ in range(UPDATES):
            algorithm.learner.update_from(algorithm.compiled_loss.differentiate(*sample), {})
        return UPDATES

    return one_round


def plain_torch() -> Round:
    update = references.torch_update()
    return lambda: len([update() for _ in range(300)])


def jax_update() -> Round:
    agent = references.JaxSAC()
    return lambda: agent.update(UPDATES) or UPDATES


def jax_update_with_replay() -> Round:
    agent = references.JaxSAC()
    return lambda: len([agent.update_for_replay() for _ in range(UPDATES)])


def products_alone() -> Round:
    """The update's twelve large products, by BLAS, on data that stays in cache."""
    left, right, out = (np.ones((HIDDEN, columns), np.float32) for columns in (HIDDEN, BATCH, BATCH))

    def one_round() -> float:
        for _ in range(12 * UPDATES):
            np.dot(left, right, out)
        return UPDATES

    return one_round


def stock_sac(env_config: dict[str, Any], warmup: int, **training: Any) -> Any:
    from ray.rllib.algorithms.sac import SACConfig

    import jamlab.envs  # noqa: F401
    from jamlab.algorithms.stock.imported_config import adapt

    replay = {"type": "PrioritizedEpisodeReplayBuffer", "capacity": 100_000, "alpha": 0.6, "beta": 0.4}
    config = SACConfig().environment(ENV, env_config=env_config).env_runners(rollout_fragment_length=1)
    config.training(train_batch_size_per_learner=BATCH, replay_buffer_config=replay, **training)
    config.training(num_steps_sampled_before_learning_starts=warmup).reporting(min_sample_timesteps_per_iteration=50)
    config.rl_module(model_config={"fcnet_hiddens": SIZE["hidden"], "fcnet_activation": "relu"})
    return adapt(config).build_algo()


def stock_rllib() -> Round:
    trainee = stock_sac(NOISE, 2000)
    trainee.train_until(2050)

    def one_round() -> float:
        before = trainee.updates
        trainee.train_until(trainee.env_steps + 50)
        return trainee.updates - before

    return one_round


def protocol() -> Round:
    """A whole `train` call: set-up, checkpoints and MLflow are in the time."""
    from jamlab import experiments

    out, seeds = tempfile.TemporaryDirectory(), itertools.count()
    experiment = {"env": {"id": ENV, **NOISE}, "algorithm": {"id": "sac-adper", "warmup": 10, **SIZE}}
    experiment |= {"steps": 3010, "score_every": 10}
    return lambda: experiments.train(experiment, seed=next(seeds), out=out.name, progress=False)["updates"]


def jax_protocol() -> Round:
    import gymnasium

    import jamlab.envs  # noqa: F401

    agent, envs = references.JaxSAC(), gymnasium.make_vec(ENV, 1024, **NOISE)

    def one_round() -> float:
        for _ in range(20):
            agent.update(10)
            observations, running, returns = envs.reset()[0], np.ones(1024, bool), np.zeros(1024)
            while running.any():
                observations, _, ended, _, info = envs.step(agent.act(observations))
                returns += running * info["true_reward"]
                running &= ~ended
        return 200

    return one_round


def baselines3_dqn() -> Round:
    import gymnasium
    from stable_baselines3 import DQN

    import jamlab.envs  # noqa: F401

    options = {"batch_size": BATCH, "learning_starts": 2000, "train_freq": 1, "target_update_interval": 50}
    model = DQN("MlpPolicy", gymnasium.make(ENV, **NOISE), policy_kwargs={"net_arch": SIZE["hidden"]}, **options)
    model.learn(2001)
    return lambda: model.learn(UPDATES, reset_num_timesteps=False) and UPDATES


def own_loss(compiled: bool) -> Round:
    """That of examples/new_loss.py, at the default size."""
    from examples.new_loss import AnchoredLearner

    AnchoredLearner.compiled = compiled
    return sac(ENV, AnchoredLearner)


def sac(env: str, learner: type | None = None, gpus: int = 0, **settings: Any) -> Round:
    from jamlab.algorithms import SACConfig, SACLearner

    config = SACConfig().environment(env).training(warmup=100, steps_per_iteration=UPDATES, **settings)
    config.learners(learner_class=learner or SACLearner, num_gpus_per_learner=gpus)
    algorithm = config.debugging(seed=0).build_algo()
    return lambda: -algorithm.updates + algorithm.train()["updates"]


def ppo() -> Round:
    from jamlab.algorithms import PPOConfig

    algorithm = PPOConfig().environment("CartPole-v1").training(minibatch_size=125).build_algo()
    return lambda: algorithm.train() and 1000


def baselines3(name: str, env: str, steps: int, options: dict[str, Any]) -> Round:
    import stable_baselines3

    model = getattr(stable_baselines3, name)("MlpPolicy", env, policy_kwargs={"net_arch": [64, 64]}, **options)
    return lambda: model.learn(steps, reset_num_timesteps=False) and steps


ROWS = [
    Row(
        "SAC-ADPER through train(), acting and replay included",
        "updates",
        Side("jamlab", through_train, ("SACADPERConfig",)),
        [Side("plain PyTorch, update only", plain_torch, target=2), Side("stock RLlib SAC", stock_rllib, target=20)],
    ),
    Row(
        "SAC's update alone",
        "updates",
        Side("jamlab", update_alone),
        [
            Side("JAX jit", jax_update, target=1),
            Side("JAX jit, with batches in and TD errors out", jax_update_with_replay),
            Side("its twelve large products alone", products_alone),
        ],
    ),
    Row(
        "The paper's protocol: a score every 10 updates",
        "updates",
        Side("jamlab", protocol),
        [Side("JAX, 1,024 episodes a score", jax_protocol, target=2)],
        rounds=3,
    ),
    Row(
        "Double DQN through train()",
        "updates",
        Side("jamlab", through_train, ("DDQNConfig",)),
        [Side("Stable-Baselines3 DQN", baselines3_dqn, target=2)],
    ),
    Row(
        "A user's loss at the default size",
        "updates",
        Side("compiled", own_loss, (True,)),
        [
            Side("the shipped loss", sac, (ENV,)),
            Side("in plain Torch", own_loss, (False,)),
        ],
    ),
    Row(
        "Continuous SAC on Pendulum at the default size",
        "updates",
        Side("jamlab", sac, ("Pendulum-v1",)),
        [Side("Stable-Baselines3 SAC", baselines3, ("SAC", "Pendulum-v1", 300, {"batch_size": 128}), target=2)],
    ),
    Row(
        "PPO on CartPole at the default size",
        "steps",
        Side("jamlab", ppo),
        [
            Side(
                "Stable-Baselines3 PPO",
                baselines3,
                ("PPO", "CartPole-v1", 1000, {"n_steps": 1000, "batch_size": 125}),
                target=2,
            )
        ],
    ),
]
