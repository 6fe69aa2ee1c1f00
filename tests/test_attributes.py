"""Attributes of every kind, and graphs that are malformed."""

import copy
import io
import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData, TemporalData

from fixedbatch import FixedSizeCollater, FixedSizeDataLoader, FixedSizeOptions, GraphStore, SchemaError, unpad

from .graphs import CITES, WRITES, graph, in_memory, random_graphs, typed_graphs
from .laws import assert_same, check_batch, check_epoch, check_padding, ids_of, signature

every_source = pytest.mark.parametrize("source", [list, in_memory, GraphStore.from_dataset])


def with_attributes(count=12, **makers):
    graphs = random_graphs(count)
    for data, (key, make) in itertools.product(graphs, makers.items()):
        data[key] = make(data)
    return graphs


def first_batch(dataset, graphs=None, batch_size=4, **kwargs):
    return check_epoch(FixedSizeDataLoader(dataset, batch_size, **kwargs), graphs or dataset)[0]


def roomy(graphs, **options):
    return FixedSizeCollater(FixedSizeOptions(90, 200, 6, **options), True)(graphs[:3])


@every_source
def test_axes_come_from_lengths_not_names_or_the_first_graph(source):
    graphs = [graph(1, 1), graph(4, 4), graph(3, 5), graph(6, 2)]
    for data in graphs:
        data.shifts, data.edge_count, data.vector = (
            torch.ones(data.num_edges, 3),
            torch.ones(len(data.x)),
            torch.ones(4),
        )
    for start in range(4):
        turned = graphs[start:] + graphs[:start]
        batch = first_batch(source(turned), turned)
        assert [len(batch[key]) for key in ("shifts", "edge_count", "vector")] == [batch.num_edges, len(batch.x), 16]


def test_equal_axes_are_told_apart_by_name_or_by_the_user():
    graphs = [graph(n, n, z=torch.ones(n), edge_kind=torch.ones(n), mystery=torch.ones(n)) for n in (3, 5, 4)]
    options = FixedSizeOptions(20, 30, 4)
    with pytest.raises(SchemaError, match=r"axes=\{'mystery': 'node'\}"):
        FixedSizeDataLoader(graphs, fixed_size_options=options)
    batch = first_batch(graphs, fixed_size_options=options, axes={"mystery": "edge"})
    assert [len(batch[key]) for key in ("x", "z", "edge_kind", "mystery", "y")] == [20, 20, 30, 30, 4]
    assert len(first_batch([graph(1, 1)] * 3, fixed_size_options=options).y) == 4
    for axes, message in (({"mistery": "node"}, "no graph has"), ({"mystery": "nodes"}, "no axis here")):
        with pytest.raises(SchemaError, match=message):
            FixedSizeDataLoader(graphs, 4, axes=axes)


def test_a_cell_beside_three_atoms():
    graphs = [graph(3, 6, cell=torch.randn(3, 3))] * 2
    options = FixedSizeOptions(20, 30, 4, pad_values={"cell": torch.eye(3)})
    batch = first_batch(graphs, fixed_size_options=options, axes={"cell": "graph"})
    assert torch.equal(batch.cell.view(4, 3, 3)[2:], torch.eye(3).expand(2, 3, 3))


@every_source
@pytest.mark.parametrize(
    "make",
    [
        lambda data: torch.randn(data.num_nodes),
        lambda data: torch.randn(data.num_edges, 2),
        lambda data: torch.randn(()),
        lambda data: torch.randn(5),
        lambda data: torch.tensor([[math.nan, 1.0]]),
        lambda data: data.num_nodes,
        lambda data: data.num_nodes / 3,
        lambda data: np.float64(data.num_nodes / 3),
    ],
)
def test_labels_of_any_shape(source, make):
    graphs = with_attributes(y=make)
    first_batch(source(graphs), graphs)


def test_a_mix_of_ints_and_floats_has_one_dtype():
    graphs = with_attributes(y=lambda data: 1)
    graphs[9].y = 0.5
    assert {batch.y.dtype for batch in FixedSizeDataLoader(graphs, 4)} == {torch.float32}
    collater = FixedSizeCollater(FixedSizeOptions(90, 200, 4))
    collater(graphs[:3])
    with pytest.raises(SchemaError, match=r"In graph 1, 'y' is a number for torch\.float32"):
        collater(graphs[8:11])


@every_source
@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
@pytest.mark.parametrize(
    "make",
    [
        lambda n: Data(num_nodes=n, y=1),
        lambda n: Data(num_nodes=n, x=torch.ones(n, 1), edge_index=torch.zeros(2, n // 2, dtype=torch.long)),
        lambda n: Data(pos=torch.randn(n, 3)),
        lambda n: Data(node_kind=torch.ones(n), y=torch.ones(1)),
        lambda n: Data(edge_index=torch.arange(n).repeat(2, 1)),
    ],
)
def test_ways_to_count_nodes(source, make):
    graphs = [make(n) for n in (3, 0, 5, 1, 4)]
    loader = FixedSizeDataLoader(source(graphs), 4)
    for batch in loader:
        assert batch.num_nodes == loader.fixed_size_options.num_nodes
        assert batch.ptr.diff()[batch.graphs_mask].tolist() == [graphs[i].num_nodes for i in ids_of(batch)]
        check_padding(batch)


class Pair(Data):
    def __inc__(self, key, value, *args, **kwargs):
        if key == "match_index":
            return torch.tensor([[self.x_s.size(0)], [self.x_t.size(0)]])
        if key == "cluster":
            return self.clusters
        return self["x" + key[-2:]].size(0) if key.startswith("edge_index") else 0


@every_source
@pytest.mark.parametrize("fixed_target", [False, True])
def test_pairs_have_an_axis_for_each_half(source, fixed_target):
    graphs = []
    for one, other in zip(random_graphs(9), [graph(5, 7)] * 9 if fixed_target else random_graphs(9, 1)):
        match = torch.tensor([[len(one.x) - 1], [len(other.x) - 1]]).repeat(1, one.num_edges % 3)
        halves = {"x_s": one.x, "edge_index_s": one.edge_index, "x_t": other.x, "edge_index_t": other.edge_index}
        graphs.append(
            Pair(**halves, match_index=match, cluster=torch.arange(len(one.x)) % 2, clusters=2 + len(one.x) % 4)
        )
    loader = FixedSizeDataLoader(source(graphs), 4, follow_batch=["x_s", "x_t"])
    for batch in check_epoch(loader, graphs, follow_batch=["x_s", "x_t"]):
        for half, ends in zip("st", batch.match_index):
            real = batch[f"x_{half}_mask"]
            assert torch.equal(real[batch[f"edge_index_{half}"]], batch[f"edge_index_{half}_mask"].expand(2, -1))
            assert torch.equal(real[ends], batch.match_index_mask)
            assert (batch[f"x_{half}_batch"][~real] == 3).all()
        assert torch.equal(batch.cluster_target_mask[batch.cluster], batch.x_s_mask)


class Triplets(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return self.edge_index.size(1) if key == "angle_index" else super().__inc__(key, value, *args, **kwargs)


def test_an_index_into_edges_where_there_are_as_many_as_nodes():
    graphs = [Triplets(**graph(n, n).to_dict(), angle_index=torch.randint(n, (2, n + 2))) for n in (3, 6, 4)]
    batch = first_batch(graphs, fixed_size_options=FixedSizeOptions(50, 14, 4, extra_sizes={"angle_index": 40}))
    assert torch.equal(batch.edges_mask[batch.angle_index], batch.angle_index_mask.expand(2, -1))


def test_temporal_events():
    graphs = [TemporalData(src=torch.arange(n), dst=torch.arange(n) + 2, t=torch.arange(n)) for n in (3, 6, 4)]
    for batch in FixedSizeDataLoader(graphs, 4):
        assert torch.equal(batch.dst[batch.dst_mask], Batch.from_data_list(graphs).dst)


def test_a_further_axis_needs_a_budget():
    graphs = with_attributes(
        face=lambda data: torch.randint(data.num_nodes, (3, 5)), tokens=lambda d: torch.ones(d.num_nodes // 2)
    )
    with pytest.raises(ValueError, match=r"Set extra_sizes\['face'\]"):
        roomy(graphs)
    batch = roomy(graphs, extra_sizes={"face": 20, "tokens": 40})
    assert (batch.face.shape, batch.tokens_mask.shape) == ((3, 20), (40,))
    assert torch.equal(batch.nodes_mask[batch.face], batch.face_mask.expand(3, -1))


def test_pad_slots_hold_defaults_or_neutral_values():
    graphs = with_attributes(
        name=lambda d: "g", kind=lambda d: "k", array=lambda d: np.ones(2), tags=lambda d: [1], n=lambda d: 7
    )
    batch = roomy(graphs, pad_graph_defaults={"kind": "none", "n": -1})
    assert (batch.name[3:], batch.kind[3:], batch.tags[3:], batch.n[3:].tolist()) == (
        [""] * 3,
        ["none"] * 3,
        [[]] * 3,
        [-1] * 3,
    )
    assert batch.array[-1].size == 0


def test_pad_values():
    makers = {
        "train_mask": lambda d: torch.ones(d.num_nodes, dtype=torch.bool),
        "n_id": lambda d: torch.arange(d.num_nodes),
    }
    graphs = with_attributes(**makers, z=lambda d: torch.arange(d.num_nodes))
    batch = roomy(graphs, node_pad_value=-1, edge_pad_value=0.5, pad_values={"y": -100, "x": torch.tensor([1, 2, 3])})
    check_batch(batch, graphs[:3])
    assert [batch[key][-1].tolist() for key in ("z", "train_mask", "n_id", "edge_attr", "y", "x")] == [
        *(-1, False, 0, [0.5, 0.5], -100, [1, 2, 3])
    ]
    assert roomy(graphs, graph_pad_value=math.nan).y[3:].isnan().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad_values": {"label": 1}}, "pad_values names 'label'"),
        ({"pad_values": {"edge_index": 0}}, "an index"),
        ({"pad_values": {"x": torch.ones(7)}}, "broadcasts to"),
        ({"pad_values": {"x": "zero"}}, "needs a number"),
        ({"node_pad_value": -1}, "node_pad_value=-1 cannot pad 'byte'"),
        ({"node_pad_value": 0.5}, "torch.uint8 cannot hold"),
        ({"node_pad_value": math.nan}, "torch.uint8 cannot hold"),
        ({"edge_pad_value": 1e6}, "torch.float16 cannot hold"),
    ],
)
def test_a_pad_value_that_cannot_apply_is_an_error(options, message):
    graphs = with_attributes(byte=lambda data: data.x.abs().byte(), edge_attr=lambda data: data.edge_attr.half())
    with pytest.raises(ValueError, match=message):
        roomy(graphs, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int16])
@pytest.mark.parametrize("pad_nodes", [2, 3, 17, 4097])
def test_pad_edges_have_a_length(dtype, pad_nodes):
    data = graph(4, 3, pos=torch.ones(4, 3, dtype=dtype))
    check_batch(FixedSizeCollater(FixedSizeOptions(4 + pad_nodes, 9000), True)([data]), [data])


@every_source
def test_index_dtypes(source):
    graphs = with_attributes(edge_index=lambda data: data.edge_index.to(torch.uint8))
    first_batch(source(graphs), graphs, fixed_size_options=FixedSizeOptions(256, 200, 4))
    with pytest.raises(SchemaError, match=r"'edge_index' has dtype torch.uint8.*num_nodes=257"):
        FixedSizeDataLoader(source(graphs), fixed_size_options=FixedSizeOptions(257, 200, 4))
    wrapped = with_attributes(edge_index=lambda d: EdgeIndex(d.edge_index.int(), sparse_size=d.size()))
    plain = with_attributes(edge_index=lambda data: data.edge_index.int())
    assert type(first_batch(source(wrapped), plain).edge_index) is torch.Tensor


@pytest.mark.parametrize(
    "restride",
    [
        lambda index: index.t().contiguous().t(),
        lambda index: index.repeat_interleave(2, 1)[:, 1::2],
        lambda index: index[:1].expand(2, -1),
    ],
)
def test_indices_of_any_strides(restride):
    first_batch(
        with_attributes(edge_index=lambda data: restride(data.edge_index) if data.num_nodes % 2 else data.edge_index)
    )


@every_source
def test_large_attributes(source):
    graphs = with_attributes(
        x=lambda data: torch.randn(8192, data.num_nodes).t(), y=lambda data: torch.randn(1, 40_000)
    )
    first_batch(source(graphs), graphs)


@every_source
def test_gradients_reach_the_graphs(source):
    graphs = with_attributes(x=lambda data: data.x.requires_grad_())
    first_batch(source(graphs), graphs).x.sum().backward()
    assert [data.x.grad is not None and bool((data.x.grad == 1).all()) for data in graphs[:4]] == [True] * 3 + [False]


@every_source
@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_the_device_is_kept(source, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    keys = ("x", "y") if device == "meta" else ()  # A meta index has no values to shift.
    loader = FixedSizeDataLoader(source([data.to(device, *keys) for data in random_graphs(7)]), 4)
    for batch, plain in zip(loader, FixedSizeDataLoader(random_graphs(7), 4)):
        assert {batch[key].device.type for key in ("x", "y", "batch", "nodes_mask")} == {device}
        assert signature(batch) == signature(plain)
        if device == "cuda":
            assert_same(batch.cpu(), plain)


def spoil(key, make):
    def apply(data):
        data[key] = make(data)

    return pytest.param(key, apply, id=key)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("route", ["scan", "collater", "edit"])
@pytest.mark.parametrize(
    ("key", "apply"),
    [
        spoil("y", lambda data: None),
        spoil("extra", lambda data: torch.ones(1)),
        spoil("x", lambda data: data.x.double()),
        spoil("x", lambda data: data.x.half()),
        spoil("x", lambda data: data.x[:, :2]),
        spoil("x", lambda data: data.x[:, 0]),
        spoil("x", lambda data: data.x.to_sparse()),
        spoil("x", lambda data: torch.nested.nested_tensor(list(data.x))),
        spoil("y", lambda data: "high"),
        spoil("edge_attr", lambda data: data.edge_attr[1:]),
        spoil("edge_index", lambda data: data.edge_index.t().contiguous()),
        spoil("edge_index", lambda data: data.edge_index.int()),
        spoil("edge_index", lambda data: data.edge_index.clamp(max=0) + data.num_nodes),
        spoil("edge_index", lambda data: data.edge_index.clamp(max=0) - 1),
        spoil("edge_index", lambda data: data.edge_index.clamp(max=0) + -(2**63)),
    ],
)
def test_a_malformed_graph_is_named(route, key, apply):
    graphs, options = random_graphs(12), FixedSizeOptions(300, 900, 13)
    collater, loader = FixedSizeCollater(options), FixedSizeDataLoader(graphs, fixed_size_options=options)
    collater(graphs)
    apply(graphs[7])
    with pytest.raises(SchemaError, match=rf"graph 7\b.*'{key}'"):
        collater(graphs) if route == "collater" else list(
            loader if route == "edit" else FixedSizeDataLoader(graphs, 13)
        )


def test_a_bad_index_in_columns_is_named_by_its_place_in_the_selection():
    dataset = in_memory(random_graphs(12))
    loader = FixedSizeDataLoader(dataset[5:], 4)
    dataset._data.edge_index.numpy()[1, dataset.slices["edge_index"][7]] = 99
    with pytest.raises(SchemaError, match="In graph 2, 'edge_index' holds the index 99"):
        list(loader)


@pytest.mark.parametrize(
    ("key", "make", "message"),
    [
        ("nodes_mask", lambda data: torch.ones(data.num_nodes), "needs for itself"),
        ("graph_ids", lambda data: 1, "needs for itself"),
        ("adj", lambda data: torch.eye(data.num_nodes).to_sparse(), "sparse.*\n.*edge_index"),
        ("refractive_index", lambda data: 1.33, "shifts 'refractive_index' as an index"),
        ("digest", lambda data: 2**70, "does not fit 64 bits"),
    ],
)
def test_attributes_that_cannot_be_batched(key, make, message):
    graphs = with_attributes(**{key: make})
    with pytest.raises(SchemaError, match=message):
        FixedSizeDataLoader(graphs, 4)
    check_epoch(FixedSizeDataLoader(graphs, 4, exclude_keys=[key]), graphs, exclude_keys=[key])


def test_items_that_are_no_graphs():
    with pytest.raises(SchemaError, match="item 1 is a str"):
        FixedSizeDataLoader([graph(2, 2), "graph"])
    with pytest.raises(SchemaError, match="graph 1 is a HeteroData"):
        FixedSizeDataLoader([graph(2, 2), HeteroData()])
    with pytest.raises(TypeError, match="single graph"):
        FixedSizeDataLoader(graph(2, 2))


def test_types_are_packed_apart():
    graphs = typed_graphs(20)
    options = FixedSizeOptions({"author": 12, "paper": 500}, {WRITES: 99, CITES: 11}, 9)
    check_epoch(FixedSizeDataLoader(graphs, None, True, options, "StreamPack"), graphs)


@pytest.mark.parametrize("source", [list, GraphStore.from_dataset])
def test_a_missing_type_is_an_empty_one(source):
    complete = typed_graphs(8)
    for data in complete:
        data["venue"].num_nodes = 0
        data["paper"].year = torch.ones(1)
    partial = copy.deepcopy(complete)
    for at in (0, 1, 2, 5):
        del partial[at]["author"], partial[at][WRITES], partial[at]["venue"]
        complete[at]["author"].x = torch.empty(0, 3)
        complete[at][WRITES].update({"edge_index": torch.empty(2, 0, dtype=torch.long), "edge_attr": torch.empty(0, 2)})
    loader = FixedSizeDataLoader(source(partial), 4)
    collater = FixedSizeCollater(loader.fixed_size_options)
    for batch in loader:
        expected = Batch.from_data_list([complete[at] for at in ids_of(batch)])
        assert_same(unpad(batch), expected)
        assert_same(unpad(collater([partial[at] for at in ids_of(batch)])), expected)
        assert batch["paper"].year.shape == (4,)


@pytest.mark.parametrize("graphs", [random_graphs(3), typed_graphs(3)])
def test_a_batch_can_be_copied_and_saved(graphs):
    batch, file = first_batch(graphs), io.BytesIO()
    torch.save(batch, file)
    file.seek(0)
    for again in (
        copy.copy(batch),
        batch.clone(),
        pickle.loads(pickle.dumps(batch)),
        torch.load(file, weights_only=False),
    ):
        assert type(again) is type(batch)
        check_batch(again, graphs)


@every_source
def test_class_labels_are_padded_with_what_losses_ignore(source):
    def pad_of(y, **values):
        graphs = [Data(x=torch.ones(2, 1), y=y)] * 2
        options = FixedSizeOptions(6, 0, 3, **values)
        batch = next(iter(FixedSizeDataLoader(source(graphs), fixed_size_options=options)))
        return batch.y[-1].item()

    one = torch.tensor([1])
    assert [pad_of(y) for y in (one, one.to(torch.int8), one[0], one.repeat(2), 1)] == [-100] * 5
    assert [pad_of(y) for y in (one.float(), one.bool(), one.byte())] == [0] * 3
    assert (pad_of(one, pad_values={"y": 0}), pad_of(one, graph_pad_value=7)) == (0, 7)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int16])
@pytest.mark.parametrize("placed", [False, True])
@pytest.mark.parametrize("end", [0, 1])
def test_sorted_edges_stay_sorted(end, placed, dtype):
    graphs = [graph(nodes, 9, **({"pos": torch.rand(nodes, 1)} if placed else {})) for nodes in (4, 6)]
    for data in graphs:
        data.edge_index = data.edge_index[:, data.edge_index[end].argsort()].to(dtype)
    for nodes, edges in ((12, 18), (12, 19), (13, 90), (60, 25), (47, 1000), (1001, 70_001)):
        batch = next(iter(FixedSizeDataLoader(graphs, fixed_size_options=FixedSizeOptions(nodes, edges, 3))))
        check_batch(batch, graphs)
        assert (batch.edge_index[end].diff() >= 0).all()
