"""`make_static` on a padded batch against the original model on PyG's own batch."""

import copy
import math
import pickle
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data
from torch_geometric.utils import scatter

from fixedbatch import FixedSizeCollater, FixedSizeOptions
from fixedbatch.nn import check_model, make_static, masked_form, masked_mse_loss, use_masks
from fixedbatch.nn.sandbox import duplicate
from fixedbatch.nn.shapes import find_dynamic_shape
from fixedbatch.sources.nested.tensors import map_tensors
from tests.graphs import WRITES, graph, public_graphs, random_graphs, typed_graphs


def doubled(graphs):
    return [map_tensors(each, lambda tensor: duplicate(tensor, torch.float64)) for each in graphs]


GRAPHS = doubled(random_graphs(20))  # They have self-loops and repeated edges.
FORMS = pytest.mark.parametrize("form", [nullcontext, masked_form])
SHARES = pytest.mark.parametrize("share", [0.01, 0.5, 0.95])


def padded(graphs, share=0.5):
    """One batch in which `share` of each axis is padding."""
    real = Batch.from_data_list(graphs)

    def budget(count):
        return max(math.ceil(count / (1 - share)), count + 2)

    if isinstance(graphs[0], Data):
        nodes, edges = budget(real.num_nodes), budget(real.num_edges)
    else:
        nodes = {key: budget(real[key].num_nodes) for key in real.node_types}
        edges = {key: budget(real[key].num_edges) for key in real.edge_types}
    return FixedSizeCollater(FixedSizeOptions(nodes, edges, budget(len(graphs))), add_masks_to_batch=True)(graphs)


def assert_same(model, forward, graphs=GRAPHS, share=0.5, form=nullcontext, batch=None):
    """Outputs, gradients and running statistics, over two steps of training and one of evaluation."""
    batch, real = batch or padded(graphs, share), Batch.from_data_list(graphs)
    oracle = copy.deepcopy(model.double())
    static = make_static(model, batch, forward)
    for training in (True, True, False):
        for buffer in oracle.buffers():
            buffer.detach_()  # PyG's InstanceNorm keeps the last step's autograd graph in them.
        want = forward(oracle.train(training), real.clone())
        with form():
            got = static.train(training)(batch.clone())
        want, got = (list(each.values()) if isinstance(each, dict) else [each] for each in (want, got))
        got = [ours[: len(theirs)] for ours, theirs in zip(got, want)]
        torch.testing.assert_close(got, want, rtol=1e-9, atol=1e-9)
        weights = [torch.randn_like(each) for each in want]
        for each, outputs in ((oracle, want), (static, got)):
            each.zero_grad()
            torch.autograd.backward(outputs, weights)
        gradients = [{name: p.grad for name, p in each.named_parameters()} for each in (static, oracle)]
        torch.testing.assert_close(*gradients, rtol=1e-9, atol=1e-9)
        torch.testing.assert_close(static.state_dict(), oracle.state_dict(), rtol=1e-9, atol=1e-9)
    assert find_dynamic_shape(static.train(), batch) is None


def on_nodes(model, batch):
    return model(batch.x, batch.edge_index)


def on_types(model, batch):
    return model(batch.x_dict, batch.edge_index_dict)


def on_batch(model, batch):
    return model(batch)


class Net(nn.Module):
    """A model whose forward is `function(self, batch)`."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.lin = function, nn.Linear(3, 4)
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, batch):
        return self.function(self, batch)


class Potential(nn.Module):
    """Energies from distances and directions, with norms on edges, nodes and graphs, and forces from them."""

    def __init__(self):
        super().__init__()
        self.edge, self.node, self.head = (gnn.MLP(sizes, act="silu") for sizes in ([4, 6, 6], [6, 6, 6], [6, 6, 1]))

    def forward(self, batch):
        pos, (source, target) = batch.pos.requires_grad_(), batch.edge_index
        offset = pos[source] - pos[target]
        distance = offset.square().sum(1, keepdim=True).sqrt()
        messages = self.edge(torch.cat([1 / distance, offset / distance], dim=1))
        nodes = self.node(scatter(messages, target, 0, len(pos)))
        energy = self.head(gnn.global_add_pool(nodes, batch.batch, batch.num_graphs))
        (gradient,) = torch.autograd.grad(energy.square().sum(), pos, create_graph=True)
        return {"energy": energy, "forces": -gradient}


def stock(name):
    more = {}
    if name == "PNA":
        more = {"aggregators": ["mean", "max", "std"], "scalers": ["identity", "amplification"], "deg": torch.ones(5)}
    return getattr(gnn, name)(3, 8, 2, norm="batch_norm", **more)


def case(name):
    if name == "forces":
        return Potential(), on_batch, doubled(public_graphs("qm9_3d_1k")[100:106])
    if name == "to_hetero":
        graphs = doubled(typed_graphs(20))
        for each in graphs:
            each["paper", "by", "author"].edge_index = each[WRITES].edge_index.flip(0)
        model = gnn.to_hetero(gnn.GraphSAGE(-1, 8, 2, norm="batch_norm"), graphs[0].metadata()).double()
        on_types(model, Batch.from_data_list(graphs))
        return model, on_types, graphs
    return stock(name), on_nodes, GRAPHS


CASES = pytest.mark.parametrize("name", ["GIN", "GCN", "GraphSAGE", "GAT", "PNA", "to_hetero", "forces"])


@FORMS
@SHARES
@CASES
def test_models_learn_what_they_learn_unpadded(name, share, form):
    assert_same(*case(name), share, form)


@CASES
def test_the_check_fails_the_original_and_passes_the_static_model(name):
    model, forward, graphs = case(name)
    batch = padded(graphs, 0.01)
    before = check_model(model.double(), [batch], forward)
    assert not before.ok and "(BatchNorm1d)" in before.mismatch and "make_static" in before.mismatch
    after = check_model(make_static(model, batch, forward), [batch])
    assert after.ok, str(after)


GRAPH_NORMS = {
    "layer": lambda: gnn.LayerNorm(4),
    "layer by node": lambda: gnn.LayerNorm(4, mode="node"),
    "graph": lambda: gnn.GraphNorm(4),
    "size": gnn.GraphSizeNorm,
    "instance": lambda: gnn.InstanceNorm(4),
    "tracked instance": lambda: gnn.InstanceNorm(4, affine=True, track_running_stats=True),
    "pair": gnn.PairNorm,
    "pair by node": lambda: gnn.PairNorm(scale_individually=True),
    "mean": gnn.MeanSubtractionNorm,
}


@pytest.mark.parametrize("given", [0, 1, 2])
@pytest.mark.parametrize("name", GRAPH_NORMS)
def test_norms_by_graph_with_and_without_batch(name, given):
    def function(net, batch):
        return net.norm(net.lin(batch.x), *(batch.batch, batch.num_graphs)[:given])

    assert_same(Net(function, norm=GRAPH_NORMS[name]()), on_batch)


def plainly(net, batch):
    return net.norm(net.lin(batch.x))


def by_type(net, batch):
    return net.norm(net.lin(batch.x), (batch.x[:, 0] > 0).long())


@FORMS
@pytest.mark.parametrize(
    ("norm", "function"),
    [
        (nn.BatchNorm1d(4, momentum=None, affine=False), plainly),
        (nn.BatchNorm1d(4, track_running_stats=False), plainly),
        (gnn.DiffGroupNorm(4, 3), plainly),
        (nn.GroupNorm(2, 4), plainly),
        (nn.BatchNorm1d(2), lambda net, b: net.norm(net.lin(b.x).view(-1, 2, 2))),
        (nn.BatchNorm2d(2), lambda net, b: net.norm(net.lin(b.x).view(-1, 2, 2, 1))),
        (nn.BatchNorm1d(4), lambda net, b: net.norm(net.lin(b.x).t()[None])[0].t()),
        (gnn.HeteroBatchNorm(4, 3), by_type),
        (gnn.HeteroBatchNorm(4, 3, momentum=None), by_type),
    ],
)
def test_other_norms(norm, function, form):
    assert_same(Net(function, norm=copy.deepcopy(norm)), on_batch, form=form)


@FORMS
def test_one_layer_on_several_axes_of_equal_length(form):
    def function(net, batch):
        nodes = net.norm(net.lin(batch.x))
        edges = net.norm(nodes[batch.edge_index[0]])
        return net.norm(scatter(edges, batch.batch[batch.edge_index[1]], 0, batch.num_graphs))

    batch = FixedSizeCollater(FixedSizeOptions(600, 600, 600), add_masks_to_batch=True)(GRAPHS)
    assert_same(Net(function, norm=nn.BatchNorm1d(4)), on_batch, form=form, batch=batch)


@FORMS
def test_one_real_row_uses_the_running_statistics(form):
    model = Net(plainly, norm=gnn.BatchNorm(4, allow_single_element=True))
    assert_same(model, on_batch, doubled([graph(1, 0)]), form=form, batch=collated(doubled([graph(1, 0)])))


def collated(graphs, like=GRAPHS):
    options = FixedSizeOptions.fit(like, 21)
    return FixedSizeCollater(options, add_masks_to_batch=True)(graphs)


@FORMS
@pytest.mark.parametrize("norm", [lambda: nn.BatchNorm1d(4), *GRAPH_NORMS.values()])
def test_a_batch_of_padding_alone_teaches_nothing(norm, form):
    static, batch = make_static(Net(plainly, norm=norm()).double(), padded(GRAPHS)), collated([])
    state = copy.deepcopy(static.state_dict())
    with form():
        loss = masked_mse_loss(static(batch)[:, :3], batch.x, batch.nodes_mask)
    loss.backward()
    assert loss == 0 and not any(parameter.grad.any() for parameter in static.parameters())
    torch.testing.assert_close(static.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("conv", "edges"),
    [
        (gnn.GCNConv(4, 4, improved=True), None),
        (gnn.GCNConv(4, 4, aggr="mean", flow="target_to_source"), None),
        (gnn.GCNConv(4, 4, improved=True), lambda net, b: net.lin(b.x)[b.edge_index[0], 0].sigmoid()),
        (gnn.GATConv(4, 4, heads=2, edge_dim=2), lambda net, b: b.edge_attr),
        (gnn.GATv2Conv(4, 4, edge_dim=2, fill_value=0.5), lambda net, b: b.edge_attr),
        (gnn.GATv2Conv(4, 4, add_self_loops=False), None),
    ],
)
def test_self_loops(conv, edges):
    model = Net(lambda net, b: net.conv(net.lin(b.x), b.edge_index, edges and edges(net, b)), conv=conv)
    assert_same(model, on_batch)


@pytest.mark.parametrize("conv", [gnn.GATConv, gnn.GATv2Conv])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_self_loops_between_two_types(conv, seed):
    model = Net(lambda net, b: net.conv((b["author"].x, b["paper"].x), b[WRITES].edge_index), conv=conv((3, 5), 4))
    assert_same(model, on_batch, doubled(typed_graphs(4, seed)))


def test_pygs_sequential_and_a_bare_layer():
    layers = [(gnn.GCNConv(3, 4), "x, edge_index -> x"), nn.BatchNorm1d(4)]
    assert_same(gnn.Sequential("x, edge_index", layers), on_nodes)
    assert_same(gnn.GCNConv(3, 4), on_nodes)


@pytest.mark.parametrize(("dtype", "depth"), [(torch.float16, 5), (torch.float32, 16)])
def test_thousands_of_pad_edges_on_one_node_stay_finite(dtype, depth):
    if dtype == torch.float16 and torch.__version__ < "2.2":
        pytest.skip("this torch has no float16 matrix product on the CPU")
    graphs = [map_tensors(each, lambda tensor: duplicate(tensor, dtype)) for each in GRAPHS]
    options = FixedSizeOptions(sum(each.num_nodes for each in graphs) + 1, 9000, 21)
    batch, model = FixedSizeCollater(options, add_masks_to_batch=True)(graphs), gnn.GIN(3, 8, depth).to(dtype)
    assert "not finite" in check_model(model, [batch]).not_finite
    result = check_model(make_static(model, batch), [batch])
    assert result.ok, str(result)


def test_state_and_mode_are_shared_and_the_probe_leaves_no_trace():
    model, batch = gnn.GIN(3, 8, 2, norm="batch_norm", dropout=0.5).double(), padded(GRAPHS)
    state, random, x = copy.deepcopy(model.state_dict()), torch.get_rng_state(), batch.x.clone()
    static = make_static(model, batch)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random) and torch.equal(batch.x, x)
    assert list(map(id, static.parameters())) == list(map(id, model.parameters())) and isinstance(static, gnn.GIN)
    static(batch.x, batch.edge_index, masks=batch)
    assert model.norms[0].module.num_batches_tracked == 1
    model.load_state_dict(static.state_dict())
    static.load_state_dict(state)
    assert model.norms[0].module.num_batches_tracked == 0
    model.eval().float()
    assert not any(layer.training for layer in static.modules())
    assert static.norms[0].module.running_mean.dtype == torch.float32
    static.train()
    assert all(layer.training for layer in model.modules())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_static_and_independent(clone):
    batch = padded(GRAPHS)
    static = make_static(stock("GCN").double(), batch, on_nodes)
    other = clone(static)
    out = other(batch)
    assert static.norms[0].module.num_batches_tracked == 0
    assert torch.equal(out, static(batch))


def test_lazy_parameters_stay_lazy_until_the_first_call():
    graphs = random_graphs(20)
    model, batch = gnn.GraphSAGE(-1, 8, 2, norm="batch_norm"), padded(graphs)
    static = make_static(model, batch)
    assert any(map(nn.parameter.is_lazy, model.parameters()))
    out = static(batch.x, batch.edge_index, masks=batch)
    torch.testing.assert_close(out[batch.nodes_mask], on_nodes(model, Batch.from_data_list(graphs)))


def test_other_budgets_plain_batches_and_a_forward_that_passes_masks():
    model, real = stock("GAT").double(), Batch.from_data_list(GRAPHS)
    static = make_static(model, padded(GRAPHS[:3]), lambda model, b: model(b.x, b.edge_index, masks=b))
    for batch in (padded(GRAPHS, 0.2), real):
        torch.testing.assert_close(static(batch)[: real.num_nodes], on_nodes(model, real))


@FORMS
@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_is_recomputed_with_its_masks(reentrant, form):
    def function(net, batch):
        return checkpoint(net.gcn, net.lin(batch.x), batch.edge_index, use_reentrant=reentrant)

    assert_same(Net(function, gcn=gnn.GCN(4, 4, 2, norm="batch_norm")), on_batch, form=form)


@FORMS
def test_other_methods_need_and_get_masks(form):
    class Encoder(gnn.GCN):
        def encode(self, batch):
            return gnn.global_mean_pool(self.norms[0](self(batch.x, batch.edge_index)), batch.batch)

    model, batch = Encoder(3, 4, 2, norm="batch_norm").double(), padded(GRAPHS)
    static = make_static(model, batch, lambda model, b: model.encode(b))
    with pytest.raises(RuntimeError, match="use_masks"):
        static.norms[0](batch.x)
    with form(), use_masks(static, batch):
        out = static.encode(batch)
    torch.testing.assert_close(out[batch.graphs_mask], model.encode(Batch.from_data_list(GRAPHS)))


class OnTensors(nn.Module):
    def __init__(self, static):
        super().__init__()
        self.static = static

    def forward(self, x, edge_index, mask):
        return self.static(x, edge_index, masks={"nodes_mask": mask})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", ["trace", "export", "compile"])
def test_a_trace_holds_for_other_batches(tracer):
    if tracer != "trace" and torch.__version__ < "2.4":
        pytest.skip("this torch cannot compile PyG's layers whole")
    first, second, model = collated(GRAPHS), collated(GRAPHS[:5]), stock("GCN").double()
    oracle, static = copy.deepcopy(model), make_static(model, first, on_nodes)
    arguments = [(batch.x, batch.edge_index, batch.nodes_mask) for batch in (first, second)]
    if tracer == "compile":
        graphs = []
        compiled = torch.compile(static, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
        out = [compiled(batch) for batch in (first, second)][1]
        assert len(graphs) == 1
    elif tracer == "export":
        out = torch.export.export(OnTensors(static), arguments[0]).module()(*arguments[1])
    else:
        out = torch.jit.trace(OnTensors(static), arguments[0], check_trace=False)(*arguments[1])
    torch.testing.assert_close(out[second.nodes_mask], on_nodes(oracle, Batch.from_data_list(GRAPHS[:5])))


class ScaleNorm(nn.Module):
    def forward(self, x):
        return x / x.norm(dim=1, keepdim=True)


class Shifted(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x) + x.mean(0)


@pytest.mark.parametrize(
    ("norm", "function", "words"),
    [
        (ScaleNorm(), plainly, "does not know"),
        (Shifted(4), plainly, "does not know"),
        (nn.SyncBatchNorm(4), plainly, "does not know"),
        (nn.BatchNorm1d(1), lambda net, b: net.norm(b.x.view(-1, 1)), "not those of one axis"),
        (nn.InstanceNorm1d(3), lambda net, b: net.norm(b.x.t()[None]), "across padded rows"),
        (gnn.GraphNorm(3), lambda net, b: net.norm(b.x, b.batch % 2), "how many groups"),
    ],
)
def test_what_cannot_be_masked_is_refused(norm, function, words):
    with pytest.raises(ValueError, match=f"Layer 'norm' .*{words}"):
        make_static(Net(function, norm=norm).double(), padded(GRAPHS))


def test_a_norm_that_is_vouched_for_is_kept():
    model, batch = Net(plainly, norm=ScaleNorm()).double(), padded(GRAPHS)
    for keep in ([ScaleNorm], [model.norm]):
        assert torch.equal(make_static(model, batch, keep=keep)(batch), model(batch))


def test_wrong_calls_name_the_way_out():
    model, batch = stock("GIN").double(), padded(GRAPHS)
    static, bare = make_static(model, batch), FixedSizeCollater(FixedSizeOptions(600, 600, 21))(GRAPHS)
    idle = Net(lambda net, b: plainly(net, b) if "z" in b else b.x, norm=nn.BatchNorm1d(4)).double()
    for words, call in [
        ("masks=batch", lambda: static(batch.x, batch.edge_index)),
        ("takes tensors", lambda: static(batch)),
        ("tensors come from", lambda: static(batch.x, batch.edge_index, masks=padded(GRAPHS, 0.2))),
        ("add_pad_masks", lambda: static(bare.x, bare.edge_index, masks=bare)),
        ("add_pad_masks", lambda: make_static(model, bare)),
        ("Expected a padded batch", lambda: make_static(model, Batch.from_data_list(GRAPHS))),
        ("closure", lambda: make_static(model, batch, lambda _, b: on_nodes(model, b))),
        ("forward=", lambda: make_static(gnn.SchNet(4, 4, 1), batch)),
        ("did not run on the example", lambda: make_static(idle, batch)(batch.clone().update({"z": batch.x}))),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
            call()
