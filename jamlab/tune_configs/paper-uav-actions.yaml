name: paper-uav-actions
description: The UAV paper's DGQL at its six action-set sizes, each with the paper's budget
env:
  id: jamlab/UavNetwork-v0
  scenario:
    gain_exponent: 0.25
    relay: {enforced: false}
algorithm: {id: dgql, variant: paper, learning_rate: 1, gamma: 0.9, exploit_probability: 0.9}
steps: 250000
seeds: 10
sweep:
  env.task: [ranging, localisation]
  size:
    - {env.actions: 1125, steps: 250000}
    - {env.actions: 1680, steps: 370000}
    - {env.actions: 2800, steps: 620000}
    - {env.actions: 4375, steps: 970000}
    - {env.actions: 6125, steps: 1360000}
    - {env.actions: 8575, steps: 1900000}
