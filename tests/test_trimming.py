from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, reject
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToUndirected
from torch_geometric.utils import erdos_renyi_graph, is_undirected, to_undirected

from fixedbatch import (
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    GraphStore,
    OverSizeError,
    OverSizeStrategy,
    SchemaError,
    unpad,
)
from fixedbatch.assembly.kernel.trim import Trimmer
from fixedbatch.planning.budget import Budget
from fixedbatch.schema.fields import CAT, GRAPHS, Field
from fixedbatch.sources.columnar.columns import Columns

from .laws import assert_same, assert_same_value, check_padding, ids_of
from .schemas import datasets

pytestmark = pytest.mark.filterwarnings("ignore::fixedbatch.OverSizeWarning")


def labelled(nodes):
    """An undirected graph whose edges and faces carry the labels of their nodes."""
    x, index, face = torch.randperm(1000)[:nodes], erdos_renyi_graph(nodes, 0.5), torch.randint(nodes, (3, nodes + 1))
    return Data(x=x, edge_index=index, edge_attr=x[index].t(), face=face, corners=x[face].t())


@pytest.mark.parametrize("strategy", FixedSizeStrategy)
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("how", "nodes", "edges"),
    [("TrimNodes", 12, 400), ("TrimNodes", 99, 31), ("TrimEdges", 99, 31), ("TrimNodesAndEdges", 12, 21)],
)
def test_trimmed_graphs_stay_undirected_and_aligned(strategy, shuffle, how, nodes, edges):
    graphs = [labelled(count) for count in (20, 4, 15, 6, 9)]
    options = FixedSizeOptions(nodes, edges, 3, extra_sizes={"face": 50})
    loader = FixedSizeDataLoader(graphs, 3, shuffle, options, strategy, OverSizeStrategy[how])
    changed, lost = [], torch.zeros(2, dtype=torch.long)
    for batch in loader:
        check_padding(batch)
        for index, left in zip(ids_of(batch), unpad(batch).to_data_list()):
            assert left.num_nodes > 0
            assert is_undirected(left.edge_index, num_nodes=left.num_nodes)
            assert torch.equal(left.edge_attr, left.x[left.edge_index].t())
            assert torch.equal(left.corners, left.x[left.face].t())
            assert how != "TrimEdges" or torch.equal(left.x, graphs[index].x)
            gone = torch.tensor([graphs[index].num_nodes - left.num_nodes, graphs[index].num_edges - left.num_edges])
            changed, lost = changed + [index] * bool(gone.any()), lost + gone
    report = loader.report()
    assert 0 in changed
    assert report.trimmed == sorted(changed)
    assert [report.axes[label].trimmed_rows for label in ("nodes", "edges")] == lost.tolist()


def test_trimming_stops_as_soon_as_the_batch_fits():
    graph = labelled(20)
    for trim, options, real in (("trim_nodes", (12, 400), "nodes_mask"), ("trim_edges", (30, 31), "edges_mask")):
        collater = FixedSizeCollater(FixedSizeOptions(*options, extra_sizes={"face": 50}), True, **{trim: True})
        assert collater([graph])[real].sum() == {"trim_nodes": 11, "trim_edges": 30}[trim]
    parallel = Data(x=torch.ones(2), edge_index=torch.tensor([[0, 1], [1, 0]]).repeat(1, 10))
    assert unpad(FixedSizeCollater(FixedSizeOptions(3, 8), trim_edges=True)([parallel])).num_edges == 8


@pytest.mark.parametrize("source", [list, GraphStore.from_dataset])
def test_large_graphs_lose_edges_evenly_and_no_more_than_they_must(source):
    graphs = []
    for nodes in (300, 700):
        index = to_undirected(torch.randint(nodes, (2, 20 * nodes))).repeat(1, 2)
        graphs.append(Data(x=torch.arange(nodes), edge_index=index, edge_attr=index.t().float().contiguous()))
    half = sum(data.num_edges for data in graphs) // 2
    loader = FixedSizeDataLoader(
        source(graphs), 3, False, FixedSizeOptions(1001, half, 3), over_size_strategy="TrimEdges"
    )
    batch = unpad(next(iter(loader)))
    assert half - 1 <= batch.num_edges <= half
    for left, whole in zip(batch.to_data_list(), graphs):
        assert torch.equal(left.edge_attr, left.edge_index.t().float())
        assert sorted(left.edge_index.t().tolist()) == sorted(left.edge_index.flip(0).t().tolist())
        for kept, before in zip(*(data.edge_index[0].float().histc(3) for data in (left, whole))):
            assert 0.45 < kept / before < 0.55


@given(datasets(), st.sampled_from(["TrimNodes", "TrimEdges", "TrimNodesAndEdges"]), st.booleans())
def test_whatever_is_left_of_any_schema_points_where_it_did(graphs, how, narrow):
    columns, ids = GraphStore.from_dataset(graphs).columns, np.arange(len(graphs))
    schema, whole = columns.schema, columns.take(ids)
    numbers = [Field(None, (f"row {at}",), CAT, torch.int64, axis=at) for at in range(len(schema.axes))]
    values = [*(columns if narrow else whole).parts[0], *map(torch.arange, whole.starts[-1])]
    numbered = Columns(replace(schema, fields=(*schema.fields, *numbers)), [values], whole.starts)
    rows = [
        total * 4 // 5 + 3 if axis.links or how != "TrimEdges" else total + 3
        for axis, total in zip(schema.axes, whole.starts[-1])
    ]
    budget = Budget(schema.axes, np.array(rows, dtype=np.int64), len(graphs) + 1)
    try:
        left = Trimmer(numbered.schema, budget, OverSizeStrategy[how]).trim(numbered, ids, 0).take(ids)
    except OverSizeError:  # A graph keeps a node, and so its loops.
        reject()
    assert (left.starts[-1] <= budget.capacity).all()
    kept = left.parts[0][len(schema.fields) :]
    for field, before, after in zip(schema.fields, whole.parts[0], left.parts[0]):
        if field.axis != GRAPHS:
            before = before.index_select(field.dim, kept[field.axis])
        owner = np.repeat(ids, field.unit if field.axis == GRAPHS else left.sizes()[:, field.axis])
        for target, index in field.components(after) if field.targets else ():
            if target != GRAPHS:
                was = kept[target][index.long() + torch.from_numpy(left.starts[owner, target])]
                index.copy_(was - torch.from_numpy(whole.starts[owner, target]))
        assert_same_value(after, before, field.name)


def test_trimming_follows_the_seed():
    graphs, options = [labelled(20), labelled(22)], FixedSizeOptions(12, 20, extra_sizes={"face": 9})

    def epoch(seed):
        how, generator = OverSizeStrategy.TrimNodesAndEdges, torch.Generator().manual_seed(seed)
        return list(FixedSizeDataLoader(graphs, 2, False, options, over_size_strategy=how, generator=generator))

    assert_same(epoch(0)[1], epoch(0)[1])
    assert not torch.equal(epoch(0)[1].x, epoch(1)[1].x)


def test_an_edge_goes_with_its_reverse_type():
    data = HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = 6, 7
    data["user", "rates", "item"].edge_index = torch.cartesian_prod(torch.arange(6), torch.arange(7)).t()
    left = unpad(FixedSizeCollater(FixedSizeOptions(8, 10), trim_edges=True)([ToUndirected()(data)]))
    assert left["rates"].num_edges == 10
    assert torch.equal(left["rates"].edge_index, left["rev_rates"].edge_index.flip(0))


def test_what_trimming_cannot_mend_is_an_error():
    graphs = [Data(x=torch.ones(9), edge_index=torch.zeros(2, 0, dtype=torch.long))] * 4
    loader = FixedSizeDataLoader(
        graphs, 2, False, FixedSizeOptions(5, 5), over_size_strategy=OverSizeStrategy.TrimEdges
    )
    with pytest.raises(OverSizeError, match="graph 0 has 9 nodes"):
        next(iter(loader))
    with pytest.raises(OverSizeError, match=r"After trimming.*4 nodes"):
        FixedSizeCollater(FixedSizeOptions(4, 5, 5), trim_nodes=True)(graphs)
    with pytest.raises(SchemaError, match="In graph 1, 'edge_index' holds the index 9"):
        bad = Data(x=torch.ones(9), edge_index=torch.tensor([[0], [9]]))
        FixedSizeCollater(FixedSizeOptions(4, 5, 5), trim_nodes=True)([graphs[0], bad])
