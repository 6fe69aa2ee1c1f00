"""Train under `torch.compile`, and export the trained model. The first argument names another back end."""

from __future__ import annotations

import sys

import torch
from synthetic import Net, squared_error, synthetic_graphs

from fixedbatch import FixedSizeDataLoader

torch.manual_seed(0)
loader = FixedSizeDataLoader(synthetic_graphs(400), batch_size=32, shuffle=True)
model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
backend = sys.argv[1] if len(sys.argv) > 1 else "inductor"
loss_of = torch.compile(
    lambda batch: squared_error(model(batch), batch), fullgraph=True, dynamic=False, backend=backend
)

with torch._dynamo.config.patch(error_on_recompile=True):
    for epoch in range(4):
        total = torch.zeros(())
        for batch in loader:
            optimizer.zero_grad()
            loss = loss_of(batch)
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")

exported = torch.export.export(model.eval(), (batch,)).module()
predictions = torch.cat([exported(batch)[batch.graphs_mask] for batch in loader])
print(f"{len(predictions)} predictions from the exported model")
