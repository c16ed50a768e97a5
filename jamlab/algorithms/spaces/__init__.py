"""The way from an environment's spaces to a network and back. Training, saved policies and exports all take it."""
