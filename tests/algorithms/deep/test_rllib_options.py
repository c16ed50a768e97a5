"""Every setting of RLlib's `AlgorithmConfig` has an effect, is refused by name, or cannot matter."""

import logging

import pytest
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from jamlab import algorithms
from jamlab.algorithms import ADPERBuffer, SACADPERConfig, SACLearner, SACModule
from jamlab.algorithms.deep.sac import SACADPER
from jamlab.algorithms.deep.transitions import TransitionRunner
from jamlab.errors import InputError

pytestmark = pytest.mark.usefixtures("ray_session")

CANNOT_MATTER = {
    "count_steps_by",  # one agent
    "disable_env_checking",  # RLlib checks only multi-agent environments
    "create_env_on_local_worker",  # there always is one
    "learner_config_dict",  # for a user's own learner
}
# RLlib writes these itself.
NOT_SETTINGS = {"_is_frozen", "_is_atari", "_per_module_overrides", "simple_optimizer", "in_evaluation"}
CALLS = []


class Halved(SACLearner):
    def td_loss(self, values, targets, weights):
        return super().td_loss(values, targets / 2, weights)


class Narrow(SACModule):
    def make_network(self, inputs, outputs, values):
        self.model_config["hidden"] = [3]
        return super().make_network(inputs, outputs, values)


class Inverse(ADPERBuffer):
    def priority(self, td_errors):
        return 1 / super().priority(td_errors)


class Random(TransitionRunner):
    def collect(self, steps, explore_probability, timestep):
        return super().collect(steps, 1.0, timestep)


class RandomSAC(SACADPER):
    def explore_probability(self):
        return 1.0


class Counting(RLlibCallback):
    def on_episode_step(self, *, metrics_logger, **kwargs):
        metrics_logger.log_value("counted", 1, reduce="sum")


def called(name):
    return lambda **_: note(name)


def note(name):
    CALLS.append(name)


TRAINING = {
    "env": "Acrobot-v1",
    "env_config": {"sutton_barto_reward": True},
    "seed": 1,
    "gamma": 0.5,
    "lr": 0.1,
    "grad_clip": 1e-7,
    "train_batch_size": 5,
    "_train_batch_size_per_learner": 5,
    "buffer_size": 10,
    "clip_rewards": 0.5,
    "explore": False,
    "num_envs_per_env_runner": 2,
    "min_sample_timesteps_per_iteration": 50,
    "_model_config": {"fcnet_hiddens": [5]},
    "_rl_module_spec": RLModuleSpec(Narrow),
    "_learner_class": Halved,
    "env_runner_cls": Random,
    "algo_class": RandomSAC,
}
OF_SAC = [
    {"n_step": 2},
    {"actor_lr": 0.1},
    {"critic_lr": 0.1},
    {"alpha_lr": 0.1},
    {"initial_alpha": 1.0},
    {"num_steps_sampled_before_learning_starts": 10},
    {"_model_config": {"fcnet_activation": "tanh"}},
    {"_model_config": {"fcnet_use_layernorm": False}},
    {"_model_config": DefaultModelConfig(fcnet_hiddens=[5])},
    *({"replay_buffer_config": each} for each in ({"type": Inverse}, {"capacity": 10}, {"alpha": 2}, {"beta": 0})),
]
CALLBACKS = [
    f"callbacks_on_{name}"
    for name in (
        *("algorithm_init", "train_result", "checkpoint_loaded", "evaluate_start", "evaluate_end", "sample_end"),
        *("environment_created", "episode_created", "episode_start", "episode_step", "episode_end"),
    )
]
RESOURCES = {
    "num_cpus_for_main_process": 2,
    "num_cpus_per_env_runner": 2,
    "num_gpus_per_learner": 1,
    "placement_strategy": "SPREAD",
    "custom_resources_for_main_process": {"radar": 1},
    "custom_resources_per_env_runner": {"radar": 1},
    "num_env_runners": 2,
}
REPORTING = {"callbacks_class": Counting, "log_gradients": True, "min_time_s_per_iteration": 0.3, "log_level": "ERROR"}
EVALUATION = {
    "evaluation_interval": 2,
    "evaluation_duration": 3,
    "evaluation_duration_unit": "timesteps",
    "evaluation_config": {"env_config": {"max_episode_steps": 2}},
    "custom_evaluation_function": lambda algorithm, runners: ({"own": 1}, 1, 1),
}
REMOTE = {"rollout_fragment_length": 2, "evaluation_num_env_runners": 1}


def configured(**changes):
    settings = {"hidden": [8], "batch_size": 8, "warmup": 20, "updates_per_step": 1, "steps_per_iteration": 40}
    return SACADPERConfig().environment("CartPole-v1").training(**settings).debugging(seed=0).update_from_dict(changes)


def trained(**changes):
    algorithm = configured(**changes).build_algo()
    result = algorithm.train()
    algorithm.stop()
    return result


@pytest.fixture(scope="module")
def usual():
    curves = trained()["curves"]
    assert curves == trained()["curves"]
    return curves


@pytest.mark.parametrize(
    "changes", [{name: value} for name, value in TRAINING.items()] + OF_SAC, ids=lambda each: next(iter(each))
)
def test_a_setting_changes_training(changes, usual):
    assert trained(**changes)["curves"] != usual


def test_the_way_of_clipping_matters():
    assert trained(grad_clip=1e-7)["curves"] != trained(grad_clip=1e-7, grad_clip_by="value")["curves"]


def test_callbacks_are_called(tmp_path):
    algorithm = configured(**{name: called(name) for name in CALLBACKS}).build_algo()
    algorithm.train()
    assert CALLS.count("callbacks_on_episode_step") == 40
    algorithm.evaluate()
    algorithm.restore(algorithm.save(tmp_path))
    assert set(CALLS) == set(CALLBACKS)


@pytest.mark.parametrize("name", RESOURCES)
def test_a_setting_changes_what_tune_reserves(name):
    configs = (configured(**{"num_env_runners": 1} | changes) for changes in ({}, {name: RESOURCES[name]}))
    first, second = (SACADPER.default_resource_request(config) for config in configs)
    assert (first.bundles, first.strategy) != (second.bundles, second.strategy)


def test_reporting():
    result = trained(**REPORTING)
    assert result["env_runners"]["counted"] == result["num_env_steps_sampled_lifetime"] >= 40
    assert result["time_this_iter_s"] >= 0.3 and result["learners"]["default_policy"]["gradients_actor_global_norm"] > 0
    assert logging.getLogger("ray.rllib").level == logging.ERROR


@pytest.mark.parametrize("name", EVALUATION)
def test_a_setting_changes_evaluation(name):
    usual = {"evaluation_interval": 1, "evaluation_duration": 2}
    first, second = (trained(**usual | changes).get("evaluation") for changes in ({}, {name: EVALUATION[name]}))
    assert first["env_runners"]["num_episodes"] == 2 and first != second


def test_remote_runners():
    config = configured(num_env_runners=1, evaluation_interval=1, callbacks_class=Counting, **REMOTE)
    algorithm = config.callbacks(on_sample_end=count_calls).build_algo()
    try:
        result = algorithm.train()
        assert (result["env_runners"]["counted"], result["env_runners"]["calls"]) == (40, 1 + 20 / 2)
        assert algorithm.eval_env_runner_group.num_remote_env_runners() == 1
        assert result["evaluation"]["env_runners"]["episode_len_mean"] > 5
    finally:
        algorithm.stop()


def count_calls(metrics_logger, **_):
    metrics_logger.log_value("calls", 1, reduce="sum")


def other_than(value):
    if isinstance(value, bool | int | float):
        return not value if isinstance(value, bool) else value + 1
    return {"other": 1} if isinstance(value, dict) else "other"


def test_every_other_setting_is_refused_by_name():
    shown = {*TRAINING, "grad_clip_by", *CALLBACKS, *RESOURCES, *REPORTING, *EVALUATION, *REMOTE}
    others = vars(AlgorithmConfig()).keys() - shown - CANNOT_MATTER - NOT_SETTINGS
    assert len(others) > 150 and {"_env_to_module_connector", "num_learners", "num_epochs"} < others
    config = configured()
    for name in others:
        usual = vars(config)[name]
        setattr(config, name, other_than(usual))
        with pytest.raises(InputError, match=f"does not support RLlib's `{name.strip('_')}`"):
            config.validate()
        setattr(config, name, usual)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"_model_config": {"use_lstm": True}}, "`use_lstm`; use `history`"),
        ({"_model_config": DefaultModelConfig(conv_filters=[[4, 2, 1]])}, "`conv_filters`"),
        ({"replay_buffer_config": {"type": "EpisodeReplayBuffer"}}, "should be a subclass of ADPERBuffer"),
        ({"replay_buffer_config": {"capasity": 3}}, "did you mean 'capacity'"),
        ({"n_steps": 3}, "did you mean 'n_step'"),
        ({"lr": [[0, 0.1], [100, 0.01]]}, "learning_rate"),
        (
            {"evaluation_interval": 1, "evaluation_config": {"observation_filter": "MeanStdFilter"}},
            "observation_filter",
        ),
    ],
)
def test_a_refusal_says_what_to_do(changes, message):
    with pytest.raises(InputError, match=message):
        configured(**changes).build_algo()


@pytest.mark.parametrize("name", ["BeliefConfig", "DGQLConfig", "QLearningConfig", "FactoredQConfig"])
def test_algorithms_without_networks_refuse_what_needs_one(name):
    for changes in ({"grad_clip": 1.0}, {"_model_config": {"fcnet_hiddens": [4]}}, {"callbacks_class": Counting}):
        with pytest.raises(InputError, match="does not support"):
            getattr(algorithms, name)().environment("jamlab/ModeDecision-v0").update_from_dict(changes).validate()
