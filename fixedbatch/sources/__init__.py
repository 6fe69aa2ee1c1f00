"""Datasets as the loaders see them: a schema, sizes, and columns for any of their graphs."""
