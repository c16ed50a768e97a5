"""Checking the `algorithm` section, filling in its defaults, and building its RLlib config."""

import functools
import json
from collections.abc import Mapping
from typing import Any

from jamlab.algorithms.catalog import ALGORITHMS
from jamlab.envs import with_good_settings
from jamlab.envs.factory import gymnasium_arguments
from jamlab.errors import InputError
from jamlab.experiments.spec.environment import spaces_of
from jamlab.experiments.spec.imported_algorithm import (
    imported_config,
    own_attributes,
    own_settings,
    rllib_attributes,
    shipped_ancestor,
)
from jamlab.experiments.spec.sections import as_spelled, split_id
from jamlab.files import to_json
from jamlab.settings import import_object, is_plain, merged, normal_key, unknown


def resolve_algorithm(section: Any, env: Mapping[str, Any]) -> dict[str, Any]:
    """The section's settings, over those that the evaluator of `env` recommends, over the algorithm's defaults."""
    algorithm_id, settings = split_id(section, "algorithm")
    good_for = [algorithm_id := algorithm_id if ":" in algorithm_id else _known_id(algorithm_id)]
    if ":" in algorithm_id and hasattr(config := imported_config(algorithm_id), "settings_model"):
        settings = merged(own_settings(config), settings)
        good_for += filter(None, [shipped_ancestor(config)])
    for each in good_for:
        settings = with_good_settings(*split_id(env, "env"), each, settings)
    return _complete(algorithm_id, settings)


def upgrade_algorithm(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored section, with the settings that were added since at the values that leave it as it was."""
    algorithm_id, settings = split_id(stored, "algorithm")
    return _complete(algorithm_id, merged(getattr(_settings_model(algorithm_id), "added_since_release", {}), settings))


def algorithm_defaults(algorithm_id: str) -> dict[str, Any]:
    """Those of an algorithm that has no settings model to fill them in."""
    return {} if _settings_model(algorithm_id) else _stock_defaults(import_object(algorithm_id), algorithm_id)


def recommended_settings_problems(env: Mapping[str, Any]) -> list[str]:
    """What the shipped algorithms refuse of the settings that the evaluator of `env` recommends."""
    problems = []
    for algorithm_id in ALGORITHMS:
        try:
            resolve_algorithm(algorithm_id, env)
        except InputError as error:
            problems.append(f"for {algorithm_id}, {error}")
    return problems


def algorithm_keys(algorithm_id: Any) -> set[str]:
    """The settings that an algorithm takes, in lower case."""
    if (model := _settings_model(algorithm_id)) is None:
        return set(map(normal_key, algorithm_defaults(algorithm_id)))
    return set(map(normal_key, [*model.model_fields, *_own_attributes(algorithm_id)]))


def check_pairing(env: Mapping[str, Any], algorithm: Mapping[str, Any]) -> None:
    """Build the environment, and see that the algorithm can act in it."""
    observations, actions = spaces_of(to_json(env))
    algorithm_id, settings = split_id(algorithm, "algorithm")
    try:
        if model := _settings_model(algorithm_id):
            model.parse(_modelled(model, settings)).check_spaces(observations, actions)
        else:
            from jamlab.algorithms.rllib_options import refuse_unread_model_options
            from jamlab.algorithms.stock.imported_config import check

            config = trial_config(env, algorithm)
            refuse_unread_model_options(config)
            check(config)
    except InputError as error:
        raise InputError(f"{algorithm_id} cannot run on {env['id']}: {error}") from None


def trial_config(env: Mapping[str, Any], algorithm: Mapping[str, Any]) -> Any:
    """The RLlib config that trains a resolved algorithm on a resolved environment. This imports Ray and Torch."""
    from jamlab.algorithms.config import BenchConfig

    config, (env_id, options) = build_config(algorithm), gymnasium_arguments(*split_id(env, "env"))
    if not isinstance(config, BenchConfig):
        from jamlab.algorithms.stock.imported_config import adapt

        config = adapt(config)
    return config.environment(env_id, env_config=options)


def build_config(algorithm: Mapping[str, Any]) -> Any:
    """The RLlib config of a resolved section. This imports Ray."""
    algorithm_id, settings = split_id(algorithm, "algorithm")
    if algorithm_id in ALGORITHMS:
        config = import_object(ALGORITHMS[algorithm_id].config)()
        return config.with_settings(_settings_model(algorithm_id).parse(settings))
    config = imported_config(algorithm_id)
    if model := getattr(config, "settings_model", None):
        for name in settings.keys() - model.model_fields.keys():
            setattr(config, name, settings[name])
        return config.with_settings(model.parse(_modelled(model, settings)))
    config.num_env_runners, config.num_learners, config.history = 0, 0, getattr(config, "history", 0)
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
    """None for an RLlib algorithm that is not built on jamlab's."""
    if ":" in str(algorithm_id):
        return getattr(imported_config(algorithm_id), "settings_model", None)
    return import_object(ALGORITHMS[_known_id(algorithm_id)].settings)


def _complete(algorithm_id: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    model = _settings_model(algorithm_id)
    attributes = _own_attributes(algorithm_id) if model else algorithm_defaults(algorithm_id)
    settings = as_spelled(settings, attributes, "algorithm")
    unchecked = {key: settings.pop(key) for key in list(settings) if key in attributes or not model}
    if odd := next((key for key, value in unchecked.items() if not is_plain(value)), None):
        raise InputError(f"algorithm.{odd}: must be made of finite numbers, text, lists or mappings")
    resolved = {"id": algorithm_id, **json.loads(to_json(attributes | unchecked if model else unchecked))}
    if model:
        return resolved | model.parse(settings, prefix="algorithm").model_dump(mode="json")
    build_config(resolved)
    return resolved


def _own_attributes(algorithm_id: Any) -> dict[str, Any]:
    return own_attributes(imported_config(algorithm_id)) if ":" in str(algorithm_id) else {}


def _modelled(model: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in model.model_fields}


@functools.lru_cache(maxsize=64)
def _stock_defaults(cls: type, algorithm_id: str) -> dict[str, Any]:
    """Cached by the class, which is another one once its module has been edited and imported again."""
    return rllib_attributes(build_config({"id": algorithm_id}))
