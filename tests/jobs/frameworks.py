"""Run by `torchrun`: drives loaders through Lightning and Accelerate, and records what each rank saw."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint

from fixedbatch import FixedSizeDataLoader
from tests.graphs import random_graphs
from tests.laws import ids_of

FOLDER, RANK, RANKS = Path(sys.argv[1]), int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
GRAPHS, SEEN = random_graphs(101), {}


class Module(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run, self.linear = run, torch.nn.Linear(3, 1)

    def record(self, stage, batch):
        SEEN.setdefault(f"{self.run} {stage}", []).append(ids_of(batch))
        return self.linear(batch.x).mean()

    def training_step(self, batch):
        return self.record("train", batch)

    def validation_step(self, batch):
        self.log("loss", self.record("validate", batch), batch_size=1, sync_dist=True)

    def predict_step(self, batch):
        return self.record("predict", batch)

    def train_dataloader(self):
        return FixedSizeDataLoader(GRAPHS, 8, True, fixed_size_strategy="StreamPack")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Writer(BasePredictionWriter):
    def write_on_batch_end(self, trainer, module, prediction, batch_indices, *rest):
        SEEN.setdefault("whole indices", []).append(list(batch_indices))


def trainer(**kwargs):
    strategy = "ddp" if RANKS > 1 else "auto"
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "default_root_dir": FOLDER}
    return lightning.Trainer(accelerator="cpu", devices=RANKS, strategy=strategy, max_epochs=2, **quiet, **kwargs)


torch.manual_seed(RANK)
checkpoints = ModelCheckpoint(FOLDER, "{step}", every_n_train_steps=3, save_top_k=-1)
trainer(callbacks=[checkpoints]).fit(Module("whole"))
trainer().fit(Module("resumed"), ckpt_path=FOLDER / "step=3.ckpt")
trainer().validate(Module("whole"), FixedSizeDataLoader(GRAPHS, 8))
trainer(callbacks=[Writer()]).predict(Module("whole"), FixedSizeDataLoader(GRAPHS, 8, drop_last=True))
groups = [[at, at + 50] for at in range(5)]
trainer().validate(Module("grouped"), FixedSizeDataLoader(GRAPHS, 3, batch_sampler=groups))

accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(even_batches=False))
torch.manual_seed(RANK)
prepared = accelerator.prepare(FixedSizeDataLoader(GRAPHS, 8, shuffle=True, fixed_size_strategy="BinPack"))
for epoch in range(2):
    SEEN[f"accelerate {epoch}"] = [ids_of(batch) for batch in prepared]
(FOLDER / f"{RANK}.json").write_text(json.dumps(SEEN))
accelerator.wait_for_everyone()
os._exit(0)  # Gloo may hang at exit while the trainers still hold its process group.
