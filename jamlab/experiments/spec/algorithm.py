"""Checking the `algorithm` section, filling in its defaults, and building its RLlib config."""

from collections.abc import Mapping
from typing import Any, cast

from jamlab.algorithms.catalog import ALGORITHMS
from jamlab.envs import with_good_settings
from jamlab.errors import InputError
from jamlab.experiments.spec.environment import spaces_of
from jamlab.experiments.spec.sections import split_id
from jamlab.files import to_json
from jamlab.settings import import_object, normal_key, unknown


def resolve_algorithm(section: Any, env: Mapping[str, Any]) -> dict[str, Any]:
    """The section's settings, over those that the evaluator of `env` recommends, over the algorithm's defaults."""
    algorithm_id, settings = split_id(section, "algorithm")
    algorithm_id = algorithm_id if ":" in algorithm_id else _known_id(algorithm_id)
    settings = with_good_settings(*split_id(env, "env"), algorithm_id, settings)
    if ":" in algorithm_id:
        resolved = {"id": algorithm_id, **settings}
        build_config(resolved)
        return resolved
    model = _settings_model(algorithm_id)
    return {"id": algorithm_id, **model.parse(settings, prefix="algorithm").model_dump(mode="json")}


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
    return set() if ":" in str(algorithm_id) else set(_settings_model(algorithm_id).model_fields)


def check_pairing(env: Mapping[str, Any], algorithm: Mapping[str, Any]) -> None:
    """Build the environment, and see that the algorithm can act in it."""
    observations, actions = spaces_of(to_json(env))
    algorithm_id, settings = split_id(algorithm, "algorithm")
    try:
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
