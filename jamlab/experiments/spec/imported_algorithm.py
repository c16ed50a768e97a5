"""The settings of an algorithm that is named by its import path."""

from collections.abc import Mapping
from typing import Any, cast

from jamlab.algorithms.catalog import ALGORITHMS
from jamlab.errors import InputError
from jamlab.settings import import_object, is_plain, same


def imported_config(algorithm_id: str) -> Any:
    """The untouched config of `module:Class`, which is an RLlib algorithm or its config class. This imports Ray."""
    from ray.rllib.algorithms import Algorithm, AlgorithmConfig

    try:
        found = import_object(algorithm_id)
    except Exception as error:  # a user's module may raise anything
        raise InputError(f"algorithm.id: cannot import '{algorithm_id}': {error}") from None
    if not (isinstance(found, type) and issubclass(found, Algorithm | AlgorithmConfig)):
        raise InputError(f"algorithm.id: '{algorithm_id}' is not an RLlib algorithm or config class")
    try:
        config = found() if issubclass(found, AlgorithmConfig) else cast(Any, found).get_default_config()
    except Exception as error:
        raise InputError(f"algorithm.id: '{algorithm_id}' gives no config: {type(error).__name__}: {error}") from None
    if issubclass(found, Algorithm):
        config.algo_class = found
    return config


def shipped_ancestor(config: Any) -> str | None:
    """The id of the shipped algorithm whose config class this one extends."""
    ids = {entry.config: name for name, entry in ALGORITHMS.items()}
    paths = (f"{cls.__module__}:{cls.__qualname__}" for cls in type(config).__mro__)
    return next((ids[path] for path in paths if path in ids), None)


def own_settings(config: Any) -> dict[str, Any]:
    """The settings that a subclass of one of jamlab's configs gives itself. They go over an evaluator's."""
    defaults = config.settings_model().model_dump(mode="json")
    ancestor = shipped_ancestor(config)
    written = vars(config).keys() - (vars(import_object(ALGORITHMS[ancestor].config)()) if ancestor else {}).keys()
    values = config.settings.model_dump(mode="json")
    return {name: value for name, value in values.items() if name in written or not same(value, defaults[name])}


def own_attributes(config: Any) -> dict[str, Any]:
    """The attributes that such a subclass adds. They are settings too."""
    from ray.rllib.algorithms import AlgorithmConfig

    ancestor = shipped_ancestor(config)
    base = import_object(ALGORITHMS[ancestor].config)() if ancestor else AlgorithmConfig()
    known = {*vars(base), *config.settings_model.model_fields, *getattr(config, "rllib_names", ())}
    return {
        name: value
        for name, value in vars(config).items()
        if name not in known | {"steps_per_iteration"} and not name.startswith("_") and is_plain(value)
    }


def rllib_attributes(config: Any) -> dict[str, Any]:
    """The keys that an experiment can set on any other RLlib config, with their values where those are plain."""
    values: Mapping[str, Any] = vars(config)
    names = {name if name in dir(type(config)) or not name.startswith("_") else "" for name in values}
    names |= {name[1:] for name in values if isinstance(getattr(type(config), name[1:], None), property)}
    found = {name: values.get(name, values.get(f"_{name}")) for name in sorted(names - {""})}
    found |= {name: getattr(config, name) for name in getattr(config, "aliases", ())}
    return {name: value if is_plain(value) else repr(value).partition(" at 0x")[0] for name, value in found.items()}
