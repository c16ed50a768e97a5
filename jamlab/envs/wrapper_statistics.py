"""What wrappers change, and what they gather in training, such as running means: reading it, and putting it back.

Both are known for Gymnasium's own classes, and declared for any other: `changes_only` names what a wrapper changes, and
`get_statistics()` and `set_statistics(statistics)` hand over what it has gathered.

A policy keeps the statistics of the first training environment.

Statistics are stored as plain JSON. A wrapper is named `Class#count`, counted from the innermost. Declared statistics
stand under that name. Those of `NormalizeObservation`, and all that earlier releases stored, stand under the path of
each attribute: `Class#count/attribute/...`.
"""

import copy
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from jamlab.errors import InputError

_RUNNING_MEAN = ("obs_rms/mean", "obs_rms/var", "obs_rms/count")
_DECLARABLE = ("rewards", "form", "observations")  # in `changes_only`
_KEEP_OBSERVATIONS = (
    gymnasium.RewardWrapper,
    gymnasium.ActionWrapper,
    wrappers.NormalizeReward,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
)
_KNOWN_CHANGES: dict[tuple[str, ...], tuple[type, ...]] = {
    (): (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.RecordEpisodeStatistics),
    ("rewards",): (wrappers.ClipReward, wrappers.NormalizeReward, wrappers.TransformReward),
    # The same observations or actions, written in another way
    ("form",): (
        wrappers.ClipAction,
        wrappers.FlattenObservation,
        wrappers.FrameStackObservation,
        wrappers.NormalizeObservation,
        wrappers.RescaleAction,
        wrappers.RescaleObservation,
        wrappers.ReshapeObservation,
        wrappers.TimeAwareObservation,
    ),
    ("observations",): (
        wrappers.AddWhiteNoise,
        wrappers.DelayObservation,
        wrappers.DiscretizeObservation,
        wrappers.DtypeObservation,
        wrappers.FilterObservation,
        wrappers.GrayscaleObservation,
        wrappers.ObstructView,
        wrappers.ResizeObservation,
    ),
}


def wrappers_of(env: gymnasium.Env) -> list[gymnasium.Wrapper]:
    """The wrappers around an environment, outermost first."""
    layers = []
    while isinstance(env, gymnasium.Wrapper):
        layers.append(env)
        env = env.env
    return layers


def is_gymnasiums(wrapper: gymnasium.Wrapper) -> bool:
    """Whether its class is one of Gymnasium's own, and no subclass."""
    return type(wrapper).__module__.startswith("gymnasium.")


def changes_of(wrapper: gymnasium.Wrapper) -> set[str]:
    """What a wrapper is known or declared to change: `rewards`, `form`, `observations`, or else the `task`."""
    declared = getattr(wrapper, "changes_only", None)
    if declared is None:
        for changes, types in _KNOWN_CHANGES.items():
            if type(wrapper) in types:
                return set(changes)
        return {"task"}
    names = [declared] if isinstance(declared, str) else declared
    if not isinstance(names, list | tuple | set) or any(name not in _DECLARABLE for name in names):
        raise InputError(
            f"{type(wrapper).__name__}.changes_only: may list rewards, form and observations, not {declared!r}"
        )
    return set(names)


def last_normaliser(env: gymnasium.Env) -> wrappers.NormalizeObservation | None:
    """The `NormalizeObservation` that has the last word on observations, or None. A policy can do its work."""
    for wrapper in wrappers_of(env):
        if type(wrapper) is wrappers.NormalizeObservation:
            return wrapper
        if not isinstance(wrapper, _KEEP_OBSERVATIONS) and changes_of(wrapper):
            break
    return None


def read_statistics(env: gymnasium.Env, fresh: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The statistics that bear on what a policy sees, but for those of the `last_normaliser`.

    Args:
        env: The environment.
        fresh: From a checkpoint of an earlier release: the first value of each attribute, by its path. Those that
            have changed since are statistics too.
    """
    named = _named_wrappers(env)
    statistics = {}
    for path, first in (fresh or {}).items():
        value = _read(named, path)
        if value != first:
            statistics[path] = value
    for name, wrapper in named.items():
        if hasattr(wrapper, "get_statistics"):
            declared = _to_plain(_declared_statistics(wrapper), wrapper)
            if declared["dict"] and changes_of(wrapper) != {"rewards"}:
                statistics[name] = declared
        elif isinstance(wrapper, wrappers.NormalizeObservation):
            statistics |= {f"{name}/{path}": _read(named, f"{name}/{path}") for path in _RUNNING_MEAN}
    return statistics


def undeclared_wrappers(env: gymnasium.Env) -> list[gymnasium.Wrapper]:
    """Those that may change what a policy sees, and that neither are known nor say what they gather."""
    return [
        wrapper
        for wrapper in _named_wrappers(env).values()
        if not isinstance(wrapper, wrappers.NormalizeObservation)
        and not hasattr(wrapper, "get_statistics")
        and not changes_of(wrapper) <= {"rewards"}
    ]


def lacks_statistics(env: gymnasium.Env, statistics: Mapping[str, Any]) -> bool:
    """Whether a `NormalizeObservation` other than the last would start afresh."""
    for name, wrapper in _named_wrappers(env).items():
        if type(wrapper) is wrappers.NormalizeObservation and f"{name}/obs_rms/count" not in statistics:
            return True
    return False


def freeze_statistics(env: gymnasium.Env, statistics: Mapping[str, Any]) -> None:
    """Put `statistics` into the wrappers, and stop the updates of those that have `update_running_mean`."""
    named = _named_wrappers(env) if statistics else {}
    for path, value in statistics.items():
        if "/" in path:
            holder, attribute = _place(named, path)
            holder[attribute] = _like(holder.get(attribute), value)
        elif hasattr(named.get(path), "set_statistics"):
            named[path].set_statistics(_from_plain(value))
        else:
            raise _lacking(path)
    for wrapper in wrappers_of(env):
        if hasattr(wrapper, "update_running_mean"):
            wrapper.update_running_mean = False


def copy_statistics(env: gymnasium.Env) -> list[tuple[str, Any]]:
    """All that the wrappers have gathered, of rewards too, for training to go on in another copy of `env`."""
    gathered = []
    for wrapper in _gathering(env):
        if hasattr(wrapper, "get_statistics"):
            statistics = _declared_statistics(wrapper)
        else:
            statistics = {name: vars(wrapper)[name] for name in ("obs_rms", "return_rms") if name in vars(wrapper)}
        gathered.append((type(wrapper).__name__, copy.deepcopy(statistics)))
    return gathered


def put_statistics(env: gymnasium.Env, gathered: list[tuple[str, Any]]) -> None:
    """Put back what `copy_statistics` returned."""
    for wrapper, (_, statistics) in zip(_gathering(env), gathered, strict=True):
        if hasattr(wrapper, "get_statistics"):
            wrapper.set_statistics(copy.deepcopy(statistics))
        else:
            vars(wrapper).update(copy.deepcopy(statistics))


@contextmanager
def wrappers_kept(env: gymnasium.Env) -> Iterator[None]:
    """Leave the wrappers afterwards with the attributes and statistics that they have now."""
    attributes = [(wrapper, dict(vars(wrapper))) for wrapper in wrappers_of(env)]
    gathered = copy_statistics(env)
    try:
        yield
    finally:
        for wrapper, before in attributes:
            vars(wrapper).clear()
            vars(wrapper).update(before)
        put_statistics(env, gathered)


def _gathering(env: gymnasium.Env) -> list[Any]:
    known = (wrappers.NormalizeObservation, wrappers.NormalizeReward)
    return [wrapper for wrapper in wrappers_of(env) if hasattr(wrapper, "get_statistics") or isinstance(wrapper, known)]


def _named_wrappers(env: gymnasium.Env) -> dict[str, Any]:
    """Of Gymnasium's own wrappers, only `NormalizeObservation` carries anything that a policy sees across episodes."""
    named = {}
    seen: Counter[str] = Counter()
    last = last_normaliser(env)
    for wrapper in reversed(wrappers_of(env)):
        gathers_nothing = is_gymnasiums(wrapper) and type(wrapper) is not wrappers.NormalizeObservation
        if not gathers_nothing and not isinstance(wrapper, gymnasium.RewardWrapper) and wrapper is not last:
            name = type(wrapper).__name__
            seen[name] += 1
            named[f"{name}#{seen[name]}"] = wrapper
    return named


def _declared_statistics(wrapper: Any) -> dict[Any, Any]:
    name = type(wrapper).__name__
    if not hasattr(wrapper, "set_statistics"):
        raise InputError(f"{name}: has get_statistics(), and needs set_statistics(statistics) too")
    statistics = wrapper.get_statistics()
    if not isinstance(statistics, dict):
        raise InputError(f"{name}.get_statistics(): should return a dict, not {type(statistics).__name__}")
    return statistics


def _to_plain(value: Any, wrapper: gymnasium.Wrapper) -> Any:
    """JSON from which `_from_plain` makes the same types again."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": value.ravel().tolist(), "shape": list(value.shape), "dtype": str(value.dtype)}
    if isinstance(value, dict):
        return {"dict": [[_to_plain(key, wrapper), _to_plain(part, wrapper)] for key, part in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": [_to_plain(part, wrapper) for part in value]}
    if isinstance(value, list):
        return [_to_plain(part, wrapper) for part in value]
    if isinstance(value, np.integer | np.floating | np.bool_):
        return value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    raise InputError(
        f"{type(wrapper).__name__}.get_statistics(): holds a {type(value).__name__}; "
        "give numbers, text and arrays, in lists, tuples or dicts"
    )


def _from_plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_plain(part) for part in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return np.array(value["array"], value["dtype"]).reshape(value["shape"])
    if "tuple" in value:
        return tuple(_from_plain(value["tuple"]))
    return {_from_plain(key): _from_plain(part) for key, part in value["dict"]}


def _place(named: Mapping[str, Any], path: str) -> tuple[dict[str, Any], str]:
    """The dictionary that holds the attribute at the end of a path, and the attribute's name."""
    first, *steps, attribute = path.split("/")
    try:
        holder = vars(named[first])
        for step in steps:
            holder = holder[step] if isinstance(holder[step], dict) else vars(holder[step])
    except (KeyError, TypeError):
        raise _lacking(path) from None
    return holder, attribute


def _read(named: Mapping[str, Any], path: str) -> Any:
    holder, attribute = _place(named, path)
    return np.asarray(holder[attribute]).tolist()


def _like(old: Any, value: Any) -> Any:
    """A stored value as the same kind of container as the attribute's `old` value."""
    if isinstance(old, list | deque):
        items = [_like(None, item) for item in value]
        return deque(items, old.maxlen) if isinstance(old, deque) else items
    return np.array(value) if isinstance(value, list) else value


def _lacking(path: str) -> InputError:
    return InputError(f"env: the policy was trained through {path}, which this environment lacks")
