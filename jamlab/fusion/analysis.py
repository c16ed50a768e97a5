"""`fuse`: read, order and fit the stages."""

from collections.abc import Sequence
from typing import Any, overload

from jamlab.errors import InputError
from jamlab.fusion.axis import Axis
from jamlab.fusion.decision.settings import FusionSettings
from jamlab.fusion.methods import METHODS, find_method
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.ordering import arrange, stage_key
from jamlab.fusion.parallel import Executor
from jamlab.fusion.reading import Input, Records, read_records
from jamlab.fusion.records import MAX_FITTED_LEVELS, Stage, pool
from jamlab.fusion.reporting.result import FusionResult, ResultsByCondition

SHOWN_BESIDE = ("robust", "reference-only", "pooled")


@overload
def fuse(
    data: Input,
    method: str = ...,
    *,
    by: None = ...,
    ray: bool | None = ...,
    address: str | None = ...,
    **options: Any,
) -> FusionResult: ...
@overload
def fuse(
    data: Input,
    method: str = ...,
    *,
    by: str | Sequence[str],
    ray: bool | None = ...,
    address: str | None = ...,
    **options: Any,
) -> ResultsByCondition: ...
def fuse(
    data: Input,
    method: str = "robust",
    *,
    by: str | Sequence[str] | None = None,
    ray: bool | None = None,
    address: str | None = None,
    **options: Any,
) -> FusionResult | ResultsByCondition:
    """Fuse success records from stages of unequal trust into the reference stage's success curve, and judge it.

    Nothing is written: `save` does that.

    Args:
        data: A path or a DataFrame, or a list of them.
        method: One of `METHODS`.
        by: Columns whose values each get a result of their own.
        ray: Whether chains run as Ray tasks; by default only a long job's do. The draws are the same either way.
        address: A Ray cluster to join.
        **options: The other options of `jamlab fuse`, which are the fields of `FusionSettings`: `require`, `rate`,
            `reference`, `weights`, `group`, `ignore` and so on.

    Returns:
        The result or, with `by`, a mapping from each condition to its result.
    """
    settings = FusionSettings.parse({"method": method, "by": by or (), **options})
    find_method(settings.method)
    executor = Executor(ray, address)
    records = read_records(data, settings)
    results = {
        condition: _fuse_stages(stages, condition, records, settings, executor)
        for condition, stages in arranged_conditions(records, settings).items()
    }
    return ResultsByCondition(results) if settings.by else results[""]


def arranged_conditions(records: Records, settings: FusionSettings) -> dict[str, list[Stage]]:
    """Each condition's stages in one order of trust, so that no simulation stands in for a missing reference."""
    by_name: dict[str, list[Stage]] = {}
    for stages in records.conditions.values():
        for stage in stages:
            by_name.setdefault(stage.name, []).append(stage)
    whole = [pool(parts, name) for name, parts in by_name.items()]
    order = arrange(whole, settings.reference, settings.order, settings.weights)
    arranged = {}
    for condition, stages in records.conditions.items():
        own = {stage_key(stage.name): stage for stage in stages}
        kept = {stage.name: stage.weight for stage in order if stage_key(stage.name) in own}
        try:
            if order[-1].name not in kept:
                raise InputError(f"the reference '{order[-1].name}' has no trials; remove the other stages' rows")
            arranged[condition] = arrange([own[stage_key(name)] for name in kept], order=list(kept), weights=kept)
        except InputError as error:
            raise InputError(f"{', '.join(settings.by)} '{condition}': {error}") from None
    return arranged


def _fuse_stages(
    stages: list[Stage], condition: str, records: Records, settings: FusionSettings, executor: Executor
) -> FusionResult:
    axis = Axis(records.unit, settings.log)
    fitted = [axis.placed(stage).coarsened(MAX_FITTED_LEVELS) for stage in stages]
    fits: dict[str, Fit] = {}
    for name in dict.fromkeys((settings.method, *SHOWN_BESIDE)):
        twin = next((other for other in fits if len(stages) == 1 and {name, other} <= set(SHOWN_BESIDE)), None)
        fits[name] = fits[twin] if twin else METHODS[name](fitted, settings, executor)
    return FusionResult(stages, fitted, settings, axis, fits, records, condition)
