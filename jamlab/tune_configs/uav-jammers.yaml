name: uav-jammers
description: Both UAV learners against jammers that sweep, hop or follow, and with a fluctuating echo
env: {id: jamlab/UavNetwork-v0, task: ranging}
algorithm: {id: dgql}
steps: 250000
seeds: 10
sweep:
  condition:
    - {env.scenario.jammer1.behaviour: script, env.scenario.fluctuation: swerling1}
    - {env.scenario.jammer1.behaviour: sweep, env.scenario.fluctuation: null}
    - {env.scenario.jammer1.behaviour: hop, env.scenario.fluctuation: null}
    - {env.scenario.jammer1.behaviour: follow, env.scenario.fluctuation: null}
    - {env.scenario.jammer1.behaviour: follow, env.scenario.fluctuation: swerling1}
  learner:
    - {algorithm.id: dgql, steps: 250000}
    - {algorithm.id: factored-q, steps: 2500}
