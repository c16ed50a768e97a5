"""Algorithms that run on RLlib's own env runner and learner: `ppo`, and any that an experiment imports."""
