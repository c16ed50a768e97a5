"""Where each algorithm's parts are. Import paths keep config checks free of Ray and Torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AlgorithmEntry:
    settings: str  # an `AlgorithmSettings` model
    config: str  # its RLlib config class
    summary: str


_DEEP, _TABULAR, _BELIEF = (f"jamlab.algorithms.{package}" for package in ("deep", "tabular", "belief"))

ALGORITHMS = {
    "sac": AlgorithmEntry(f"{_DEEP}.settings:SACSettings", f"{_DEEP}.sac:SACConfig", "discrete SAC, uniform replay"),
    "sac-per": AlgorithmEntry(
        f"{_DEEP}.settings:SACPERSettings", f"{_DEEP}.sac:SACPERConfig", "discrete SAC, prioritized replay"
    ),
    "sac-adper": AlgorithmEntry(
        f"{_DEEP}.settings:SACADPERSettings", f"{_DEEP}.sac:SACADPERConfig", "discrete SAC, priorities that fade"
    ),
    "ddqn": AlgorithmEntry(f"{_DEEP}.settings:DDQNSettings", f"{_DEEP}.ddqn:DDQNConfig", "double DQN"),
    "ppo": AlgorithmEntry(f"{_DEEP}.settings:PPOSettings", f"{_DEEP}.ppo:PPOConfig", "RLlib's PPO"),
}

# The `kind` in a policy file, and the class that reads it
POLICY_KINDS = {
    "network": "jamlab.algorithms.deep.policy:NetworkPolicy",
}
