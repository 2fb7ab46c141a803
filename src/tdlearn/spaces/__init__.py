"""Gymnasium spaces, and how their values become the arrays that agents use."""
