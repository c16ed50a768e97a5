"""`fuse`: read, order and fit the stages.

All that can be refused is refused before the first fit. Each condition is then fitted by the chosen method, and by
those that are always shown beside it. The result works its answers out from these fits when they are first asked for.
"""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, TypeAlias, overload

from jamlab.errors import InputError
from jamlab.fusion.axis import Axis
from jamlab.fusion.decision.plan_verdict import read_plan, settings_under
from jamlab.fusion.decision.settings import FusionSettings
from jamlab.fusion.decision.verdict import Judge
from jamlab.fusion.input import Input, Records, read_records
from jamlab.fusion.methods import METHODS, find_method
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.parallel import Executor
from jamlab.fusion.records import MAX_FITTED_LEVELS, Stage, has_curve, pool
from jamlab.fusion.reporting.plan import Plan
from jamlab.fusion.reporting.result import FusionResult, ResultsByCondition
from jamlab.fusion.trust_order import arrange, refuse_shared_seeds, stage_key

PlanSource: TypeAlias = Plan | str | PathLike[str]

SHOWN_BESIDE = ("robust", "reference-only", "pooled")


@overload
def fuse(
    data: Input,
    method: str = ...,
    *,
    by: None = ...,
    plan: PlanSource | None = ...,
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
    plan: PlanSource | None = ...,
    ray: bool | None = ...,
    address: str | None = ...,
    **options: Any,
) -> ResultsByCondition: ...
def fuse(
    data: Input,
    method: str = "robust",
    *,
    by: str | Sequence[str] | None = None,
    plan: PlanSource | None = None,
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
        plan: A plan to judge by: what `plan` returned, or its plan.json. It brings its requirements and assumptions.
        ray: Whether chains run as Ray tasks; by default only a long job's do. The draws are the same either way.
        address: A Ray cluster to join.
        **options: The other options of `jamlab fuse`, which are the fields of `FusionSettings`: `require`, `rate`,
            `reference`, `weights`, `group`, `ignore` and so on.

    Returns:
        The result or, with `by`, a mapping from each condition to its result.
    """
    options = {"method": method, "by": by or (), **options}
    if plan is None:
        settings = FusionSettings.parse(options)
    elif isinstance(plan, Plan):
        settings = settings_under(plan.to_dict(), options)
    else:
        settings = settings_under(read_plan(plan), options)
    find_method(settings.method)  # refuses an unknown one before any file is read
    executor = Executor(ray, address)
    records = read_records(data, settings, for_verdict=bool(settings.require))
    conditions = arranged_conditions(records, settings)
    _check_verdicts(conditions.values(), Axis(records.unit, settings.log), settings)
    results = {
        condition: _fuse_stages(stages, condition, records, settings, executor)
        for condition, stages in conditions.items()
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
        try:
            arranged[condition] = _arranged_like(order, stages)
            refuse_shared_seeds(arranged[condition])
        except InputError as error:
            if not settings.by:
                raise
            raise InputError(f"{', '.join(settings.by)} '{condition}': {error}") from None
    return arranged


def _arranged_like(order: list[Stage], stages: list[Stage]) -> list[Stage]:
    """One condition's stages, in the order and with the weights that the stages of all conditions have."""
    by_key = {stage_key(stage.name): stage for stage in stages}
    weights = {stage.name: stage.weight for stage in order if stage_key(stage.name) in by_key}
    reference = order[-1].name
    if reference not in weights:
        raise InputError(f"the reference '{reference}' has no trials; remove the other stages' rows")
    return arrange([by_key[stage_key(name)] for name in weights], order=list(weights), weights=weights)


def _check_verdicts(conditions: Iterable[list[Stage]], axis: Axis, settings: FusionSettings) -> None:
    """Refuse what cannot be judged, before any curve is fitted."""
    if settings.plan and not axis.may_be_in(settings.plan.unit):
        raise InputError(f"plan: its levels are in {settings.plan.unit}, and those of the trials in {axis.unit}")
    if not settings.requirements:
        return
    for stages in conditions:
        judge = Judge([axis.placed(stage) for stage in stages], None, axis, settings, settings.names_reference)
        judge.status(settings.requirements[0])  # which raises if the assumption or the plan cannot be used


def _fuse_stages(
    stages: list[Stage], condition: str, records: Records, settings: FusionSettings, executor: Executor
) -> FusionResult:
    axis = Axis(records.unit, settings.log)
    placed = [axis.placed(stage).coarsened(MAX_FITTED_LEVELS) for stage in stages]
    fits = _fits(placed, settings, executor) if has_curve(stages) else {}
    return FusionResult(stages, placed, settings, axis, fits, records, condition)


def _fits(stages: list[Stage], settings: FusionSettings, executor: Executor) -> dict[str, Fit]:
    """By the chosen method first, and then by those shown beside it."""
    fits: dict[str, Fit] = {}
    shared_fit = None  # with one stage, the methods in SHOWN_BESIDE are one model
    for name in dict.fromkeys((settings.method, *SHOWN_BESIDE)):
        if shared_fit is None:
            fits[name] = METHODS[name](stages, settings, executor)
        else:
            fits[name] = shared_fit
        if len(stages) == 1 and name in SHOWN_BESIDE:
            shared_fit = fits[name]
    return fits
