name: uav-actions
description: Both UAV learners at the six action-set sizes, each on one fixed budget
env: {id: jamlab/UavNetwork-v0, task: ranging}
algorithm: {id: dgql}
steps: 250000
seeds: 5
sweep:
  env.actions: [1125, 1680, 2800, 4375, 6125, 8575]
  learner:
    - {algorithm.id: dgql, steps: 250000}
    - {algorithm.id: factored-q, steps: 2500}
