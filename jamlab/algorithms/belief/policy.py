"""The learned model as a policy file, and as tables that people can read.

The policy is QMDP (Littman, Cassandra and Kaelbling, 1995) on the posterior's mean. Its file holds the briefing and the
posterior, from which all else is worked out again.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.belief.posterior import Posterior
from jamlab.algorithms.exported_source import plain_source
from jamlab.algorithms.policies import StoredPolicy
from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.filter import SURVIVED, Filter, update_beliefs
from jamlab.envs.mode_decision.qmdp import QMDPPolicy
from jamlab.files import to_json
from jamlab.pages.spreadsheet import csv_text

MODEL_FORMAT = 1
# What an exported policy adds to the source of the filter's own kernel
_ENTRY_POINTS = '''


_mission = {}


def reset():
    """Call this before each mission: the policy remembers the pulses that it is given."""
    _mission.clear()


def act(observation):
    event = SURVIVED if _mission else STARTED
    if not _mission:
        _mission.update(beliefs=ARRAYS["beliefs"].copy(), weights=ARRAYS["weights"].copy(), action=0)
    constants = [array for name, array in ARRAYS.items() if name.startswith("constant")]
    pulses = np.asarray(observation, np.float32)[None]
    update_beliefs(_mission["beliefs"], _mission["weights"], pulses, [_mission["action"]], [event], *constants)
    _mission["action"] = int((ARRAYS["action_values"] @ _mission["beliefs"][0]).argmax())
    return _mission["action"]
'''


def _stored_fields(dataclass_type: type[Briefing | Posterior], arrays: dict[str, NDArray[Any]]) -> list[Any]:
    """The values of a dataclass's fields, in order. Tables of floats stay arrays, and all else becomes plain Python."""
    values = []
    for name in dataclass_type.__dataclass_fields__:
        if name not in arrays:  # an earlier release had fewer
            continue
        array = arrays[name]
        is_table = array.ndim > 0 and array.dtype.kind == "f"
        values.append(array if is_table else array.tolist())
    return values


class BeliefPolicy(QMDPPolicy, StoredPolicy):
    """Takes raw pulses, and remembers them: call `begin()` before each mission."""

    kind = "belief"

    def __init__(self, briefing: Briefing, posterior: Posterior) -> None:
        self.posterior = posterior
        super().__init__(briefing, posterior.mean())

    def arrays(self) -> dict[str, NDArray[Any]]:
        model = {name: value for name, value in vars(self.model).items() if value is not None}
        parts = {**vars(self.briefing), **vars(self.posterior), **model, "action_values": self.action_values}
        return {name: np.asarray(value) for name, value in parts.items()}

    def source(self) -> str:
        return f"{SURVIVED = }\n{plain_source(update_beliefs)}{_ENTRY_POINTS}"

    def exported_arrays(self) -> dict[str, NDArray[Any]]:
        fresh = Filter(self.briefing, self.model, 1)
        arrays = {"beliefs": fresh.beliefs, "weights": fresh.noise_weights, "action_values": self.action_values}
        return arrays | {f"constant{index}": constant for index, constant in enumerate(fresh.constants)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        briefing = Briefing(*_stored_fields(Briefing, arrays))
        posterior = Posterior(*_stored_fields(Posterior, arrays))
        return cls(briefing, posterior)

    def attachments(self) -> dict[str, str]:
        model = {
            "format": MODEL_FORMAT,
            "noise": self.posterior.noise,
            "noise_scale": self.posterior.noise_scale,
            "states": self.briefing.states,
            "start": self.model.start,
            "transitions": dict(zip(self.briefing.actions, self.model.transitions, strict=True)),
        }
        return {"learned-model.csv": self._model_table(), "learned-model.json": to_json(model)}

    def _model_table(self) -> str:
        """CSV with a row for each state and action."""
        states = self.briefing.states
        tried = self.posterior.moves.sum(axis=2)
        best = self.action_values.argmax(axis=0)
        rows = []
        for state, state_name in enumerate(states):
            for action, action_name in enumerate(self.briefing.actions):
                is_best = "yes" if action == best[state] else "no"
                value = round(self.action_values[action, state], 3)
                times = round(tried[action, state], 1)
                chances = self.model.transitions[action, state].round(3)
                rows.append([state_name, action_name, is_best, value, times, *chances])
        columns = ["state", "action", "best", "value", "times tried", *(f"to {state}" for state in states)]
        return csv_text(columns, rows)
