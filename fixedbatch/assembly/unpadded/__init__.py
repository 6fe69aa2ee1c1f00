"""Batches without a budget: PyG's own, dense ones, and nested samples."""
