"""`fuse`: read, order and fit the stages."""

from collections.abc import Sequence
from typing import Any

from jamlab.fusion.decision.settings import FusionSettings
from jamlab.fusion.methods import METHODS, find_method
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.ordering import arrange
from jamlab.fusion.parallel import Executor
from jamlab.fusion.reading import Input, Records, read_records
from jamlab.fusion.reading.origins import training_tags
from jamlab.fusion.records import Flag, Stage
from jamlab.fusion.reporting.result import FusionResult

SHOWN_BESIDE = ("robust", "reference-only", "pooled")
MAX_FITTED_LEVELS = 5000  # a stage


def fuse(
    data: Input, method: str = "robust", *, ray: bool | None = None, address: str | None = None, **options: Any
) -> FusionResult:
    """Fuse success records from stages of unequal trust into the reference stage's success curve.

    `data` is a path or a DataFrame, or a list of them. `options` are the fields of `FusionSettings`. Chains run as
    Ray tasks if `ray` is true, `address` is given or the job is long; the draws are the same either way. Nothing is
    written: `save` does that.
    """
    settings = FusionSettings.parse({"method": method, **options})
    find_method(settings.method)
    executor = Executor(ray, address)
    return fuse_records(read_records(data, settings), settings, executor)


def fuse_records(records: Records, settings: FusionSettings, executor: Executor) -> FusionResult:
    arranged = arrange(records.conditions[""], settings.reference, settings.order, settings.weights)
    stages = [stage.coarsened(MAX_FITTED_LEVELS) for stage in arranged]
    fits: dict[str, Fit] = {}
    for name in dict.fromkeys((settings.method, *SHOWN_BESIDE)):
        twin = next((other for other in fits if len(stages) == 1 and {name, other} <= set(SHOWN_BESIDE)), None)
        fits[name] = fits[twin] if twin else METHODS[name](stages, settings, executor)
    flags = [*records.flags, *_merging_flags(arranged)]
    return FusionResult(stages, settings, fits, flags, records.files, training_tags(records.links))


def _merging_flags(stages: Sequence[Stage]) -> list[Flag]:
    return [
        Flag(
            "merged levels",
            f"stage '{stage.name}' has {stage.levels.size:,} distinct levels; neighbours were merged into "
            f"{MAX_FITTED_LEVELS:,}, each at its trials' mean level",
        )
        for stage in stages
        if stage.levels.size > MAX_FITTED_LEVELS
    ]
