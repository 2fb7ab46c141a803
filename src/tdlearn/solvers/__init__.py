"""Exact methods for finite models, in float64. Nothing here imports JAX."""
