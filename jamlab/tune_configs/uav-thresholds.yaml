name: uav-thresholds
description: What the relay's two move thresholds cost, from always near to mostly far
env: {id: jamlab/UavNetwork-v0}
algorithm: {id: dgql}
steps: 250000
seeds: 5
sweep:
  env.task: [ranging, localisation]
  env.scenario.relay.xi: [[1, 1], [0.8, 1], [0.6, 0.95], [0.3, 0.7], [0.1, 0.3]]
