"""Registers the shipped environments, as a user's module would its own. Import paths keep this quick."""

import gymnasium

from jamlab.envs.registry import register_evaluator

DEFAULT_ENV = "jamlab/ModeDecision-v0"  # where a baseline plays when no environment is named

gymnasium.register(
    "jamlab/ModeDecision-v0",
    entry_point="jamlab.envs.mode_decision.env:ModeDecisionEnv",
    vector_entry_point="jamlab.envs.mode_decision.env:ModeDecisionVectorEnv",
)
register_evaluator("jamlab/ModeDecision-v0", "jamlab.envs.mode_decision.evaluator:ModeDecisionEvaluator")

gymnasium.register(
    "jamlab/UavNetwork-v0",
    entry_point="jamlab.envs.uav_network.env:UavNetworkEnv",
    vector_entry_point="jamlab.envs.uav_network.env:UavNetworkVectorEnv",
)
register_evaluator("jamlab/UavNetwork-v0", "jamlab.envs.uav_network.evaluator:UavNetworkEvaluator")
