"""Checking the `env` section, and filling in its defaults."""

import functools
import inspect
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from jamlab.envs.factory import make_env, parse_wrappers
from jamlab.envs.registry import REGISTRATIONS, evaluator_class, registered_id
from jamlab.errors import InputError
from jamlab.experiments.spec.sections import as_spelled, split_id
from jamlab.files import to_json, user_path
from jamlab.settings import is_plain, normal_key, unknown


def resolve_env(section: Any) -> dict[str, Any]:
    """The section with its id as registered, and with every option if its evaluator has a model of them."""
    env_id, options = split_id(section, "env")
    env_id = _as_registered(env_id)
    listed = [options.pop(key) for key in list(options) if normal_key(key) == "wrappers"]
    if len(listed) > 1:
        raise InputError("env: the key 'wrappers' is given twice")
    wrappers = parse_wrappers(*listed or [None])
    if json.loads(to_json(wrappers)) != wrappers:
        raise InputError("env.wrappers: arguments must be finite numbers, text, lists or mappings")
    mixture = options.pop("mixture", None)  # as `conditions.resolve_section` spelled it out
    options = as_spelled(options, env_defaults(env_id), "env")
    if model := evaluator_class(env_id).options_model:
        options = model.parse(options, prefix="env").model_dump(mode="json")
    elif env_id not in gymnasium.registry and ":" not in env_id and f"{env_id}-v" not in " ".join(gymnasium.registry):
        known = [*REGISTRATIONS, *(name for name in gymnasium.registry if name[:4].lower() == env_id[:4].lower())]
        raise InputError(f"env.id: {unknown('environment', env_id, known)}")
    elif json.loads(to_json(options)) != options:
        raise InputError("env: options must be finite numbers, text, lists or mappings")
    extras = {"wrappers": wrappers, "mixture": mixture}
    return {"id": env_id, **options} | {key: value for key, value in extras.items() if value}


def upgrade_env(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A trial's stored section, with the options that were added since at the values that leave it as it was."""
    env_id, options = split_id(stored, "env")
    return resolve_env({"id": env_id, **evaluator_class(env_id).upgrade_options(options)})


def trained_env(about: Mapping[str, Any]) -> dict[str, Any]:
    """The section that a saved policy notes, whether a trial or a user wrote it."""
    return (upgrade_env if "trial" in about else resolve_env)(about["env"])


def env_defaults(env_id: str) -> dict[str, Any]:
    """The options that an environment has if none is given, as far as its registration and signature tell."""
    spec = gymnasium.registry.get(registered_id(env_id))
    if spec is None or evaluator_class(env_id).options_model:
        return {}
    try:
        entry = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        parameters = list(inspect.signature(entry).parameters.values()) if entry else []
    except Exception:  # making it will say what is wrong
        parameters = []
    defaults = {each.name: each.default for each in parameters} | spec.kwargs
    defaults["max_episode_steps"] = spec.max_episode_steps
    return json.loads(to_json({name: value for name, value in defaults.items() if is_plain(value)}))


def file_options(section: Any) -> set[str]:
    """The options that name files. Of a section whose id is still to come, those of any environment."""
    env_id = split_id(section, "env", required=False)[0]
    env_ids = [_as_registered(env_id)] if env_id else list(REGISTRATIONS)
    return {name for each in env_ids for name in evaluator_class(each).file_options}


def named_files(section: Any, folder: Path) -> dict[str, Path]:
    """The files that a section names, by dotted key, as found from `folder`."""
    options, files = split_id(section, "env", required=False)[1], {}
    for name, value in options.items():
        key, file = (f"{name}.file", value.get("file")) if isinstance(value, Mapping) else (name, value)
        if isinstance(file, str | Path) and normal_key(name) in file_options(section):
            files[key] = folder / user_path(file)
    return files


@functools.lru_cache(maxsize=64)
def spaces_of(env_json: str) -> tuple[gymnasium.Space, gymnasium.Space]:
    env_id, options = split_id(json.loads(env_json), "env")
    try:
        with warnings.catch_warnings(action="ignore"), make_env(env_id, options) as env:
            return env.observation_space, env.action_space
    except InputError:
        raise
    except Exception as error:  # a user's environment may raise anything
        cause = str(error).partition(" was raised from the environment creator")[0]
        raise InputError(f"env: cannot make {env_id}: {cause}") from None


def _as_registered(env_id: str) -> str:
    module, colon, name = env_id.rpartition(":")
    if registered_id(env_id) in gymnasium.registry:
        return env_id
    return module + colon + next((known for known in gymnasium.registry if known.lower() == name.lower()), name)
