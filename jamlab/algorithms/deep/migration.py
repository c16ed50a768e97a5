"""Version 1 of the state of SAC and double DQN, in today's form. State in today's form passes unchanged."""

from typing import Any

import numpy as np
from ray.rllib.core import DEFAULT_MODULE_ID


def split_stacked_weights(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept all of a module's networks in one tensor, a row each."""
    if set(state) == {"weights"} and len(weights := state["weights"]) == 2:
        return {"q_network.weights": weights[:1], "target_network.weights": weights[1:]}
    if set(state) == {"weights", "log_temperature"}:
        networks = zip(("critics", "actor", "target_critics"), np.split(state["weights"], [2, 3]), strict=True)
        return {f"{name}.weights": rows for name, rows in networks} | {"log_temperature": state["log_temperature"][0]}
    return state


def name_optimizer_states(state: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Version 1 listed each optimizer's two moments and its count, in the order of `names`."""
    if "adam" not in state:
        return state
    named = {}
    for name, (mean, square, step) in zip(names, state["adam"], strict=True):
        shape = () if mean.size == 1 else (-1, mean.shape[-1])
        moments = {"exp_avg": mean.reshape(shape), "exp_avg_sq": square.reshape(shape), "step": step}
        named[name] = {"module_id": DEFAULT_MODULE_ID, "state": {"state": {0: moments}}}
    return named


def widen_rows(buffer: dict[str, Any], gamma: float) -> dict[str, Any]:
    """Version 1's rows were one step long, and ended in 1 if the episode went on."""
    rows, continues = buffer["rows"][:, :-1], buffer["rows"][:, -1:]
    added, greatest_priority, exponent = buffer["scalars"]
    return {
        "rows": np.hstack([rows, 1 - continues, np.ones_like(continues), gamma * continues]),
        "priorities": buffer["priorities"],
        "rng": buffer["rng"],
        "counts": {"added": added, "greatest_priority": greatest_priority, "fixed_exponent": exponent},
    }
