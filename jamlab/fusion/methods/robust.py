"""`robust`: each stage has its own curve, tied to the reference's by a prior that mixes "nearly equal" with "far off".

A stage that agrees with the reference so lends it its trials, and one that disagrees is all but ignored. The idea is
that of commensurate priors (Hobbs and others 2011, Biometrics 67, 1047) and of robust mixture priors (Schmidli and
others 2014, Biometrics 70, 1023). `reference-only` and `pooled` are the same model with a single curve.
`robust_model` has the priors and the coordinates that are sampled.
"""

import math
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

_T4_VARIANCE = 7 / 5  # a t(4) density tells as much about its centre as a normal one of this variance times scale²
_MOST_DRAWS = 4000


def robust(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    """The reference's curve, borrowing from each other stage as far as the two agree."""
    return fit_offsets(stages, Scale.of(stages, settings.direction), settings, executor)


def reference_only(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    """The reference's own curve. The other stages give only the prior's scale and, if need be, the direction."""
    return fit_offsets(stages[-1:], Scale.of(stages, settings.direction), settings, executor)


def pooled(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    """One curve for all stages, as if none were biased."""
    together = [pool([discounted(stage) for stage in stages])] if len(stages) > 1 else stages
    fit = fit_offsets(together, Scale.of(stages, settings.direction), settings, executor)
    return replace(fit, borrowed_trials=sum(stage.weight * stage.size for stage in stages[:-1]))


def fit_offsets(stages: Sequence[Stage], scale: Scale, settings: FitSettings, executor: Executor) -> Fit:
    """Sample the model for these stages, the reference last."""
    model = OffsetModel(stages, scale, settings)
    draws, diagnostics = sample(model.target, settings, executor, reported=model.reported)
    by_stage = model.curves(draws)
    borrowed = 0.0
    if len(stages) > 1:
        coordinates = model.by_stage(draws).reshape(-1, len(stages), model.width)
        borrowed = borrowed_trials(model.stages, coordinates[..., 0], coordinates[..., 1], stages[-1].size)
    return Fit(by_stage[stages[-1].name], diagnostics, model.described(), by_stage, borrowed_trials=borrowed)


def borrowed_trials(stages: Sequence[Stage], inflections: Array, log_steepness: Array, reference_size: int) -> float:
    """What the other stages are worth under `robust`, in reference trials.

    It is worked out from the information that the prior lets through. Comparing the widths of two sampled bands would
    measure the same thing, but as a small difference of two noisy figures.

    `stages` are standardised, with the reference first. The draws are shaped (draw, stage).
    """
    stride = math.ceil(len(inflections) / _MOST_DRAWS)
    inflections = inflections[::stride]
    log_steepness = log_steepness[::stride]
    steepness = np.exp(np.median(log_steepness, axis=0))
    # Informations and scales are pairs: for the curve's height, and for its log steepness.
    reference, *others = map(_information, stages, np.median(inflections, axis=0), steepness)
    agreements = np.array([_agreement(inflections, log_steepness, stage) for stage in range(1, len(stages))])
    near = agreements.max()

    def variance_left(scales: list[float], information: Array) -> Array:
        """The share of the reference's variance that stays, when the information comes through an unknown offset."""
        let_through = 1 / (_T4_VARIANCE * np.array(scales) ** 2 + 1 / information)
        return reference / (reference + let_through)

    prior = robust_model.OFFSET_PRIOR
    far_height = prior.far_logits + prior.far_spans * steepness[0]
    far_tilt = (1 - prior.flatter) * prior.far_log_steepness + prior.flatter * prior.flatter_log_steepness
    if_near = variance_left([prior.near_logits, prior.near_log_steepness], agreements @ others / near)
    if_far = variance_left([far_height, far_tilt], np.sum(others, axis=0))
    share_left = np.mean(near * if_near + (1 - near) * if_far)
    return float(reference_size * (1 / share_left - 1))


def _information(stage: Stage, inflection: float, steepness: float) -> Array:
    """Fisher's, on the curve's height in logits and on its log steepness, each as if the other were known."""
    scores = np.clip(steepness * (stage.levels - inflection), -5, 5)
    weights = stage.weight * stage.trials * special.expit(scores) * special.expit(-scores)
    return np.array([weights.sum(), weights @ scores**2 + 1e-9])


def _agreement(inflections: Array, log_steepness: Array, stage: int) -> float:
    """The posterior probability that a stage is nearly equal to the reference."""
    shifts = inflections[:, stage] - inflections[:, 0]
    tilts = log_steepness[:, stage] - log_steepness[:, 0]
    widths = 2 / np.exp(log_steepness[:, [0, stage]]).sum(axis=1)
    pair_prior = np.array(robust_model.OFFSET_PRIOR[1:])  # all but `shared_error`
    return max(chance_of_agreeing(shifts, tilts, widths, pair_prior), 1e-12)
