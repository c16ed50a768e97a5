name: noise-levels
description: The three kinds of replay at three noise levels, each with its own threshold and α
env: {id: jamlab/ModeDecision-v0}
algorithm: {id: sac-adper}
steps: 10000
seeds: 5
sweep:
  noise:  # these keys vary together
    - {env.noise: 0, env.threshold: 0, algorithm.priority_exponent: 0.6}
    - {env.noise: 0.75, env.threshold: 0.75, algorithm.priority_exponent: 0.7}
    - {env.noise: 1.5, env.threshold: 0.98, algorithm.priority_exponent: 0.8}
  algorithm.id: [sac, sac-per, sac-adper]
