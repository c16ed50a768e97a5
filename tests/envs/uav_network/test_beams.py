import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jamlab.envs.uav_network.beam_plots import plot_linear, plot_planar
from jamlab.envs.uav_network.beams import LinearArray, PlanarArray
from jamlab.errors import InputError
from jamlab.pages import new_figure

LINE = LinearArray(elements=50, spacing=1, wavelength=4, bits=2)
SIDE = LinearArray(elements=20, spacing=1, wavelength=3, bits=2)
PLANE = PlanarArray(SIDE, SIDE)
repeats = st.lists(st.integers(-16, 16), max_size=3)


def test_linear_example():
    code = LINE.code([2, 3])
    peak = LINE.realised_pointing(code)
    assert LINE.predicted_pointing([2, 3]) == pytest.approx(56.44, abs=0.005)
    assert peak == pytest.approx(56.35, abs=0.005)
    assert 10 * np.log10(LINE.pattern(code, peak)) == pytest.approx(-1.53, abs=0.005)


def test_planar_example_needs_the_corrected_inputs():
    assert PLANE.predicted_pointing([2, 5], [7]) == pytest.approx((6.15, 31.87), abs=0.005)
    assert PLANE.predicted_pointing([5], [3, 2]) == pytest.approx((38.68, 11.08), abs=0.005)


@pytest.mark.slow
def test_planar_peak_is_that_of_the_full_pattern():
    code = PLANE.code([2, 5], [7])
    angles = np.arange(-89, 89, 0.1)
    pattern = PLANE.pattern(code, angles, angles)
    row, column = np.unravel_index(pattern.argmax(), pattern.shape)
    assert PLANE.realised_pointing(code) == pytest.approx((angles[row], angles[column]), abs=0.1)


def test_codes_repeat_and_add():
    array = LINE.with_elements_on(9)
    assert array.code([2]).tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 0]
    assert array.code([-3]).tolist() == [0, 0, 0, 3, 3, 3, 2, 2, 2]
    assert array.code([2, -3, 0]).tolist() == [0, 0, 1, 0, 1, 1, 1, 1, 2]


@given(st.integers(1, 40), st.integers(1, 4), repeats, st.floats(-90, 90))
def test_pattern_is_the_sum_over_elements(elements, bits, chosen, angle):
    array = LinearArray(elements, 8, 31, bits)
    code = array.code(chosen)
    phases = [n * 8 / 31 * np.sin(np.radians(angle)) - code[n] / 2**bits for n in range(elements)]
    assert array.pattern(code, angle) == pytest.approx(abs(np.mean(np.exp(2j * np.pi * np.array(phases)))) ** 2)


@given(st.integers(20, 200))
def test_width_follows_the_textbook_formula(elements):
    width = LinearArray(elements, 1, 2, 3).half_power_width()
    assert width == pytest.approx(np.degrees(0.886 * 2 / elements), rel=0.005)


def test_a_single_element_has_no_beam():
    assert LINE.with_elements_on(1).half_power_width() == 180


@given(st.floats(-60, 60), st.integers(-6, 6), st.integers(-6, 6))
def test_no_pair_of_codes_beats_the_strongest(angle, first, second):
    array = LinearArray(20, 8, 32, 3)
    best = array.pattern(array.strongest_codes(angle, 6), angle)
    assert best >= array.pattern(array.code([first, second]), angle) - 1e-9


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: LINE.predicted_pointing([1, 2]), "past the horizon"),
        (lambda: LINE.with_elements_on(51), "51 of 50"),
        (lambda: LinearArray(0, 1, 1, 2), "at least one element"),
        (lambda: PlanarArray(LINE, SIDE), "share their bits and wavelength"),
    ],
)
def test_impossible_requests_are_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_plots_peak_where_the_beam_points():
    _, (line_axes, plane_axes) = new_figure(1, 2)
    plot_linear(line_axes, LINE, [2, 3])
    plot_planar(plane_axes, PLANE, [2, 5], [7])
    angles, power = line_axes.lines[0].get_data()
    assert angles[power.argmax()] == pytest.approx(56.35, abs=0.1)
    image = plane_axes.images[0].get_array()
    assert np.array(np.unravel_index(image.argmax(), image.shape)) / 2 - 90 == pytest.approx((5.65, 31.04), abs=0.5)
