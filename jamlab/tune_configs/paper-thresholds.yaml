name: paper-thresholds
description: The SAC-ADPER paper's three thresholds at noise 1.5
env: {id: jamlab/ModeDecision-v0, noise: 1.5}
algorithm:
  id: sac-adper
  hidden: [128, 128]
  batch_size: 256
  warmup: 2000
  gamma: 0.98
  tau: 0.05
  actor_learning_rate: 3e-5
  critic_learning_rate: 3e-4
  temperature_learning_rate: 1e-2
  entropy_temperature: 0.01
  target_entropy: -0.5  # no discrete policy can reach it, so the temperature only falls
  huber_threshold: null  # the squared loss
  critic_entropy: 1
  first_layer: mixed
  layer_norm: false
  explore_probability: 0
  priority_exponent: {start: 0.8, end: 0, updates: 100000}
  importance_exponent: {start: 0.4, end: 1, updates: 100000}
steps: 27000
seeds: 10
score_every: 250
sweep:
  env.threshold: [0.98, 0, 1]
