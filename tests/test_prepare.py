"""A script gives, with `prepare`, what it gives without on the same groups of graphs."""

import copy
import pickle
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DistributedSampler, WeightedRandomSampler
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader, LinkNeighborLoader, NeighborLoader, RandomNodeLoader
from torch_geometric.nn import GraphConv, GraphSAGE, SAGEConv, Sequential, global_add_pool, global_mean_pool, to_hetero
from torch_geometric.transforms import ToUndirected
from torch_geometric.typing import WITH_PYG_LIB
from torch_geometric.utils import dropout_edge, scatter, to_dense_batch

import fixedbatch
from fixedbatch import prepare
from fixedbatch.sources.nested.tensors import tensors_of

from . import scripts
from .graphs import CITES, graph, in_memory, random_graphs
from .scripts import Tracer, close, fit, numbered
from .structures import structures
from .test_examples import run_example
from .test_frameworks import torchrun

SCRIPTS = {
    "classification": (scripts.Classifier, scripts.classes),
    "regression": (scripts.Regressor, scripts.values),
    "nodes": (scripts.Labeller, scripts.node_labels),
    "typed": (scripts.Typed, scripts.typed),
    "typed batch": (scripts.TypedOnBatch, scripts.typed),
}
pytestmark = pytest.mark.filterwarnings("error:A call of the model runs unpadded")


def both_ways(model, graphs, step=None, **settings):
    """Run a script with the line, and then without it on the groups that it had."""
    graphs, model = numbered(graphs), model.double()
    loaders = DataLoader(graphs[:44], 8, shuffle=True), DataLoader(graphs[44:], 7), DataLoader(graphs[:44], 16)
    twin, groups = copy.deepcopy(model), []
    model, train, *tests = prepare(model, *loaders, **settings)

    def epoch():
        groups.append([])
        for data in train:
            groups[-1].append(data.number.tolist())
            yield data

    torch.manual_seed(1)
    ours, again = fit(model, epoch, tests, step), iter(groups)
    torch.manual_seed(1)
    theirs = fit(
        twin, lambda: (Batch.from_data_list([graphs[at] for at in ids]) for ids in next(again)), loaders[1:], step
    )
    close(ours, theirs)
    assert [len(ids) for ids in groups[0]] == [8] * 5 + [4] and groups[0] != groups[1]
    assert sorted(at for ids in groups[1] for at in ids) == list(range(44))
    return model, twin


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_is_exact_and_has_one_shape_in_each_mode(name):
    model, graphs = SCRIPTS[name]
    tracer = Tracer()
    both_ways(model(), graphs(), compile=tracer)
    assert (len(tracer.programs), tracer.calls) == (2, 24)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_is_exact_in_eager_mode(name):
    both_ways(*(make() for make in SCRIPTS[name]))


@pytest.mark.parametrize("name", ["nodes", "typed batch"])
def test_torch_compiles_once_for_training_and_once_for_evaluation(name):
    pytest.importorskip("torch", minversion="2.9")
    compiled = []

    def backend(graph, inputs):
        compiled.append(inputs)
        return graph.forward

    both_ways(*(make() for make in SCRIPTS[name]), compile=partial(torch.compile, backend=backend, fullgraph=True))
    assert len(compiled) == 2
    assert all(isinstance(each, torch.Tensor) for inputs in compiled for each in inputs)


class Plain(nn.Module):
    """Takes whatever tensors `body` does."""

    def __init__(self, body):
        super().__init__()
        self.conv, self.norm, self.body = GraphConv(3, 4), nn.BatchNorm1d(4), body

    def embed(self, x, edge_index, weight=None):
        return self.norm(self.conv(x, edge_index, weight))

    def forward(self, *args, **kwargs):
        return self.body(self, *args, **kwargs)


def by_graph(model, x, edge_index, batch, weight=None):
    return global_mean_pool(model.embed(x, edge_index, weight), batch)


def on_batch(model, data):
    return by_graph(model, data.x, data.edge_index, data.batch, data.get("weight"))


def edited_in_place(model, data):
    data.x[0], data.edge_index[0, 0] = 0, 1
    return model(data.x, data.edge_index, data.batch)


def with_new_attributes(model, data):
    data = data.clone()
    data.x, data.weight = data.x.tanh(), data.edge_attr[:, 0]
    return model(data)


def with_fewer_edges(model, data):
    kept = data.edge_attr[:, 0] > -0.5
    return model(data.x, data.edge_index[:, kept], data.batch, weight=data.edge_attr[kept, 1])


def with_more_edges(model, data):
    data.edge_index = torch.cat([data.edge_index, data.edge_index.flip(0)], 1)
    return model(data)


def link_scores(model, x, edge_index, links):
    h = model.embed(x, edge_index)
    return (h[links[0]] * h[links[1]]).sum(1)


def forces(model, data):
    x = data.x.requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(model(x, data.edge_index, data.batch).square().sum(), x, create_graph=True)[0]


def keeping(model, data):
    model.hidden = data.x = model.embed(data.x, data.edge_index)
    return data


def kept_and_assigned(model, data):
    data = copy.copy(data)
    assert model(data) is data and len(data.x) == len(data.batch)
    return data.x + model.hidden


def nested(model, x, edge_index, ptr):
    h = model.embed(x, edge_index)
    return {"nodes": h.T, "more": (h[edge_index[0]].flatten(), ptr.diff(), None)}


def nested_sum(model, data):
    out = model(data.x, data.edge_index, data.ptr)
    return torch.cat([out["nodes"].flatten(), *out["more"][:2]])


TABLE = torch.arange(32.0, dtype=torch.float64).view(8, 4).sin()
HABITS = {
    "made inputs": (by_graph, lambda model, d: model(d.x * 2, d.edge_index.clone(), batch=d.batch.clone())),
    "edited in place": (by_graph, edited_in_place),
    "new attributes": (on_batch, with_new_attributes),
    "fewer edges": (by_graph, with_fewer_edges),
    "more edges": (on_batch, with_more_edges),
    "sampled links": (link_scores, lambda model, d: model(d.x, d.edge_index, d.edge_index[:, ::2].flip(0))),
    "rows of the edge index": (
        lambda model, x, row, col: model.embed(x, torch.stack([row, col])),
        lambda model, d: model(d.x, *d.edge_index),
    ),
    "forces": (by_graph, forces),
    "kept and assigned": (keeping, kept_and_assigned),
    "nested results": (nested, nested_sum),
    "a logarithm": (
        lambda model, x, edges: model.embed(x.log(), edges),
        lambda model, d: model(d.x.abs(), d.edge_index),
    ),
    "a table as long as a batch": (
        lambda model, table, *more: by_graph(model, *more) @ table.T,
        lambda model, d: model(TABLE, d.x, d.edge_index, d.batch),
    ),
    "a number as large as a batch": (
        lambda model, factor, *more: by_graph(model, *more) * factor,
        lambda model, d: model(8, d.x, d.edge_index, d.batch),
    ),
    "the loss inside": (
        lambda model, data: F.cross_entropy(on_batch(model, data), data.y),
        lambda model, data: model(data),
    ),
}


@pytest.mark.parametrize("name", HABITS)
def test_what_a_script_does_around_its_model(name):
    body, call = HABITS[name]

    def step(model, data):
        out = call(model, data)
        return out.sin().mean(), out.cos().sum()

    tracer = Tracer()
    both_ways(Plain(body), scripts.classes(), step, compile=tracer)
    assert tracer.calls == 24 and len(tracer.programs) == 2


def outputs_agree(model, original, batches, call=lambda model, data: model(data.x, data.edge_index)):
    for data in batches:
        close(call(model.eval(), data), call(original, data))


LOADERS = {
    "in order": lambda graphs: DataLoader(graphs, 8, drop_last=True, exclude_keys=["name"], follow_batch=["edge_attr"]),
    "one at a time": lambda graphs: DataLoader(graphs[:9], shuffle=True),
    "a sampler": lambda graphs: DataLoader(graphs, 8, sampler=WeightedRandomSampler([1.0] * 60, 40)),
    "a batch sampler": lambda graphs: DataLoader(graphs, batch_sampler=[[3, 1], [4, 1, 5]]),
    "a rank": lambda graphs: DataLoader(graphs, 8, sampler=DistributedSampler(graphs, 7, 6, shuffle=False)),
    "in memory, with workers": lambda graphs: DataLoader(in_memory(graphs), 8, num_workers=1),
    "ours": lambda graphs: fixedbatch.DataLoader(graphs, 8),
    "torch's": lambda graphs: torch.utils.data.DataLoader(graphs, 8, True, collate_fn=Batch.from_data_list),
    "a list": lambda graphs: list(DataLoader(graphs, 8)),
    "parts of a graph": lambda graphs: RandomNodeLoader(
        graph(200, 900).apply(torch.Tensor.double, "x"), 4, shuffle=True
    ),
}


@pytest.mark.parametrize("name", LOADERS)
def test_a_loader_that_is_not_balanced_gives_the_very_same_batches(name):
    original, tracer, loader = scripts.Labeller().double(), Tracer(), LOADERS[name](scripts.classes())
    torch.manual_seed(1)
    expected = list(loader)
    torch.manual_seed(1)
    model, ported = prepare(original, loader, compile=tracer)
    batches = list(ported)
    assert len(ported) == len(loader) and [type(each) for each in batches] == [type(each) for each in expected]
    for ours, theirs in zip(batches, expected):
        assert ours.get("name") == theirs.get("name")
        close(*({key: value for key, value in each if key != "name"} for each in (ours, theirs)))
    outputs_agree(model, original, batches)
    assert (len(tracer.programs), tracer.calls) == (1, len(batches))


@pytest.mark.parametrize(
    "transform", [None, lambda g: Data(g.x * 2, g.edge_index), lambda g: Data(g.x, dropout_edge(g.edge_index)[0])]
)
def test_a_shuffled_loader_keeps_its_face(transform):
    dataset, original, tracer = in_memory(scripts.values()), scripts.Labeller().double(), Tracer()
    dataset.transform = transform
    model, loader = prepare(original, DataLoader(dataset, 8, shuffle=True, drop_last=True), compile=tracer)
    assert (len(loader), len(loader.dataset), loader.batch_size, loader.dataset.num_features) == (7, 60, 8, 3)
    assert [len(data.to_data_list()) for data in loader] == [8] * 7 and loader.first().num_graphs == 8
    outputs_agree(model, original, loader)
    assert len(tracer.programs) == 1


def test_a_fixed_size_loader_loses_its_padding_and_the_original_keeps_it():
    original, fixed = scripts.Labeller().double(), fixedbatch.FixedSizeDataLoader(scripts.values(), 9, shuffle=True)
    model, loader = prepare(original, fixed)
    rebuilt = torch.utils.data.DataLoader(
        loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn
    )
    assert [data.num_graphs for data in loader] == [data.num_graphs for data in rebuilt] == [8] * 7 + [4]
    assert {data.num_graphs for data in fixed} == {9}
    outputs_agree(model, original, loader)


def test_several_shapes_and_a_tight_one_for_training():
    graphs, rows = scripts.node_labels(200), {1: [], 3: []}
    graphs[:4] = [Batch.from_data_list(graphs[at : at + 9]) for at in range(4)]
    graphs[:4] = [Data(each.x, each.edge_index, y=each.y, train_mask=each.train_mask) for each in graphs[:4]]
    for shapes, seen in rows.items():
        model = scripts.Labeller().double()
        model.second.register_forward_pre_hook(lambda _, args, seen=seen: seen.append(len(args[0])))
        model, train, test = prepare(model, DataLoader(graphs, 8, True), DataLoader(graphs, 8), max_shapes=shapes)
        fit(model, lambda train=train: train, [test], epochs=1)
        seen.clear()
        fit(model, lambda train=train: train, [test], epochs=1)
        assert 1 + (shapes > 1) <= len(set(seen[:25])) <= shapes >= len(set(seen[25:]))
    assert rows[1][0] < rows[1][-1] / 2 and sum(rows[3]) < 0.7 * sum(rows[1])


def test_the_model_is_the_original_in_all_but_its_call(tmp_path):
    original, graphs = scripts.Classifier().double(), scripts.classes()
    optimizer, twin, state = torch.optim.Adam(original.parameters()), copy.deepcopy(original), torch.get_rng_state()
    model, loader = prepare(original, DataLoader(graphs, 8))
    assert isinstance(model, scripts.Classifier) and torch.equal(state, torch.get_rng_state())
    ours = fit(model, lambda: loader, [loader], optimizer=optimizer)
    close(ours[0], fit(twin, lambda: loader, [loader], optimizer=torch.optim.Adam(twin.parameters()))[0], rtol=1e-6)

    twin.load_state_dict(model.state_dict())
    best = copy.deepcopy(model)
    model.reset_parameters()
    assert not torch.equal(original.mlp.lins[0].weight, twin.mlp.lins[0].weight)
    outputs_agree(best, twin, loader, scripts.Classifier.step)
    model.load_state_dict(twin.state_dict())
    model.mlp = twin.mlp = nn.Linear(8, 5).double()
    outputs_agree(model, twin, loader, scripts.Classifier.step)
    assert type(pickle.loads(pickle.dumps(model))) is type(type(model)()) is scripts.Classifier


def test_hooks_new_attributes_and_other_methods():
    original = Plain(lambda model, x, edges: model.embed(x, edges) * getattr(model, "factor", 1)).double().eval()
    model, loader = prepare(original, DataLoader(scripts.values(), 8))
    data, seen = next(iter(loader)), []
    model.register_forward_hook(lambda _, args, out: seen.append(len(out)))
    close(model(data.x, data.edge_index), model.embed(data.x, data.edge_index))
    model.factor = 3
    close(model(data.x, data.edge_index), 3 * model.embed(data.x, data.edge_index))
    assert seen == [data.num_nodes] * 2


@pytest.mark.parametrize("kind", ["to_hetero", "Sequential"])
def test_generated_models_with_lazy_parameters(kind):
    def make():
        torch.manual_seed(0)
        layers = [(SAGEConv(-1, 4), "x, edge_index -> x"), nn.BatchNorm1d(4), (SAGEConv(4, 2), "x, edge_index -> x")]
        if kind == "Sequential":
            return Sequential("x, edge_index", layers).double()
        return to_hetero(GraphSAGE((-1, -1), 4, 2, norm="batch_norm"), graphs[0].metadata()).double()

    def step(model, data):
        out = (
            model(data.x, data.edge_index)
            if kind == "Sequential"
            else model(data.x_dict, data.edge_index_dict)["paper"]
        )
        return out.sin().mean(), out.sum()

    graphs = scripts.values(24) if kind == "Sequential" else [ToUndirected()(each) for each in scripts.typed(24)]
    tracer, plain = Tracer(), DataLoader(graphs, 8)
    model, loader = prepare(make(), plain, compile=tracer)
    close(fit(model, lambda: loader, [loader], step), fit(make(), lambda: plain, [plain], step))
    assert (len(tracer.programs), tracer.calls) == (2, 11)


UNPADDED = {
    "over the budget": (Plain.embed, lambda model, _: model(*(graph(900, 2000)[key] for key in ("x", "edge_index")))),
    "several batches": (lambda model, *two: sum(on_batch(model, each) for each in two), lambda model, d: model(d, d)),
    "returns a Normal": (
        lambda model, data: torch.distributions.Normal(on_batch(model, data), 1),
        lambda model, data: model(data).loc,
    ),
    "not the batch's nodes": (
        lambda model, data: to_dense_batch(data.x, data.batch)[0],
        lambda model, data: model(data),
    ),
}


@pytest.mark.parametrize("reason", UNPADDED)
def test_a_call_that_cannot_be_padded_runs_the_original_and_says_so(reason):
    body, call = UNPADDED[reason]
    original = Plain(body)
    model, loader = prepare(original, DataLoader(random_graphs(30), 8), compile=Tracer())
    data = next(iter(loader))
    if body is Plain.embed:
        model(data.x, data.edge_index)
    with pytest.warns(UserWarning, match=reason):
        close(call(model, data), call(original, data))


class Centred(scripts.Labeller):
    def forward(self, x, edge_index):
        return super().forward(x - x.mean(0), edge_index)


def test_a_model_that_padding_would_change_is_refused():
    loader, message = DataLoader(random_graphs(30), 8), "Padding changes what this model computes"
    with pytest.raises(ValueError, match=message):
        prepare(Centred(), loader)
    stashing = Plain(lambda model, data: setattr(model, "penalty", data.x.mean()) or on_batch(model, data))
    with pytest.raises(ValueError, match=message):
        prepare(stashing, loader, forward=lambda model, data: model(data))
    model, loader = prepare(stashing, loader)
    with pytest.raises(ValueError, match=message):
        model(next(iter(loader)))


def test_misuse_is_named():
    graphs, model = random_graphs(30), scripts.Labeller()
    loader = DataLoader(graphs, 8)
    ported, noted = prepare(model, loader)
    for arguments, settings, message in [
        ((loader, model), {}, "the model first"),
        ((model,), {}, "needs the loaders"),
        ((model, torch.optim.Adam(model.parameters()), loader), {}, "optimizer needs no preparing"),
        ((model, graphs[0]), {}, "got a Data for a loader"),
        ((model, iter(loader)), {}, "for a loader"),
        ((model, noted), {}, "prepared already"),
        ((model, DataLoader([(each, 1) for each in graphs], 8)), {}, "nested"),
        ((model, fixedbatch.DataListLoader(graphs, 8)), {}, "yields lists"),
        ((model, DataLoader([], 8)), {}, "no graphs"),
        ((model, fixedbatch.FixedSizeDataLoader(graphs, 8, batch_transform=copy.copy)), {}, "batch_transform="),
        ((nn.DataParallel(model), loader), {}, "Prepare it first"),
        ((model, loader), {"compile": "yes"}, "compile must be"),
        ((model, loader), {"max_shapes": 0}, "max_shapes"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            prepare(*arguments, **settings)
    data = next(iter(noted))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        ported(data.x[:, :2], data.edge_index)
    with pytest.raises(ZeroDivisionError):
        prepare(model, loader, compile=lambda module: 1 / 0)[0](data.x, data.edge_index)


def test_recurrent_layers_of_one_model_leave_those_of_the_next_alone():
    for _ in range(2):
        original, tracer = scripts.Regressor().double(), Tracer()
        model, loader = prepare(original, DataLoader(scripts.values(16), 8), compile=tracer)
        outputs_agree(model, original, loader, lambda model, data: model(data))
        assert tracer.calls == 2


def test_compiling_before_or_after_the_line_is_refused():
    pytest.importorskip("torch", minversion="2.9")
    model, plain = scripts.Labeller(), DataLoader(random_graphs(30), 8)
    with pytest.raises(TypeError, match="compiled already"):
        prepare(torch.compile(model, backend="eager"), plain)
    model, loader = prepare(model, plain)
    data = next(iter(loader))
    with pytest.raises(RuntimeError, match="Pass compile=True"):
        torch.compile(model, backend="eager")(data.x, data.edge_index)


def test_ddp_and_lightning(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run_example("../tests/jobs/prepared", needs=["lightning"], launcher=torchrun(2))


def seed_loss(out, batch):
    out, y = out[: batch.batch_size], batch.y[: batch.batch_size]
    return F.cross_entropy(out, y), (out.argmax(1) == y).sum()


def link_loss(model, batch):
    scores = model(batch.x, batch.edge_index, batch.edge_label_index)
    return F.binary_cross_entropy_with_logits(scores, batch.edge_label.double()), scores.sum()


def on_seeds(model, batch):
    return model.embed(batch.x, batch.edge_index)[: batch.batch_size]


SAMPLED = {
    "tensors": (scripts.Labeller, lambda model, b: seed_loss(model(b.x, b.edge_index.to("cpu")), b)),
    "batch": (partial(Plain, on_seeds), lambda model, b: seed_loss(model(b), b)),
    "ours": (scripts.Labeller, lambda model, b: seed_loss(model(b.x, b.edge_index), b)),
    "links": (partial(Plain, link_scores), link_loss),
    "typed": (
        lambda: to_hetero(GraphSAGE(3, 3, 2, norm="batch_norm"), (["paper"], [CITES])),
        lambda model, b: seed_loss(model(b.x_dict, b.edge_index_dict)["paper"], b["paper"]),
    ),
}


@pytest.mark.skipif(not WITH_PYG_LIB, reason="needs pyg-lib")
@pytest.mark.parametrize("name", SAMPLED)
def test_neighbor_sampling(name):
    (make, step), whole, tracer = SAMPLED[name], graph(600, 4000), Tracer()
    data, seeds = Data(whole.x.double(), whole.edge_index, y=whole.x.argmax(1)), [torch.arange(150), torch.arange(40)]
    if name == "typed":
        data, seeds = (
            data.to_heterogeneous(node_type_names=["paper"], edge_type_names=[CITES]),
            [("paper", each) for each in seeds],
        )

    def loaders(cls):
        if name == "links":
            links = {"edge_label_index": whole.edge_index[:, :100], "neg_sampling_ratio": 1.0, "batch_size": 16}
            return [LinkNeighborLoader(data, [3, 3], shuffle=shuffle, **links) for shuffle in (True, False)]
        return [cls(data, [4, 3], each, batch_size=32, shuffle=not at) for at, each in enumerate(seeds)]

    twin, plain = make().double(), loaders(NeighborLoader)
    given = loaders(fixedbatch.FixedSizeNeighborLoader) if name == "ours" else plain
    model, train, test = prepare(copy.deepcopy(twin), *given, compile=tracer)
    torch.manual_seed(1)
    ours = fit(model, lambda: train, [test], step)
    torch.manual_seed(1)
    close(ours, fit(twin, lambda: plain[0], plain[1:], step))
    assert (len(tracer.programs), tracer.calls) == (2, 2 * (len(train) + len(test)))


class Springs(nn.Module):
    def __init__(self):
        super().__init__()
        self.stiffness = nn.Parameter(torch.ones((), dtype=torch.float64))

    def forward(self, pos, edge_index, batch):
        energies = self.stiffness * (pos[edge_index[0]] - pos[edge_index[1]]).norm(dim=1, keepdim=True)
        return global_add_pool(scatter(energies, edge_index[0], dim_size=len(pos)), batch)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("shuffle", [False, True])
def test_structures_run_padded_in_one_shape(shuffle):
    original, shapes = Springs(), set()

    def note_shapes(module):
        return lambda *args, **kwargs: (
            shapes.add(str([each.shape for each in tensors_of((args, kwargs))])) or module(*args, **kwargs)
        )

    model, loader = prepare(original, DataLoader(structures() * 3, 4, shuffle), compile=note_shapes)
    for data in loader:
        arguments = data.pos, data.edge_index, data.batch
        torch.testing.assert_close(model(*arguments), original(*arguments), rtol=1e-9, atol=1e-9)
    assert len(shapes) == 1
