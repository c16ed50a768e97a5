name: alpha-schedules
description: Shapes of the priority exponent's decay, against uniform replay (a start of 0)
env: {id: jamlab/ModeDecision-v0, noise: 1.5}
algorithm:
  id: sac-adper
  # The radar's settings for light noise, under which the policy alone fills the buffer
  explore_probability: 0
  hidden: [64, 64]
  first_layer: mixed
  layer_norm: false
  huber_threshold: 0.25
  critic_learning_rate: 5e-4
  temperature_learning_rate: 1e-3
  target_entropy: 0.6
  critic_entropy: 1
  tau: 0.05
  priority_exponent: {end: 0, updates: 6000}
  importance_exponent: {start: 0.4, end: 1, updates: 6000}
steps: 10000
seeds: 5
sweep:
  schedule:
    - {algorithm.priority_exponent.shape: constant, algorithm.priority_exponent.start: 0}
    - {algorithm.priority_exponent.shape: constant, algorithm.priority_exponent.start: 0.8}
    - {algorithm.priority_exponent.shape: linear, algorithm.priority_exponent.start: 0.8}
    - {algorithm.priority_exponent.shape: cosine, algorithm.priority_exponent.start: 0.8}
    - {algorithm.priority_exponent.shape: exponential, algorithm.priority_exponent.start: 0.8}
    - {algorithm.priority_exponent.shape: piecewise, algorithm.priority_exponent.points: [[0, 0.8], [3000, 0.8], [3500, 0]]}
