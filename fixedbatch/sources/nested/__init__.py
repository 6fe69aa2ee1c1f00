"""Samples that are more than one graph: nested containers of graphs, tensors, numbers and strings."""
