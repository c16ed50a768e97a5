"""Making an imported RLlib config fit to run as a trial, or refusing it before any work starts.

`adapt` mixes `StockAlgorithm` and `StockRunner` into the config's own classes. `check` then tries, without Ray, what
RLlib would otherwise find out on a worker.
"""

import dataclasses
import logging
from typing import Any

from ray.rllib.algorithms.cql import CQL
from ray.rllib.algorithms.marwil import MARWIL
from ray.rllib.algorithms.sac import SAC
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from jamlab.algorithms.rllib_options import has_own_module
from jamlab.algorithms.stock.algorithm import StockAlgorithm
from jamlab.algorithms.stock.masking import MASKED_MODULES
from jamlab.algorithms.stock.runner import StockRunner, env_maker, view_of
from jamlab.envs.global_random import own_global_random
from jamlab.errors import InputError

_MAX_MESSAGE = 500  # characters of an error of RLlib's that are shown
# The action spaces that the default network of each of these algorithms takes
_ACTIONS = {"TQC": ("Box",), "SAC": ("Box", "Discrete"), "DQN": ("Discrete",), "DreamerV3": ("Box", "Discrete")}

# RLlib announces its own default on every check of a config.
logging.getLogger("ray.rllib.algorithms.sac.sac").addFilter(lambda record: "new API stack!" not in record.getMessage())


def adapt(config: Any) -> Any:
    """The config, with jamlab's additions to its algorithm, env runner and default module."""
    _refuse_unfit(config)
    config.algo_class = _mixed_in(StockAlgorithm, config.algo_class)
    config.env_runner_cls = _mixed_in(StockRunner, config.env_runner_cls or StockRunner)
    spec = config.rl_module_spec
    if getattr(spec, "module_class", None) in MASKED_MODULES:
        config.rl_module(rl_module_spec=dataclasses.replace(spec, module_class=MASKED_MODULES[spec.module_class]))
    config.min_time_s_per_iteration = 0  # or results would depend on the machine's load
    config.create_env_on_local_worker = True
    return config


def _refuse_unfit(config: Any) -> None:
    if config.is_offline or not config.is_online or issubclass(config.algo_class, MARWIL | CQL):
        raise InputError("it learns from recorded data, and a trial learns from an environment")
    if config.is_multi_agent:
        raise InputError("it is set up for several agents, and a trial has one")
    if not (config.enable_rl_module_and_learner and config.enable_env_runner_and_connector_v2):
        raise InputError("it uses RLlib's old API stack, which has no RLModule to score")
    if config.num_learners or config.num_aggregator_actors_per_learner:
        raise InputError(
            "num_learners and num_aggregator_actors_per_learner must be 0: a trial learns in its own process"
        )
    if config.num_cpus_per_env_runner > 1 or config.num_gpus_per_env_runner or config.custom_resources_per_env_runner:
        raise InputError("an env runner gets one CPU, and no other resources")
    history = getattr(config, "history", 0)
    if type(history) is not int or history < 0:
        raise InputError(f"history: should be a whole number from 0, not {history!r}")
    runner = config.env_runner_cls or StockRunner
    if not issubclass(runner, SingleAgentEnvRunner):
        raise InputError("env_runner_cls: should be a subclass of RLlib's SingleAgentEnvRunner")


def check(config: Any) -> None:
    """Raise `InputError` unless RLlib takes an adapted config, and can build its network for its environment."""
    view = view_of(config, env_maker(config))
    if not has_own_module(config):
        _refuse_beyond_default_network(config, type(view.actions).__name__)
    spaces = view.observations, view.actions
    try:
        with own_global_random(0):
            config.copy(copy_frozen=False).validate()
            if config._env_to_module_connector is None:  # a connector may need the environment itself
                config.get_rl_module_spec(spaces={INPUT_ENV_SINGLE_SPACES: spaces, DEFAULT_MODULE_ID: spaces}).build()
    except Exception as error:  # RLlib and a user's module may raise anything
        one_line = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(one_line[:_MAX_MESSAGE]) from None


def _refuse_beyond_default_network(config: Any, action_kind: str) -> None:
    listed = [base.__name__ for base in config.algo_class.__mro__ if base.__name__ in _ACTIONS]
    if listed:
        kinds = _ACTIONS[listed[0]]
        if action_kind not in kinds:
            raise InputError(f"it takes {' or '.join(kinds)} actions, not {action_kind}")
    if config.model_config.get("use_lstm"):
        if issubclass(config.algo_class, SAC):
            raise InputError("RLlib's SAC has no memory; give it algorithm.history in place of use_lstm")
        buffer_type = getattr(config, "replay_buffer_config", {}).get("type")
        if "Prioritized" in str(buffer_type):
            raise InputError("use_lstm needs replay_buffer_config: {type: EpisodeReplayBuffer}")


def _mixed_in(addition: type, given: type) -> type:
    """A class in which the user's overrides come before the addition's, and those before RLlib's."""
    if issubclass(given, addition):
        return given
    if issubclass(addition, given):
        return addition
    stock = next(base for base in given.__mro__ if base.__module__.startswith("ray."))
    extended = addition
    if not issubclass(addition, stock):
        extended = type(stock.__name__, (addition, stock), {})
    if given is stock:
        return extended
    return type(given.__name__, (given, extended), {})
