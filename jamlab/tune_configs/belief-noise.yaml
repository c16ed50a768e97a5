name: belief-noise
description: The belief algorithm at three noise levels, on ten seeds
env: {id: jamlab/ModeDecision-v0}
algorithm: {id: belief}
steps: 5000
seeds: 10
score_every: 500
sweep:
  env.noise: [1.5, 0.75, 0]
