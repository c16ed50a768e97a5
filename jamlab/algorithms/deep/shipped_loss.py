"""Knowing whether a learner's loss is one of jamlab's, exactly as it was shipped.

A compiled loss holds the Python values that it saw when it was recorded. The shipped losses read none that change
during training. Nobody knows that of any other code, be it a subclass, a replaced method or an edit in a clone.
So the source is compared with a digest, and the classes' methods with those that they had when they were defined.
"""

import hashlib
import inspect
from pathlib import Path
from typing import TypeVar

# All that a pass through a shipped loss runs. After any edit to one of them, even to a comment, the shipped losses run
# in plain Torch, several times slower, until the digest is renewed. First make sure that they still read nothing that
# changes between updates, other than their batch and the parameters. Then set SHIPPED_DIGEST to what this prints:
#     python -c "from jamlab.algorithms.deep.shipped_loss import DIGEST; print(DIGEST)"
SOURCE_FILES = (
    "choices.py",
    "columns.py",
    "ddqn.py",
    "learner.py",
    "modules.py",
    "networks.py",
    "ppo.py",
    "sac.py",
    "td3.py",
)
SHIPPED_DIGEST = "f38e72bc737e5a00"

Class = TypeVar("Class", bound=type)
_methods_as_shipped: dict[type, dict[str, object]] = {}


def source_digest(folder: Path) -> str:
    """A hash of the `SOURCE_FILES` in a folder, whatever their line endings."""
    texts = [(folder / name).read_text(encoding="utf-8") for name in SOURCE_FILES]
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:16]


DIGEST = source_digest(Path(__file__).parent)  # read at import, so that it describes the code that runs


def shipped(kind: Class) -> Class:
    """Marks a class of jamlab's that takes part in a loss."""
    _methods_as_shipped[kind] = _methods(kind)
    return kind


def is_shipped(part: object) -> bool:
    """Whether an object's class is a marked one. A subclass is not."""
    return type(part) in _methods_as_shipped


def departure(parts: list[object]) -> str | None:
    """How these objects of marked classes differ from the shipped ones, or None if they do not."""
    if DIGEST != SHIPPED_DIGEST:
        return "the source of the shipped losses has been edited"
    for kind, methods in _methods_as_shipped.items():
        for name, method in _methods(kind).items():
            if methods.get(name) is not method:
                return f"{kind.__name__}.{name} has been replaced"
    for part in parts:
        for name, value in vars(part).items():
            if callable(value) and inspect.isfunction(getattr(type(part), name, None)):
                return f"{type(part).__name__}.{name} has been replaced"
    return None


def _methods(kind: type) -> dict[str, object]:
    return {name: value for name, value in vars(kind).items() if callable(value)}
