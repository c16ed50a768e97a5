env: {id: "picking:Picking-v0", gains: gains.txt}
files: [offsets.txt]
algorithm: {id: ddqn, hidden: [8], warmup: 20, batch_size: 8}
steps: 80
score_every: 20
checkpoint_seconds: 0
seeds: 1
search: {method: random, samples: 6, finalists: 1, final_seeds: 1, ranges: {algorithm.learning_rate: {low: 0.001, high: 0.1}}}
