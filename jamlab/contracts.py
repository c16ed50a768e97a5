"""Holding a user's evaluator or algorithm to a list of promises, and reporting all that are broken at once.

A check is a function without arguments. Its docstring is the promise, and it raises if that is not kept.
"""

from collections.abc import Callable, Iterable

from jamlab.errors import RunError


class BrokenPromise(Exception):
    """A check has failed. The message says what was found instead."""


def require(kept: object, otherwise: str) -> None:
    """Fail the running check, with the message `otherwise`, unless `kept` is true."""
    if not kept:
        raise BrokenPromise(otherwise)


def run_checks(subject: str, checks: Iterable[Callable[[], None]]) -> list[str]:
    """Run every check. Returns their promises, or raises `RunError` with each broken one."""
    kept = []
    broken = []
    for check in checks:
        try:
            check()
        except BrokenPromise as error:
            broken.append(f"\n  {check.__doc__} But: {error}")
        except Exception as error:  # the user's code may raise anything
            broken.append(f"\n  {check.__doc__} But: {type(error).__name__}: {error}")
        else:
            kept.append(str(check.__doc__))
    if broken:
        raise RunError(f"{subject} breaks its contract:{''.join(broken)}")
    return kept
