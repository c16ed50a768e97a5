"""Making an environment with its `mixture` and the wrappers that its `wrappers` option lists."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from jamlab.envs.mixture import MixtureEnv
from jamlab.errors import InputError
from jamlab.settings import import_object, normal_key, unknown

WRAPPED_ID = "jamlab/Wrapped-v0"
MAX_WRAPPERS = 32


def make_env(env_id: str, options: Mapping[str, Any]) -> gymnasium.Env:
    """An environment, as an experiment's `env` section describes it.

    Args:
        env_id: A Gymnasium id.
        options: The keyword arguments of `gymnasium.make`, and perhaps `wrappers`: innermost first, each a mapping of
            its `id` (`"module:Class"`) and its arguments. And perhaps `mixture`: a list of the options that each
            case replaces.
    """
    env = gymnasium.make(env_id, **without_mixture(without_wrappers(options)))
    if options.get("mixture"):
        env = MixtureEnv(env, [gymnasium.make(env_id, **case) for case in mixture_cases(options)])
    for number, entry in enumerate(options.get("wrappers") or (), 1):
        try:
            env = import_object(entry["id"])(env, **{key: value for key, value in entry.items() if key != "id"})
        except Exception as error:  # a user's wrapper may raise anything
            raise InputError(f"env.wrappers item {number}: {entry['id']}: {type(error).__name__}: {error}") from None
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"env.wrappers item {number}: {entry['id']} gave {type(env).__name__}, not an environment")
    return env


def without_wrappers(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of the environment itself."""
    return {key: value for key, value in options.items() if key != "wrappers"}


def without_mixture(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the cases of a mixture start from."""
    return {key: value for key, value in options.items() if key != "mixture"}


def mixture_cases(options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The options of each case, without wrappers: those go around the whole mixture."""
    return [without_mixture(without_wrappers(options)) | case for case in options["mixture"]]


def gymnasium_arguments(env_id: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """An id and options from which plain `gymnasium.make`, and so RLlib, makes what `make_env` does."""
    if options.get("wrappers") or options.get("mixture"):
        return f"jamlab.envs:{WRAPPED_ID}", {"env_id": env_id, "options": dict(options)}
    return env_id, without_wrappers(options)


def parse_wrappers(given: Any) -> list[dict[str, Any]]:
    """The `wrappers` option in full. An entry may be an id alone, and one of Gymnasium's needs no module."""
    entries = [] if given is None else given if isinstance(given, list | tuple) else [given]
    if len(entries) > MAX_WRAPPERS:
        raise InputError(f"env.wrappers: lists {len(entries):,}; the limit is {MAX_WRAPPERS}")
    return [_parse_entry(entry, f"env.wrappers item {number}") for number, entry in enumerate(entries, 1)]


def _parse_entry(entry: Any, place: str) -> dict[str, Any]:
    entry = entry if isinstance(entry, Mapping) else {"id": entry}
    ids = [value for key, value in entry.items() if normal_key(key) == "id"]
    if len(ids) != 1 or not isinstance(ids[0], str):
        raise InputError(f'{place}: should be like {{id: "module:Class", argument: value}}, not {str(entry)[:80]}')
    name = ids[0].strip()
    if ":" not in name:
        known = {each.lower(): each for each in gymnasium.wrappers.__all__}
        if name.lower() not in known:
            raise InputError(f"{place}: {unknown('Gymnasium wrapper', name, known.values())}")
        name = f"gymnasium.wrappers:{known[name.lower()]}"
    return {"id": name, **{key: value for key, value in entry.items() if normal_key(key) != "id"}}


gymnasium.register(WRAPPED_ID, entry_point=f"{__name__}:make_env", order_enforce=False, disable_env_checker=True)
