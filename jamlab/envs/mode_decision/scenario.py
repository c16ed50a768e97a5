"""The radar, the mission and the environment's arguments, validated.

`ModeDecisionOptions` holds the arguments. Its `Scenario` starts from the paper's radar in `paper.yaml`, from a user's
file or from a generated radar, and gives its tables as arrays.
"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from jamlab.envs.mode_decision.generator import Recipe
from jamlab.envs.scenario_files import load_scenario
from jamlab.settings import Settings, unknown
from jamlab.yaml_input import read_yaml

PAPER_SCENARIO = Path(__file__).with_name("paper.yaml")
MAX_STATES = 64
MAX_ACTIONS = 128
MAX_PARAMETERS = 32
MAX_HORIZON = 100_000
SUM_TOLERANCE = 1e-6
NARROWEST_RANGE = 1e-6  # as a share of a parameter's whole span; observations are single-precision

Probability = Annotated[float, Field(ge=0, le=1)]
Number = Annotated[float, Field(ge=-1e15, le=1e15)]
Noise = Annotated[float, Field(ge=0, le=1000)]
_AnyCase = BeforeValidator(lambda given: given.strip().lower() if isinstance(given, str) else given)
NoiseScale = Annotated[Literal["state", "common"], _AnyCase]
AssumedScale = Annotated[Literal["either", "state", "common"], _AnyCase]


def neighbours(states: int) -> NDArray[np.bool_]:
    """By state and next state: whether the move is by one threat level at most."""
    return abs(np.subtract.outer(range(states), range(states))) <= 1


class Rewards(Settings):
    """Equations 4 and 5 of the paper."""

    success: Number = 10.0
    failure: Number = -10.0
    threat_down: Number = 0.1
    threat_up: Number = -0.15
    threat_same: list[Number] | None = None  # one per state; by default from 0.1 in the first down to 0 in the last


class Change(Settings):
    """What is different from `mission` on, counted from 1. A key that is left out stays as it was."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    mission: int = Field(ge=1)
    noise: Noise | None = None
    noise_scale: NoiseScale | None = None
    transitions: dict[str, list[list[Probability]]] | None = None  # of some or all of the actions
    perturbation: Probability | None = None
    perturbation_seed: int | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.model_dump(exclude_none=True, exclude={"mission"}):
            raise ValueError("changes nothing; give noise, noise_scale, transitions or perturbation")
        return self


class Scenario(Settings):
    """A radar, and the mission against it. `states` are in order of rising threat."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    format: Annotated[Literal[1], BeforeValidator(lambda given: 1 if given == "1" else given)] = 1
    states: list[str] = Field(min_length=2, max_length=MAX_STATES)
    transitions: dict[str, list[list[Probability]]] = Field(min_length=2, max_length=MAX_ACTIONS)
    pulses: dict[str, list[tuple[Number, Number]]] = Field(min_length=1, max_length=MAX_PARAMETERS)
    rewards: Rewards = Rewards()
    start: str | list[Probability] | None = None  # a state's name, `uniform` or a distribution; None: the first state
    horizon: int = Field(100, ge=1, le=MAX_HORIZON)
    noise_degrees_of_freedom: float | None = Field(None, gt=2)  # Student's t with the same variance; None: Gaussian
    noise_scale: NoiseScale = "state"  # the unit of noise: the present state's half range, or the mean over states
    range_error: float = Field(0.0, ge=0, le=100)  # how far each true range lies from the briefed one, in half ranges
    range_error_seed: int = Field(0, ge=0)
    dropped_pulses: float = Field(0.0, ge=0, lt=1)  # the share of steps that observe all zeros
    perturbation: Probability = 0.0  # the share of each table row that is replaced by random moves to neighbours
    perturbation_seed: int = Field(0, ge=0)
    change: Change | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A checkpoint may be older than some of the keys."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        super().__setstate__(state | {"__dict__": defaults | state["__dict__"]})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({state.lower() for state in self.states}) < len(self.states):
            raise ValueError("states: a name is given twice")
        for action, table in self.transitions.items():
            self._check_table(table, f"transitions.{action}")
        for parameter, ranges in self.pulses.items():
            self._check_ranges(ranges, f"pulses.{parameter}")
        if self.rewards.threat_same is not None:
            self._require_one_per_state(self.rewards.threat_same, "rewards.threat_same", "values")
        if isinstance(self.start, list):
            self._require_distribution(self.start, "start")
        self.start_distribution()  # refuses an unknown name
        if self.change:
            self.changed()  # refuses a change that gives no valid scenario
        return self

    def _check_table(self, table: list[list[float]], place: str) -> None:
        self._require_one_per_state(table, place, "rows")
        for number, (state, row) in enumerate(zip(self.states, table, strict=True), 1):
            self._require_distribution(row, f"{place}, row {number} ({state})")

    def _check_ranges(self, ranges: list[tuple[float, float]], place: str) -> None:
        self._require_one_per_state(ranges, place, "ranges")
        span = np.ptp(ranges)
        for state, (low, high) in zip(self.states, ranges, strict=True):
            if not low < high:
                raise ValueError(f"{place}: the range of '{state}' must rise, not [{low:g}, {high:g}]")
            if high - low < NARROWEST_RANGE * span:
                raise ValueError(
                    f"{place}: the range of '{state}' is too narrow; "
                    f"it must cover {NARROWEST_RANGE:g} of the span of all ranges"
                )

    def changed(self) -> Self:
        """The scenario after its `change`."""
        assert self.change
        changes = self.change.model_dump(exclude_none=True, exclude={"mission", "noise"})
        tables = dict(self.transitions)
        names = {action.lower(): action for action in self.actions}
        for action, table in changes.pop("transitions", {}).items():
            if action.lower() not in names:
                raise ValueError(f"change.transitions: {unknown('action', action, self.actions)}")
            tables[names[action.lower()]] = table
        if "perturbation_seed" in changes and not changes.get("perturbation", self.perturbation):
            raise ValueError("change.perturbation_seed: has no effect without a perturbation")
        return self.parse(dict(self) | changes | {"transitions": tables, "change": None}, "change")

    def _require_one_per_state(self, values: list[Any], place: str, noun: str) -> None:
        if len(values) != len(self.states):
            raise ValueError(f"{place}: has {len(values)} {noun}, but there are {len(self.states)} states")

    def _require_distribution(self, values: list[float], place: str) -> None:
        self._require_one_per_state(values, place, "values")
        if abs(sum(values) - 1) > SUM_TOLERANCE:
            raise ValueError(f"{place}: sums to {sum(values):.7g}, not 1")

    @property
    def actions(self) -> list[str]:
        """The names of the working modes, in the order of their numbers."""
        return list(self.transitions)

    def transition_table(self) -> NDArray[np.float64]:
        """Probabilities by action, state and next state."""
        table = np.array(list(self.transitions.values()))
        if self.perturbation:
            moves = np.random.default_rng(self.perturbation_seed).exponential(size=table.shape)
            moves *= neighbours(len(self.states))
            table += self.perturbation * (moves / moves.sum(axis=2, keepdims=True) - table)
        return table / table.sum(axis=2, keepdims=True)

    def start_distribution(self) -> NDArray[np.float64]:
        """The chance that a mission starts in each state."""
        if isinstance(self.start, list):
            return np.array(self.start) / sum(self.start)
        names = [state.lower() for state in self.states]
        start = self.start.lower() if self.start else names[0]
        if start in names:
            return np.eye(len(names))[names.index(start)]
        if start == "uniform":
            return np.full(len(names), 1 / len(names))
        raise ValueError(f"start: {unknown('state', self.start, [*self.states, 'uniform'])}")

    def process_rewards(self) -> NDArray[np.float64]:
        """Equation 5, by state and next state."""
        count = len(self.states)
        # Equation 1: the threat falls where the next state comes before the present one.
        threat_falls = np.tri(count, k=-1, dtype=bool)
        table = np.where(threat_falls, self.rewards.threat_down, self.rewards.threat_up)
        if self.rewards.threat_same is None:
            np.fill_diagonal(table, np.linspace(0.1, 0, count))  # with five states, (5 - threat level) / 40
        else:
            np.fill_diagonal(table, self.rewards.threat_same)
        return table


@functools.cache
def _paper() -> dict[str, Any]:
    return read_yaml(PAPER_SCENARIO)


class ModeDecisionOptions(Settings):
    """The environment's arguments. `ModeDecisionEnv` explains them."""

    noise: Noise = 0.0
    threshold: Probability | None = None
    filter: bool = False
    filter_noise_scale: AssumedScale = "either"  # what the filter is told of `scenario.noise_scale`
    scenario: Scenario = Field(None, validate_default=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In a checkpoint of release 0.1.0, the filter knows one kind of noise."""
        super().__setstate__(state | {"__dict__": {"filter_noise_scale": "state"} | state["__dict__"]})

    def phases(self) -> dict[int, Self]:
        """The options in force from each mission on. They hold no change."""
        change = self.scenario.change
        if change is None:
            return {1: self}
        noise = self.noise if change.noise is None else change.noise
        after = self.model_copy(update={"scenario": self.scenario.changed(), "noise": noise})
        if change.mission == 1:
            return {1: after}
        unchanged = self.scenario.model_copy(update={"change": None})
        before = self.model_copy(update={"scenario": unchanged})
        return {1: before, change.mission: after}

    @field_validator("scenario", mode="before")
    @classmethod
    def _load(cls, given: Any) -> Scenario:
        if isinstance(given, Mapping) and "generate" in given:
            if "file" in given:
                raise ValueError("give `generate` or `file`, not both")
            changes = {key: value for key, value in given.items() if key != "generate"}
            recipe = Recipe.parse(given["generate"], prefix="generate")
            return load_scenario(Scenario, changes, recipe.generate())
        return load_scenario(Scenario, given, _paper())
