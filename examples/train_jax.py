"""Train a jraph network under `jax.jit`."""

from __future__ import annotations

import jax
import torch
from jraph_net import initial_weights, train_step
from synthetic import synthetic_graphs

from fixedbatch import FixedSizeDataLoader, to_jraph

torch.manual_seed(0)
loader = FixedSizeDataLoader(synthetic_graphs(400), batch_size=32, shuffle=True)
weights, step = initial_weights(node_features=3), jax.jit(train_step)
for epoch in range(4):
    total = 0.0
    for batch in loader:
        weights, loss = step(weights, to_jraph(batch, nodes="x", edges="edge_attr", globals="y"))
        total += loss
    print(f"epoch {epoch}: loss {total / len(loader):.3f}")
