"""Train on IPUs where PopTorch is installed, and on the emulator elsewhere."""

from __future__ import annotations

from typing import Any

import torch
from synthetic import Net, squared_error, synthetic_graphs

from fixedbatch import FixedSizeDataLoader, ipu


class NetWithLoss(Net):
    def forward(self, batch: Any) -> Any:
        out = super().forward(batch)
        return (out, ipu.identity_loss(squared_error(out, batch), reduction="none")) if self.training else out


graphs = synthetic_graphs(500)
options = ipu.Options().deviceIterations(3).replicationFactor(2).outputMode(ipu.OutputMode.All).randomSeed(0)
options.Training.gradientAccumulation(2)
loader = FixedSizeDataLoader(graphs[:400], batch_size=8, shuffle=True, options=options)
model = NetWithLoss()
trainer = ipu.trainingModel(model, options, ipu.optim.Adam(model.parameters(), lr=0.003))
for epoch in range(4):
    losses = torch.cat([trainer(step)[1] for step in loader])
    print(f"epoch {epoch}: loss {losses.mean():.3f}")
trainer.destroy()

options = ipu.Options().deviceIterations(16)
predictor = ipu.inferenceModel(model.eval(), options)
steps = FixedSizeDataLoader(graphs[400:], batch_size=4, options=options)
predictions = torch.cat([predictor(step)[step.graphs_mask] for step in steps])
print(f"{len(predictions)} predictions on {'the emulator' if ipu.is_emulated() else 'PopTorch'}")
