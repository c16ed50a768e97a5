"""Noticing that objects which compiled code counts on have been replaced.

Kernels know tensors by their addresses, and a user's callback may swap a network, a parameter or Adam's state at any
step. So unless the algorithm is private (`NetworkAlgorithm.keep_private`), this comparison runs at every update.
It is written for speed: its loops are `map`s of built-in functions, which run no Python code.
Nor does it look anything up by a tensor, whose `__hash__` is Python code.
"""

import operator
from collections.abc import Collection
from typing import Any

from torch import Tensor

_is_trained = operator.attrgetter("requires_grad")


class Watch:
    """Each `add_` method notes how something is now, and `has_changed` compares. Values inside tensors may change."""

    def __init__(self) -> None:
        self._dictionaries: list[dict[str, Any]] = []
        self._keys: list[str] = []
        self._entries: list[object] = []
        self._collections: list[Collection[object]] = []
        self._members: list[object] = []
        self._tensors: list[Tensor] = []
        self._addresses: list[int] = []
        self._held: list[Tensor] = []  # or new data could take one of these addresses
        self._parameters: list[Tensor] = []
        self._trained: list[bool] = []

    def add_entries(self, dictionary: dict[str, Any], *keys: str) -> None:
        """These keys must keep the very objects that they have, or stay absent."""
        for key in keys:
            self._dictionaries.append(dictionary)
            self._keys.append(key)
            self._entries.append(dictionary.get(key))

    def add_members(self, collection: Collection[object]) -> None:
        """It must keep the very members that it has, in their order."""
        self._collections.append(collection)
        self._members += collection

    def add_tensor(self, tensor: Tensor) -> None:
        """Its data must stay where they are."""
        self._tensors.append(tensor)
        self._addresses.append(tensor.data_ptr())
        self._held.append(tensor.detach())

    def add_parameter(self, parameter: Tensor) -> None:
        """The same, and it must stay frozen or trained."""
        self.add_tensor(parameter)
        self._parameters.append(parameter)
        self._trained.append(parameter.requires_grad)

    def has_changed(self) -> bool:
        """Whether anything differs from when it was added."""
        members: list[object] = []
        for collection in self._collections:
            members += collection
        entries = map(dict.get, self._dictionaries, self._keys)
        return (
            any(map(operator.is_not, entries, self._entries))
            or len(members) != len(self._members)
            or any(map(operator.is_not, members, self._members))
            or list(map(Tensor.data_ptr, self._tensors)) != self._addresses
            or list(map(_is_trained, self._parameters)) != self._trained
        )
