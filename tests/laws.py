"""What every batch and epoch promises, checked against `Batch.from_data_list` through public names alone."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, HeteroData

from fixedbatch import unpad


def leaves(data):
    """Every value by its type, key and the steps into dicts and lists of tensors."""

    def walk(path, value):
        if isinstance(value, dict) or (isinstance(value, list) and value and isinstance(value[0], Tensor)):
            for step, inside in value.items() if isinstance(value, dict) else enumerate(value):
                yield from walk((*path, step), inside)
        else:
            yield path, value

    return dict(
        leaf for store in data.stores for key, value in store.items() for leaf in walk((store._key, key), value)
    )


def assert_same_value(one, other, where=None):
    if isinstance(other, Tensor):
        assert (one.dtype, one.shape) == (other.dtype, other.shape), where
        bits = [torch.empty(t.shape, dtype=t.dtype).copy_(t.detach()).flatten() for t in (one, other)]
        assert not one.numel() or torch.equal(*(each.view(torch.uint8) for each in bits)), where
    else:
        np.testing.assert_equal(one, other, err_msg=str(where))


def assert_same(one, other):
    ours, theirs = leaves(one), leaves(other)
    assert ours.keys() == theirs.keys()
    for path, value in theirs.items():
        assert_same_value(ours[path], value, path)


def signature(batch):
    """All that a compiler would specialize on."""
    return {
        path: (value.shape, value.dtype)
        if isinstance(value, Tensor)
        else len(value)
        if isinstance(value, list)
        else value
        for path, value in leaves(batch).items()
    }


def ids_of(batch):
    return batch.graph_ids[batch.graph_ids >= 0].tolist()


def check_batch(batch, graphs, **collate):
    """Hold a padded batch, with masks, against the graphs that it should contain."""
    expected = Batch.from_data_list(graphs, **collate)
    assert isinstance(batch, Batch)
    assert isinstance(batch, type(graphs[0]))
    assert_same(unpad(batch), expected)
    padded = leaves(batch)
    for path, value in leaves(expected).items():
        if isinstance(value, Tensor):
            assert_same_value(padded[path][tuple(map(slice, value.shape))], value, path)
        elif isinstance(value, list):
            assert len(padded[path]) == batch.num_graphs
            assert_same_value(padded[path][: len(graphs)], value, path)
    assert batch.graphs_mask.tolist() == [slot < len(graphs) for slot in range(batch.num_graphs)]
    for store, real in zip(batch.node_stores, expected.node_stores):
        if "batch" in real:
            assert store.nodes_mask.tolist() == [row < len(real.batch) for row in range(store.num_nodes)]
    check_padding(batch)


def free_slots(batch, nodes):
    """Those before the last that have a pad node each, as they do in a batch of structures."""
    signs = ("atomic_numbers", "energy", "forces", "stress", "shifts", "unit_shifts", "edge_cell_shift")
    structures = not isinstance(batch, HeteroData) and {"pos", "positions"} & set(nodes) and set(signs) & set(nodes)
    return list(range(int(batch.graphs_mask.sum()), batch.num_graphs - 1)) if structures else []


def check_padding(batch):
    """The promises that need no oracle, and so hold after trimming too."""
    assert all(value.is_contiguous() for value in leaves(batch).values() if isinstance(value, Tensor))
    for store in batch.node_stores:
        if "ptr" in store:
            pad = ~store.nodes_mask
            assert pad[-1]
            free = free_slots(batch, store)
            assert store.batch[pad].tolist() == free + [batch.num_graphs - 1] * (int(pad.sum()) - len(free))
            assert torch.equal(store.ptr.diff(), torch.bincount(store.batch))
    for store in batch.edge_stores:
        if "edge_index" in store and "edges_mask" in store:
            ends = [batch[key] for key in store._key[::2]] if isinstance(batch, HeteroData) else [store] * 2
            for end, (index, nodes) in enumerate(zip(store.edge_index.long(), ends)):
                assert (index >= 0).all()
                assert torch.equal(nodes.nodes_mask[index], store.edges_mask)
                degree = torch.bincount(index, minlength=len(nodes.nodes_mask))[~nodes.nodes_mask]
                degree = degree[len(free_slots(batch, nodes)) :]
                if ends[0] is ends[1] and {"pos", "positions"} & set(nodes):  # No loops, so each end misses one.
                    degree = degree[1:] if end else degree[:-1]
                assert degree.max() - degree.min() <= 1
                assert (index[~store.edges_mask].diff() >= 0).all()
            if all("pos" in nodes for nodes in ends):
                source, target = (nodes.pos[index] for index, nodes in zip(store.edge_index.long(), ends))
                assert (source != target)[~store.edges_mask].any(dim=1).all()


def check_epoch(loader, dataset, expected_ids=None, **collate):
    """Hold one epoch against a dataset whose graphs do not change from read to read. Returns its batches."""
    length = len(loader)
    batches = list(loader)
    assert len(batches) == length
    for batch in batches:
        assert signature(batch) == signature(batches[0])
        check_batch(batch, [dataset[index] for index in ids_of(batch)], **collate)
    seen = sorted(index for batch in batches for index in ids_of(batch))
    assert seen == sorted(range(len(dataset)) if expected_ids is None else expected_ids)
    return batches


def order_of(loader):
    return [ids_of(batch) for batch in loader]
