"""Finite Markov decision processes, and the many ways to state one. Nothing here imports JAX."""
