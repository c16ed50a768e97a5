name: quickstart
description: SAC with uniform and alpha-decay replay at three noise levels
env: {id: jamlab/ModeDecision-v0}
algorithm: {id: sac-adper}
steps: 5000
seeds: 5
sweep:
  env.noise: [0, 0.75, 1.5]
  algorithm.id: [sac, sac-adper]
