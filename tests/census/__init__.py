"""A census of `torch_geometric.nn` under `make_static`. `python -m tests.census` writes `docs/layers.md`."""
