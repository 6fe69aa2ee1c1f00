"""Small models of `torch_geometric.nn`, as its users write them: with no masks and no `size=`."""

from dataclasses import dataclass
from functools import partial
from typing import Callable, Optional

import torch
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric import utils
from torch_geometric.data import Batch, Data

from .oracle import DYNAMIC, METADATA, REFUSED, STATIC, WIDTH, WRITES

W = WIDTH


class Net(nn.Module):
    """`function(layer, x, batch)`, where `x` has been through a linear layer, so that there are gradients."""

    def __init__(self, layer, function):
        super().__init__()
        self.lin, self.layer, self.function = nn.Linear(W, W), layer, function

    def forward(self, batch):
        typed = hasattr(batch, "node_types")
        x = {key: self.lin(batch[key].x) for key in METADATA[0]} if typed else self.lin(batch.x)
        return self.function(self.layer, x, batch)


@dataclass(frozen=True)
class Case:
    #: The class or function, then a comma and the variant, if any.
    name: str
    make: Callable
    function: Callable
    expected: str = STATIC
    note: str = ""
    typed: bool = False
    tolerance: float = 1e-9
    #: For the unpadded twin, where `function` needs a compiled extension.
    twin: Optional[Callable] = None

    @property
    def subject(self):
        return self.name.partition(",")[0]

    def build(self):
        return Net(self.make(), self.function)


CASES = {}


def find(name):
    return next((getattr(place, name) for place in (gnn, gnn.attention, utils) if hasattr(place, name)), None)


def add(name, function, *args, expected=STATIC, note="", typed=False, tolerance=1e-9, twin=None, **kwargs):
    """The layer is the class that `name` starts with. An argument that is a `lambda` is called for its value."""

    def made(value):
        return value() if getattr(value, "__name__", "") == "<lambda>" else value

    def make():
        cls = find(name.partition(",")[0])
        if isinstance(cls, type):
            return cls(*map(made, args), **{key: made(value) for key, value in kwargs.items()})
        return made(args[0]) if args else None

    assert name not in CASES
    CASES[name] = Case(name, make, function, expected, note, typed, tolerance, twin)


def given(*keys):
    return lambda layer, x, b: layer(x, *[b[key] for key in keys])


def mlp(*sizes):
    """PyG's default, which has batch norms."""
    return lambda: gnn.MLP(list(sizes))


ALONE, EDGES, BATCH = given(), given("edge_index"), given("batch")
ATTRS, WEIGHTS, TYPES = (given("edge_index", key) for key in ("edge_attr", "edge_weight", "edge_type"))
GRAPHS, POINTS = given("edge_index", "batch"), given("pos", "edge_index")
DENSE = "Through a [dense batch](models.md#dense-batches)."


def learnt_weights(layer, x, b):
    return layer(x, b.edge_index, x[b.edge_index[0], 0].sigmoid())


# Convolutions

for name in ["SAGEConv", "GraphConv", "ResGatedGraphConv", "GATConv", "GATv2Conv", "TransformerConv", "TAGConv"]:
    add(name, EDGES, W, W)
for name in ["GCNConv", "ARMAConv", "SGConv", "MFConv", "FeaStConv", "LEConv", "ClusterGCNConv", "GENConv"]:
    add(name, EDGES, W, W)
for name in ["FiLMConv", "GeneralConv", "MixHopConv", "HypergraphConv"]:
    add(name, EDGES, W, W)
for name in ["SimpleConv", "AGNNConv", "LGConv", "WLConvContinuous"]:
    add(name, EDGES)
add("GCNConv, learnt weights", learnt_weights, W, W, improved=True)
add("GCNConv, reversed", WEIGHTS, W, W, flow="target_to_source")
add("SGConv, weights", WEIGHTS, W, W, K=2)
add("SSGConv", EDGES, W, W, alpha=0.1, K=2)
add("APPNP", EDGES, K=2, alpha=0.1)
add("ChebConv", EDGES, W, W, K=3)
add("ChebConv, not normalized", learnt_weights, W, W, K=3, normalization=None)
add("ClusterGCNConv, enhanced diagonal", EDGES, W, W, diag_lambda=0.5)
add("GATConv, edge features", ATTRS, W, W, heads=2, edge_dim=2)
add("GATv2Conv, edge features", ATTRS, W, W, heads=2, edge_dim=2)
add("TransformerConv, edge features", ATTRS, W, W, heads=2, edge_dim=2, beta=True)
add("GatedGraphConv", EDGES, W, 2)
add("GINConv", EDGES, mlp(W, 6, W))
add("GINEConv", ATTRS, mlp(W, 6, W), edge_dim=2)
add("EdgeConv", EDGES, mlp(2 * W, 6, W))
add("NNConv", ATTRS, W, W, mlp(2, 6, W * W))
add("CGConv", ATTRS, W, dim=2, batch_norm=True)
add("GMMConv", ATTRS, W, W, dim=2, kernel_size=2)
add("PDNConv", ATTRS, W, W, edge_dim=2, hidden_channels=3)
add("PNAConv", EDGES, W, W, ["mean", "min", "std"], ["identity", "attenuation"], lambda: torch.ones(5))
add("EGConv", EDGES, W, W, num_heads=2)
add("EGConv, several aggregators", EDGES, W, W, ["sum", "max", "std"], num_heads=2)
add("GCN2Conv", lambda layer, x, b: layer(x, b.x, b.edge_index), W, alpha=0.1)
add("FAConv", lambda layer, x, b: layer(x, b.x, b.edge_index), W)
add("DNAConv", lambda layer, x, b: layer(torch.stack([x, b.x], 1), b.edge_index), W, heads=2)
add("SignedConv", lambda layer, x, b: layer(x, b.edge_index, b.edge_index.flip(0)), W, W, first_aggr=True)
add("AntiSymmetricConv", EDGES, W)
add("DirGNNConv", EDGES, lambda: gnn.GCNConv(W, W))
add("PointNetConv", POINTS, mlp(W + 3, 6, W), mlp(W, 6, W))
add("PointTransformerConv", POINTS, W, W, mlp(3, 6, W), mlp(W, 6, W))
add("PointGNNConv", POINTS, mlp(W, 6, 3), mlp(W + 3, 6, W), mlp(W, 6, W))
add("PPFConv", lambda layer, x, b: layer(x, b.pos, b.pos.cos(), b.edge_index), lambda: nn.Linear(W + 4, W))
add("RGCNConv", TYPES, W, W, 3)
add("RGCNConv, bases", TYPES, W, W, 3, num_bases=2, aggr="max")
add("RGCNConv, blocks", TYPES, W, W, 3, num_blocks=2)
add("FastRGCNConv", TYPES, W, W, 3)
add("FiLMConv, relations", TYPES, W, W, 3)
add("RGATConv", TYPES, W, W, 3)
add("RGATConv, within relations", TYPES, W, W, 3, attention_mechanism="within-relation", mod="scaled")
add("HEATConv", given("edge_index", "node_type", "edge_type", "edge_attr"), W, W, 2, 3, 2, 2, 2)
add("GPSConv", GRAPHS, W, lambda: gnn.GCNConv(W, W), heads=2, note=DENSE)
add("GPSConv, performer", GRAPHS, W, None, attn_type="performer", attn_kwargs={"head_channels": 4}, note=DENSE)
add("SuperGATConv", EDGES, W, W, expected=DYNAMIC, note="It samples edges. `get_attention_loss` raises.")
add("WLConv", lambda layer, x, b: layer(b.z, b.edge_index), expected=REFUSED, note="Pad nodes would use up colours.")

# Heterogeneous graphs


def by_type(layer, x, b):
    return layer(x, {kind: b[kind].edge_index for kind in METADATA[1]})


def relations(conv):
    return lambda: {kind: conv() for kind in METADATA[1]}


def basic(name):
    return getattr(gnn, name)(W, W, 2, norm="batch_norm")


add("HGTConv", by_type, W, W, METADATA, heads=2, typed=True)
add("HANConv", by_type, W, W, METADATA, heads=2, typed=True)
add("HeteroConv", by_type, relations(lambda: gnn.SAGEConv(W, W)), typed=True)
add("HeteroConv, LSTM", by_type, relations(lambda: gnn.SAGEConv(W, W, aggr="lstm")), typed=True, note=DENSE)
add("GATConv, two types", lambda f, x, b: f((x["author"], x["paper"]), b[WRITES].edge_index), (W, W), W, typed=True)
add("HeteroDictLinear", ALONE, W, W, METADATA[0], typed=True)
add("HeteroJumpingKnowledge", lambda f, x, b: f({k: [v, v * v] for k, v in x.items()}), METADATA[0], "max", typed=True)
add("to_hetero", by_type, lambda: gnn.to_hetero(basic("GraphSAGE"), METADATA), typed=True)
add("HeteroLinear", given("node_type"), W, W, 2)
add("HeteroLinear, many types", given("z"), W, W, 6)

# Aggregations, as readouts and within a convolution

AGGREGATIONS = {
    **{f"{name}Aggregation": () for name in ["Sum", "Mean", "Max", "Min", "Mul", "Var", "Std", "Median"]},
    "VariancePreservingAggregation": (),
    "SoftmaxAggregation": (1.0, True),
    "PowerMeanAggregation": (2.0,),
    "QuantileAggregation": (0.3,),
    "MultiAggregation": (["mean", "max"],),
    "DegreeScalerAggregation": ("mean", "amplification", lambda: torch.ones(5)),
    "AttentionalAggregation": (mlp(W, 6, 1), mlp(W, 6, W)),
    "DeepSetsAggregation": (mlp(W, 6, W), mlp(W, 6, W)),
    "Set2Set": (W, 2),
    "EquilibriumAggregation": (W, 3, [5], 2),
}
DENSE_AGGREGATIONS = {
    "LSTMAggregation": (W, W),
    "GRUAggregation": (W, W),
    "LCMAggregation": (W, W),
    "SortAggregation": (3,),
    "MLPAggregation": (W, W, 4),
    "SetTransformerAggregation": (W,),
    "GraphMultisetTransformer": (W, 2),
    "PatchTransformerAggregation": (W, W, 2, W),
}
MORE = {"MLPAggregation": {"num_layers": 1}, "PatchTransformerAggregation": {"aggr": ["mean", "max", "sum"]}}


def within(name):
    return lambda: gnn.SimpleConv(CASES[name].make())


for name, args in {**AGGREGATIONS, **DENSE_AGGREGATIONS}.items():
    about = {"note": DENSE if name in DENSE_AGGREGATIONS else "", "tolerance": 1e-6 if "Equi" in name else 1e-9}
    add(name, BATCH, *args, **about, **MORE.get(name, {}))
    CASES[f"{name}, of messages"] = Case(f"{name}, of messages", within(name), EDGES, **about)
add("SAGEConv, LSTM", EDGES, W, W, aggr="lstm", note=DENSE)

# Norms

for name in ["LayerNorm", "GraphNorm", "InstanceNorm"]:
    add(name, BATCH, W)
    add(f"{name}, without `batch`", ALONE, W)
for name in ["GraphSizeNorm", "PairNorm", "MeanSubtractionNorm"]:
    add(name, BATCH)
add("BatchNorm", ALONE, W)
add("DiffGroupNorm", ALONE, W, 2)
add("HeteroBatchNorm", given("node_type"), W, 2)
add("HeteroLayerNorm", given("node_type"), W, 2)
add("MessageNorm", given("x"), True)

# Pooling

add("global_add_pool", lambda _, x, b: gnn.global_add_pool(x, b.batch))
add("global_mean_pool", lambda _, x, b: gnn.global_mean_pool(x, b.batch))
add("global_max_pool", lambda _, x, b: gnn.global_max_pool(x, b.batch))
add("max_pool_neighbor_x", lambda _, x, b: gnn.max_pool_neighbor_x(graph_of(x, b)).x)
add("MemPooling", BATCH, W, W, heads=2, num_clusters=2, note=DENSE)


def graph_of(x, b):
    return Data(x=x, edge_index=b.edge_index)


def pooled(at):
    def function(layer, x, b):
        out = layer(x, b.edge_index, batch=b.batch)
        return gnn.global_mean_pool(out[0], out[at])

    return function


def clusters(b):
    return b.batch * 4 + b.z


def of_clusters(pool):
    def function(_, x, b):
        out = pool(clusters(b), Batch(x=x, edge_index=b.edge_index, batch=b.batch))
        return gnn.global_add_pool(out.x, out.batch)

    return function


BY_VALUES = {"expected": DYNAMIC, "note": "The values decide how many rows it returns."}
add("avg_pool_neighbor_x", lambda _, x, b: gnn.avg_pool_neighbor_x(graph_of(x, b)).x)
add("TopKPooling", pooled(3), W, **BY_VALUES)
add("SAGPooling", pooled(3), W, **BY_VALUES)
add("ASAPooling", pooled(3), W, **BY_VALUES)
add("ClusterPooling", pooled(2), W, **BY_VALUES)
add("EdgePooling", pooled(2), W, expected=REFUSED, note="Its default scores tie, and padding reorders ties.")
add("EdgePooling, sigmoid scores", pooled(2), W, gnn.EdgePooling.compute_edge_score_sigmoid, **BY_VALUES)
add("max_pool", of_clusters(gnn.max_pool), **BY_VALUES)
add("avg_pool", of_clusters(gnn.avg_pool), **BY_VALUES)
add("max_pool_x", lambda _, x, b: gnn.global_add_pool(*gnn.max_pool_x(clusters(b), x, b.batch)), **BY_VALUES)
add("avg_pool_x", lambda _, x, b: gnn.global_add_pool(*gnn.avg_pool_x(clusters(b), x, b.batch)), **BY_VALUES)

# Dense batches


def dense(function):
    def on_dense(layer, x, b):
        x, mask = utils.to_dense_batch(x, b.batch)
        return function(layer, x, utils.to_dense_adj(b.edge_index, b.batch), mask)

    return on_dense


for name in ["DenseGCNConv", "DenseGraphConv", "DenseSAGEConv", "DenseGATConv"]:
    add(name, dense(lambda f, x, adj, mask: f(x, adj, mask)[mask]), W, W, note=DENSE)
add("DenseGINConv", dense(lambda f, x, adj, mask: f(x, adj, mask).sum(1)), lambda: nn.Linear(W, W), note=DENSE)
add("DMoNPooling", dense(lambda f, x, adj, mask: f(x, adj, mask)), W, 2, note=DENSE)
add("dense_diff_pool", dense(lambda _, x, adj, mask: gnn.dense_diff_pool(x, adj, x[..., :2], mask)), note=DENSE)
add("dense_mincut_pool", dense(lambda _, x, adj, mask: gnn.dense_mincut_pool(x, adj, x[..., :2], mask)), note=DENSE)
for name in ["PerformerAttention", "SGFormerAttention", "PolynormerAttention"]:
    add(name, dense(lambda f, x, _, mask: f(x, mask)[mask]), W, heads=1, head_channels=W, note=DENSE)
add("QFormer", dense(lambda f, x, _, mask: f(x)[mask]), W, W, W, 2, 1, note=DENSE)

# Neighbour searches, against a search that sorts every distance


def nearest(pos, batch, k, r=torch.inf, loop=False):
    distances = (pos[:, None] - pos).norm(dim=2).masked_fill(batch[:, None] != batch, torch.inf)
    distances = distances if loop else distances.fill_diagonal_(torch.inf)
    values, sources = (each[:, :k] for each in distances.sort())
    return torch.stack([sources[values < r], (values < r).nonzero()[:, 0]])


def searched(name, search, twin):
    conv = lambda: gnn.EdgeConv(gnn.MLP([2 * W, 6, W]))  # noqa: E731
    add(name, lambda f, x, b: f(x, search(b)), conv, twin=lambda f, x, b: f(x, twin(b.pos, b.batch)))


def interpolated(_, x, b):
    source, target = nearest(b.pos, b.batch, 1, loop=True)[0], b.pos + 0.1
    squares = (target[:, None] - b.pos[source]).square().sum(2).masked_fill(b.batch[:, None] != b.batch, torch.inf)
    weights = (squares <= squares.sort()[0][:, 2:3]) / squares
    return weights @ x / weights.sum(1, keepdim=True)


def schnet(layer, x, b):
    def graph(pos, batch):
        index = nearest(pos, batch, 32, 2.0)
        return index, (pos[index[0]] - pos[index[1]]).norm(dim=1)

    layer.interaction_graph.forward = graph
    return layer(b.z, b.pos, b.batch)


searched("knn_graph", lambda b: gnn.knn_graph(b.pos, 3, b.batch), partial(nearest, k=3))
searched("radius_graph", lambda b: gnn.radius_graph(b.pos, 2.0, b.batch), partial(nearest, k=32, r=2.0))
searched("knn", lambda b: gnn.knn(b.pos, b.pos, 3, b.batch, b.batch).flip(0), partial(nearest, k=3, loop=True))
searched(
    "radius",
    lambda b: gnn.radius(b.pos, b.pos, 2.0, b.batch, b.batch).flip(0),
    partial(nearest, k=32, r=2.0, loop=True),
)
add("knn_interpolate", lambda _, x, b: gnn.knn_interpolate(x, b.pos, b.pos + 0.1, b.batch, b.batch), twin=interpolated)
add("SchNet", lambda f, x, b: f(b.z, b.pos, b.batch), W, W, 1, 5, 2.0, twin=schnet)

# Models


class Global(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = gnn.MLP([2 * W + 2, 6, W])

    def forward(self, x, edge_index, edge_attr, u, batch):
        row, _ = edge_index
        parts = [u, utils.scatter(x, batch, reduce="mean"), utils.scatter(edge_attr, batch[row], reduce="mean")]
        return self.mlp(torch.cat(parts, 1))


def polynormer(layer, x, b):
    layer._global = True
    return layer(x, b.edge_index, b.batch)


def summary(z, *_):
    return z.mean(0).sigmoid()


def corrupted(x, edge_index):
    return -x, edge_index


def layers():
    return [(gnn.GCNConv(W, W), "x, edge_index -> x"), nn.BatchNorm1d(W), (gnn.global_mean_pool, "x, batch -> x")]


NO_DROPOUT = {"trans_dropout": 0.0, "gnn_dropout": 0.0}
for name in ["GCN", "GraphSAGE", "GIN", "GAT", "EdgeCNN"]:
    add(name, EDGES, W, W, 2, norm="batch_norm")
add("PNA", EDGES, W, W, 2, aggregators=["mean", "max"], scalers=["identity"], deg=lambda: torch.ones(5))
add("MLP", ALONE, [W, 6, W])
add("Linear", ALONE, W, W)
add("PMLP", EDGES, W, W, W, 2)
add("RECT_L", EDGES, W, W)
add("Sequential", GRAPHS, "x, edge_index, batch", lambda: layers())
add("JumpingKnowledge", lambda f, x, b: f([x, b.x]), "lstm", W, 2)
add("AttentiveFP", given("edge_index", "edge_attr", "batch"), W, W, W, 2, 2, 2)
add("NeuralFingerprint", GRAPHS, W, W, W, 2)
add("MetaLayer", given("edge_index", "edge_attr", "u", "batch"), None, None, lambda: Global())
add("DeepGCNLayer", EDGES, lambda: gnn.GENConv(W, W), lambda: nn.BatchNorm1d(W), lambda: nn.ReLU())
add("DeepGCNLayer, checkpointed", EDGES, lambda: gnn.GCNConv(W, W), lambda: nn.BatchNorm1d(W), ckpt_grad=True)
add("GroupAddRev", EDGES, lambda: gnn.SAGEConv(W // 2, W // 2), num_groups=2, disable=True)
add("GAE", lambda f, x, b: f.decode(f.encode(x, b.edge_index), b.edge_index), lambda: gnn.GCNConv(W, W))
add("ARGA", lambda f, x, b: f.encode(x, b.edge_index), lambda: gnn.GCNConv(W, W), lambda: nn.Linear(W, 1))
add("InnerProductDecoder", EDGES)
add("LabelPropagation", lambda f, x, b: f(x.softmax(1), b.edge_index), 2, 0.5)
add("MaskLabel", lambda f, x, b: f(x, b.z, b.node_type == 0), 4, W)
add("SGFormer", GRAPHS, W, W, W, **NO_DROPOUT, note=DENSE)
add("Polynormer", polynormer, W, W, W, 1, 1, 0.0, 0.0, 0.0, note=DENSE)
add("GraphUNet", GRAPHS, W, W, W, 1, **BY_VALUES)
add("PositionalEncoding", lambda f, x, b: f(x[:, 0]), W)
add("TemporalEncoding", lambda f, x, b: f(x[:, 0]), W)
add("Reshape", ALONE, -1, 2, 2)
add(
    "DeepGraphInfomax",
    EDGES,
    W,
    lambda: gnn.GCNConv(W, W),
    summary,
    corrupted,
    expected=REFUSED,
    note="The usual summary, `z.mean(0)`, needs `masked_mean`.",
)

#: Static, but beyond `torch.compile` or `torch.export` with or without padding.
UNTRACEABLE = {
    "EquilibriumAggregation": "It differentiates a tensor of its own making.",
    "max_pool_neighbor_x": "It makes a `Data`.",
    "avg_pool_neighbor_x": "It makes a `Data`.",
}
#: The rest of `torch_geometric.nn`, by why it has no case.
LEFT_OUT = {
    "It needs a compiled extension or a GPU.": "CuGraphGATConv CuGraphRGCNConv CuGraphSAGEConv FusedGATConv SplineConv "
    "PANConv PANPooling DimeNet DimeNetPlusPlus GNNFF DynamicEdgeConv GravNetConv XConv fps graclus nearest voxel_grid "
    "approx_knn approx_knn_graph KNNIndex L2KNNIndex MIPSKNNIndex ApproxL2KNNIndex ApproxMIPSKNNIndex",
    "It belongs to one fixed graph.": "LINKX LightGCN Node2Vec MetaPath2Vec SignedGCN CorrectAndSmooth RENet TGNMemory "
    "LPFormer ARLinkPredictor KGEModel ComplEx DistMult RotatE TransE",
    "It draws noise, or needs data of its own kind.": "VGAE ARGVA GPSE GPSENodeEncoder MeshCNNConv ViSNet GRetriever",
    "It is a base class, a tool or a deprecated name.": "MessagePassing Aggregation DataParallel GlobalAttention "
    "global_sort_pool summary to_fixed_size to_hetero_with_bases to_captum_model to_captum_input "
    "captum_output_to_dicts bro gini",
}
