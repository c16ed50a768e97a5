"""Registers the shipped environments, as a user's module would its own. Import paths keep this quick."""

import gymnasium

from jamlab.envs.registry import register_evaluator

DEFAULT_ENV = "jamlab/ModeDecision-v0"  # where a baseline plays when no environment is named

for _id, _package, _name in (
    ("jamlab/ModeDecision-v0", "jamlab.envs.mode_decision", "ModeDecision"),
    ("jamlab/UavNetwork-v0", "jamlab.envs.uav_network", "UavNetwork"),
):
    gymnasium.register(_id, f"{_package}.env:{_name}Env", vector_entry_point=f"{_package}.env:{_name}VectorEnv")
    register_evaluator(_id, f"{_package}.evaluator:{_name}Evaluator")
