"""The learned model as a policy file, and as tables that people can read."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.belief.posterior import Posterior
from jamlab.algorithms.policies import StoredPolicy
from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.filter import LEAST_CHANCE, NOISE_DOUBT
from jamlab.envs.mode_decision.likelihood import OUTLIER_SHARE
from jamlab.envs.mode_decision.qmdp import QMDPPolicy
from jamlab.files import to_json
from jamlab.pages.spreadsheet import csv_text

MODEL_FORMAT = 1


class BeliefPolicy(QMDPPolicy, StoredPolicy):
    """Takes raw pulses, and remembers them: call `begin()` before each mission."""

    kind = "belief"
    standalone_source = f'''import math

_tail = np.vectorize(math.erfc)
_memory = {{}}


def reset():
    """Call this before each mission: the policy remembers the pulses that it is given."""
    _memory.clear()


def act(observation):
    noise, prior = np.maximum(ARRAYS["noise_levels"], 1e-9)[:, None, None], ARRAYS["noise_prior"]
    predicted, weights = _memory.get("predicted", ARRAYS["start"]), _memory.get("weights", prior)
    offsets = abs(np.asarray(observation) - ARRAYS["centres"]) / ARRAYS["half_widths"]
    density = (_tail((offsets - 1) / noise / 2**0.5) - _tail((offsets + 1) / noise / 2**0.5)) / 4
    density += {OUTLIER_SHARE} * ((1 + noise) / (math.pi * ((1 + noise) ** 2 + offsets**2)) - density)
    logs = np.log(density / ARRAYS["half_widths"]).sum(axis=2) * np.any(observation)  # all zeros: a dropped pulse
    joint = weights[:, None] * (predicted + {LEAST_CHANCE}) * np.exp(logs - logs.max())
    joint /= joint.sum()
    action = int((ARRAYS["action_values"] @ joint.sum(axis=0)).argmax())
    surviving = ARRAYS["transitions"][action].copy()
    surviving[-1, -1] = 0
    _memory["predicted"] = joint.sum(axis=0) @ surviving
    _memory["weights"] = joint.sum(axis=1) + {NOISE_DOUBT} * (prior - joint.sum(axis=1))
    return action
'''

    def __init__(self, briefing: Briefing, posterior: Posterior) -> None:
        super().__init__(briefing, posterior.mean())
        self.posterior = posterior

    def arrays(self) -> dict[str, NDArray[Any]]:
        model = {name: value for name, value in vars(self.model).items() if value is not None}
        parts = {**vars(self.briefing), **vars(self.posterior), **model, "action_values": self.action_values}
        return {name: np.asarray(value) for name, value in parts.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        def values(model: Any) -> list[Any]:
            stored = (arrays[name] for name in model.__dataclass_fields__)
            return [array if array.ndim and array.dtype.kind == "f" else array.tolist() for array in stored]

        return cls(Briefing(*values(Briefing)), Posterior(*values(Posterior)))

    def attachments(self) -> dict[str, str]:
        states, actions = self.briefing.states, self.briefing.actions
        tried, best = self.posterior.moves.sum(axis=2), self.action_values.argmax(axis=0)
        rows = [
            [
                state_name,
                action_name,
                "yes" if action == best[state] else "no",
                round(self.action_values[action, state], 3),
                round(tried[action, state], 1),
                *self.model.transitions[action, state].round(3),
            ]
            for state, state_name in enumerate(states)
            for action, action_name in enumerate(actions)
        ]
        columns = ["state", "action", "best", "value", "times tried", *(f"to {state}" for state in states)]
        model = {
            "format": MODEL_FORMAT,
            "noise": self.posterior.noise,
            "states": states,
            "start": self.model.start,
            "transitions": dict(zip(actions, self.model.transitions, strict=True)),
        }
        return {"learned-model.csv": csv_text(columns, rows), "learned-model.json": to_json(model)}
