"""A user's class in place of one of an algorithm's parts: its learner, its module or its buffer.

An experiment file names the class. Any further keys become attributes of a subclass that is made on the spot, so that
a sweep can vary them.
"""

from typing import Any

from pydantic import ConfigDict, model_validator

from jamlab.errors import InputError
from jamlab.settings import Settings, import_object, unknown

_LIBRARIES = ("ray", "torch", "builtins")  # the attributes of their classes cannot be set here


class Part(Settings):
    """`module:Class`, or a mapping with that as its `id` and new values for attributes of the class."""

    model_config = ConfigDict(extra="allow")

    id: str

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"id": given} if isinstance(given, str) else given

    def load(self, setting: str, base: str) -> type:
        """The class, or a subclass of it that has the given values.

        Args:
            setting: The setting's name, for messages.
            base: The import path of the class that it must derive from.
        """
        try:
            kind = import_object(self.id)
        except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
            raise InputError(f"{setting}: cannot import '{self.id}' as module:Class: {error}") from None
        if not (isinstance(kind, type) and issubclass(kind, import_object(base))):
            raise InputError(f"{setting}: '{self.id}' should be a subclass of {base.replace(':', '.')}")
        if not self.model_extra:
            return kind
        settable = _settable_attributes(kind)
        for name in self.model_extra:
            if name not in settable:
                problem = unknown("attribute", name, settable) if settable else f"no attribute '{name}'"
                raise InputError(f"{setting}: {self.id}: {problem}")
        metaclass: type = type(kind)
        return metaclass(kind.__name__, (kind,), dict(self.model_extra))


def _settable_attributes(kind: type) -> list[str]:
    """The public attributes of a class and its bases that are plain values, and not methods or properties."""
    attributes: dict[str, object] = {}
    for base in kind.__mro__:
        package = base.__module__.partition(".")[0]
        if package not in _LIBRARIES:
            attributes.update(vars(base))
    return [name for name, value in attributes.items() if not name.startswith("_") and not hasattr(value, "__get__")]
