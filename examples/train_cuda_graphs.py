"""Train with each step, forward to optimizer, replayed as one CUDA graph. Without a GPU it runs eagerly."""

from __future__ import annotations

from typing import Any

import torch
from synthetic import Net, squared_error, synthetic_graphs

from fixedbatch import FixedSizeDataLoader
from fixedbatch.devices import CudaGraphStep, DevicePrefetcher

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
loader = DevicePrefetcher(FixedSizeDataLoader(synthetic_graphs(400), batch_size=32, shuffle=True), device)
model = Net().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.003, capturable=device == "cuda")


def train(batch: Any) -> torch.Tensor:
    optimizer.zero_grad(set_to_none=True)
    loss = squared_error(model(batch), batch)
    loss.backward()
    optimizer.step()
    return loss


step = CudaGraphStep(train, device)
for epoch in range(4):
    losses = torch.stack([step(batch) for batch in loader])
    print(f"epoch {epoch}: loss {losses.mean():.3f}")
print(f"trained on {device}")
