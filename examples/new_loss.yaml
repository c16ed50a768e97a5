name: new-loss
description: A loss with an anchor term against the shipped loss
env: {id: jamlab/ModeDecision-v0, noise: 0.75}
algorithm: {id: sac-adper}
steps: 5000
seeds: 5
sweep:
  algorithm.learner: [null, "new_loss:AnchoredLearner", {id: "new_loss:AnchoredLearner", weight: 1}]
