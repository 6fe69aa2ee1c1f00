"""Run by `torchrun`: drives loaders through Lightning and Accelerate, and records what each rank saw."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint

from fixedbatch import FixedSizeDataLoader
from tests.graphs import random_graphs
from tests.laws import ids_of
from tests.loaders import COUNT, LOADERS, make, numbers_in

FOLDER, RANK, RANKS = Path(sys.argv[1]), int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
GRAPHS, SEEN = random_graphs(101), {}
KINDS = [*((kind, "in memory") for kind in LOADERS), ("default", "rarely larger"), ("padded", "rarely larger")]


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


class Numbers(Module):
    def validation_step(self, batch):
        SEEN.setdefault(self.run, []).append(numbers_in(batch))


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

for kind, source in KINDS:
    trainer().validate(Numbers(f"lightning {kind} {source}"), make(kind, source, "kept", RANK))

accelerator = Accelerator(cpu=True)
for kind, source in [*KINDS, ("default", "stream")]:
    workers = {"num_workers": 1} if (kind, source) == ("default", "rarely larger") else {}
    prepared, gathered = accelerator.prepare(make(kind, source, "shuffled", RANK, **workers)), []
    for batch in prepared:
        SEEN.setdefault(f"accelerate {kind} {source}", []).append(numbers_in(batch))
        if kind in ("ordinary", "lists"):
            gathered += accelerator.gather_for_metrics(numbers_in(batch), use_gather_object=True)
        else:
            numbers, real = accelerator.gather_for_metrics((batch.number.flatten(), batch.graphs_mask))
            gathered += numbers[real].tolist()
    assert sorted(gathered) == list(range(COUNT)), (kind, source)
torch.manual_seed(RANK)
prepared = accelerator.prepare(FixedSizeDataLoader(GRAPHS, 8, shuffle=True, fixed_size_strategy="BinPack"))
for epoch in range(2):
    SEEN[f"accelerate {epoch}"] = [ids_of(batch) for batch in prepared]
(FOLDER / f"{RANK}.json").write_text(json.dumps(SEEN))
accelerator.wait_for_everyone()
os._exit(0)  # Gloo may hang at exit while the trainers still hold its process group.
