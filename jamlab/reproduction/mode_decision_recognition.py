"""The SAC-ADPER paper's recognition experiment: its Table 7 and Figure 4."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy import stats

from jamlab.envs.mode_decision.pulses import Pulses
from jamlab.envs.mode_decision.recogniser import fit_recogniser, recognise
from jamlab.envs.mode_decision.scenario import ModeDecisionOptions
from jamlab.pages import COLOURS, new_figure
from jamlab.reproduction.claims import Claim, Estimate, Findings

PUBLISHED_ACCURACY = {0: 0.998, 0.75: 0.895, 1.5: 0.721}
PULSES_PER_STATE = 20_000
DRAWN_PER_STATE = 120
GRID = 200  # points along each side of the picture of the regions
# The two parameters that the picture shows, as columns of a pulse description
BANDWIDTH = 2
REPETITION = 3


def recognition_study(findings: Findings) -> None:
    """Add the recogniser's accuracy at each noise level, on pulses that it was not fitted on."""
    section = findings.section("Recognition", f"{PULSES_PER_STATE:,} fresh pulses per state and noise level.")
    scenario = ModeDecisionOptions().scenario
    rng = np.random.default_rng(1)  # the recogniser's own pulses come from seed 0
    states = len(scenario.states)
    truth = np.repeat(np.arange(states), PULSES_PER_STATE)
    figure, panels = new_figure(1, 3, width=10, height=3.3)
    for axes, (noise, published) in zip(panels, PUBLISHED_ACCURACY.items(), strict=True):
        pulses = Pulses(scenario, noise)
        planes = fit_recogniser(pulses)
        offsets = pulses.draw_offsets(len(truth), rng)
        seen = (pulses.centres[truth] + pulses.half_widths[truth] * offsets).astype(np.float32)
        right = recognise(planes, seen, states, 0.0) == truth
        test = stats.binomtest(int(right.sum()), len(truth))
        accuracy = Estimate(test.statistic, *test.proportion_ci())
        section.claim(Claim.near(f"Accuracy at noise {noise:g}", published, accuracy, 0.02))

        _draw_regions(axes, pulses, planes)
        for state, name in enumerate(scenario.states):
            drawn = seen[truth == state][:DRAWN_PER_STATE]
            axes.plot(drawn[:, BANDWIDTH], drawn[:, REPETITION], ".", markersize=3, color=COLOURS[state], label=name)
        axes.set(title=f"noise {noise:g}", xlabel="bandwidth, scaled", ylabel="repetition, scaled")
        axes.set(xlim=(-2, 2), ylim=(-2, 2))
    entries = panels[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=states, fontsize=8, markerscale=2, frameon=False)
    caption = "Pulses, and the recogniser's regions in the slice where the other three parameters are at their mean."
    section.figure("mode-recognition", figure, caption)


def _draw_regions(axes: Axes, pulses: Pulses, planes: NDArray[np.float64]) -> None:
    """Shade the state that is recognised at each bandwidth and repetition."""
    states = len(pulses.centres)
    axis = np.linspace(-2, 2, GRID)
    points = np.tile(pulses.centres.mean(axis=0).astype(np.float32), (GRID**2, 1))
    points[:, BANDWIDTH] = np.tile(axis, GRID)
    points[:, REPETITION] = np.repeat(axis, GRID)
    regions = recognise(planes, points, states, 0.0).reshape(GRID, GRID)
    axes.contourf(axis, axis, regions, np.arange(states + 1) - 0.5, colors=COLOURS[:states], alpha=0.15)
