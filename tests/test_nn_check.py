"""`check_model` finds each kind of fault, raises no false alarm, and leaves no trace."""

import copy
import random

import pytest
import torch
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import dropout_edge

from fixedbatch import FixedSizeDataLoader, FixedSizeOptions, PaddedLoader
from fixedbatch.nn import MaskedBatchNorm, check_model, make_static, masked_mse_loss
from tests.graphs import random_graphs
from tests.test_nn_static import Net

GRAPHS = random_graphs(38)


@pytest.fixture
def loader():
    return FixedSizeDataLoader(GRAPHS, batch_size=8, shuffle=True)


def pooled(net, batch):
    return gnn.global_add_pool(net.lin(batch.x), batch.batch, batch.num_graphs)


def noisy(net, batch):
    x = nn.functional.dropout(net.drop(net.lin(batch.x)), 0.5, net.training)
    keep = torch.rand(batch.edge_index.size(1)) > 0.3
    return net.conv(x + torch.randn_like(x), batch.edge_index, keep.to(x.dtype))


@pytest.mark.parametrize(
    "model",
    [
        Net(pooled),
        Net(noisy, drop=nn.Dropout(), conv=gnn.GraphConv(4, 4)),
        Net(lambda net, b: net.norm(net.lin(b.x), b.nodes_mask), norm=MaskedBatchNorm(4)),
        Net(lambda net, b: masked_mse_loss(pooled(net, b)[:, 0], b.y, b.graphs_mask)),
        Net(lambda net, b: net.lin(b.x.float())),
        Net(lambda net, b: pooled(net, b)[:-1]),
        gnn.GraphSAGE(3, 8, 2, dropout=0.5),
    ],
)
def test_sound_models_pass(model, loader):
    result = check_model(model, loader)
    assert result.ok and str(result).startswith("OK: 3 batches"), str(result)


def test_a_static_model_passes_on_its_own_and_inside_another(loader):
    model = gnn.GAT(3, 64, 3, norm="batch_norm", dropout=0.3)
    static = make_static(model, next(iter(loader)))
    for each in (static, Net(lambda net, b: net.gat(b.x, b.edge_index, masks=b), gat=static)):
        result = check_model(each, loader)
        assert result.ok, str(result)


class Centre(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(()))

    def forward(self, x):
        self.rows += len(x)
        return x


@pytest.mark.parametrize(
    ("layer", "differs", "words"),
    [
        (Centre(), "outputs", "Layer 'layer' (Centre)"),
        (nn.BatchNorm1d(4).eval(), "outputs", "make_static"),
        (gnn.LayerNorm(4), "gradients", "Layer 'layer' (LayerNorm)"),
        (Tally(), "buffers", "Buffer 'layer.rows'"),
    ],
)
def test_the_first_layer_at_fault_is_named(layer, differs, words, loader):
    model = Net(lambda net, b: net.last(net.layer(net.lin(b.x)).tanh()), layer=layer, last=nn.Linear(4, 1))
    result = check_model(model.eval(), loader)
    assert not result.ok and words in result.mismatch and result.differences[differs] > 1e-3
    assert result.mismatch in str(result) and not result.dynamic_shape and not result.not_finite


def test_the_models_own_code_is_blamed_even_with_nan_labels():
    graphs = [Data(x=each.x, y=each.y * float("nan")) for each in GRAPHS]
    loader = FixedSizeDataLoader(graphs, 8)
    assert check_model(Net(lambda net, b: net.lin(b.x).softmax(0)), loader).mismatch.startswith("The model (Net)")
    unmasked = check_model(Net(lambda net, b: pooled(net, b)[:, 0] - b.y), loader)
    assert "masked loss" in unmasked.not_finite and "not all finite" in str(unmasked)


def test_a_fault_that_only_the_short_batch_shows_is_found(loader):
    def loss(model, batch):
        return (model(batch)[:, 0] * batch.graphs_mask).sum() / min(batch.num_graphs, 7)

    assert check_model(Net(pooled), list(loader)[:-1], loss).ok
    assert "forward=" in check_model(Net(pooled), loader, loss).mismatch


def distances(net, batch):
    pos, (source, target) = net.lin(batch.pos), batch.edge_index
    return (pos[source] - pos[target]).square().sum(1).sqrt()


def test_a_nan_gradient_is_traced_to_its_line():
    graphs = [Data(pos=torch.randn(3, 3), edge_index=torch.tensor([[0, 1], [1, 2]])) for _ in range(4)]
    assert check_model(Net(distances), FixedSizeDataLoader(graphs, 4)).ok
    options = FixedSizeOptions(20, 20, 4, pad_values={"pos": 0})
    result = check_model(Net(distances), FixedSizeDataLoader(graphs, fixed_size_options=options))
    assert result.not_finite.startswith(f"{__file__}:{distances.__code__.co_firstlineno + 2}:")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda net, b: gnn.global_add_pool(b.x, b.batch), "size=batch.num_graphs"),
        (lambda net, b: net.lin(b.x)[b.nodes_mask], "masked_mean"),
        (lambda net, b: net.conv(b.x, b.edge_index), "make_static"),
        (lambda net, b: net.conv(b.x, dropout_edge(b.edge_index, 0.2, training=net.training)[0]), "dropout_edge"),
    ],
)
def test_dynamic_shapes_are_reported_with_line_and_fix(function, words, loader):
    result = check_model(Net(function, conv=gnn.GCNConv(3, 4)), loader)
    assert not result.ok and not result.mismatch and words in result.dynamic_shape
    assert result.dynamic_shape.startswith(f"{__file__}:{function.__code__.co_firstlineno}:")


LOADERS = {
    "global seed": lambda: FixedSizeDataLoader(GRAPHS, 8, shuffle=True),
    "generator": lambda: FixedSizeDataLoader(GRAPHS, 8, shuffle=True, generator=torch.Generator().manual_seed(1)),
    "wrapped": lambda: PaddedLoader(DataLoader(GRAPHS, 19, True, generator=torch.Generator().manual_seed(1))),
}


@pytest.mark.parametrize("name", LOADERS)
def test_model_loader_and_random_state_are_left_alone(name):
    model = gnn.GIN(3, 4, 1, norm="batch_norm", dropout=0.5)
    model.convs[0].nn.norms.eval()
    state, modes = copy.deepcopy(model.state_dict()), [layer.training for layer in model.modules()]

    def history(check):
        torch.manual_seed(0)
        random.seed(0)
        loader, seen = LOADERS[name](), []
        check(loader)
        for _ in range(2):
            for at, batch in enumerate(loader):
                seen.append(batch.y.tolist())
                if at == 0:
                    check(loader)
        return seen, str(loader.report()), torch.rand(1).item(), random.random()

    assert history(lambda loader: check_model(model, loader)) == history(id)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert [layer.training for layer in model.modules()] == modes
    assert all(parameter.grad is None for parameter in model.parameters())


def test_unusable_loaders_are_refused(loader):
    for words, source in [
        ("iterator", iter(loader)),
        ("no batches", []),
        ("padded batch", DataLoader(GRAPHS, 4)),
        ("add_pad_masks", FixedSizeDataLoader(GRAPHS, 8, add_pad_masks=False)),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            check_model(Net(pooled), source)
