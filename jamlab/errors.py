"""The two failures that users see. The command line prints them without a traceback."""


class InputError(ValueError):
    """Bad input, found before any work starts. The message names the file, key or row and the cause."""


class RunError(RuntimeError):
    """Work started and could not finish."""


class DamagedFile(InputError):
    """A stored file that cannot be read, unlike one of a later format."""


class TrackingWarning(UserWarning):
    """A result is whole, but MLflow lacks some of it."""
