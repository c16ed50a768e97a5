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
    number: int  # 0 takes the lower half of the band, 1 the upper
    position: Point
    elements_on: tuple[int, ...]  # for each width level


def place_swarms(scenario: Scenario, task: str, actions: ActionSet) -> tuple[Swarm, Swarm]:
    chosen = tuple(elements_for_width(scenario.array, width) for width in actions.width_deg)
    if task == "ranging":
        positions, first = scenario.ranging.swarms, chosen
    else:
        positions = scenario.localisation.swarms
        first = (elements_for_width(scenario.array, scenario.localisation.ranging_width_deg),) * len(chosen)
    return Swarm(0, positions[0], first), Swarm(1, positions[1], chosen)


def array_at(array: Array, elements_on: int, carrier_ghz: float) -> LinearArray:
    wavelength_mm = speed_of_light / carrier_ghz / 1e6
    return LinearArray(array.elements, array.spacing_mm, wavelength_mm, array.bits).with_elements_on(elements_on)


@lru_cache(maxsize=1024)
def realised_width(array: Array, elements_on: int) -> float:
    return array_at(array, elements_on, array.design_ghz).half_power_width()


def elements_for_width(array: Array, width_deg: float) -> int:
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
    return (elements_on / scenario.array.unit_gain_elements) ** scenario.gain_exponent * array.pattern(codes, angles)


def overlap(scenario: Scenario, swarm: Swarm, jammer: Jammer, jammer_ghz: Floats, carrier_ghz: ArrayLike) -> Floats:
    """The jammed share of the swarm's half band. The carriers' axis comes last."""
    half_band, reach = scenario.radar.bandwidth_mhz / 2000, jammer.bandwidth_mhz / 2000
    low = np.asarray(carrier_ghz) + (swarm.number - 1) * half_band
    centre = jammer_ghz[..., None]
    shared = np.minimum(low + half_band, centre + reach) - np.maximum(low, centre - reach)
    return np.clip(
        (shared / half_band).round(9), scenario.radar.least_overlap, 1
    )  # bands that only touch share nothing


def scan_direction(scenario: Scenario) -> Floats:
    """Where jammer 2 points at each step, in degrees from the x axis."""
    return np.linspace(*scenario.jammer2.scan_deg, scenario.steps)


def scanning_gain(scenario: Scenario, relay_x: ArrayLike) -> Floats:
    """Jammer 2's gain toward the relay, by step and cell."""
    jammer = scenario.jammer2
    bearing = np.degrees(np.arctan2(scenario.relay.y - jammer.position[1], np.asarray(relay_x) - jammer.position[0]))
    off_axis = (bearing - scan_direction(scenario)[:, None] + 180) % 360 - 180
    return np.maximum(jammer.sidelobe_gain, 2.0 ** (-4 * (off_axis / jammer.beam_width_deg) ** 2))


def sir_table(scenario: Scenario, swarm: Swarm, actions: ActionSet, jammer1_ghz: Floats, jammer2_ghz: Floats) -> Floats:
    """The swarm's mean SIR at the relay, by situation and action. Jammers' frequencies are by step and state."""
    echo, toward_jammer = _illumination(scenario, swarm, actions)
    transmit_overlap = overlap(scenario, swarm, scenario.jammer1, jammer1_ghz, actions.transmit_ghz)
    forward_overlap = overlap(scenario, swarm, scenario.jammer2, jammer2_ghz, actions.forward_ghz)
    # Axes from here: step, jammer 1's state, jammer 2's state, relay, aim, transmit, forward, width.
    at_swarm = 1 + linear(scenario.jammer1.power_db) * np.einsum("satw,sjt->sjatw", toward_jammer, transmit_overlap)
    at_relay = 1 + linear(scenario.jammer2.power_db) * np.einsum(
        "sr,skf->skrf", scanning_gain(scenario, actions.relay_x), forward_overlap
    )
    interference = at_swarm[:, :, None, None, :, :, None, :] + at_relay[:, None, :, :, None, None, :, None] / linear(
        scenario.radar.forwarding_gain_db
    )
    sir = linear(scenario.radar.echo_db) * echo[:, None, None, None, :, :, None, :] / interference
    return sir.reshape(-1, actions.size)


def linear(decibels: float) -> float:
    return 10 ** (decibels / 10)


def _illumination(scenario: Scenario, swarm: Swarm, actions: ActionSet) -> tuple[Floats, Floats]:
    """The two-way gain summed over scatterers, and the gain toward jammer 1, by step, aim, carrier and width."""
    target = scenario.target
    angles = angle_to(scenario, swarm, np.add.outer(target.path_x, [*target.scatterer_offsets, 0]))
    shape = (scenario.steps, len(actions.aim_x), len(actions.transmit_ghz), len(swarm.elements_on))
    echo, toward_jammer = np.empty(shape), np.empty(shape)
    for carrier, carrier_ghz in enumerate(actions.transmit_ghz):
        for count in set(swarm.elements_on):
            gain = beam_gain(scenario, swarm, count, carrier_ghz, actions.aim_x, angles).swapaxes(0, 1)
            widths = np.equal(swarm.elements_on, count)
            echo[:, :, carrier, widths] = (gain[..., :-1] ** 2 @ target.scatterer_strengths)[..., None]
            toward_jammer[:, :, carrier, widths] = gain[..., -1:]
    return echo, toward_jammer
