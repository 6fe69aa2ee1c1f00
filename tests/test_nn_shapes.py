"""`find_dynamic_shape` names what depends on the data, and nothing else."""

import copy

import pytest
import torch
from torch_geometric import nn as gnn

from fixedbatch import FixedSizeDataLoader
from fixedbatch.nn.shapes import find_dynamic_shape
from tests.graphs import random_graphs


@pytest.fixture
def batch():
    return next(iter(FixedSizeDataLoader(random_graphs(20), batch_size=8)))


GCN = gnn.GCNConv(3, 4)
DYNAMIC = {
    "masked_mean": lambda b: b.x[b.nodes_mask],
    "size=batch.num_graphs": lambda b: gnn.global_add_pool(b.x, b.batch),
    "make_static": lambda b: GCN(b.x, b.edge_index),
    "Python value": lambda b: b.x if b.x.sum() > 0 else -b.x,
    "depends": lambda b: b.ptr.tolist(),
    "NumPy": lambda b: b.x.numpy(),
    "unique": lambda b: b.batch.unique(),
}


@pytest.mark.parametrize("words", DYNAMIC)
def test_the_users_line_and_the_fix_are_named(batch, words):
    message = find_dynamic_shape(DYNAMIC[words], batch)
    assert message.startswith(f"{__file__}:{DYNAMIC[words].__code__.co_firstlineno}:")
    assert words in message


def test_a_static_call_passes_and_leaves_no_trace(batch):
    gin, norm = gnn.GIN(3, 8, 2, norm="batch_norm", dropout=0.5), gnn.InstanceNorm(8, track_running_stats=True)
    both = torch.nn.ModuleList([gin, norm])
    state, random, x = copy.deepcopy(both.state_dict()), torch.get_rng_state(), batch.x.clone()

    def step(batch):
        batch.x = norm(gin(batch.x.mul_(2).requires_grad_(), batch.edge_index), batch.batch, batch.num_graphs)
        gnn.global_max_pool(batch.x, batch.batch, batch.num_graphs).sum().backward()

    assert find_dynamic_shape(step, batch=batch) is None
    torch.testing.assert_close(both.state_dict(), state, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in both.parameters())
    assert torch.equal(batch.x, x) and not batch.x.requires_grad and torch.equal(torch.get_rng_state(), random)


def test_other_errors_are_raised(batch):
    with pytest.raises(RuntimeError):
        find_dynamic_shape(lambda b: b.x @ b.x, batch)
    lazy = gnn.SAGEConv(-1, 4)
    with pytest.raises(ValueError, match="lazy"):
        find_dynamic_shape(lambda b: lazy(b.x, b.edge_index), batch)
