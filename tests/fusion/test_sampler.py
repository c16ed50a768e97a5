"""The sampler and its diagnostics, against known distributions and ArviZ."""

import math

import numba
import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jamlab.fusion import DESIGNS, METHODS, fuse
from jamlab.fusion.curves import Family
from jamlab.fusion.methods import robust, robust_model
from jamlab.fusion.methods.paper import kernel_density
from jamlab.fusion.parallel import IN_PROCESS
from jamlab.fusion.records import Stage
from jamlab.fusion.sampling import densities
from jamlab.fusion.sampling.diagnostics import diagnose
from jamlab.fusion.sampling.slice_sampler import slice_sample
from jamlab.fusion.settings import FitSettings

NOTHING = np.empty((1, 0, 0))
LINKS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


@numba.njit
def two_modes_and_a_wall(position, counts, table, constants):
    x, y = position[0], position[1]
    return math.log(math.exp(-0.5 * (x + 5) ** 2) + 3 * math.exp(-0.5 * (x - 5) ** 2)) - y if y > 0 else -math.inf


def test_samples_separate_modes_and_a_bounded_density():
    random = np.random.default_rng(0)
    model = two_modes_and_a_wall, NOTHING, NOTHING, np.empty(0)
    draws = slice_sample(*model, np.ones((1, 2)), np.eye(2)[None], 4000, 60, random)[:, 0]

    def mixture(share):
        return lambda x: share * stats.norm.cdf(x + 5) + (1 - share) * stats.norm.cdf(x - 5)

    assert stats.kstest(draws[:, 0], mixture(0.25)).pvalue > 0.01
    assert stats.kstest(draws[:, 1], "expon").pvalue > 0.01
    assert stats.kstest(draws[:, 0], mixture(0.30)).pvalue < 1e-4


@numba.njit
def two_needles(position, counts, table, constants):
    x, sharpness = position[0], counts[0, 0]
    return np.logaddexp(-sharpness * (x + 1) ** 2, math.log(3) - sharpness * (x - 1) ** 2)


def test_tempering_weighs_modes_that_a_plain_chain_never_leaves():
    def share_on_the_right(sharpness):
        rungs = sharpness.reshape(-1, 1, 1)
        start, random = -np.ones((rungs.size, 1)), np.random.default_rng(1)
        draws = slice_sample(two_needles, rungs, rungs, np.empty(0), start, rungs**-0.5, 40_000, 1, random)
        return np.mean(draws[:, 0] > 0)

    assert share_on_the_right(np.array([1e6])) == 0
    assert share_on_the_right(np.geomspace(1e6, 1, 8)) == pytest.approx(0.75, abs=0.03)


@given(
    st.sampled_from(list(LINKS)),
    st.sampled_from([(0.0, 1.0), (0.1, 1.0), (0.0, 0.9), (0.05, 0.8)]),
    st.floats(-10, 10),
    st.floats(-15, 15),
    st.integers(1, 70),
)
def test_compiled_likelihood_matches_scipy(link, bounds, intercept, slope, count):
    random = np.random.default_rng(count)
    counts = np.array([random.uniform(-1, 1, count), random.integers(0, 9, count), random.integers(0, 9, count)])
    scores, (floor, ceiling) = intercept + slope * counts[0], bounds
    with np.errstate(divide="ignore"):
        won = np.logaddexp(np.log(floor), np.log(ceiling - floor) + LINKS[link].logcdf(scores))
        lost = np.logaddexp(np.log(1 - ceiling), np.log(ceiling - floor) + LINKS[link].logsf(scores))
    family = Family(link, floor, ceiling)
    found = densities.log_likelihood(counts, 0, count, intercept, slope, family.constants())
    assert found == pytest.approx(counts[1] @ won + counts[2] @ lost, rel=1e-11, abs=1e-11)
    assert family.rate(scores) == pytest.approx(np.exp(won))


@pytest.mark.parametrize(("memory", "offset", "scale"), [(0, 0, 1), (0.9, 0, 1), (0.5, 0.5, 1), (0.3, 0, 3)])
def test_diagnostics_match_arviz(memory, offset, scale):
    chains = np.random.default_rng(2).standard_t(3, size=(4, 1001))
    for draw in range(1, 1001):
        chains[:, draw] += memory * chains[:, draw - 1]
    chains[0] = offset * chains.std() + scale * chains[0]
    found = diagnose(chains[..., None])
    ess = min(array_stats.ess(chains, method="bulk"), array_stats.ess(chains, method="tail", prob=(0.05, 0.95)))
    assert found.r_hat == pytest.approx(array_stats.rhat(chains), rel=1e-4)
    assert found.ess == pytest.approx(ess, rel=0.03)


def test_a_stuck_chain_fails():
    chains = np.random.default_rng(3).normal(size=(4, 1000, 1))
    assert diagnose(chains).passed
    chains[2] = 0.0
    assert not diagnose(chains).passed


def test_sampling_extends_itself_before_it_gives_up(table_b):
    assert not fuse(table_b, draws=50, extensions=0).trusted
    extended = fuse(table_b, draws=50)
    assert extended.trusted
    assert extended.curves.alpha.shape == (4, 50 * 2**extended.diagnostics.extensions)


def test_thinning_keeps_every_nth_draw_of_the_same_chain(table_b):
    every, thinned = (fuse(table_b, draws=3000 // thin, thin=thin).curves.beta for thin in (1, 3))
    np.testing.assert_array_equal(every[:, 2::3], thinned)


@pytest.mark.parametrize("kernel", ["epanechnikov", "gaussian"])
def test_carried_density_matches_a_direct_sum(kernel):
    draws = np.random.default_rng(4).gamma(3, size=2000)
    estimate = kernel_density(draws, kernel)
    points = np.r_[np.quantile(draws, np.linspace(0.01, 0.99, 30)), draws.max() + 10 * estimate.bandwidth]
    distance = (points[:, None] - draws) / estimate.bandwidth
    terms = np.maximum(1 - distance**2 / 5, 0) * 0.75 / 5**0.5 if kernel == "epanechnikov" else stats.norm.pdf(distance)
    with np.errstate(divide="ignore"):
        direct = np.log(terms.mean(axis=1) / estimate.bandwidth)
    found = [densities._carried_prior(point, estimate.table_row()) for point in points]
    assert found[:-1] == pytest.approx(direct[:-1], abs=0.01)
    assert found[-1] == pytest.approx(direct[-1], abs=0.5)


def draw_from_robust_prior(random, scale):
    """Inflection and log steepness of the reference, the next stage and a third, written from docs/fusion.md."""
    prior = robust_model.OFFSET_PRIOR

    def offset_from(inflection, log_steepness):
        near = random.random() < prior.equal
        centre, tilt = prior.far_centre, prior.far_log_steepness
        if near:
            centre, tilt = 0, prior.near_log_steepness
        elif random.random() < prior.flatter:
            centre, tilt = prior.flatter_centre, prior.flatter_log_steepness
        own = log_steepness + centre + tilt * random.standard_t(4)
        width = 2 / (math.exp(own) + math.exp(log_steepness))
        spread = prior.near_logits * width if near else prior.far_spans + prior.far_logits * width
        return inflection + spread * random.standard_t(4), own

    reference = random.standard_t(4), random.normal(scale.usual_log_steepness, robust_model.LOG_STEEPNESS_SD)
    second = offset_from(*reference)
    return [reference, second, offset_from(*(second if random.random() < prior.shared_error else reference))]


def calibration_p_values(repetitions, claimed_weight):
    """Simulation-based calibration (Talts and others 2018): the truth's rank among the draws must be uniform."""
    random = np.random.default_rng(5)
    scale = robust_model.Scale(centre=0.0, unit=1.0, usual_log_steepness=math.log(8))
    levels = np.linspace(-1.5, 1.5, 13)
    ranks = []
    for repetition in range(repetitions):
        truth = dict(zip(("field", "hwil", "ms"), draw_from_robust_prior(random, scale), strict=True))
        stages = []
        for name, (inflection, log_steepness) in reversed(truth.items()):
            successes = random.binomial(3, stats.logistic.cdf(math.exp(log_steepness) * (levels - inflection)))
            stages.append(Stage(name, levels, 1.0 * successes, np.full(13, 3.0), claimed_weight))
        settings = FitSettings(
            seed=repetition, chains=2, draws=25, thin=10, burn_in=200, extensions=0, floor=0, ceiling=1
        )
        fitted = robust.fit_offsets(stages, scale, settings, IN_PROCESS).by_stage
        shift = fitted["ms"].inflection - fitted["field"].inflection
        row = [np.sum(shift < truth["ms"][0] - truth["field"][0])]
        for name, (inflection, log_steepness) in truth.items():
            row += [np.sum(fitted[name].inflection < inflection), np.sum(np.log(-fitted[name].beta) < log_steepness)]
        ranks.append(row)
    uniform = (np.array(ranks) + random.random(np.shape(ranks))) / 51
    return [stats.chisquare(np.histogram(column, 10, (0, 1))[0]).pvalue for column in uniform.T]


@pytest.mark.slow
def test_robust_passes_simulation_based_calibration():
    assert min(calibration_p_values(400, claimed_weight=1.0)) > 0.01 / 7


@pytest.mark.slow
def test_calibration_catches_an_overconfident_posterior():
    assert min(calibration_p_values(100, claimed_weight=4.0)) < 1e-4


@pytest.mark.parametrize("method", METHODS)
def test_every_method_recovers_an_unbiased_curve(method):
    design = DESIGNS["no-bias"]
    rich = design.model_copy(update={"stages": [s.model_copy(update={"trials": 3000}) for s in design.stages]})
    fit = METHODS[method](rich.draw(np.random.default_rng(6)), FitSettings(draws=500), IN_PROCESS)
    levels = np.arange(11.0)
    assert fit.diagnostics.passed
    assert fit.curves.rates(levels).mean(axis=1) == pytest.approx(design.true_rates(levels), abs=0.02)
    assert np.median(fit.curves.inflection) == pytest.approx(7, abs=0.06)
    assert np.median(fit.curves.beta) == pytest.approx(-1, abs=0.06)
