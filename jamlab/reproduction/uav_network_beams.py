"""The UAV paper's closed-form results: two beam examples and the Fisher determinant."""

import numpy as np

from jamlab.envs.uav_network.beam_plots import plot_linear, plot_planar
from jamlab.envs.uav_network.beams import LinearArray, PlanarArray
from jamlab.envs.uav_network.information import range_doppler_matrix, ranging_information
from jamlab.pages import new_figure
from jamlab.reproduction.claims import Claim, Estimate, Findings

LINE = LinearArray(elements=50, spacing=1, wavelength=4, bits=2)
SIDE = LinearArray(elements=20, spacing=1, wavelength=3, bits=2)  # the paper leaves the element count out
# The planar example's repeats for azimuth (p) and for elevation (q): as printed, and those that give its angles
PRINTED = ([5], [3, 2])
CORRECTED = ([2, 5], [7])


def beam_study(findings: Findings) -> None:
    """Add the paper's worked examples, each worked out again."""
    section = findings.section("Beams and Fisher information", "Closed forms and array factors; nothing is sampled.")

    # Equation 4
    code = LINE.code([2, 3])
    predicted = LINE.predicted_pointing([2, 3])
    peak = LINE.realised_pointing(code)
    section.claim(
        Claim.near("Linear array: predicted pointing (°)", 56.44, Estimate.exact(predicted), 0.01),
        Claim.near("Linear array: the pattern peaks there (°)", 56.44, Estimate.exact(peak), 0.5),
    )

    # Equations 7 and 8
    plane = PlanarArray(SIDE, SIDE)
    for name, (p, q) in (("printed", PRINTED), ("corrected", CORRECTED)):
        elevation, azimuth = plane.predicted_pointing(p, q)
        inputs = f"Planar array, {name} inputs p={p}, q={q}"
        section.claim(
            Claim.near(f"{inputs}: elevation (°)", 6.15, Estimate.exact(elevation), 0.01),
            Claim.near(f"{inputs}: azimuth (°)", 31.87, Estimate.exact(azimuth), 0.01),
        )

    # Equations 15 and 16, for an arbitrary waveform
    matrix = range_doppler_matrix(sir=7, pulse_width=0.3, chirp_rate=2)
    ratio = np.linalg.det(matrix) / ranging_information(sir=7)
    section.claim(Claim.near("Determinant of equation 15, over η²/4", 1, Estimate.exact(float(ratio)), 0.001))

    loss_db = -10 * np.log10(LINE.pattern(code, peak))
    elevation, azimuth = plane.realised_pointing(plane.code(*CORRECTED))
    section.paragraph(
        f"Two-bit phases cost the linear array {loss_db:.2f} dB. The paper's planar "
        f"pattern peaks at 5.63° and 31.13°, for an array whose element count it does not give; {SIDE.elements} by "
        f"{SIDE.elements} elements give {elevation:.2f}° and {azimuth:.2f}°."
    )
    figure, (line_axes, plane_axes) = new_figure(1, 2, width=10)
    for repeats in ([2], [3], [2, 3]):
        plot_linear(line_axes, LINE, repeats)
    plot_planar(plane_axes, plane, *CORRECTED)
    section.figure("uav-beams", figure, "Two codes and their sum on a line; the corrected planar example.")
