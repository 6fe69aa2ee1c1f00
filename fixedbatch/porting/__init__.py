"""`prepare`: a PyG script keeps its ordinary batches, and its model pads them on the way in."""
