"""Update rules for tables, compiled by Numba. Nothing here imports JAX.

A rule is a NamedTuple of whatever it must remember, with a `learn` method. The same method runs
inside the compiled loop over a model, and once a step from the Python loop over an environment.
"""
