"""The UAV paper's closed-form results: two beam examples and the Fisher determinant."""

import numpy as np

from jamlab.envs.uav_network.beam_plots import plot_linear, plot_planar
from jamlab.envs.uav_network.beams import LinearArray, PlanarArray
from jamlab.envs.uav_network.information import range_doppler_matrix, ranging_information
from jamlab.pages import new_figure
from jamlab.reproduction.claims import Claim, Estimate, Findings

LINE = LinearArray(elements=50, spacing=1, wavelength=4, bits=2)
SIDE = LinearArray(elements=20, spacing=1, wavelength=3, bits=2)  # the paper leaves the element count out
PRINTED, CORRECTED = ([5], [3, 2]), ([2, 5], [7])  # repeats for azimuth and for elevation


def beam_study(findings: Findings) -> None:
    section = findings.section("Beams and Fisher information", "Closed forms and array factors; nothing is sampled.")
    plane, code = PlanarArray(SIDE, SIDE), LINE.code([2, 3])
    peak = LINE.realised_pointing(code)
    section.claim(
        Claim.near(
            "Linear array: predicted pointing (°)", 56.44, Estimate.exact(LINE.predicted_pointing([2, 3])), 0.01
        ),
        Claim.near("Linear array: the pattern peaks there (°)", 56.44, Estimate.exact(peak), 0.5),
    )
    for name, (azimuth, elevation) in (("printed", PRINTED), ("corrected", CORRECTED)):
        angles = zip(("elevation", "azimuth"), (6.15, 31.87), plane.predicted_pointing(azimuth, elevation), strict=True)
        for angle, published, ours in angles:
            statement = f"Planar array, {name} inputs p={azimuth}, q={elevation}: {angle} (°)"
            section.claim(Claim.near(statement, published, Estimate.exact(ours), 0.01))
    ratio = np.linalg.det(range_doppler_matrix(sir=7, pulse_width=0.3, chirp_rate=2)) / ranging_information(7)
    section.claim(Claim.near("Determinant of equation 15, over η²/4", 1, Estimate.exact(float(ratio)), 0.001))

    realised = plane.realised_pointing(plane.code(*CORRECTED))
    section.paragraph(
        f"Two-bit phases cost the linear array {-10 * np.log10(LINE.pattern(code, peak)):.2f} dB. The paper's planar "
        f"pattern peaks at 5.63° and 31.13°, for an array whose element count it does not give; {SIDE.elements} by "
        f"{SIDE.elements} elements give {realised[0]:.2f}° and {realised[1]:.2f}°."
    )
    figure, (line_axes, plane_axes) = new_figure(1, 2, width=10)
    for repeats in ([2], [3], [2, 3]):
        plot_linear(line_axes, LINE, repeats)
    plot_planar(plane_axes, plane, *CORRECTED)
    section.figure("uav-beams", figure, "Two codes and their sum on a line; the corrected planar example.")
