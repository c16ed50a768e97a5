name: new-network
description: A residual network against the shipped one
env: {id: jamlab/ModeDecision-v0, noise: 0.75}
algorithm: {id: sac-adper}
steps: 5000
seeds: 5
sweep:
  algorithm.module: [null, "new_network:ResidualModule"]
