"""Where each environment's parts are. Import paths keep `import jamlab.envs` and config checks quick."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EnvironmentEntry:
    single: str
    vector: str
    options: str  # a `Settings` model of the keyword arguments; its `model_dump()` must be self-contained
    evaluator: str  # an `Evaluator` subclass


ENVIRONMENTS = {
    "jamlab/ModeDecision-v0": EnvironmentEntry(
        single="jamlab.envs.mode_decision.env:ModeDecisionEnv",
        vector="jamlab.envs.mode_decision.env:ModeDecisionVectorEnv",
        options="jamlab.envs.mode_decision.scenario:ModeDecisionOptions",
        evaluator="jamlab.envs.mode_decision.evaluator:ModeDecisionEvaluator",
    ),
    "jamlab/UavNetwork-v0": EnvironmentEntry(
        single="jamlab.envs.uav_network.env:UavNetworkEnv",
        vector="jamlab.envs.uav_network.env:UavNetworkVectorEnv",
        options="jamlab.envs.uav_network.options:UavNetworkOptions",
        evaluator="jamlab.envs.uav_network.evaluator:UavNetworkEvaluator",
    ),
}
