"""Run by `torchrun`: a prepared script under DDP and under Lightning, and then its twin on the same groups."""

import copy
import os

import lightning
import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

from fixedbatch import prepare
from tests import scripts
from tests.scripts import Tracer, close, numbered

RANKS, GRAPHS = int(os.environ["WORLD_SIZE"]), numbered(scripts.node_labels(75))


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.groups, self.losses = scripts.Labeller(), [], []

    def forward(self, x, edge_index):
        return self.net(x, edge_index)

    def training_step(self, data):
        self.groups.append(data.number.tolist())
        return scripts.Labeller.step(self, data)[0]

    def validation_step(self, data):
        self.losses.append(scripts.Labeller.step(self, data)[0])
        self.log("loss", self.losses[-1], batch_size=data.num_graphs)

    def predict_step(self, data):
        return self(data.x, data.edge_index)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


def train(model, batches):
    parallel, optimizer, groups = DistributedDataParallel(model), torch.optim.SGD(model.parameters(), lr=0.05), []
    for data in batches:
        groups.append(data.number.tolist())
        optimizer.zero_grad()
        scripts.Labeller.step(parallel, data)[0].backward()
        optimizer.step()
    return groups


def insist_on_twin(model, twin, groups):
    train(twin, (Batch.from_data_list([GRAPHS[at] for at in ids]) for ids in groups))
    close(list(model.parameters()), list(twin.parameters()))
    everyones = [None] * RANKS
    torch.distributed.all_gather_object(everyones, groups)
    assert sorted(at for rank in everyones for ids in rank for at in ids) == sorted([*range(len(GRAPHS))] * 2)


def epochs(loader):
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        yield from loader


torch.manual_seed(0)
original, tracer = Module().double(), Tracer()
twin = copy.deepcopy(original)
module, shuffled, kept = prepare(original, DataLoader(GRAPHS, 8, True), DataLoader(GRAPHS[:30], 8), compile=tracer)
quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False)
trainer = lightning.Trainer(
    accelerator="cpu", devices=RANKS, strategy="ddp", max_epochs=2, precision="64-true", **quiet
)
trainer.fit(module, shuffled, kept)
assert len(tracer.programs) == 2 and tracer.calls == len(module.groups) + len(module.losses)
insist_on_twin(module, twin, module.groups)
ours = DataLoader(GRAPHS[trainer.global_rank : 30 : RANKS], 8)
close(trainer.predict(module, kept), [original.eval()(data.x, data.edge_index) for data in ours])

original, tracer = scripts.Labeller().double(), Tracer()
twin = copy.deepcopy(original)
model, loader = prepare(original, DataLoader(GRAPHS, 8, sampler=DistributedSampler(GRAPHS)), compile=tracer)
groups = train(model, epochs(loader))
assert len(tracer.programs) == 1 and tracer.calls == len(groups)
insist_on_twin(model, twin, groups)
torch.distributed.barrier()
os._exit(0)  # Gloo may hang at exit while the trainer still holds its process group.
