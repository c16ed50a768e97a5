"""Switching off a step of a library that has no option for it."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def disabled(owner: object, *names: str) -> Iterator[None]:
    """Make these functions of `owner` do nothing for a while. A name that it lacks raises, before anything changes."""
    originals = {name: getattr(owner, name) for name in names}
    for name in names:
        setattr(owner, name, lambda *_, **__: None)
    try:
        yield
    finally:
        for name, original in originals.items():
            setattr(owner, name, original)
