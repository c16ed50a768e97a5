"""Checking the `env` and `algorithm` sections, filling in their defaults, and building them."""

import functools
import json
import warnings
from collections.abc import Mapping
from typing import Any, cast

import gymnasium

from jamlab.algorithms.catalog import ALGORITHMS
from jamlab.envs.catalog import ENVIRONMENTS
from jamlab.errors import InputError
from jamlab.files import to_json
from jamlab.settings import import_object, normal_key, unknown


def split_id(section: Any, name: str, required: bool = True) -> tuple[str, dict[str, Any]]:
    """A section's `id`, and its other keys."""
    if isinstance(section, str):
        return section, {}
    if not isinstance(section, Mapping):
        raise InputError(f"{name}: should be a mapping with an id, not {section!r}")
    found = next((value for key, value in section.items() if normal_key(key) == "id"), "")
    if required and not found:
        raise InputError(f"{name}.id: is required")
    return str(found).strip(), {key: value for key, value in section.items() if normal_key(key) != "id"}


def resolve_env(section: Any) -> dict[str, Any]:
    env_id, options = split_id(section, "env")
    env_id = next((known for known in gymnasium.registry if known.lower() == env_id.lower()), env_id)
    if env_id in ENVIRONMENTS:
        options = import_object(ENVIRONMENTS[env_id].options).parse(options, prefix="env").model_dump(mode="json")
    elif env_id not in gymnasium.registry and ":" not in env_id and f"{env_id}-v" not in " ".join(gymnasium.registry):
        known = [*ENVIRONMENTS, *(name for name in gymnasium.registry if name[:4].lower() == env_id[:4].lower())]
        raise InputError(f"env.id: {unknown('environment', env_id, known)}")
    elif json.loads(to_json(options)) != options:
        raise InputError("env: options must be finite numbers, text, lists or mappings")
    return {"id": env_id, **options}


def resolve_algorithm(section: Any) -> dict[str, Any]:
    algorithm_id, settings = split_id(section, "algorithm")
    if ":" in algorithm_id:
        resolved = {"id": algorithm_id, **settings}
        build_config(resolved)
        return resolved
    model = _settings_model(algorithm_id)
    return {"id": _known_id(algorithm_id), **model.parse(settings, prefix="algorithm").model_dump(mode="json")}


def algorithm_keys(algorithm_id: Any) -> set[str]:
    return set() if ":" in str(algorithm_id) else set(_settings_model(algorithm_id).model_fields)


def check_pairing(env: Mapping[str, Any], algorithm: Mapping[str, Any]) -> None:
    """Build the environment, and see that the algorithm can act in it."""
    observations, actions = spaces_of(to_json(env))
    algorithm_id, settings = split_id(algorithm, "algorithm")
    try:
        if not isinstance(actions, gymnasium.spaces.Discrete):
            raise InputError(f"the actions are {type(actions).__name__}; jamlab scores Discrete actions only")
        if algorithm_id in ALGORITHMS:
            _settings_model(algorithm_id).parse(settings).check_spaces(observations, actions)
    except InputError as error:
        raise InputError(f"{algorithm_id} cannot run on {env['id']}: {error}") from None


def build_config(algorithm: Mapping[str, Any]) -> Any:
    """The RLlib config of a resolved section. This imports Ray."""
    algorithm_id, settings = split_id(algorithm, "algorithm")
    if algorithm_id in ALGORITHMS:
        config = import_object(ALGORITHMS[algorithm_id].config)()
        return config.with_settings(_settings_model(algorithm_id).parse(settings))
    from ray.rllib.algorithms import Algorithm, AlgorithmConfig

    try:
        found = import_object(algorithm_id)
    except (ImportError, AttributeError) as error:
        raise InputError(f"algorithm.id: cannot import '{algorithm_id}': {error}") from None
    if not (isinstance(found, type) and issubclass(found, Algorithm | AlgorithmConfig)):
        raise InputError(f"algorithm.id: '{algorithm_id}' is not an RLlib algorithm or config class")
    config = found() if issubclass(found, AlgorithmConfig) else cast(Any, found).get_default_config()
    if issubclass(found, Algorithm):
        config.algo_class = found
    if hasattr(config, "settings_model"):
        return config.with_settings(config.settings_model.parse(settings, prefix="algorithm"))
    config.num_env_runners = 0
    for key, value in settings.items():
        if key == "model_config":
            config.rl_module(model_config=value)
        elif hasattr(config, key) and not callable(getattr(config, key)):
            config.update_from_dict({key: value})
        else:
            raise InputError(f"algorithm: {unknown('key', key, [name.lstrip('_') for name in vars(config)])}")
    return config


def _known_id(algorithm_id: Any) -> str:
    name = normal_key(algorithm_id).replace("_", "-")
    if name not in ALGORITHMS:
        raise InputError(f"algorithm.id: {unknown('algorithm', algorithm_id, ALGORITHMS)}")
    return name


def _settings_model(algorithm_id: Any) -> Any:
    return import_object(ALGORITHMS[_known_id(algorithm_id)].settings)


@functools.lru_cache(maxsize=64)
def spaces_of(env_json: str) -> tuple[gymnasium.Space, gymnasium.Space]:
    env_id, options = split_id(json.loads(env_json), "env")
    try:
        with warnings.catch_warnings(action="ignore"), gymnasium.make(env_id, **options) as env:
            return env.observation_space, env.action_space
    except InputError:
        raise
    except Exception as error:  # a user's environment may raise anything
        cause = str(error).partition(" was raised from the environment creator")[0]
        raise InputError(f"env: cannot make {env_id}: {cause}") from None
