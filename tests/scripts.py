"""Models and training scripts as PyG's users write them. None knows of padding."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import (
    MLP,
    BatchNorm,
    GATConv,
    GCNConv,
    GINConv,
    GINEConv,
    GraphNorm,
    HeteroConv,
    SAGEConv,
    Set2Set,
    global_add_pool,
    global_mean_pool,
)

from fixedbatch.assembly.statics import signature
from fixedbatch.nn import masked_form

from .graphs import CITES, WRITES, random_graphs, typed_graphs

close = partial(torch.testing.assert_close, rtol=1e-9, atol=1e-9)


class Tracer:
    """In place of a compiler: runs the masked form, and notes what one would be compiled for."""

    def __init__(self):
        self.calls, self.programs = 0, set()

    def __call__(self, module):
        def run(*args, **kwargs):
            self.calls += 1
            self.programs.add((id(module), torch.is_grad_enabled(), repr(signature((args, kwargs), ""))))
            with masked_form():
                return module(*args, **kwargs)

        return run


def numbered(graphs):
    for at, each in enumerate(graphs):
        each.number = torch.tensor([at])
    return graphs


def doubled(graphs):
    return [graph.apply(lambda value: value.double() if value.is_floating_point() else value) for graph in graphs]


def classes(count=60):
    graphs = doubled(random_graphs(count))
    for at, graph in enumerate(graphs):
        graph.y, graph.name = (graph.x.sum(0).argmax())[None], f"graph {at}"
    return graphs


def values(count=60):
    return doubled(random_graphs(count))


def node_labels(count=60):
    return [Data(g.x, g.edge_index, y=g.x.argmax(1), train_mask=torch.arange(len(g.x)) % 3 < 2) for g in values(count)]


def typed(count=60):
    return doubled(typed_graphs(count))


class Classifier(nn.Module):
    """Takes tensors, and the number of graphs."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(GINConv(MLP([width, 8, 8])) for width in (3, 8))
        self.mlp = MLP([8, 8, 3])

    def reset_parameters(self):
        for layer in (*self.convs, self.mlp):
            layer.reset_parameters()

    def forward(self, x, edge_index, batch, batch_size):
        for conv in self.convs:
            x = conv(x, edge_index).relu()
        return self.mlp(global_add_pool(x, batch, size=batch_size)).log_softmax(-1)

    def step(self, data):
        out = self(data.x, data.edge_index, data.batch, data.num_graphs)
        return F.nll_loss(out, data.y), out.argmax(1).eq(data.y).sum()


class Regressor(nn.Module):
    """Takes the batch."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = GINEConv(nn.Linear(3, 8), edge_dim=2), GraphNorm(8)
        self.gcn, self.pool, self.head = GCNConv(8, 8), Set2Set(8, 2), nn.Linear(16, 1)

    def forward(self, data):
        x = self.norm(self.conv(data.x, data.edge_index, data.edge_attr), data.batch).relu()
        return self.head(self.pool(self.gcn(x, data.edge_index), data.batch)).view(-1)

    def step(self, data):
        out = self(data)
        return F.mse_loss(out, data.y), (out - data.y).abs().sum()


class Labeller(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = GATConv(3, 4, heads=2), BatchNorm(8), SAGEConv(8, 3)

    def forward(self, x, edge_index):
        return self.second(self.norm(self.first(x, edge_index)).relu(), edge_index)

    def step(self, data):
        out = self(data.x, data.edge_index)
        return F.cross_entropy(out[data.train_mask], data.y[data.train_mask]), (out.argmax(1) == data.y).sum()


class Typed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = HeteroConv({WRITES: SAGEConv((3, 5), 8), CITES: GCNConv(5, 8)})
        self.norm, self.head = BatchNorm(8), nn.Linear(8, 1)

    def forward(self, x_dict, edge_index_dict, batch_dict):
        x = self.norm(self.conv(x_dict, edge_index_dict)["paper"]).relu()
        return self.head(global_mean_pool(x, batch_dict["paper"]))[:, 0]

    def step(self, data):
        out = self(data.x_dict, data.edge_index_dict, data.batch_dict)
        return F.l1_loss(out, data.y), (out - data.y).square().sum()


class TypedOnBatch(Typed):
    def forward(self, data):
        x = {name: data[name].x for name in ("author", "paper")}
        edges = {name: data[name].edge_index for name in (WRITES, CITES)}
        return super().forward(x, edges, {"paper": data["paper"].batch})

    def step(self, data):
        out = self(data)
        return F.l1_loss(out, data.y), (out - data.y).square().sum()


def fit(model, train, tests, step=None, epochs=2, optimizer=None):
    """Every loss and metric of a run, and then the weights. `train` gives the batches of an epoch."""
    step = step or type(model).step
    optimizer, log = optimizer or torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9), []
    for _ in range(epochs):
        model.train()
        for data in train():
            optimizer.zero_grad()
            loss, _ = step(model, data.to("cpu"))
            loss.backward()
            optimizer.step()
            log.append(loss.detach() * getattr(data, "num_graphs", 1))
        model.eval()
        with torch.no_grad():
            log += [sum(step(model, data)[1] for data in loader) for loader in tests]
    return log, model.state_dict()
