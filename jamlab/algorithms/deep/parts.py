"""A user's class in place of one of an algorithm's parts."""

from typing import Any

from pydantic import ConfigDict, model_validator

from jamlab.errors import InputError
from jamlab.settings import Settings, import_object, unknown


class Part(Settings):
    """`module:Class`, or a mapping with that as its `id` and new values for attributes of the class."""

    model_config = ConfigDict(extra="allow")

    id: str

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"id": given} if isinstance(given, str) else given

    def load(self, setting: str, base: str) -> Any:
        """The class, or a subclass of it that has the given values.

        Args:
            setting: The setting's name, for messages.
            base: The import path of the class that it must derive from.
        """
        try:
            found = import_object(self.id)
        except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
            raise InputError(f"{setting}: cannot import '{self.id}' as module:Class: {error}") from None
        if not (isinstance(found, type) and issubclass(found, import_object(base))):
            raise InputError(f"{setting}: '{self.id}' should be a subclass of {base.replace(':', '.')}")
        own = (each for each in found.__mro__ if each.__module__.partition(".")[0] not in ("ray", "torch", "builtins"))
        attributes = {name: value for each in own for name, value in vars(each).items() if not name.startswith("_")}
        settable = [name for name, value in attributes.items() if not hasattr(value, "__get__")]
        for name in self.model_extra or ():
            if name not in settable:
                problem = unknown("attribute", name, settable) if settable else f"no attribute '{name}'"
                raise InputError(f"{setting}: {self.id}: {problem}")
        return type(found)(found.__name__, (found,), dict(self.model_extra)) if self.model_extra else found
