"""The algorithms that put graphs into batches."""
