"""Runners own time, resets and seeds, and advance a run some blocks at a time."""
