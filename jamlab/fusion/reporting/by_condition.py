"""A result for each value of the columns that `by` names."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol, TypedDict, TypeVar

from jamlab.fusion.decision.settings import FusionSettings

CONDITIONS_FORMAT = 1


class _Result(Protocol):
    @property
    def settings(self) -> FusionSettings: ...

    def to_dict(self) -> Any: ...


Result = TypeVar("Result", bound=_Result)


class ConditionsSummary(TypedDict):
    """What `to_dict` returns for several conditions."""

    format: int
    by: list[str]
    conditions: dict[str, Any]


class ByCondition(Mapping[str, Result]):
    """A read-only mapping from each condition to its result. It prints as all of them in turn."""

    def __init__(self, results: dict[str, Result]) -> None:
        self._results = results

    def __getitem__(self, condition: str) -> Result:
        return self._results[condition]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def to_dict(self) -> ConditionsSummary:
        """The columns as `by`, and each result's `to_dict()` under `conditions`."""
        by = list(next(iter(self.values())).settings.by)
        conditions = {condition: result.to_dict() for condition, result in self.items()}
        return {"format": CONDITIONS_FORMAT, "by": by, "conditions": conditions}

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.values()))

    __repr__ = __str__
