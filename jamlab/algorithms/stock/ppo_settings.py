"""The settings of `ppo`. The radar's tuned values come from its evaluator."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from jamlab.algorithms.deep.settings import NetworkSettings, Positive


class PPOSettings(NetworkSettings):
    """The settings of `ppo` in an experiment file."""

    added_since_release: ClassVar[dict[str, Any]] = {"activation": "relu", "history": 0}

    activation: Literal["relu", "tanh", "silu", "elu"] = "tanh"
    learning_rate: Positive = 1e-3
    rollout: int = Field(1000, ge=2, le=1_000_000)
    batch_size: int = Field(128, ge=1, le=65_536)
    epochs: int = Field(10, ge=1, le=1000)
    gae_lambda: float = Field(0.95, ge=0, le=1)
    clip: Positive = 0.2
    entropy_bonus: float = Field(0.0, ge=0)
