"""Holding a model on padded batches to what it computes on unpadded ones."""
