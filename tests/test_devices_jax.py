"""`to_jraph`, against jraph's own batching and padding."""

import os

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

import fixedbatch
from benchmarks.suites.compilation import jax_compilations
from fixedbatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, micro_batches
from fixedbatch.ipu.emulator import Options
from tests.graphs import graph, random_graphs, typed_graphs
from tests.test_devices_compile import assert_losses_fall
from tests.test_examples import run_example

os.environ.setdefault("JAX_PLATFORMS", "cpu")
jraph = pytest.importorskip("jraph")
jax = pytest.importorskip("jax")
to_jraph = fixedbatch.to_jraph


def by_jraph(graphs):
    def single(g):
        senders, receivers = g.edge_index.numpy()
        counts = np.array([g.num_nodes]), np.array([g.num_edges])
        return jraph.GraphsTuple(g.x.numpy(), g.edge_attr.numpy(), receivers, senders, g.y.numpy(), *counts)

    return jraph.batch_np([single(g) for g in graphs])


def first(graphs, *args, **kwargs):
    return next(iter(FixedSizeDataLoader(graphs, *args, **kwargs)))


@pytest.mark.parametrize("strategy", list(FixedSizeStrategy))
def test_jraph_sees_the_padding_that_it_would_have_made(strategy):
    graphs = [*random_graphs(20), graph(3, 0), graph(0, 0)]
    for batch in FixedSizeDataLoader(graphs, 6, True, FixedSizeOptions(110, 300, 6), strategy):
        ours = to_jraph(batch, "x", "edge_attr", "y")
        real = by_jraph([graphs[at] for at in batch.graph_ids[batch.graphs_mask]])
        padded = jraph.pad_with_graphs(real, 110, 300, 6)
        np.testing.assert_array_equal([ours.n_node, ours.n_edge], [padded.n_node, padded.n_edge])
        np.testing.assert_array_equal(jraph.get_node_padding_mask(ours), batch.nodes_mask)
        np.testing.assert_array_equal(jraph.get_edge_padding_mask(ours), batch.edges_mask)
        np.testing.assert_array_equal(jraph.get_graph_padding_mask(ours), batch.graphs_mask)
        jax.tree.map(np.testing.assert_array_equal, jraph.unpad_with_graphs(ours), real)


def test_micro_batches_convert_even_when_empty():
    step = first(random_graphs(2), 4, options=Options().deviceIterations(3))
    assert sorted(int(jraph.get_graph_padding_mask(to_jraph(b)).sum()) for b in micro_batches(step)) == [0, 1, 1]
    with pytest.raises(ValueError, match="micro_batches"):
        to_jraph(step)


def test_features_are_views_with_rows_first():
    graphs = [graph(n, 9, n, z=torch.ones(n).bfloat16(), u=torch.arange(4.0) + n, name="a") for n in (2, 3, 5)]
    batch = first(graphs, 5)
    result = to_jraph(batch)
    assert [sorted(part) for part in (result.nodes, result.edges)] == [["x", "z"], ["edge_attr"]]
    assert sorted(result.globals) == ["graph_ids", "u", "y"]
    np.testing.assert_array_equal(result.globals["u"][:3], [g.u.tolist() for g in graphs])
    assert result.nodes["z"].dtype == jax.numpy.bfloat16
    assert result.nodes["z"].astype(np.float32).sum() == 10
    pairs = (result.nodes["x"], batch.x), (result.globals["u"], batch.u), (result.receivers, batch.edge_index)
    assert all(np.shares_memory(array, tensor.numpy()) for array, tensor in pairs)


def test_later_batches_leave_a_tuple_alone():
    graphs = random_graphs(60)
    tuples = [to_jraph(batch, "x") for batch in FixedSizeDataLoader(graphs, 4)]
    nodes = np.concatenate([jraph.unpad_with_graphs(each).nodes for each in tuples])
    np.testing.assert_array_equal(nodes, Batch.from_data_list(graphs).x)


def test_graphs_without_features_or_edges():
    bare = to_jraph(first([Data(edge_index=torch.tensor([[0], [1]]), num_nodes=n) for n in (2, 4)], 4))
    assert int(jraph.get_node_padding_mask(bare).sum()) == 6
    sets = to_jraph(first([Data(x=torch.ones(n, 1)) for n in (2, 4)], 4))
    assert jraph.unpad_with_graphs(sets).n_node.tolist() == [2, 4]
    assert sets.n_edge.sum() == len(sets.senders) == 0


def test_what_jraph_cannot_hold_is_refused():
    for batch in (first(typed_graphs(3), 4), Batch.from_data_list(random_graphs(3))):
        with pytest.raises(TypeError, match="homogeneous batch from a fixed-size"):
            to_jraph(batch)
    with pytest.raises(KeyError, match="nodes='y'"):
        to_jraph(first(random_graphs(3), 4), nodes="y")
    with pytest.raises(ValueError, match=r"batch\.stamp holds 1099511627776"):
        to_jraph(first([graph(2, 3, stamp=2**40)], 2))


def test_training_compiles_once():
    assert jax_compilations(FixedSizeDataLoader(random_graphs(50), 16, shuffle=True), 3) == 1
    assert jax_compilations(DataLoader(random_graphs(3), 2), 3) == 2


def test_the_example():
    assert_losses_fall(run_example("train_jax"))


def test_there_are_as_many_compilations_as_shapes():
    loader = FixedSizeDataLoader([*random_graphs(100), graph(60, 100), graph(400, 900)], 4, True, max_shapes=3)
    assert jax_compilations(loader, 3) == len(loader.examples()) == 3
