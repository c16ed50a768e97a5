name: belief-scenarios
description: The belief algorithm on ten generated radars, at noise 1.5
env: {id: jamlab/ModeDecision-v0, noise: 1.5}
algorithm: {id: belief}
steps: 5000
seeds: 10
score_every: 1000
sweep:
  env.scenario.generate: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
