import cmath
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from jamlab.envs.uav_network.information import GAMMA_SHAPE, Measure, range_doppler_matrix, ranging_information
from jamlab.envs.uav_network.options import UavNetworkOptions


@given(st.floats(0.01, 1000), st.floats(0.1, 3), st.floats(-10, 10))
def test_fisher_determinant_is_a_quarter_of_the_squared_sir(sir, pulse_width, chirp_rate):
    determinant = np.linalg.det(range_doppler_matrix(sir, pulse_width, chirp_rate))
    assert determinant == pytest.approx(sir**2 / 4, rel=1e-7)
    assert ranging_information(sir) == pytest.approx(determinant, rel=1e-7)


magnitudes = st.one_of(st.just(0.0), st.floats(-12, 9).map(math.exp))


@given(magnitudes, magnitudes, st.sampled_from(list(GAMMA_SHAPE)))
def test_mean_score_under_fluctuation_matches_quadrature(square, linear, law):
    measure = Measure(np.array(square), np.array(linear), -5.2, 14.4, law)
    echo = stats.gamma(GAMMA_SHAPE[law], scale=1 / GAMMA_SHAPE[law])
    logs = np.linspace(-25, 5, 60_001)
    f = np.exp(logs)
    expected = integrate.trapezoid(measure.score(square * f**2 + linear * f) * echo.pdf(f) * f, logs)
    assert measure.mean_score == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("law", list(GAMMA_SHAPE))
def test_mean_and_tail_match_sampling(law):
    measure = Measure(np.array(3.0), np.array(2.0), -5.2, 14.4, law)
    echo = np.random.default_rng(0).gamma(GAMMA_SHAPE[law], 1 / GAMMA_SHAPE[law], 400_000)
    assert measure.mean_value == pytest.approx(np.mean(3 * echo**2 + 2 * echo), rel=0.01)
    assert measure.probability_above(9, 2) == pytest.approx(np.mean(12 * echo**2 + 4 * echo > 9), abs=0.003)


def plain_sir(swarm, swarm_x, elements, step, relay_x, aim_x, transmit, forward, exponent):
    """The default scenario's link budget, one number at a time."""
    target_x = [2, 4, 6, 8, 10, 8, 6, 6, 4, 2][step]
    jammer1 = [9.4, 9.0, 9.8, 9.2, 9.4, 9.6, 9.0, 9.4, 9.8, 9.2][step]
    jammer2 = [10.6, 11.0, 10.2, 10.6, 10.8, 10.4, 10.6, 10.2, 11.0, 10.8][step]

    def response(code, x):
        turns = 8 * transmit / 299.792458 * (x - swarm_x) / math.hypot(x - swarm_x, 10)
        return abs(sum(cmath.exp(2j * math.pi * (n * turns - c / 8)) for n, c in enumerate(code)) / elements) ** 2

    def jammed(carrier, centre):
        low = carrier - 0.1 + 0.1 * swarm
        return max(0.01, (min(low + 0.1, centre + 0.2) - max(low, centre - 0.2)) / 0.1)

    terms = [[0] * elements] + [[sign * (n // p) for n in range(elements)] for p in range(1, 17) for sign in (1, -1)]
    codes = ([a + b for a, b in zip(first, second, strict=True)] for first in terms for second in terms)
    code = max(codes, key=lambda code: round(response(code, aim_x), 10))
    gains = [(elements / 41) ** exponent * response(code, target_x + shift) for shift in (-1.2, -0.6, 0, 0.6, 1.2)]
    echo = 10**1.7 * sum(strength * gain**2 for strength, gain in zip((1, 1, 1.2, 1, 1), gains, strict=True))
    off_axis = math.degrees(math.atan2(18, relay_x)) - (60 + 23 * step / 9)
    scan = max(0.001, 2 ** (-4 * (off_axis / 8) ** 2))
    relay = (1 + 1e5 * scan * jammed(forward, jammer2)) / 100
    return echo / (1 + 10**2.5 * gains[2] * jammed(transmit, jammer1) + relay)


@given(
    st.sampled_from(["ranging", "localisation"]), st.sampled_from([0.25, 1]), st.integers(0, 9), st.integers(0, 2799)
)
def test_tables_match_a_plain_link_budget(task, exponent, step, action):
    network = UavNetworkOptions(task=task, actions=2800, scenario={"gain_exponent": exponent}).network()
    *settings, width = map(float, network.actions.decode(action).values())
    elements = {5: 41, 21.25: 10, 37.5: 6, 53.75: 4, 70: 3}[width]
    if task == "ranging":
        first, second = (plain_sir(n, x, elements, step, *settings, exponent) for n, x in enumerate((4, 8)))
        expected = (first**2 + second**2) / 4
    else:
        first, second = (plain_sir(n, 6, on, step, *settings, exponent) for n, on in enumerate((4, elements)))
        expected = first**2 / 4 + 4 * second / math.radians(network.width_deg[action]) ** 2
    assert network.information.mean_value[step, action] == pytest.approx(expected, rel=1e-6)
