"""Settings of the neural algorithms. Defaults are measured; the paper's values are in the `paper-*` experiments."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from gymnasium import Space, spaces
from pydantic import Field, ValidationInfo, field_validator

from jamlab.algorithms.schedules import Schedule
from jamlab.algorithms.settings import AlgorithmSettings
from jamlab.errors import InputError

MAX_BUFFER_BYTES = 16 * 2**30
Positive = Annotated[float, Field(gt=0)]
_SCHEDULE_LIMITS = {"priority_exponent": 2.0, "importance_exponent": 1.0, "explore_probability": 1.0}


class NetworkSettings(AlgorithmSettings):
    hidden: list[Annotated[int, Field(ge=1, le=4096)]] = Field([64, 64], min_length=1, max_length=8)
    gamma: float = Field(0.9, ge=0, le=1)

    def check_spaces(self, observations: Space, actions: Space) -> None:
        if not isinstance(observations, spaces.Box) or not isinstance(actions, spaces.Discrete):
            found = f"{type(observations).__name__} observations and {type(actions).__name__} actions"
            raise InputError(f"needs Box observations and Discrete actions, but the environment has {found}")


class ReplaySettings(NetworkSettings):
    batch_size: int = Field(128, ge=1, le=65_536)
    warmup: int = Field(1000, ge=0)
    updates_per_step: float = Field(1.0, gt=0, le=1000)
    buffer_size: int = Field(100_000, ge=1, le=100_000_000)
    huber_threshold: Positive | None = 0.25
    priority_exponent: Schedule = Schedule.constant(0.0)
    importance_exponent: Schedule = Schedule(start=0.4, end=1.0, updates=2000)

    @field_validator(*_SCHEDULE_LIMITS, mode="before", check_fields=False)
    @classmethod
    def _complete_schedule(cls, given: Any, info: ValidationInfo) -> Schedule:
        """A mapping changes the default schedule's keys; a number is a constant."""
        name = info.field_name or ""
        if isinstance(given, Mapping):
            default = cls.model_fields[name].default.model_dump()
            shape = "piecewise" if given.get("points") else "linear"
            given = Schedule.parse({**default, "shape": shape, **{str(key).lower(): given[key] for key in given}})
        elif not isinstance(given, Schedule):
            given = cls._schedule_from_number(name, Schedule.parse({"start": given}).start)
        low, high = given.extremes()
        if low < 0 or high > _SCHEDULE_LIMITS[name]:
            raise ValueError(f"should stay between 0 and {_SCHEDULE_LIMITS[name]:g}, not reach {min(low, 0) or high:g}")
        return cls._constrain(name, given)

    @classmethod
    def _schedule_from_number(cls, name: str, number: float) -> Schedule:
        return Schedule.constant(number)

    @classmethod
    def _constrain(cls, name: str, schedule: Schedule) -> Schedule:
        return schedule

    def check_spaces(self, observations: Space, actions: Space) -> None:
        super().check_spaces(observations, actions)
        size = self.buffer_size * 8 * (math.prod(observations.shape or ()) + 4)
        if size > MAX_BUFFER_BYTES:
            raise InputError(f"buffer_size needs {size / 2**30:.0f} GiB; the limit is {MAX_BUFFER_BYTES // 2**30}")


class _SACFamily(ReplaySettings):
    """The id decides how priorities are used, so one experiment can compare all three with one `priority_exponent`."""

    actor_learning_rate: Positive = 5e-4
    critic_learning_rate: Positive = 5e-4
    temperature_learning_rate: float = Field(1e-3, ge=0)
    entropy_temperature: Positive = 0.1
    target_entropy: float = 0.6
    tau: float = Field(0.05, gt=0, le=1)


class SACSettings(_SACFamily):
    @classmethod
    def _constrain(cls, name: str, schedule: Schedule) -> Schedule:
        return Schedule.constant(0.0) if name == "priority_exponent" else schedule


class SACPERSettings(_SACFamily):
    priority_exponent: Schedule = Schedule.constant(0.6)

    @classmethod
    def _constrain(cls, name: str, schedule: Schedule) -> Schedule:
        return Schedule.constant(schedule.at(0)) if name == "priority_exponent" else schedule


class SACADPERSettings(_SACFamily):
    priority_exponent: Schedule = Schedule(start=0.6, end=0.0, updates=2000)

    @classmethod
    def _schedule_from_number(cls, name: str, number: float) -> Schedule:
        """A constant exponent would be plain PER, so a number is where the decay starts."""
        if name == "priority_exponent":
            return cls.model_fields[name].default.model_copy(update={"start": number})
        return Schedule.constant(number)


class DDQNSettings(ReplaySettings):
    learning_rate: Positive = 3e-4
    target_interval: int = Field(50, ge=1)
    explore_probability: Schedule = Schedule(start=1.0, end=0.1, updates=2000)


class PPOSettings(NetworkSettings):
    learning_rate: Positive = 3e-3
    rollout: int = Field(500, ge=2, le=1_000_000)
    batch_size: int = Field(128, ge=1, le=65_536)
    epochs: int = Field(10, ge=1, le=1000)
    gae_lambda: float = Field(0.5, ge=0, le=1)
    clip: Positive = 0.2
    entropy_bonus: float = Field(0.05, ge=0)
