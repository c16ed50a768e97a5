"""When two trials are the same trial. Folders, MLflow runs and the rows of a table all follow from this."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from jamlab.envs.registry import evaluator_class, registered_id
from jamlab.experiments.spec.algorithm import algorithm_defaults
from jamlab.experiments.spec.environment import env_defaults
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.files import content_hash
from jamlab.settings import canonical, same

_NOT_SETTINGS = ("env", "algorithm", "seed", "params", "key", "code", "defaults")


def setting_identity(spec: TrialSpec) -> str:
    """Equal for two trials if and only if their resolved settings are, whatever their seeds and labels."""
    algorithm_id, settings = split_id(spec.algorithm, "algorithm")
    algorithm = [algorithm_id, _without(settings, algorithm_defaults(algorithm_id))]
    others = {each.name: getattr(spec, each.name) for each in fields(spec) if each.name not in _NOT_SETTINGS}
    others = {name: value for name, value in others.items() if value}  # so a field can be added, empty, later
    return content_hash([env_identity(spec.env), canonical([algorithm, others])])


def env_identity(env: Mapping[str, Any]) -> Any:
    """A model of the options puts its keys in order. An order that it keeps has a meaning, as of a radar's actions."""
    env_id, options = split_id(env, "env")
    model = evaluator_class(env_id).options_model
    modelled = {name: options.pop(name) for name in model.model_fields if name in options} if model else {}
    rest = _without(options, env_defaults(env_id))
    return [registered_id(env_id), canonical(modelled, ordered=True), canonical(rest)]


def trial_key(setting: str, seed: int, code: Mapping[str, str]) -> str:
    """Ends the name of a trial's folder, and is the tag `jamlab.trial` of its MLflow run."""
    return content_hash([setting, seed, canonical(code)], 12)


def _without(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in defaults or not same(value, defaults[key])}
