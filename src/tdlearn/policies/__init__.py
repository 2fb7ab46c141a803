"""Trained policies and their files. Nothing here imports JAX."""
