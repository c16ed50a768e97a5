"""What the earlier stages are worth under `robust`, in reference trials.

It is worked out from the information that the prior lets through. Comparing the widths of two sampled bands would
measure the same thing, but as a small difference of two noisy figures.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from jamlab.fusion.methods import robust_model
from jamlab.fusion.records import Array, Stage
from jamlab.fusion.sampling.densities import chance_of_agreeing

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
