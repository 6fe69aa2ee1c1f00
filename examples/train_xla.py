"""Train on an XLA device. Without a TPU, set PJRT_DEVICE=CPU."""

from __future__ import annotations

import torch
import torch_xla
from synthetic import Net, squared_error, synthetic_graphs
from torch_xla.debug import metrics
from torch_xla.distributed.parallel_loader import MpDeviceLoader

from fixedbatch import FixedSizeDataLoader

torch.manual_seed(0)
device = torch_xla.device()
loader = MpDeviceLoader(FixedSizeDataLoader(synthetic_graphs(400), batch_size=32, shuffle=True), device)
model = Net().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.02)

for epoch in range(4):
    losses = []
    for batch in loader:  # Asking for the next batch runs the step before it.
        optimizer.zero_grad()
        loss = squared_error(model(batch), batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    print(f"epoch {epoch}: loss {sum(map(float, losses)) / len(losses):.3f}")
print(f"compilations: {metrics.metric_data('CompileTime')[0]}")
