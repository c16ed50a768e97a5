name: filter-sac
description: SAC-ADPER at noise 1.5 with and without the state filter, on ten seeds
env: {id: jamlab/ModeDecision-v0, noise: 1.5}
algorithm: {id: sac-adper}
steps: 10000
seeds: 10
score_every: 1000
sweep:
  env.filter: [true, false]
