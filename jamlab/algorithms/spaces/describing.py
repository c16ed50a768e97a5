"""Making a `Codec` from Gymnasium spaces, and refusing those that a network cannot take."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from jamlab.algorithms.spaces.codec import MASK_KEY, Codec
from jamlab.envs.random_policy import true_bounds
from jamlab.errors import InputError

MAX_FEATURES = MAX_CHOICES = 1_000_000


def make_codec(observations: Space, actions: Space, history: int = 0, info: Mapping[str, Any] | None = None) -> Codec:
    """The codec for these spaces.

    Args:
        observations: Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them. A Dict's
            `action_mask` is obeyed, and is no input unless it is all there is.
        actions: Discrete, MultiDiscrete, MultiBinary or a Box of floats.
        history: How many earlier observations and actions the network is also given.
        info: One of the environment's `info` dictionaries, which may hold an `action_mask`.

    Raises:
        InputError: A space is of another kind or too large, or a mask does not fit the actions.
    """
    parts, mask, example = list(_parts(observations, [])), None, None
    if isinstance(observations, spaces.Dict) and MASK_KEY in observations.spaces:
        parts = [part for part in parts if part["path"][0] != MASK_KEY] or parts
        mask, example = "observation", spaces.utils.flatdim(observations[MASK_KEY])
    elif info and MASK_KEY in info:
        given = info[MASK_KEY]
        mask, example = "info", sum(map(np.size, given)) if isinstance(given, tuple) else np.size(given)
    codec = Codec(parts, _actions(actions), mask, history)
    if mask and example != codec.mask_size:
        raise InputError(f"the {mask}'s {MASK_KEY} has {example} entries, which does not fit the actions {actions}")
    if not 0 < codec.features <= MAX_FEATURES:
        raise InputError(f"the network would have {codec.features:,} inputs; it can have 1 to {MAX_FEATURES:,}")
    if sum(codec.branches) > MAX_CHOICES:
        raise InputError(f"the network would have {sum(codec.branches):,} outputs; the limit is {MAX_CHOICES:,}")
    return codec


def network_spaces(codec: Codec) -> tuple[spaces.Box, Space]:
    """What a network sees (`codec.features` inputs, then `codec.mask_size` flags), and the actions that it takes."""
    observations = spaces.Box(-np.inf, np.inf, (codec.features + codec.mask_size,), np.float32)
    if len(codec.branches) == 1:
        return observations, spaces.Discrete(codec.branches[0])
    if codec.branches:
        return observations, spaces.MultiDiscrete(list(codec.branches))
    low, high, bounded = codec.bounds
    low, high = np.where(bounded, -1, low), np.where(bounded, 1, high)
    return observations, spaces.Box(low.astype(np.float32), high.astype(np.float32))


def _parts(space: Space, path: list[Any]) -> Iterator[dict[str, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _parts(part, [*path, key])
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        yield {"path": path, **_choices(space)}
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        pixels = isinstance(space, spaces.Box) and space.dtype == np.uint8
        scale = max(int(space.high.max()), 1) if pixels else 1  # type: ignore[union-attr]
        yield {"path": path, "size": math.prod(space.shape), "scale": scale}
    else:
        place = "".join(f"[{key!r}]" for key in path)
        raise InputError(
            f"a network cannot read the observation{place}, which is {type(space).__name__}; "
            "turn it into a Box or a discrete space with env.wrappers"
        )


def _choices(space: Any) -> dict[str, list[int]]:
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return {"starts": np.ravel(space.start).tolist(), "sizes": np.ravel(sizes).tolist()}


def _actions(space: Space) -> dict[str, Any]:
    form = {"shape": list(space.shape or ()), "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return form | _choices(space)
    if isinstance(space, spaces.MultiBinary):
        return form | _choices(spaces.MultiDiscrete(np.full(space.shape, 2)))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        space = true_bounds(space)
        return form | {"low": space.low.ravel().tolist(), "high": space.high.ravel().tolist()}
    raise InputError(f"a network takes Discrete, MultiDiscrete, MultiBinary or float Box actions, not {space}")
