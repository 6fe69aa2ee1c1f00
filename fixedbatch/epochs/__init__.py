"""Passes over a dataset: their order, seeds, ranks, workers and saved state."""
