description: Double DQN learns to find the clear channel
env: {id: "hopping:Hopping-v0", sensing_db: 10}
algorithm: ddqn
steps: 1000
score_every: 250
seeds: 2
