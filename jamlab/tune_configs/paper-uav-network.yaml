name: paper-uav-network
description: The UAV paper's DGQL as printed, its SIR-only rival and the corrected form, on both tasks
env:
  id: jamlab/UavNetwork-v0
  scenario:
    gain_exponent: 0.25         # calibrated to give the paper's beam choices
    relay: {enforced: false}    # the printed algorithm explores outside the move class
algorithm: {id: dgql, learning_rate: 1, gamma: 0.9, exploit_probability: 0.9}
steps: 250000
seeds: 10
sweep:
  env.task: [ranging, localisation]
  method:
    - {algorithm.variant: paper, env.reward: information}
    - {algorithm.variant: paper, env.reward: sir}
    - {algorithm.variant: corrected, env.reward: information}
