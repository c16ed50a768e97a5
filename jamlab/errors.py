"""The failures that users see: `InputError` before any work starts, and `RunError` after.

The command line prints both without a traceback. Any other exception is a fault in jamlab.
"""

import shlex
from collections.abc import Sequence


class InputError(ValueError):
    """Bad input, found before any work starts. The message names the file, key or row and the cause."""


class ChoiceNeeded(InputError):
    """Input that leaves a choice open. Each of `choices` has the arguments that settle it, and what they mean."""

    def __init__(self, question: str, choices: Sequence[tuple[Sequence[str], str]] = ()) -> None:
        self.question = question
        self.choices = choices
        super().__init__(self.with_command([]))

    def with_command(self, command: Sequence[str]) -> str:
        """The question, and for each choice a line to copy."""
        lines = [f"  {shlex.join([*command, *arguments])}  # {meaning}" for arguments, meaning in self.choices]
        return "\n".join([self.question, *lines])


class DamagedFile(InputError):
    """A stored file that is corrupt, and so may be set aside. One of a later format is a plain `InputError`."""


class RunError(RuntimeError):
    """Work started and could not finish."""


class TrackingWarning(UserWarning):
    """A result is whole, but MLflow lacks some of it."""
