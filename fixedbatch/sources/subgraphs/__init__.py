"""What other loaders yield: sampled subgraphs, and batches or lists of graphs."""
