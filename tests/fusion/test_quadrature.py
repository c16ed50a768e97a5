"""Posteriors against sums over a grid, with the models written out again in plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

from jamlab.fusion import fuse, generate
from jamlab.fusion.methods import robust_model
from jamlab.fusion.methods.paper import kernel_density

FIXED_BOUNDS = {"floor": 0, "ceiling": 1}
LINKS = {"logit": (stats.logistic, 1.0), "probit": (stats.norm, 0.627), "cloglog": (stats.gumbel_l, 0.68)}


def grid(first, second):
    return [axis.ravel() for axis in np.meshgrid(first, second)]


def likelihood(table, alpha, beta, link="logit", floor=0.0, ceiling=1.0):
    scores = np.clip(-(alpha[:, None] + beta[:, None] * table.sir.to_numpy()), -700, 700)
    rates = floor + (ceiling - floor) * LINKS[link][0].cdf(scores)
    logs = stats.binom.logpmf(table.successes.to_numpy(), table.trials.to_numpy(), rates).sum(axis=1)
    return np.exp(logs - logs.max())


def reference_prior(inflection, log_steepness, levels):
    span = np.ptp(levels)
    usual = np.log(robust_model.USUAL_LOGITS_PER_SWEEP / span)
    centre = levels.min() + span / 2
    return stats.t.pdf(inflection, 4, centre, span) * stats.norm.pdf(
        log_steepness, usual, robust_model.LOG_STEEPNESS_SD
    )


def errors(draws, values, weights):
    """How far the draws' first two moments lie from the grid's, in Monte Carlo standard errors."""
    mean = np.average(values, weights=weights)
    pairs = [(draws, mean), ((draws - mean) ** 2, np.average((values - mean) ** 2, weights=weights))]
    return [abs(sample.mean() - exact) / array_stats.mcse(sample, method="mean") for sample, exact in pairs]


def curve_errors(curves, inflection, log_steepness, weights, per_logit=1.0):
    # The arctangent tames the inflection's heavy tails, whose higher moments no sample can pin down.
    centre = np.average(inflection, weights=weights)
    return [
        *errors(np.arctan(curves.inflection - centre), np.arctan(inflection - centre), weights),
        *errors(np.log(-curves.beta / per_logit), log_steepness, weights),
    ]


@pytest.mark.parametrize(
    ("successes", "trials", "options"),
    [
        ([2, 5, 8], 10, {}),
        ([2, 5, 8], 10, {"link": "probit"}),
        ([2, 5, 8], 10, {"link": "cloglog"}),
        ([4, 6, 11, 17, 18], 20, {"floor": 0.1, "ceiling": 0.95}),
        ([0, 0, 1, 1], 1, {}),
        ([0, 2, 3], 3, {}),
    ],
)
def test_one_stage(successes, trials, options):
    table = pd.DataFrame({"sir": np.arange(len(successes)) - 1.0, "successes": successes, "trials": trials})
    stretch, log_steepness = grid(np.linspace(-6, 6, 700), np.linspace(-7, 8, 90))
    inflection = 0.3 * np.sinh(stretch)
    per_logit = LINKS[options.get("link", "logit")][1]
    beta = -per_logit * np.exp(log_steepness)
    weights = likelihood(table, -beta * inflection, beta, **options) * np.cosh(stretch)
    weights *= reference_prior(inflection, log_steepness, table.sir)

    curves = fuse(table, draws=10_000, **FIXED_BOUNDS | options).curves

    assert max(curve_errors(curves, inflection, log_steepness, weights, per_logit)) < 4


@pytest.mark.parametrize(("successes", "trials"), [([4, 6, 11, 17, 17], 20), ([23, 195], 200)])
def test_an_estimated_floor_and_ceiling(successes, trials):
    table = pd.DataFrame({"sir": np.linspace(-1, 3, len(successes)), "successes": successes, "trials": trials})
    stretch, log_steepness = grid(np.linspace(-3.5, 3.5, 150), np.linspace(-3, 5.5, 60))
    inflection, beta, prior = 1 + 0.5 * np.sinh(stretch), -np.exp(log_steepness), robust_model.BOUND_PRIOR
    shares = special.expit(-beta[:, None] * (table.sir.to_numpy() - inflection[:, None]))
    edges = np.linspace(0, 0.75, 21) ** 2
    gaps, masses = np.r_[0, (edges[1:] + edges[:-1]) / 2], np.diff(stats.beta.cdf(edges, 1, prior.shape))
    weights = np.zeros((gaps.size, gaps.size, beta.size))
    for low, high in np.ndindex(weights.shape[:2]):
        rates = np.clip(gaps[low] + (1 - gaps[low]) * (1 - gaps[high]) * shares, 1e-12, 1 - 1e-12)
        weights[low, high] = np.exp(np.log(rates) @ successes + np.log1p(-rates) @ (trials - np.array(successes)))
    floors, ceilings = (np.r_[1 - chance, chance * masses] for chance in (prior.floor, prior.ceiling))
    weights *= np.outer(floors, ceilings)[..., None] * np.cosh(stretch)
    weights *= reference_prior(inflection, log_steepness, table.sir)

    curves = fuse(table, draws=10_000).curves

    assert max(curve_errors(curves, inflection, log_steepness, weights.sum(axis=(0, 1)))) < 4
    assert max(errors(curves.floor, gaps, weights.sum(axis=(1, 2)))) < 4
    assert max(errors((1 - curves.ceiling) / (1 - curves.floor), gaps, weights.sum(axis=(0, 2)))) < 4


def test_days_as_groups():
    won = np.array([[3, 8, 10], [0, 2, 7], [5, 9, 10], [1, 6, 9]])
    levels = np.array([0.0, 2, 4])
    table = pd.DataFrame(
        {"day": np.repeat(range(4), 3), "sir": np.tile(levels, 4), "successes": won.ravel(), "trials": 10}
    )
    axes = np.linspace(-3.2, 3.2, 41), np.linspace(-1.2, 1.2, 25), np.linspace(-4.5, 3, 26)
    stretch, log_steepness, log_spread = (axis.ravel() for axis in np.meshgrid(*axes))
    inflection, spread, effects = 1.5 + np.sinh(stretch), np.exp(log_spread), np.linspace(-4.5, 4.5, 61)
    scores = (np.exp(log_steepness)[:, None] * (levels - inflection[:, None]))[:, None] + np.outer(spread, effects)[
        ..., None
    ]
    normal = special.softmax(-(effects**2) / 2)
    by_day = normal @ np.exp(special.log_expit(scores) @ won.T + special.log_expit(-scores) @ (10 - won.T))
    weights = by_day.prod(axis=1) * np.cosh(stretch) * reference_prior(inflection, log_steepness, levels)
    weights *= spread * stats.t.pdf(spread, 4, scale=robust_model.SPREAD_SCALE)

    curves = fuse(table, draws=5000, **FIXED_BOUNDS).curves

    assert max(curve_errors(curves, inflection, log_steepness, weights)) < 4
    assert max(errors(np.log(curves.spread), log_spread, weights)) < 4
    over_all_days = curves.rates([4]).reshape(curves.alpha.shape)
    assert max(errors(over_all_days, special.expit(scores[..., 2]) @ normal, weights)) < 4
    crossings = curves.level_for(0.8)[:50]
    assert np.diag(curves.rates(crossings)[:, :50]) == pytest.approx(0.8, abs=1e-4)


@pytest.mark.parametrize("design", ["small-bias", "example-2"])
@pytest.mark.slow
def test_robust_with_three_stages(design):
    table = generate(design, seed=3)
    axes = np.r_[2.5:9:0.08, 9:14:0.4], np.r_[-1.6:1.3:0.07, 1.3:4:0.2]
    inflection, log_steepness = grid(*axes)
    cell = np.prod(grid(*map(np.gradient, axes)), axis=0)
    beta = -np.exp(log_steepness)
    ms, hwil, field = (
        cell * likelihood(table[table.stage == s], -beta * inflection, beta) for s in ("MS", "HWIL", "FT")
    )
    prior = robust_model.OFFSET_PRIOR

    def student(value, scale):
        base = 1 + (value / scale) ** 2 / 4
        return 1 / (scale * base * base * np.sqrt(base))

    def tied_to(mass):
        """For each curve on the grid: the sum over another stage's curves of their mass times the offset's prior."""
        held = mass > 1e-5 * mass.max()
        shift, tilt = inflection[:, None] - inflection[held], log_steepness[:, None] - log_steepness[held]
        width = -2 / (beta[:, None] + beta[held])
        near = student(shift, prior.near_logits * width) * student(tilt, prior.near_log_steepness)
        tilted = (1 - prior.flatter) * student(-tilt - prior.far_centre, prior.far_log_steepness)
        tilted += prior.flatter * student(-tilt - prior.flatter_centre, prior.flatter_log_steepness)
        far = student(shift, 10 * prior.far_spans + prior.far_logits * width) * tilted
        return (prior.equal * near + (1 - prior.equal) * far) @ mass[held]

    alone = field * reference_prior(inflection, log_steepness, table.sir)
    from_ms = tied_to(ms)
    weights = alone * (
        (1 - prior.shared_error) * from_ms * tied_to(hwil) + prior.shared_error * tied_to(hwil * from_ms)
    )

    curves = fuse(table, draws=10_000, **FIXED_BOUNDS).curves

    assert max(curve_errors(curves, inflection, log_steepness, weights)) < 4
    assert max(curve_errors(curves, inflection, log_steepness, alone)) > 10


@pytest.mark.parametrize("kernel", ["epanechnikov", "gaussian"])
@pytest.mark.slow
def test_paper_after_each_stage(kernel):
    table = generate("example-1", seed=1)
    by_stage = fuse(table, "paper", kernel=kernel, draws=5000).fit.by_stage
    alpha, beta = grid(np.linspace(1, 9, 130), np.linspace(-2, -0.3, 130))
    prior = stats.norm.pdf(alpha, scale=20) * stats.norm.pdf(beta, scale=20)
    for name, curves in by_stage.items():
        weights = prior * likelihood(table[table.stage == name], alpha, beta)
        assert max(errors(curves.alpha, alpha, weights) + errors(curves.beta, beta, weights)) < 4, name
        carried = [kernel_density(draws, kernel) for draws in (curves.alpha, curves.beta)]
        prior = np.prod([np.interp(x, k.grid, k.density, 0, 0) for x, k in zip((alpha, beta), carried, strict=True)], 0)
