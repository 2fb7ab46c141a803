"""Training and evaluation: all that is written once, above the runners."""
