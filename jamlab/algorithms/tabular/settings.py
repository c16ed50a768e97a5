"""Settings of the tabular algorithms."""

from typing import ClassVar, Literal

from gymnasium import Space
from pydantic import Field

from jamlab.algorithms.settings import AlgorithmSettings
from jamlab.algorithms.tabular.indexing import TableShape, has_relay
from jamlab.errors import InputError


class TabularSettings(AlgorithmSettings):
    """What the settings of all tables share."""

    share_rows: ClassVar[bool] = True  # whether the relay's cell and move class only mask actions

    gamma: float = Field(0.9, ge=0, le=1)
    exploit_probability: float = Field(0.9, ge=0, le=1)  # the paper's ε: the chance of the greedy action
    parallel_envs: int = Field(1, ge=1, le=4096)  # stepped together; the table is updated after each joint step

    def check_spaces(self, observations: Space, actions: Space) -> None:
        TableShape.of(observations, actions, self.share_rows)


class QLearningSettings(TabularSettings):
    """The settings of `q-learning` in an experiment file."""

    share_rows = False

    gamma: float = Field(0.99, ge=0, le=1)
    parallel_envs: int = Field(16, ge=1, le=4096)
    learning_rate: float | None = Field(None, gt=0, le=1)  # None: falls with each entry's visits


class DGQLSettings(TabularSettings):
    """The settings of `dgql` in an experiment file. `variant` chooses among the rules in `q_table.py`."""

    variant: Literal["corrected", "paper"] = "corrected"
    parallel_envs: int = Field(128, ge=1, le=4096)
    learning_rate: float | None = Field(None, gt=0, le=1)


class FactoredQSettings(TabularSettings):
    """The settings of `factored-q` in an experiment file."""

    gamma: float = Field(1.0, ge=0, le=1)
    exploit_probability: float = Field(1.0, ge=0, le=1)
    optimism: float = Field(3.0, ge=0, le=100)  # standard deviations of doubt added to a reward while training

    def check_spaces(self, observations: Space, actions: Space) -> None:
        if not has_relay(observations):
            raise InputError("factored-q needs the action structure of a network with a relay; try q-learning")
        super().check_spaces(observations, actions)
