name: algorithms
description: The neural algorithms with their defaults at three noise levels, on ten seeds
env: {id: jamlab/ModeDecision-v0}
algorithm: {id: sac-adper}
steps: 5000
seeds: 10
sweep:
  env.noise: [0, 0.75, 1.5]
  algorithm.id: [sac-adper, sac, sac-per, ddqn, ppo]
