"""Markov chain Monte Carlo: compiled densities, one slice sampler, and the diagnostics that judge it."""
