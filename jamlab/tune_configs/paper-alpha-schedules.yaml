name: paper-alpha-schedules
description: The SAC-ADPER paper's open question, other shapes of decay, with its settings at noise 0.75
env: {id: jamlab/ModeDecision-v0, noise: 0.75, threshold: 0.75}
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
  priority_exponent: {start: 0.7, end: 0, updates: 7000}
  importance_exponent: {start: 0.4, end: 1, updates: 7000}
steps: 9000
seeds: 10
score_every: 250
sweep:
  schedule:  # paper-noise-levels has uniform, constant and linear
    - {algorithm.priority_exponent.shape: cosine}
    - {algorithm.priority_exponent.shape: exponential}
    - algorithm.priority_exponent.shape: piecewise
      algorithm.priority_exponent.points: [[0, 0.7], [1000, 0.7], [1250, 0]]
