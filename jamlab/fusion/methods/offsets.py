"""`robust`: each stage has its own curve, tied to the reference's by a prior that mixes "nearly equal" with "far off".

`reference-only` and `pooled` are the same model with a single curve. Levels are centred, scaled to a span of 1 and
turned so that success rises, which makes every result independent of their unit and origin.
"""

from collections.abc import Sequence
from dataclasses import replace

from jamlab.fusion.methods import robust_model
from jamlab.fusion.methods.borrowing import borrowed_trials
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.methods.robust_model import OffsetModel, Scale
from jamlab.fusion.parallel import Executor
from jamlab.fusion.records import Stage, pool
from jamlab.fusion.sampling.chains import sample
from jamlab.fusion.scatter import discounted
from jamlab.fusion.settings import FitSettings


def robust(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    return fit_offsets(stages, Scale.of(stages, settings.direction), settings, executor)


def reference_only(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    """The other stages give only the prior's scale and, if the reference leaves it open, the direction."""
    return fit_offsets(stages[-1:], Scale.of(stages, settings.direction), settings, executor)


def pooled(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    together = [pool([discounted(stage) for stage in stages])] if len(stages) > 1 else stages
    fit = fit_offsets(together, Scale.of(stages, settings.direction), settings, executor)
    return replace(fit, borrowed_trials=sum(stage.weight * stage.size for stage in stages[:-1]))


def fit_offsets(stages: Sequence[Stage], scale: Scale, settings: FitSettings, executor: Executor) -> Fit:
    model = OffsetModel(stages, scale, settings)
    draws, diagnostics = sample(model.target, settings, executor, reported=model.reported)
    by_stage = model.curves(draws)
    described, borrowed = scale.described(), 0.0
    for bound in model.free:
        chance, shape = getattr(robust_model.BOUND_PRIOR, bound), robust_model.BOUND_PRIOR.shape
        described[bound] = f"none, or with probability {chance:g} a gap of Beta(1, {shape:g})"
    if model.groups:
        described["spread"] = f"half Student t(4), scale {robust_model.SPREAD_SCALE:g} logits"
    if len(stages) > 1:
        described["offsets"] = robust_model.OFFSET_PRIOR._asdict()
        flat = draws[..., : model.width * len(stages)].reshape(-1, len(stages), model.width)
        borrowed = borrowed_trials(model.stages, flat[..., 0], flat[..., 1], stages[-1].size)
    return Fit(by_stage[stages[-1].name], diagnostics, described, by_stage, borrowed_trials=borrowed)
