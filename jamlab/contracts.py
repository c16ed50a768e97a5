"""Running a list of promises, and reporting all that are broken at once."""

from collections.abc import Callable, Iterable

from jamlab.errors import RunError


class BrokenPromise(Exception):
    pass


def require(kept: object, otherwise: str) -> None:
    if not kept:
        raise BrokenPromise(otherwise)


def run_checks(subject: str, checks: Iterable[Callable[[], None]]) -> list[str]:
    """Each check's docstring is its promise. Returns the promises, or raises `RunError` with every broken one."""
    kept, broken = [], []
    for check in checks:
        try:
            check()
            kept.append(str(check.__doc__))
        except Exception as error:  # the user's code may raise anything
            cause = str(error) if isinstance(error, BrokenPromise) else f"{type(error).__name__}: {error}"
            broken.append(f"\n  {check.__doc__} But: {cause}")
    if broken:
        raise RunError(f"{subject} breaks its contract:{''.join(broken)}")
    return kept
