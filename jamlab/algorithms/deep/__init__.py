"""Neural algorithms: discrete SAC and double DQN on one fast path, and RLlib's PPO."""
