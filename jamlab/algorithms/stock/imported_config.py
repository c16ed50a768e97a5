"""Making an imported RLlib config fit to run as a trial, or refusing it before any work starts."""

import dataclasses
import logging
from typing import Any

from ray.rllib.algorithms.cql import CQL
from ray.rllib.algorithms.marwil import MARWIL
from ray.rllib.algorithms.sac import SAC
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from jamlab.algorithms.stock.algorithm import StockAlgorithm
from jamlab.algorithms.stock.masking import MASKED_MODULES
from jamlab.algorithms.stock.runner import StockRunner, env_maker, view_of
from jamlab.algorithms.stock.view import has_own_module
from jamlab.envs.global_random import own_global_random
from jamlab.errors import InputError

_ACTIONS = {"TQC": ("Box",), "SAC": ("Box", "Discrete"), "DQN": ("Discrete",), "DreamerV3": ("Box", "Discrete")}

# RLlib announces its own default on every check of a config.
logging.getLogger("ray.rllib.algorithms.sac.sac").addFilter(lambda record: "new API stack!" not in record.getMessage())


def adapt(config: Any) -> Any:
    """The config, with jamlab's additions to its algorithm, env runner and default module."""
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
    if type(history := getattr(config, "history", 0)) is not int or history < 0:
        raise InputError(f"history: should be a whole number from 0, not {history!r}")
    runner = config.env_runner_cls or StockRunner
    if not issubclass(runner, SingleAgentEnvRunner):
        raise InputError("env_runner_cls: should be a subclass of RLlib's SingleAgentEnvRunner")
    config.algo_class = _with(StockAlgorithm, config.algo_class)
    config.env_runner_cls = _with(StockRunner, runner)
    spec = config.rl_module_spec
    if getattr(spec, "module_class", None) in MASKED_MODULES:
        config.rl_module(rl_module_spec=dataclasses.replace(spec, module_class=MASKED_MODULES[spec.module_class]))
    config.min_time_s_per_iteration = 0  # or results would depend on the machine's load
    config.create_env_on_local_worker = True
    return config


def check(config: Any) -> None:
    """Raise `InputError` unless RLlib takes an adapted config, and can build its network for its environment."""
    view = view_of(config, env_maker(config))
    kinds = next((_ACTIONS[each.__name__] for each in config.algo_class.__mro__ if each.__name__ in _ACTIONS), ())
    if kinds and not has_own_module(config) and type(view.actions).__name__ not in kinds:
        raise InputError(f"it takes {' or '.join(kinds)} actions, not {type(view.actions).__name__}")
    if config.model_config.get("use_lstm") and not has_own_module(config):
        if issubclass(config.algo_class, SAC):
            raise InputError("RLlib's SAC has no memory; give it algorithm.history in place of use_lstm")
        if "Prioritized" in str(getattr(config, "replay_buffer_config", {}).get("type")):
            raise InputError("use_lstm needs replay_buffer_config: {type: EpisodeReplayBuffer}")
    spaces = {INPUT_ENV_SINGLE_SPACES: (view.observations, view.actions)}
    try:
        with own_global_random(0):
            config.copy(copy_frozen=False).validate()
            if config._env_to_module_connector is None:  # a connector may need the environment itself
                config.get_rl_module_spec(spaces=spaces | {DEFAULT_MODULE_ID: spaces[INPUT_ENV_SINGLE_SPACES]}).build()
    except Exception as error:  # RLlib and a user's module may raise anything
        raise InputError(" ".join(f"{type(error).__name__}: {error}".split())[:500]) from None


def _with(addition: type, given: type) -> type:
    """The user's overrides come before the addition's, and those before RLlib's."""
    if issubclass(given, addition) or issubclass(addition, given):
        return given if issubclass(given, addition) else addition
    stock = next(each for each in given.__mro__ if each.__module__.startswith("ray."))
    added = addition if issubclass(addition, stock) else type(stock.__name__, (addition, stock), {})
    return added if given is stock else type(given.__name__, (given, added), {})
