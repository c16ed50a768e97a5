"""What an environment's wrappers gather in training, such as running means: reading it, and putting it back."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from jamlab.errors import InputError

MAX_DEPTH = 4  # of attributes within attributes
_RUNNING_COUNT = "/obs_rms/count"  # kept even before the first step, to show that a normaliser was trained through
_KEEP_OBSERVATIONS = (
    gymnasium.RewardWrapper,
    gymnasium.ActionWrapper,
    wrappers.NormalizeReward,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
)


def wrappers_of(env: gymnasium.Env) -> list[gymnasium.Wrapper]:
    """The wrappers around an environment, outermost first."""
    return [env, *wrappers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def last_normaliser(env: gymnasium.Env) -> Any:
    """The `NormalizeObservation` that has the last word on observations, or None. A policy can do its work."""
    last = next((each for each in wrappers_of(env) if not isinstance(each, _KEEP_OBSERVATIONS)), None)
    return last if type(last) is wrappers.NormalizeObservation else None


def read_statistics(env: gymnasium.Env) -> dict[str, Any]:
    """The numbers that the wrappers hold, as plain lists, by `Wrapper#count/attribute/...`."""
    return {key: np.asarray(holder[name]).tolist() for key, holder, name in _places(env)}


def gathered_statistics(env: gymnasium.Env, fresh: Mapping[str, Any]) -> dict[str, Any]:
    """Those that have changed since `read_statistics` gave `fresh`. The others are the wrappers' settings."""
    now = read_statistics(env).items()
    return {key: value for key, value in now if value != fresh.get(key) or key.endswith(_RUNNING_COUNT)}


def lacks_statistics(env: gymnasium.Env, statistics: Mapping[str, Any]) -> bool:
    """Whether a `NormalizeObservation` other than the last would start afresh."""
    inner = (name for name, each in _named_wrappers(env) if type(each) is wrappers.NormalizeObservation)
    return any(name + _RUNNING_COUNT not in statistics for name in inner)


def freeze_statistics(env: gymnasium.Env, statistics: Mapping[str, Any]) -> None:
    """Put `statistics` into the wrappers, and stop the updates of those that have `update_running_mean`."""
    places = {key: (holder, name) for key, holder, name in _places(env)}
    for key, value in statistics.items():
        wrapper, _, attribute = key.rpartition("/")
        if key in places:
            holder, name = places[key]
            holder[name] = _like(holder[name], value)
        elif (owner := dict(_named_wrappers(env)).get(wrapper)) is not None:  # made on first use
            setattr(owner, attribute, _like(None, value))
        else:
            raise InputError(f"env: the policy was trained through {key}, which this environment lacks")
    for each in wrappers_of(env):
        if hasattr(each, "update_running_mean"):
            each.update_running_mean = False


def _like(old: Any, value: Any) -> Any:
    if isinstance(old, list | deque):
        items = [_like(None, item) for item in value]
        return deque(items, old.maxlen) if isinstance(old, deque) else items
    return np.array(value) if isinstance(value, list) else value


def _named_wrappers(env: gymnasium.Env) -> Iterator[tuple[str, gymnasium.Wrapper]]:
    """Of Gymnasium's own wrappers, only `NormalizeObservation` carries anything that a policy sees across episodes."""
    seen: Counter[str] = Counter()
    for each in reversed(wrappers_of(env)):
        shipped = type(each).__module__.startswith("gymnasium.") and type(each) is not wrappers.NormalizeObservation
        if not shipped and not isinstance(each, gymnasium.RewardWrapper) and each is not last_normaliser(env):
            seen[name := type(each).__name__] += 1
            yield f"{name}#{seen[name]}", each


def _places(env: gymnasium.Env) -> Iterator[tuple[str, dict[str, Any], str]]:
    for name, wrapper in _named_wrappers(env):
        yield from _numbers(name, vars(wrapper), MAX_DEPTH)


def _numbers(prefix: str, holder: dict[str, Any], depth: int) -> Iterator[tuple[str, dict[str, Any], str]]:
    for name, value in list(holder.items()):
        if not isinstance(name, str) or callable(value) or isinstance(value, gymnasium.Env | gymnasium.Space):
            continue
        if _is_numeric(value):
            yield f"{prefix}/{name}", holder, name
        elif depth and isinstance(inner := getattr(value, "__dict__", value), dict) and name != "_cached_spec":
            yield from _numbers(f"{prefix}/{name}", inner, depth - 1)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | deque):
        return all(map(_is_numeric, value)) and len({np.shape(item) for item in value}) <= 1
    return isinstance(value, int | float | np.ndarray | np.generic) and np.asarray(value).dtype.kind in "biuf"
