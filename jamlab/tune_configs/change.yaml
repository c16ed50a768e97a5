# After the sweep, change the radar at mission 11 in ten ways that no policy has met:
#   jamlab evaluate runs/change-* --missions 40 --runs 4 --pool \
#     --set env.scenario.change='{mission: 11, perturbation: 0.5}' \
#     --over env.scenario.change.perturbation_seed=0,1,2,3,4,5,6,7,8,9
name: change
description: Policies for a radar that changes. Those without mixture=none train on 16 perturbed radars
env:
  id: jamlab/ModeDecision-v0
  noise: 1.5
  mixture: {scenario.perturbation: [0.5], scenario.perturbation_seed: {low: 100, high: 115, count: 16}}
steps: 6000
seeds: 5
score_every: 6000
sweep:
  learner:
    - {algorithm.id: belief, algorithm.adapt: true, env.mixture: null}
    - {algorithm.id: belief, env.mixture: null}
    - {algorithm.id: belief}
    - {algorithm.id: sac, algorithm.history: 2}
    - algorithm.id: ray.rllib.algorithms.ppo:PPOConfig
      algorithm.model_config: {fcnet_hiddens: [32], use_lstm: true, lstm_cell_size: 32, max_seq_len: 10}
      algorithm.gamma: 0.9
      algorithm.lambda_: 0.5
      algorithm.lr: 0.003
      algorithm.train_batch_size_per_learner: 500
      algorithm.minibatch_size: 250
      algorithm.num_epochs: 8
