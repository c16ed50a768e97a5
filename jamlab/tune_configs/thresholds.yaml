name: thresholds
description: The recogniser's threshold, from keeping every recognition (0) to discarding all (1)
env: {id: jamlab/ModeDecision-v0, noise: 1.5}
algorithm: {id: sac-adper}
steps: 10000
seeds: 5
sweep:
  env.noise: [0.75, 1.5]
  env.threshold: [0, 0.75, 0.98, 1]
