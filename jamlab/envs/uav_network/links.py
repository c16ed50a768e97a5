"""The two radio links: swarm to target and back, under jammer 1; swarm to relay, under jammer 2.

For each swarm, in linear units over noise,

    SIR = echo · Σ strength · gain² / (1 + jammer1 · gain · overlap + (1 + jammer2 · its gain · overlap) / forwarding)

The paper's equation 9 subtracts losses in dB from linear powers and pools the swarms, so it cannot be used as printed.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.constants import speed_of_light

from jamlab.envs.uav_network.actions import ActionSet
from jamlab.envs.uav_network.beams import LinearArray
from jamlab.envs.uav_network.information import Floats
from jamlab.envs.uav_network.scenario import Array, Jammer, Point, Scenario


@dataclass(frozen=True)
class Swarm:
    """A swarm of UAVs, which together are one linear array."""

    number: int  # 0 takes the lower half of the band, 1 the upper
    position: Point
    elements_on: tuple[int, ...]  # for each width level


def place_swarms(scenario: Scenario, task: str, actions: ActionSet) -> tuple[Swarm, Swarm]:
    """The task's two swarms. In localisation the first keeps one width, whatever the action."""
    by_action = tuple(elements_for_width(scenario.array, width) for width in actions.width_deg)
    if task == "ranging":
        positions = scenario.ranging.swarms
        first_elements = by_action
    else:
        positions = scenario.localisation.swarms
        fixed = elements_for_width(scenario.array, scenario.localisation.ranging_width_deg)
        first_elements = (fixed,) * len(by_action)
    return Swarm(0, positions[0], first_elements), Swarm(1, positions[1], by_action)


def array_at(array: Array, elements_on: int, carrier_ghz: float) -> LinearArray:
    """The scenario's array at one carrier, with only some of its elements on."""
    wavelength_mm = speed_of_light / carrier_ghz / 1e6
    return LinearArray(array.elements, array.spacing_mm, wavelength_mm, array.bits).with_elements_on(elements_on)


@lru_cache(maxsize=1024)
def realised_width(array: Array, elements_on: int) -> float:
    """The half-power width in degrees, at broadside and at the design frequency."""
    return array_at(array, elements_on, array.design_ghz).half_power_width()


def elements_for_width(array: Array, width_deg: float) -> int:
    """The number of elements whose beam is nearest to that width."""
    counts = range(array.fewest_elements, array.elements + 1)
    return min(counts, key=lambda count: abs(realised_width(array, count) - width_deg))


def angle_to(scenario: Scenario, swarm: Swarm, x: ArrayLike) -> Floats:
    """Degrees from the swarm's broadside to a point on the target's line."""
    return np.degrees(np.arctan2(np.asarray(x) - swarm.position[0], abs(scenario.target.y - swarm.position[1])))


def beam_gain(
    scenario: Scenario, swarm: Swarm, elements_on: int, carrier_ghz: float, aim_x: ArrayLike, angles: ArrayLike
) -> Floats:
    """Power gain of the beam aimed at each `aim_x`, toward each angle."""
    array = array_at(scenario.array, elements_on, carrier_ghz)
    codes = array.strongest_codes(angle_to(scenario, swarm, aim_x), scenario.array.longest_repeat)
    peak_gain = (elements_on / scenario.array.unit_gain_elements) ** scenario.gain_exponent
    return peak_gain * array.pattern(codes, angles)


def overlap(scenario: Scenario, swarm: Swarm, jammer: Jammer, jammer_ghz: Floats, carrier_ghz: ArrayLike) -> Floats:
    """The jammed share of the swarm's half band. The carriers' axis comes last."""
    half_band_ghz = scenario.radar.bandwidth_mhz / 2000
    reach_ghz = jammer.bandwidth_mhz / 2000  # to either side of the jammer's frequency
    low = np.asarray(carrier_ghz) + (swarm.number - 1) * half_band_ghz
    centre = jammer_ghz[..., None]
    shared_ghz = np.minimum(low + half_band_ghz, centre + reach_ghz) - np.maximum(low, centre - reach_ghz)
    share = (shared_ghz / half_band_ghz).round(9)  # bands that only touch share nothing
    return np.clip(share, scenario.radar.least_overlap, 1)


def scan_direction(scenario: Scenario) -> Floats:
    """Where jammer 2 points at each step, in degrees from the x axis."""
    return np.linspace(*scenario.jammer2.scan_deg, scenario.steps)


def scanning_gain(scenario: Scenario, relay_x: ArrayLike) -> Floats:
    """Jammer 2's gain toward the relay, by step and cell."""
    jammer = scenario.jammer2
    x, y = jammer.position
    bearing = np.degrees(np.arctan2(scenario.relay.y - y, np.asarray(relay_x) - x))
    off_axis = (bearing - scan_direction(scenario)[:, None] + 180) % 360 - 180  # from -180 to 180
    main_lobe = 2.0 ** (-4 * (off_axis / jammer.beam_width_deg) ** 2)  # Gaussian, with half power at half the width
    return np.maximum(jammer.sidelobe_gain, main_lobe)


def sir_table(scenario: Scenario, swarm: Swarm, actions: ActionSet, jammer1_ghz: Floats, jammer2_ghz: Floats) -> Floats:
    """The swarm's mean SIR at the relay, by situation and action. Jammers' frequencies are by step and state."""
    echo, toward_jammer = _illumination(scenario, swarm, actions)
    toward_relay = scanning_gain(scenario, actions.relay_x)
    transmit_overlap = overlap(scenario, swarm, scenario.jammer1, jammer1_ghz, actions.transmit_ghz)
    forward_overlap = overlap(scenario, swarm, scenario.jammer2, jammer2_ghz, actions.forward_ghz)

    # The axes: step (s), jammer 1's state (j), jammer 2's state (k), relay (r), aim (a), transmit (t), forward (f)
    # and width (w). The 1 is the receiver's noise.
    at_swarm = 1 + linear(scenario.jammer1.power_db) * np.einsum("satw,sjt->sjatw", toward_jammer, transmit_overlap)
    at_relay = 1 + linear(scenario.jammer2.power_db) * np.einsum("sr,skf->skrf", toward_relay, forward_overlap)

    # Each term now gets all eight axes, in that order. This takes the place of equation 9.
    signal = linear(scenario.radar.echo_db) * echo[:, None, None, None, :, :, None, :]
    at_swarm = at_swarm[:, :, None, None, :, :, None, :]
    at_relay = at_relay[:, None, :, :, None, None, :, None]
    sir = signal / (at_swarm + at_relay / linear(scenario.radar.forwarding_gain_db))
    return sir.reshape(-1, actions.size)


def linear(decibels: float) -> float:
    """A level in dB as a ratio of powers."""
    return 10 ** (decibels / 10)


def _illumination(scenario: Scenario, swarm: Swarm, actions: ActionSet) -> tuple[Floats, Floats]:
    """The two-way gain summed over scatterers, and the gain toward jammer 1, by step, aim, carrier and width."""
    target = scenario.target
    offsets = [*target.scatterer_offsets, 0]  # the last is jammer 1, which rides on the target's centre
    angles = angle_to(scenario, swarm, np.add.outer(target.path_x, offsets))
    shape = (scenario.steps, len(actions.aim_x), len(actions.transmit_ghz), len(swarm.elements_on))
    echo = np.empty(shape)
    toward_jammer = np.empty(shape)
    for carrier, carrier_ghz in enumerate(actions.transmit_ghz):
        for elements in set(swarm.elements_on):  # several widths may come to the same number
            gain = beam_gain(scenario, swarm, elements, carrier_ghz, actions.aim_x, angles).swapaxes(0, 1)
            widths = np.equal(swarm.elements_on, elements)
            two_way_gain = gain[..., :-1] ** 2
            echo[:, :, carrier, widths] = (two_way_gain @ target.scatterer_strengths)[..., None]
            toward_jammer[:, :, carrier, widths] = gain[..., -1:]
    return echo, toward_jammer
