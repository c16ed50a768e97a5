# After the sweep, change the radar at mission 11 in ten ways that no policy has met:
#   jamlab evaluate runs/change-* --missions 40 --runs 4 --pool \
#     --set env.scenario.change='{mission: 11, perturbation: 0.5}' \
#     --over env.scenario.change.perturbation_seed=0,1,2,3,4,5,6,7,8,9
name: change
description: Policies for a radar that changes. Three are trained on a mixture of 16 perturbed radars
env:
  id: jamlab/ModeDecision-v0
  noise: 1.5
  mixture: {scenario.perturbation: [0.5], scenario.perturbation_seed: {low: 100, high: 115, count: 16}}
algorithm:  # only RLlib's PPO has these keys
  model_config: {fcnet_hiddens: [32], use_lstm: true, lstm_cell_size: 32, max_seq_len: 10}
  lambda_: 0.5
  lr: 0.003
  train_batch_size_per_learner: 500
  minibatch_size: 250
  num_epochs: 8
steps: 6000
seeds: 5
score_every: 6000
sweep:
  learner:
    - {algorithm.id: belief, algorithm.adapt: true, env.mixture: null}
    - {algorithm.id: belief, env.mixture: null}
    - {algorithm.id: belief}
    - {algorithm.id: sac, algorithm.history: 2}
    - {algorithm.id: "ray.rllib.algorithms.ppo:PPOConfig", algorithm.gamma: 0.9}
labels:
  algorithm.id=belief, algorithm.adapt=true, env.mixture=none: belief with adapt
  algorithm.id=belief, env.mixture=none: belief, frozen
  algorithm.id=belief: belief, mixture
  algorithm.id=sac, algorithm.history=2: SAC with history, mixture
  algorithm.id=ray.rllib.algorithms.ppo:PPOConfig, algorithm.gamma=0.9: recurrent PPO, mixture
