"""What every algorithm's settings share. No Ray or Torch, so that a bad config fails at once."""

from typing import Any, ClassVar

from gymnasium import Space
from pydantic import Field

from jamlab.settings import Settings


class AlgorithmSettings(Settings):
    """The base of every algorithm's settings."""

    # Settings that version 1 of the stored formats lacks, with the values that give what such a run did
    added_since_release: ClassVar[dict[str, Any]] = {}

    env_runners: int = Field(0, ge=0, le=256)  # remote env runners; 0 samples in the learner's process

    def check_spaces(self, observations: Space, actions: Space) -> None:
        """Raise `InputError` if the algorithm cannot run on an environment with these spaces."""
