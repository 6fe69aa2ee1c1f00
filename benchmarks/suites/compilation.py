"""How often a training step compiles, with and without padding. The tests count with the same functions."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator

import numpy as np
import torch
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, global_mean_pool

from examples.synthetic import Net, squared_error
from fixedbatch import FixedSizeDataLoader
from fixedbatch.nn import make_static

from ..datasets import collections
from ..timing import print_table

GRAPHS, PER_BATCH, EPOCHS = 100, 15, 3


class Gcn(torch.nn.Module):
    """`GCNConv` as it comes: its self-loops give a shape that depends on the data."""

    def __init__(self, node_features: int) -> None:
        super().__init__()
        self.first, self.second = GCNConv(node_features, 32), GCNConv(32, 1)

    def forward(self, batch: Any) -> torch.Tensor:
        x = self.second(self.first(batch.x.float(), batch.edge_index).relu(), batch.edge_index)
        return global_mean_pool(x, batch.batch, size=batch.num_graphs).squeeze(1)


def train(model: torch.nn.Module, loss_of: Callable[[Any], Any], loader: Iterable[Any], sync: Any = None) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(EPOCHS):
        for batch in loader:
            optimizer.zero_grad()
            loss_of(batch).backward()
            optimizer.step()
            if sync:
                sync()


def dynamo_compilations(model: torch.nn.Module, loader: Iterable[Any]) -> tuple[int, bool]:
    """The graphs compiled for forward, loss and backward, and whether any has a size that is only a symbol."""
    symbolic = []

    def backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        values = [node.meta.get("example_value") for node in graph.graph.nodes]
        symbolic.append(any(isinstance(n, torch.SymInt) for v in values if torch.is_tensor(v) for n in v.shape))
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch._dynamo.reset()
    step = torch.compile(lambda b: squared_error(model(b), b), fullgraph=True, dynamic=False, backend=backend)
    with torch._dynamo.config.patch(cache_size_limit=1000):
        train(model, step, loader)
    return len(symbolic), any(symbolic)


def xla_compilations(model: torch.nn.Module, loader: Iterable[Any]) -> tuple[int, list[str]]:
    """The programs compiled, by torch_xla's own metrics, and the operations that fell back to the host."""
    import torch_xla
    from torch_xla.debug import metrics

    device = torch_xla.device()

    def loss_of(batch: Any) -> torch.Tensor:
        batch = batch.to(device)
        return squared_error(model(batch), batch)

    model.to(device)
    torch_xla.sync(wait=True)
    metrics.clear_all()
    train(model, loss_of, loader, lambda: torch_xla.sync(wait=True))
    return metrics.metric_data("CompileTime")[0], [name for name in metrics.counter_names() if "aten::" in name]


def jax_compilations(loader: Iterable[Any], node_features: int) -> int:
    """The times that `jax.jit` traced the step, which it does once for each program."""
    import jax

    from examples.jraph_net import initial_weights, train_step
    from fixedbatch import to_jraph

    traces, weights = [], initial_weights(node_features)
    padded = isinstance(loader, FixedSizeDataLoader)

    @jax.jit
    def step(weights: Any, graph: Any) -> Any:
        traces.append(graph)
        return train_step(weights, graph, padded)[0]

    for _ in range(EPOCHS):
        for batch in loader:
            weights = step(weights, to_jraph(batch, "x", (), "y") if padded else _unpadded_tuple(batch))
    return len(traces)


def _unpadded_tuple(batch: Any) -> Any:
    import jraph

    senders, receivers = batch.edge_index.numpy()
    n_edge = np.bincount(batch.batch.numpy()[senders], minlength=batch.num_graphs)
    return jraph.GraphsTuple(batch.x.numpy(), None, receivers, senders, batch.y.numpy(), np.diff(batch.ptr), n_edge)


def _rows(graphs: list[Any]) -> Iterator[list[Any]]:
    nodes, edges = graphs[0].num_node_features, graphs[0].num_edge_features
    models: dict[str, Callable[[], Any]] = {
        "GINE": lambda: Net(nodes, edges),
        "default GCN": lambda: Gcn(nodes),
        "default GCN after `make_static`": lambda: make_static(Gcn(nodes), next(iter(FixedSizeDataLoader(graphs, 8)))),
    }

    def both(count: Callable[[Any], Any], unpadded: bool = True) -> list[Any]:
        torch.manual_seed(0)
        padded = count(FixedSizeDataLoader(graphs, PER_BATCH + 1, shuffle=True))
        return [padded, count(DataLoader(graphs, PER_BATCH, shuffle=True)) if unpadded else ""]

    def dynamo(model: Any, loader: Any) -> str:
        count, symbolic = dynamo_compilations(model, loader)
        return f"{count}{', with symbolic sizes' * symbolic}"

    def xla(model: Any, loader: Any) -> str:
        count, fallbacks = xla_compilations(model, loader)
        return f"{count}{', with `nonzero` on the host' * ('aten::nonzero' in fallbacks)}"

    compiler, counter = ("torch_xla", xla) if find_spec("torch_xla") else ("torch.compile", dynamo)
    for name, make in models.items():
        yield [compiler, name, *both(lambda loader, make=make: counter(make(), loader), "static" not in name)]
    if find_spec("jraph"):
        yield ["jax.jit", "jraph `GraphNetwork`", *both(lambda loader: jax_compilations(loader, nodes))]


def run(files: list[Path]) -> None:
    """Where torch_xla is installed, it is counted in place of `torch.compile`."""
    found = next(((name, graphs) for name, graphs in collections(files) if "edge_attr" in graphs[0]), None)
    if found is None or not hasattr(torch, "export"):
        print("\nThe compilation suite needs graphs with edge features, and a torch that can trace a PyG batch.")
        return
    graphs = [graph.clone() for graph in found[1][:GRAPHS]]
    for graph in graphs:
        graph.y = graph.y.flatten()[:1].nan_to_num()
    title = f"Compilations in {EPOCHS} shuffled epochs of {len(graphs)} graphs of {found[0]}, {PER_BATCH} to a batch"
    print_table(title, ["Compiler", "Model", "`FixedSizeDataLoader`", "PyG's `DataLoader`"], _rows(graphs))
