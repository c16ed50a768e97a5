"""What the earlier stages are worth under `robust`, in reference trials.

It is worked out from the information that the prior lets through. Comparing the widths of two sampled bands would
measure the same thing, but as a small difference of two noisy figures.

`robust`: each stage has its own curve, tied to the reference's by a prior that mixes "nearly equal" with "far off".

`reference-only` and `pooled` are the same model with a single curve. Levels are centred, scaled to a span of 1 and
turned so that success rises, which makes every result independent of their unit and origin.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from jamlab.fusion.methods import robust_model
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.methods.robust_model import OffsetModel, Scale
from jamlab.fusion.parallel import Executor
from jamlab.fusion.records import Array, Stage, pool
from jamlab.fusion.sampling.chains import sample
from jamlab.fusion.sampling.densities import chance_of_agreeing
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


_T4_VARIANCE = 7 / 5  # a t(4) density tells as much about its centre as a normal one of this variance times scale²
_MOST_DRAWS = 4000


def borrowed_trials(stages: Sequence[Stage], inflections: Array, log_steepness: Array, reference_size: int) -> float:
    """`stages` are standardised, with the reference first. The draws are shaped (draw, stage)."""
    stride = -(-len(inflections) // _MOST_DRAWS)
    inflections, log_steepness = inflections[::stride], log_steepness[::stride]
    prior, steepness = robust_model.OFFSET_PRIOR, np.exp(np.median(log_steepness, axis=0))
    own, *others = map(_information, stages, np.median(inflections, axis=0), steepness)
    near = np.array([_agreement(inflections, log_steepness, stage) for stage in range(1, len(stages))])
    tilt = (1 - prior.flatter) * prior.far_log_steepness + prior.flatter * prior.flatter_log_steepness
    near_scales = np.array([prior.near_logits, prior.near_log_steepness])
    far_scales = np.array([prior.far_logits + prior.far_spans * steepness[0], tilt])
    if_near, if_far = (
        own / (own + 1 / (_T4_VARIANCE * scales**2 + 1 / information))
        for scales, information in ((near_scales, near @ others / near.max()), (far_scales, np.sum(others, axis=0)))
    )
    variance_left = np.mean(near.max() * if_near + (1 - near.max()) * if_far)
    return float(reference_size * (1 / variance_left - 1))


def _information(stage: Stage, inflection: float, steepness: float) -> Array:
    """Fisher's, on the curve's height in logits and on its log steepness, each as if the other were known."""
    scores = np.clip(steepness * (stage.levels - inflection), -5, 5)
    weights = stage.weight * stage.trials * special.expit(scores) * special.expit(-scores)
    return np.array([weights.sum(), weights @ scores**2 + 1e-9])


def _agreement(inflections: Array, log_steepness: Array, stage: int) -> float:
    shifts, tilts = (values[:, stage] - values[:, 0] for values in (inflections, log_steepness))
    widths = 2 / np.exp(log_steepness[:, [0, stage]]).sum(axis=1)
    return max(chance_of_agreeing(shifts, tilts, widths, np.array(robust_model.OFFSET_PRIOR[1:])), 1e-12)
