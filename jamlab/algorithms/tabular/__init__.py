"""Algorithms whose policy is a table of action values: DGQL, plain Q-learning and a factored learner."""
