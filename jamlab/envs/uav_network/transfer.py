"""Letting a policy play against other jammers than those it was trained on, whose situations are numbered otherwise."""

import numpy as np

from jamlab.envs.uav_network.information import Floats, Indices
from jamlab.envs.uav_network.network import Network
from jamlab.errors import InputError


def familiar_situations(trained: Network, tested: Network) -> Indices:
    """For each observed situation of `tested`, that of `trained` with the same step and the nearest frequencies."""
    for what, trained_on, given in (
        ("action set", _spelled(trained), _spelled(tested)),
        ("number of steps", trained.steps, tested.steps),
        ("relay.motion", trained.scenario.relay.motion, tested.scenario.relay.motion),
    ):
        if trained_on != given:
            raise InputError(f"the policy was trained with the {what} {trained_on} and cannot play with {given}")
    first, second = map(_nearest_sightings, trained.sighted_ghz, tested.sighted_ghz)
    steps = np.arange(tested.steps)[:, None, None]
    sightings = first[:, :, None] * trained.sighted_ghz[1].shape[1] + second[:, None, :]
    return (steps * trained.sightings + sightings).ravel()


def _spelled(network: Network) -> str:
    return f"{network.actions.size} ({' × '.join(map(str, network.actions.shape))})"


def _nearest_sightings(trained: Floats, tested: Floats) -> Indices:
    """By step and tested sighting."""
    if np.array_equal(trained, tested):
        return np.broadcast_to(np.arange(tested.shape[1]), tested.shape)
    nearest = []
    for known, met in zip(trained, tested, strict=True):
        frequencies, sightings = np.unique(known, return_index=True)
        nearest.append(sightings[np.abs(met[:, None] - frequencies).round(9).argmin(axis=1)])
    return np.array(nearest)
