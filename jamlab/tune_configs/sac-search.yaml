name: sac-search
description: An Optuna search of SAC's settings with early stopping; finalists run again on fresh seeds
env: {id: jamlab/ModeDecision-v0, noise: 1.5}
algorithm: {id: sac-adper}
steps: 8000
seeds: 3
search:
  method: optuna
  samples: 24
  early_stopping: asha
  ranges:
    algorithm.critic_learning_rate: {low: 1e-4, high: 3e-3, log: true}
    algorithm.gamma: {low: 0.7, high: 0.99}
    algorithm.huber_threshold: [0.1, 0.25, 1]
