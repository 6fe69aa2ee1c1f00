"""The shortcuts through PyG's private names, against its public routes."""

import pytest
import torch
from torch_geometric.data import Batch, Data

from fixedbatch.schema import pyg

from .graphs import WRITES, in_memory, random_graphs, typed_graphs
from .laws import assert_same

both_kinds = pytest.mark.parametrize("graphs", [random_graphs(3), typed_graphs(3)])


@both_kinds
def test_stores(graphs):
    stores = pyg.stores(graphs[0])
    assert list(map(id, stores.values())) == list(map(id, graphs[0].stores))
    for key, store in stores.items():
        assert pyg.stores_of_type(graphs, key)[0] is store
        assert pyg.contents([store])[0].keys() == set(store.keys())


@both_kinds
def test_a_new_graph_has_the_state_of_one_made_by_pyg(graphs):
    cls, stores = type(graphs[0]), pyg.stores(graphs[0])
    made = pyg.new_graph(cls, pyg.blank_state(cls), {key: store.to_dict() for key, store in stores.items()})
    assert_same(made, graphs[0])
    assert vars(made).keys() == vars(graphs[0]).keys()
    for ours, theirs in zip(made.stores, graphs[0].stores):
        assert (type(ours), vars(ours).keys()) == (type(theirs), vars(theirs).keys())
    assert_same(Batch.from_data_list([made, graphs[1]]), Batch.from_data_list(graphs[:2]))


@both_kinds
def test_cutting_a_graph_out_of_a_dataset(graphs):
    assert_same(pyg.cut_out(*pyg.collated(in_memory(graphs)), 2), graphs[2])


@pytest.mark.parametrize("keys", [("y", "x", "pos"), ("node_a", "pos"), ("a", "my_nodes", "node_b"), ("n_id", "x")])
def test_the_counting_key_is_the_one_that_pyg_counts(keys):
    data = Data(**{key: torch.ones(length) for length, key in enumerate(keys, 2)})
    assert len(data[pyg.counting_key(data.to_dict())]) == data.num_nodes


@pytest.mark.parametrize("key", ["x", "edge_index", "face", "faces", "root_index", "indexed"])
def test_stock_targets_agree_with_inc(key):
    plain, typed, value = random_graphs(1)[0], typed_graphs(1)[0], torch.ones(2, 1)
    for data, store in ((plain, None), (typed, WRITES), (typed, "paper"), (typed, None)):
        counts = [pyg.stores(data)[aim].num_nodes for aim in pyg.stock_targets(type(data), store, key)]
        assert torch.as_tensor(data.__inc__(key, value, pyg.stores(data)[store])).flatten().tolist() == (counts or [0])
    assert pyg.stock_targets(Data, None, "x_batch") is None
