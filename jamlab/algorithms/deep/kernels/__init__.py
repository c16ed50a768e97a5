"""Compiled loops for small networks on a CPU. They know nothing of RLlib."""
