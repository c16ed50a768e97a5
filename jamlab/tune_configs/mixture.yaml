name: mixture
description: Learners trained on 16 perturbed radars or on the paper's alone, scored on conditions that none has met
env:
  id: jamlab/ModeDecision-v0
  noise: 1.5
  mixture: {scenario.perturbation: [0.5], scenario.perturbation_seed: {low: 100, high: 115, count: 16}}
steps: 6000
seeds: 5
score_every: 6000
sweep:
  learner:
    - {algorithm.id: belief}
    - {algorithm.id: belief, env.mixture: null}
    - {algorithm.id: sac, algorithm.history: 2}
    - {algorithm.id: sac, algorithm.history: 2, env.mixture: null}
evaluate_on:
  paper: {}
  perturbed:
    env.mixture: {scenario.perturbation: [0.5], scenario.perturbation_seed: {low: 0, high: 9, count: 10}}
  common noise: {env.noise: 1, env.scenario.noise_scale: common}
