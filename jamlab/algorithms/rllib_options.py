"""Which of RLlib's options are accepted, so that none is ignored without a word.

jamlab's own algorithms act on few of `AlgorithmConfig`'s attributes. `refuse_others` compares a config with a new one,
and refuses a change to any other by name. For stock algorithms, `refuse_unread_model_options` does the same for the
options of their networks.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.models import MODEL_DEFAULTS
from ray.rllib.utils import force_list

from jamlab.errors import InputError
from jamlab.settings import unknown

# RLlib itself acts on these, whatever the algorithm.
GENERAL = {
    *("algo_class", "env", "env_config", "seed", "num_env_runners", "env_runner_cls", "_learner_class"),
    *("num_cpus_for_main_process", "num_cpus_per_env_runner", "num_gpus_per_learner", "placement_strategy"),
    *("custom_resources_for_main_process", "custom_resources_per_env_runner"),
    *("min_time_s_per_iteration", "min_sample_timesteps_per_iteration", "log_level"),
    *("callbacks_class", "callbacks_on_algorithm_init", "callbacks_on_train_result", "callbacks_on_checkpoint_loaded"),
}
EVALUATION = {
    *("evaluation_interval", "evaluation_duration", "evaluation_duration_unit", "evaluation_num_env_runners"),
    *("evaluation_config", "custom_evaluation_function", "callbacks_on_evaluate_start", "callbacks_on_evaluate_end"),
}
RUNNER_CALLBACKS = (
    *("on_environment_created", "on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end"),
    "on_sample_end",
)
# Whatever their values, these cannot change a result.
WITHOUT_BEARING = {
    "count_steps_by",  # with one agent, an agent step is an environment step
    "disable_env_checking",  # RLlib checks multi-agent environments only
    "create_env_on_local_worker",  # there always is one
    "learner_config_dict",  # only a user's own learner reads it
}
# RLlib sets these as it builds, and the second group on the copy of the config that evaluates.
_SET_BY_RLLIB = {"_is_frozen", "_is_atari", "simple_optimizer", "worker_index", "_per_module_overrides"}
_SET_FOR_EVALUATION = {"in_evaluation", "batch_mode", "rollout_fragment_length", "explore"}

_ADVICE = {
    "connector": "use an environment wrapper, or `history`",
    "observation_filter": "use the wrapper gymnasium.wrappers:NormalizeObservation",
    "num_learners": "an update here is quicker than sending its batch to an actor",
    "num_gpus": "use num_gpus_per_learner",
    "model": "use model_config",
    "min_train_timesteps_per_iteration": "use steps_per_iteration",
}

# Fields of `DefaultModelConfig` that only some of RLlib's networks read, by how they begin, with those networks
_READ_ONLY_BY = {
    "lstm_use_prev_": (),
    "head_fcnet_kernel_initializer": ("DQN",),
    "head_fcnet_bias_initializer": ("DQN",),
    "head_fcnet_use_layernorm": ("PPO",),
    "fusionnet_": ("SAC", "TQC"),
    "free_log_std": ("PPO", "SAC", "TQC"),
    "log_std_clip_param": ("PPO", "SAC", "TQC"),
    "vf_share_layers": ("PPO",),
}


def refuse_others(config: Any, accepted: Collection[str], hints: Mapping[str, str]) -> None:
    """Raise `InputError` for the first attribute that differs from a new config's and is not accepted.

    Args:
        config: The config to check.
        accepted: The attributes that its algorithm acts on.
        hints: What to do instead, by attribute.
    """
    defaults = vars(type(config)())
    advice = _ADVICE | dict(hints)
    free = {*accepted, *WITHOUT_BEARING, *_SET_BY_RLLIB}
    if config.in_evaluation:
        free |= _SET_FOR_EVALUATION

    for name, value in vars(config).items():
        if name in free or name.startswith("__"):
            continue
        if name not in defaults:
            public = sorted(option for option in accepted if not option.startswith("_"))
            raise InputError(unknown("key", name, public))
        if _same(name, value, defaults[name]):
            continue
        message = f"{type(config).__name__} does not support RLlib's `{name.strip('_')}`"
        last_word = name.rpartition("_")[2]
        hint = advice.get(name) or advice.get(last_word)
        raise InputError(f"{message}; {hint}" if hint else message)

    for name in callbacks_in_use(config):
        if f"callbacks_{name}" not in accepted:
            raise InputError(f"{type(config).__name__} does not support RLlib's callback `{name}`")


def refuse_unread_model_options(config: Any) -> None:
    """Raise `InputError` for an option of a stock algorithm's network that RLlib would accept and ignore."""
    if not config.enable_rl_module_and_learner:
        return
    for key, value in config.model.items():
        is_default = key in MODEL_DEFAULTS and value == MODEL_DEFAULTS[key]
        if not is_default and key != "vf_share_layers":
            raise InputError(f"model: RLlib's new API stack ignores `model`; give `{key}` in model_config")
    if has_own_module(config):
        return  # a user's network may read any key
    families = _network_families(config.rl_module_spec)
    if not families:
        return  # such as Dreamer's, which has options of its own

    defaults = dataclasses.asdict(DefaultModelConfig())
    automatic = config._model_config_auto_includes
    known = [*defaults, *automatic]
    for options in (config._model_config, config.rl_module_spec.model_config or {}):
        given = options if isinstance(options, dict) else dataclasses.asdict(options)
        for key, value in given.items():
            if key not in known:
                raise InputError(f"model_config: {unknown('key', key, known)}")
            default = defaults.get(key)
            if _is_read(key, families) or value in (default, automatic.get(key, default)):
                continue
            advice = "; `history` shows a network its earlier actions" if key == "lstm_use_prev_action" else ""
            raise InputError(f"model_config: RLlib's network for this algorithm ignores `{key}`{advice}")


def has_own_module(config: Any) -> bool:
    """Whether the network's code is not RLlib's or jamlab's."""
    spec = config.rl_module_spec
    for name in ("module_class", "catalog_class"):
        part = getattr(spec, name, None)
        if part is not None and not part.__module__.startswith(("ray.", "jamlab.")):
            return True
    return False


def _network_families(spec: Any) -> set[str]:
    """The algorithms whose default network is the module's class, or a base of it."""
    module_class = getattr(spec, "module_class", None)
    bases = [base.__name__ for base in getattr(module_class, "__mro__", ())]
    return {family for family in ("PPO", "DQN", "SAC", "TQC") if f"Default{family}RLModule" in bases}


def _is_read(key: str, families: set[str]) -> bool:
    for start, readers in _READ_ONLY_BY.items():
        if key.startswith(start):
            return not families.isdisjoint(readers)
    return True


def callbacks_in_use(config: Any) -> list[str]:
    """Those of `RUNNER_CALLBACKS` that the config has a function for, or a class that may override them."""
    classes = force_list(config.callbacks_class)
    in_use = []
    for name in RUNNER_CALLBACKS:
        inherited = getattr(RLlibCallback, name)
        overridden = any(getattr(callbacks, name, None) is not inherited for callbacks in classes)
        if overridden or getattr(config, f"callbacks_{name}"):
            in_use.append(name)
    return in_use


def _same(name: str, value: Any, default: Any) -> bool:
    if name == "policies":  # RLlib turns the one entry into a tuple or a dictionary and back
        return list(value) == list(default)
    if value == default:
        return True
    # A function or class that went through a pickle may be a new object.
    return callable(value) and _without_address(value) == _without_address(default)


def _without_address(value: object) -> str:
    return repr(value).partition(" at ")[0]
