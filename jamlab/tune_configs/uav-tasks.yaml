name: uav-tasks
description: DGQL, and factored-q on a hundredth of its steps, on both UAV tasks under both gain laws
env: {id: jamlab/UavNetwork-v0}
algorithm: {id: dgql}
steps: 250000
seeds: 10
sweep:
  env.task: [ranging, localisation]
  env.scenario.gain_exponent: [1, 0.25]
  learner:
    - {algorithm.id: dgql, steps: 250000}
    - {algorithm.id: factored-q, steps: 2500}
