"""What `make_static` does to a user's own code: what it makes static, what it leaves dynamic and what it refuses."""

import copy
import pickle
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric import utils
from torch_geometric.data import Batch
from torch_geometric.nn import knn_graph as nearest_edges
from torch_geometric.utils import scatter, to_dense_batch

from fixedbatch import FixedSizeCollater, FixedSizeDataLoader, FixedSizeOptions
from fixedbatch.nn import check_model, make_static, masked_form, masked_mean, static_operations
from fixedbatch.nn.convert.static import build, recipe_of
from fixedbatch.nn.shapes import find_dynamic_shape
from tests.census.cases import CASES, Case, Net, W, nearest
from tests.census.oracle import DYNAMIC, STATIC, assert_agree, batches, float64, plain_graph, verdict
from tests.census.tracers import assert_traces
from tests.test_nn_check import Tally

SCALE = 1.0


@pytest.fixture(autouse=True)
def _in_float64():
    with float64():
        yield


@pytest.fixture
def pair():
    """Some graphs as PyG batches them, and padded."""
    graphs, batch = batches(typed=False)[1][0]
    return Batch.from_data_list(graphs), batch


def own_count(_, x, b):
    return x.new_zeros(b.batch.max().item() + 1, W).index_add(0, b.batch, x)


def unpacked(_, x, b):
    row, col = b.edge_index
    weights = utils.softmax((x[row] * x[col]).sum(1), col)
    return scatter(x[row] * weights[:, None], col, reduce="mean")


def without_loops(_, x, b):
    row, col = b.edge_index
    apart = row != col
    return scatter(x[row[apart]] * b.edge_weight[apart][:, None], col[apart], 0, len(x))


def chosen_edges(conv, x, b):
    keep = b.edge_weight > 1
    return conv(x, b.edge_index[:, keep], b.edge_attr[keep])


def attributes_first(conv, x, b):
    keep = b.edge_weight > 1
    attributes = b.edge_attr[keep]
    return conv(x, b.edge_index[:, keep], attributes)


def mean_of_edges(_, x, b):
    index, _ = utils.remove_self_loops(b.edge_index)
    return x[index[0]] - x[index[1]]


def helper(x, batch):
    dense, mask = utils.to_dense_batch(x, batch)
    return dense.cumsum(1).flatten(0, 1)[mask.view(-1)]


def gine():
    return gnn.GINEConv(nn.Linear(W, W), edge_dim=2)


def case(function, make=lambda: None):
    return Case("", make, function)


OWN = {
    "item": (STATIC, case(own_count)),
    "last graph": (STATIC, case(lambda _, x, b: scatter(x, b.batch, dim_size=int(b.batch[-1]) + 1))),
    "tensor as size": (STATIC, case(lambda _, x, b: scatter(x, b.batch, dim_size=b.batch.max() + 1))),
    "bincount": (STATIC, case(lambda _, x, b: x / b.batch.bincount()[b.batch, None])),
    "unpacked": (STATIC, case(unpacked)),
    "without loops": (STATIC, case(without_loops)),
    "chosen edges": (STATIC, case(chosen_edges, gine)),
    "helper": (STATIC, case(lambda _, x, b: helper(x, b.batch))),
    "attention weights": (
        STATIC,
        case(lambda f, x, b: f(x, b.edge_index, return_attention_weights=True)[0], lambda: gnn.GATConv(W, W)),
    ),
    "attributes before edges": (DYNAMIC, case(attributes_first, gine)),
    "output by chosen edge": (DYNAMIC, case(mean_of_edges)),
    "mean over the filler": (DYNAMIC, case(lambda _, x, b: to_dense_batch(x, b.batch)[0].mean(1))),
}
NEW_TORCH = pytest.mark.skipif(torch.__version__ < "2.9", reason="this torch hides some indexing from the rules")


@pytest.mark.parametrize("name", OWN)
def test_own_code_is_exact_and_static_where_it_can_be(name):
    expected, own = OWN[name]
    assert verdict(own) == expected or torch.__version__ < "2.2"


@NEW_TORCH
@pytest.mark.parametrize("name", ["item", "unpacked", "without loops", "chosen edges", "helper"])
def test_own_code_compiles_whole(name):
    assert_traces(OWN[name][1], "compile")


class Centre(nn.Module):
    def forward(self, x, mask=None):
        return x - (x.mean(0) if mask is None else masked_mean(x, mask, dim=0))


class Leak(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: grad / len(grad))


def in_evaluation(layer, x, b):
    return x if layer.training else layer(x)


@pytest.mark.parametrize(
    ("layer", "function", "words"),
    [
        (Centre(), lambda f, x, b: f(x), r"Layer 'layer' \(Centre\).*\n.*masked_mean"),
        (Centre(), in_evaluation, "Layer 'layer'"),
        (Centre(), lambda f, x, b: f(b.edge_attr), "Layer 'layer'"),
        (None, lambda _, x, b: x.softmax(0), r"The model \(Net\)"),
        (None, lambda _, x, b: gnn.global_add_pool(x, b.batch)[:-1].mean(), r"The model \(Net\)"),
        (Tally(), lambda f, x, b: f(x), "Buffer 'layer.rows'"),
        (None, lambda _, x, b: Leak.apply(x), "backward pass"),
        (None, lambda _, x, b: x[torch.randperm(len(x))], "check=False"),
        (None, lambda _, x, b: x / b.x.abs().sum(1, keepdim=True), "finite"),
        (nn.BatchNorm1d(2), lambda f, x, b: f(utils.remove_self_loops(b.edge_index, b.edge_attr)[1]), "one axis"),
    ],
)
def test_what_padding_changes_is_refused_though_the_example_is_full(layer, function, words):
    graphs = [plain_graph(4), plain_graph(5)]
    for graph in graphs:
        graph.edge_index[0] = (graph.edge_index[1] + 1) % graph.num_nodes
    full = FixedSizeOptions(11, sum(graph.num_edges for graph in graphs), 3)
    with pytest.raises(ValueError, match=words):
        make_static(
            Net(copy.deepcopy(layer), function).double(), FixedSizeCollater(full, add_masks_to_batch=True)(graphs)
        )


def test_the_ways_out_work(pair):
    plain, batch = pair
    model = Net(Centre(), lambda f, x, b: f(x, b.nodes_mask))
    assert_agree(make_static(model, batch)(batch), model.layer(model.lin(plain.x)))
    shuffled = Net(None, lambda _, x, b: x[:, torch.randperm(W)] * torch.randint(9, (len(x), 1)))
    assert make_static(shuffled, batch, check=False)(batch).shape == batch.x.shape


@pytest.mark.parametrize(
    "function",
    [
        lambda f, x, b: f(x, utils.dropout_edge(b.edge_index, 0.4, training=f.training)[0]),
        lambda f, x, b: nn.functional.gumbel_softmax(nn.functional.rrelu(x, training=f.training)),
        lambda f, x, b: f(x, b.edge_index, return_attention_weights=True)[1][1],
    ],
)
def test_noise_and_attention_weights_raise_no_false_alarm(function, pair):
    result = check_model(make_static(Net(gnn.GATConv(W, W, dropout=0.5), function), pair[1]), [pair[1]])
    assert result.ok, str(result)


def test_tensors_need_not_be_the_batchs_own(pair):
    plain, batch = pair
    model = gnn.AttentiveFP(W, W, W, 2, 2, 1)
    static = make_static(model, batch)
    tensors = {key: batch[key].clone() for key in ("x", "edge_index", "edge_attr", "batch")}
    masks = {key: batch[key] for key in ("nodes_mask", "graphs_mask")}
    assert find_dynamic_shape(static, **tensors, masks=masks) is None
    with masked_form():
        assert_agree(static(*tensors.values(), masks=masks), model(*(plain[key] for key in tensors)))


@pytest.mark.parametrize("most", [6, 7])
def test_a_graph_beyond_the_bound_is_an_error(most, pair):
    plain, batch = pair
    model = gnn.GPSConv(W, None)
    recipe = recipe_of(make_static(model, batch))
    bounds = tuple((rows, most) for rows, _ in recipe.settings.bounds)
    static = build(model, recipe._replace(settings=recipe.settings._replace(bounds=bounds)))
    run = partial(static, batch.x, batch.edge_index, batch.batch, masks=dict(batch.items()))
    assert_agree(run(), model(plain.x, plain.edge_index, plain.batch))
    if most < plain.ptr.diff().max():
        with masked_form(), pytest.raises(RuntimeError):
            run()
    else:
        with masked_form():
            assert_agree(run(), model(plain.x, plain.edge_index, plain.batch))


@pytest.mark.parametrize("name", ["GPSConv", "SAGEConv, LSTM"])
def test_dense_batches_take_their_length_from_the_loader(name):
    graphs = [plain_graph(nodes) for nodes in (3, 8, 5, 4, 6, 2, 7)]
    loader, model = FixedSizeDataLoader(graphs, batch_size=4), CASES[name].build()
    static = make_static(model, loader.first())
    nodes, degree = (bound for _, bound in recipe_of(static).settings.bounds)
    assert nodes == 8 and degree <= max(graph.num_edges for graph in graphs)
    for batch in loader:
        with masked_form():
            out = static(batch)
        assert_agree(out, model(Batch.from_data_list([graphs[at] for at in batch.graph_ids[batch.graphs_mask]])))


class Base(nn.Module):
    shift, OFFSET = 0.0, 0.1

    def __init__(self):
        super().__init__()
        self.layers, self._factor = nn.Sequential(nn.Linear(W, W), nn.BatchNorm1d(W), nn.ReLU()), 1.0

    def forward(self, batch):
        dense, mask = to_dense_batch(self.layers[:2](batch.x), batch.batch)
        return dense[mask] * SCALE * self._factor + self.shift + type(self).OFFSET


class Derived(Base):
    def forward(self, batch):
        return super().forward(batch).tanh()


def test_later_changes_to_the_original_are_followed_and_nothing_is_patched(pair, monkeypatch):
    plain, batch = pair
    model, before = Derived(), (Base.forward, to_dense_batch, utils.to_dense_batch)
    static = make_static(model, batch)
    assert (Base.forward, to_dense_batch, utils.to_dense_batch) == before and not torch._C._len_torch_function_stack()
    model._factor, model.shift = 0.5, 0.25
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    for each in (static, copy.deepcopy(static), pickle.loads(pickle.dumps(static))):
        assert_agree(each(batch), model(plain))
    assert type(static).shift == 0 and repr(static) == repr(model) and find_dynamic_shape(static, batch) is None


@NEW_TORCH
def test_inherited_methods_and_defaults_compile_whole(pair):
    plain, batch = pair
    model = Derived()
    assert_agree(torch.compile(make_static(model, batch), fullgraph=True, backend="aot_eager")(batch), model(plain))


@NEW_TORCH
@pytest.mark.filterwarnings("ignore")
def test_a_model_with_a_dynamic_layer_compiles_in_pieces():
    _, others = batches(typed=False)
    model = Net(nn.ModuleList([gnn.GCNConv(W, W), gnn.TopKPooling(W)]), top_k)
    compiled = torch.compile(make_static(model, others[0][1]), backend="eager")
    for graphs, batch in others:
        assert_agree(compiled(batch), model(Batch.from_data_list(graphs)))


def top_k(layers, x, b):
    x, _, _, batch, _, _ = layers[1](layers[0](x, b.edge_index), b.edge_index, batch=b.batch)
    return gnn.global_mean_pool(x, batch)


def test_lazy_sequentials_convert_one_after_another(pair, monkeypatch):
    monkeypatch.setitem(sys.modules, Path(__file__).stem, sys.modules[__name__])  # PyG then generates their code.
    plain, batch = pair
    for more in ([], [gnn.BatchNorm(8)]):
        model = gnn.Sequential("x, edge_index", [(gnn.GCNConv(-1, 8), "x, edge_index -> x"), *more])
        assert_agree(
            make_static(model, batch)(batch.x, batch.edge_index, masks=batch), model(plain.x, plain.edge_index)
        )


def test_a_recurrent_layer_follows_its_model_to_another_dtype(pair):
    plain, batch = pair
    model = CASES["Set2Set"].build()
    static = make_static(model, batch).float().eval()
    batch.x, plain.x = batch.x.float(), plain.x.float()
    assert_agree(static(batch), model(plain), 1e-5)
    assert not model.layer.lstm.training and static.state_dict().keys() == model.state_dict().keys()


@pytest.mark.parametrize("name", ["MeanAggregation", "LSTMAggregation"])
def test_an_aggregation_may_be_the_whole_model(name, pair):
    plain, batch = pair
    model = CASES[name].make()
    static = make_static(model, batch, lambda model, b: model(b.x, b.batch))
    for out in (static(batch), static(plain), static(batch.x, batch.batch, masks=batch)):
        assert_agree(out, model(plain.x, plain.batch))
    assert check_model(static, [batch]).ok


@dataclass
class Record:
    value: object


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    "wrap",
    [
        Record,
        Slotted,
        lambda x: SimpleNamespace(inner={"a": [Record(x)]}),
        lambda x: x.detach().numpy(),
        lambda x: x[0, 0].item(),
        lambda x: Batch(x=x),
    ],
)
def test_the_check_sees_outputs_of_any_structure(wrap, pair):
    assert not check_model(Net(None, lambda _, x, b: wrap(x)), [pair[1]]).mismatch
    assert check_model(Net(None, lambda _, x, b: wrap(x - x.mean(0))), [pair[1]]).mismatch


def test_the_check_takes_a_batch_as_output_and_refuses_none(pair):
    assert check_model(Net(None, lambda _, x, b: b.update({"x": x})), [pair[1]]).ok
    with pytest.raises(TypeError, match="nothing to compare"):
        check_model(Net(None, lambda *_: None), [pair[1]])


@pytest.mark.parametrize("name", ["TopKPooling", "SuperGATConv"])
def test_the_check_does_not_advise_what_is_done(name, pair):
    report = check_model(make_static(CASES[name].build(), pair[1]), [pair[1]])
    assert report.dynamic_shape and not report.mismatch and "make_static" not in str(report)


def forces(layer, x, b):
    pos = b.pos.detach().requires_grad_()
    energy = layer(b.z, pos, b.batch)
    return energy, -torch.autograd.grad(energy.sum(), pos, create_graph=layer.training)[0]


def test_a_model_that_frees_its_graph_in_evaluation(pair):
    with torch.no_grad():
        static = make_static(Net(gnn.SchNet(W, W, 1, 5, 2.0), forces), pair[1])
        result = check_model(static, [pair[1]])
    assert result.ok, str(result)


UNMASKED = [
    "HeteroLinear",
    "MFConv",
    "ClusterGCNConv, enhanced diagonal",
    "knn_graph",
    "radius_graph",
    "knn_interpolate",
]


@pytest.mark.parametrize("name", UNMASKED)
def test_static_operations_need_no_masks(name, pair):
    plain, batch = pair
    model = CASES[name].build().eval()
    twin = copy.deepcopy(model)
    twin.function = CASES[name].twin or twin.function
    with masked_form():
        assert_agree(static_operations(model)(batch), twin(plain))
    assert find_dynamic_shape(static_operations(model), batch) is None


def test_static_operations_take_stated_sizes_and_leave_the_rest(pair):
    plain, batch = pair
    model = Net(gnn.LSTMAggregation(W, W), lambda f, x, b: f(x, b.batch, dim_size=6, max_num_elements=9))
    assert_agree(static_operations(model)(batch)[:3], model(plain)[:3])
    assert find_dynamic_shape(static_operations(model), batch) is None
    norm = gnn.InstanceNorm(W, track_running_stats=True)
    twin, held = copy.deepcopy(norm), norm.running_mean
    assert_agree(static_operations(norm)(plain.x, plain.batch), twin(plain.x, plain.batch))
    assert norm.running_mean is held and torch.equal(held, twin.running_mean)
    conv = gnn.GCNConv(W, W)
    assert static_operations(conv) is conv


def test_a_search_is_found_under_another_name_and_runs_unpadded(pair):
    plain, batch = pair
    model = Net(gnn.SAGEConv(W, W), lambda f, x, b: f(x, nearest_edges(b.pos, k=3, batch=b.batch)))
    static = make_static(model, batch)
    for each in (batch, plain):
        assert_agree(static(each), model.layer(model.lin(plain.x), nearest(plain.pos, plain.batch, 3)))


def test_a_layer_that_calls_pyg_libs_search_itself(pair, monkeypatch):
    if "knn" in vars(gnn.conv.edge_conv):
        monkeypatch.setattr(gnn.conv.edge_conv, "knn", gnn.knn)
    monkeypatch.setattr("torch_geometric.typing.WITH_KNN", True, raising=False)
    plain, batch = pair
    layer = gnn.DynamicEdgeConv(gnn.MLP([2 * W, 6, W]), k=3)
    static, twin = make_static(layer, batch), gnn.EdgeConv(nn.Identity())
    twin.nn = layer.nn
    with masked_form():
        assert_agree(
            static(batch.x, batch.batch, masks=batch), twin(plain.x, nearest(plain.x, plain.batch, 3, loop=True))
        )
    assert find_dynamic_shape(static, batch.x, batch.batch, masks=batch) is None
