env: {id: "picking:Picking-v0", gains: gains.txt}
files: [offsets.txt]
algorithm: {id: ddqn, hidden: [8], warmup: 20, batch_size: 8}
steps: 80
score_every: 20
checkpoint_seconds: 0
seeds: 2
sweep: {env.noise: [0.5, 1, 2]}
