name: new-priority
description: Smoothed priorities against the shipped rule
env: {id: jamlab/ModeDecision-v0, noise: 0.75}
algorithm: {id: sac-adper}
steps: 5000
seeds: 5
sweep:
  algorithm.buffer: [null, "new_priority:SmoothedBuffer"]
