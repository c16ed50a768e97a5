"""The config that SAC and double DQN share, and how RLlib's options map to their settings.

An option of RLlib's is translated to a setting (`rllib_names`, `translate`), used as it is (`honoured`), or refused.
"""

import dataclasses
from typing import Any, ClassVar

from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from jamlab.algorithms import rllib_options
from jamlab.algorithms.config import BenchConfig
from jamlab.algorithms.deep.replay import ADPERBuffer
from jamlab.algorithms.deep.transitions import TransitionRunner
from jamlab.errors import InputError
from jamlab.settings import unknown

REMOTE_FRAGMENT = 25  # steps that a remote runner takes per call, unless `rollout_fragment_length` says otherwise
_MODEL_NAMES = {"fcnet_hiddens": "hidden", "fcnet_activation": "activation", "fcnet_use_layernorm": "layer_norm"}
_BUFFER_NAMES = {"capacity": "buffer_size", "alpha": "priority_exponent", "beta": "importance_exponent"}


class OffPolicyConfig(BenchConfig):
    """The base of the configs of SAC and double DQN."""

    stochastic: ClassVar[bool]  # whether the acting network gives a distribution, rather than action values
    runner_type = TransitionRunner
    rllib_names: ClassVar[dict[str, tuple[str, ...]]] = {
        "train_batch_size": ("batch_size",),
        "_train_batch_size_per_learner": ("batch_size",),
        "num_steps_sampled_before_learning_starts": ("warmup",),
    }
    honoured: ClassVar[set[str]] = {
        *rllib_options.GENERAL,
        *rllib_options.EVALUATION,
        *(f"callbacks_{name}" for name in rllib_options.RUNNER_CALLBACKS),
        "_model_config",
        "_rl_module_spec",
        "replay_buffer_config",
        "grad_clip_by",
        "log_gradients",
        "explore",
        "num_envs_per_env_runner",
        "rollout_fragment_length",
    }

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class)
        self.rollout_fragment_length = REMOTE_FRAGMENT
        self.replay_buffer_config: dict[str, Any] = {}

    def translate(self, name: str, value: Any) -> dict[str, Any]:
        if name == "_model_config":
            setting_names = _MODEL_NAMES
        elif name == "replay_buffer_config":
            setting_names = _BUFFER_NAMES
        else:
            return super().translate(name, value)
        options = _as_dictionary(value)
        return {setting: options[key] for key, setting in setting_names.items() if key in options}

    def validate(self) -> None:
        if not isinstance(self.rollout_fragment_length, int) or self.rollout_fragment_length < 1:
            raise InputError("rollout_fragment_length must be a number of steps")
        if self._rl_module_spec is not None and not isinstance(self._rl_module_spec, RLModuleSpec):
            raise InputError("rl_module_spec must be one RLModuleSpec: there is one agent")
        super().validate()
        self._validate_parts()
        if self.rl_module_spec.module_class is self.module_type:  # a user's module may read any key
            self._validate_model_config()

    def _validate_parts(self) -> None:
        given = {
            "learner": self._learner_class,
            "module": getattr(self._rl_module_spec, "module_class", None),
            "buffer": self.replay_buffer_config.get("type"),
        }
        for name, kind in given.items():
            if kind and getattr(self.settings, name):
                raise InputError(f"the {name} is given twice: as the setting `{name}`, and as a class in RLlib's way")
        _require_subclass("learner_class", self.learner_class, self.learner_type)
        _require_subclass("replay_buffer_config.type", self.buffer_class, ADPERBuffer)
        known_keys = ["type", *_BUFFER_NAMES]
        for key in self.replay_buffer_config:
            if key not in known_keys:
                raise InputError(f"replay_buffer_config: {unknown('key', key, known_keys)}")

    def _validate_model_config(self) -> None:
        defaults = dataclasses.asdict(DefaultModelConfig())
        in_spec = _as_dictionary(getattr(self._rl_module_spec, "model_config", None) or {})
        if in_spec:
            key = next(iter(in_spec))
            raise InputError(f"rl_module_spec.model_config: give `{key}` to rl_module(model_config=...) instead")
        for key, value in _as_dictionary(self._model_config).items():
            if key in _MODEL_NAMES:
                continue
            if key not in defaults or value != defaults[key]:
                advice = "use `history`" if "lstm" in key else f"they take {', '.join(_MODEL_NAMES)}"
                raise InputError(f"model_config: the shipped networks do not support `{key}`; {advice}")

    @property
    def buffer_class(self) -> Any:
        """The class of the replay buffer."""
        return self.settings.part("buffer") or self.replay_buffer_config.get("type", ADPERBuffer)

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(self.settings.part("module") or self.module_type)

    def get_default_learner_class(self) -> type:
        return self.settings.part("learner") or self.learner_type

    def evaluation_runner_type(self) -> type:
        return self.env_runner_cls


def _require_subclass(option: str, given: object, base: type) -> None:
    if not (isinstance(given, type) and issubclass(given, base)):
        raise InputError(f"{option}: {given!r} should be a subclass of {base.__name__}")


def _as_dictionary(options: Any) -> dict[str, Any]:
    return dict(vars(options) if dataclasses.is_dataclass(options) else options)
