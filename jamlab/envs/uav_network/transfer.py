"""Letting a policy play against other jammers than those it was trained on, whose situations are numbered otherwise."""

import numpy as np

from jamlab.envs.uav_network.information import Indices
from jamlab.envs.uav_network.jammers import JammerMachine
from jamlab.envs.uav_network.network import Network
from jamlab.errors import InputError


def familiar_situations(trained: Network, tested: Network) -> Indices:
    """For each situation of `tested`, that of `trained` with the same step and the nearest jamming frequencies."""
    for what, trained_on, given in (
        ("action set", _spelled(trained), _spelled(tested)),
        ("number of steps", trained.steps, tested.steps),
        ("relay.motion", trained.scenario.relay.motion, tested.scenario.relay.motion),
    ):
        if trained_on != given:
            raise InputError(f"the policy was trained with the {what} {trained_on} and cannot play with {given}")
    first, second = map(_nearest_states, trained.jammers, tested.jammers)
    steps = np.arange(tested.steps)[:, None, None]
    return (steps * trained.per_step + first[:, :, None] * trained.jammers[1].states + second[:, None, :]).ravel()


def _spelled(network: Network) -> str:
    return f"{network.actions.size} ({' × '.join(map(str, network.actions.shape))})"


def _nearest_states(trained: JammerMachine, tested: JammerMachine) -> Indices:
    """By step and tested state."""
    if np.array_equal(trained.frequency_ghz, tested.frequency_ghz):
        return np.broadcast_to(np.arange(tested.states), tested.frequency_ghz.shape)
    nearest = []
    for known, met in zip(trained.frequency_ghz, tested.frequency_ghz, strict=True):
        frequencies, states = np.unique(known, return_index=True)
        nearest.append(states[np.abs(met[:, None] - frequencies).round(9).argmin(axis=1)])
    return np.array(nearest)
