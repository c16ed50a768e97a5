"""The names in jamlab that the releases' checkpoints and policies hold as pickles. None may be moved or renamed.

A checkpoint that names something which is gone does not load, and its trial starts again. Many names under `deep` are
here because the environment of a SAC or `ddqn` checkpoint of commit 3040ae7 refers to its whole runner.
"""

import io
import pickle
import pkgutil

import numpy as np
import pytest

PICKLED = {
    "algorithms.belief.estimator": "Estimator Steps _Stream",
    "algorithms.belief.explorer": "Explorer",
    "algorithms.belief.posterior": "Posterior",
    "algorithms.belief.settings": "BeliefSettings",
    "algorithms.deep.acting": "_CompiledPolicy _Exploring",
    "algorithms.deep.choices": "Choices",
    "algorithms.deep.ddqn": "DDQN DDQNConfig",
    "algorithms.deep.episodes": "EpisodeCallbacks",
    "algorithms.deep.module_policy": "ModulePolicy",
    "algorithms.deep.modules": "DDQNModule SACModule",
    "algorithms.deep.networks": "DenseStack",
    "algorithms.deep.parts": "Part",
    "algorithms.deep.sac": "SAC SACADPER SACADPERConfig SACConfig SACPER SACPERConfig",
    "algorithms.deep.settings": "DDQNSettings SACADPERSettings SACPERSettings SACSettings",
    "algorithms.deep.transitions": "Ongoing TransitionRunner",
    "algorithms.schedules": "Schedule",
    "algorithms.spaces.codec": "Codec",
    "algorithms.spaces.encoded_env": "EncodedEnv",
    "algorithms.stock.runner": "_viewed",
    "algorithms.stock.view": "View ViewedEnv",
    "algorithms.tabular.runner": "_Ongoing",
    "envs.mixture": "MixtureEnv",
    "envs.mode_decision.briefing": "BriefedBox Briefing",
    "envs.mode_decision.dynamics": "ChangingMissions FilteredMissions Missions",
    "envs.mode_decision.env": "ModeDecisionEnv",
    "envs.mode_decision.filter": "Filter",
    "envs.mode_decision.pulses": "Pulses",
    "envs.mode_decision.scenario": "Change ModeDecisionOptions Rewards Scenario",
    "envs.moves": "MoveRules",
    "envs.uav_network.actions": "ActionSet",
    "envs.uav_network.env": "UavNetworkEnv UavNetworkVectorEnv",
    "envs.uav_network.network": "Outcome State build_network",
    "envs.uav_network.options": "UavNetworkOptions",
    "envs.uav_network.scenario": (
        "Array DefaultScan Grid Jammer Localisation Radar Ranging Relay ScanningJammer Scenario SirReward Target"
    ),
}
NAMES = {f"jamlab.{module}:{name}" for module, names in PICKLED.items() for name in names.split()}


class Noting(pickle.Unpickler):
    """Adds each name that it looks up to `names`."""

    def __init__(self, stream, names):
        super().__init__(stream)
        self.names = names

    def find_class(self, module, name):
        self.names.add(f"{module}:{name}")
        return super().find_class(module, name)


def note_inner_pickles(value, names):
    if isinstance(value, dict):
        for part in value.values():
            note_inner_pickles(part, names)
    elif isinstance(value, bytes) and value.startswith(pickle.PROTO):
        note_inner_pickles(Noting(io.BytesIO(value), names).load(), names)


@pytest.mark.parametrize("module", PICKLED)
def test_each_name_is_where_the_pickles_look_for_it(module):
    for name in PICKLED[module].split():
        assert callable(pkgutil.resolve_name(f"jamlab.{module}:{name}"))


def test_the_list_is_that_of_the_stored_pickles(archives, monkeypatch):
    monkeypatch.syspath_prepend(archives / "second_release")
    names = set()
    for path in archives.rglob("state.pkl"):
        with path.open("rb") as stream:
            pickle.load(stream)  # the format's version
            note_inner_pickles(Noting(stream, names).load(), names)
    for path in archives.rglob("policy.npz"):
        with np.load(path) as arrays:
            pickles = {key: array.tobytes() for key, array in arrays.items() if key in ("module", "parts", "view")}
        note_inner_pickles(pickles, names)
    assert {name for name in names if name.startswith("jamlab.")} == NAMES
