"""One script for each chapter of the tour. Each has `run(seeds)`, which gives a `Chapter`."""
