"""`MaskedBatchNorm`, the masked losses and `collect`, against torch on the real rows."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F
from torch_geometric.data import Batch
from torch_geometric.nn import GCN
from torch_geometric.typing import WITH_PYG_LIB

from fixedbatch import (
    FixedSizeDataLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    OverSizeStrategy,
    OverSizeWarning,
)
from fixedbatch import nn as fnn
from fixedbatch.nn.shapes import find_dynamic_shape
from tests.graphs import WRITES, graph, random_graphs, typed_graphs

MASK = torch.tensor([True] * 6 + [False] * 4)
NAN = float("nan")


def spoiled(*shape, mask=MASK):
    x = torch.randn(10, *shape, dtype=torch.float64)
    x[~mask] = NAN
    return x.requires_grad_()


def assert_same(got, want, x):
    torch.testing.assert_close(got, want)
    weights = torch.randn_like(want)
    torch.testing.assert_close(*(torch.autograd.grad(each, x, weights) for each in (got, want)))


@pytest.mark.parametrize("form", [nullcontext, fnn.masked_form])
@pytest.mark.parametrize("mask", [MASK, MASK.roll(2)])
@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_batch_norm(form, mask, shape):
    ours, theirs = fnn.MaskedBatchNorm(3).double(), torch.nn.BatchNorm1d(3).double()
    for training in (True, False):
        x = spoiled(*shape, mask=mask)
        with form():
            out = ours.train(training)(x, mask)
        assert_same(out[mask], theirs.train(training)(x[mask]), x)
        assert not out[~mask].any()
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_masked_form_never_slices():
    rows, layer = [], fnn.MaskedBatchNorm(3).double()
    for form in (nullcontext, fnn.masked_form):
        with form(), torch.autograd.profiler.profile() as profile:
            layer(spoiled(3), MASK)
        rows.append("aten::narrow" in {event.name for event in profile.function_events})
    assert rows == [True, False]


def test_means():
    x = spoiled(3)
    assert_same(fnn.masked_mean(x, MASK), x[MASK].mean(), x)
    assert_same(fnn.masked_mean(x, MASK, dim=0), x[MASK].mean(0), x)
    assert fnn.masked_mean(torch.arange(10), MASK) == 2.5
    assert fnn.masked_mean(torch.full((70_000,), 3.0).half(), torch.ones(70_000, dtype=torch.bool)) == 3


ELEMENTWISE = {
    fnn.masked_mse_loss: F.mse_loss,
    fnn.masked_l1_loss: F.l1_loss,
    fnn.masked_binary_cross_entropy_with_logits: F.binary_cross_entropy_with_logits,
}


@pytest.mark.parametrize("loss", ELEMENTWISE)
def test_losses_skip_padding_and_nan_labels(loss):
    x, y = spoiled(3), torch.rand(10, 3, dtype=torch.float64)
    y[0, 1] = y[2] = y[8] = NAN
    known = MASK[:, None] & ~y.isnan()
    assert_same(loss(x, y, MASK), ELEMENTWISE[loss](x[known], y[known]), x)


@pytest.mark.parametrize("options", [{}, {"weight": torch.tensor([1.0, 2.0, 5.0]).double(), "label_smoothing": 0.1}])
def test_cross_entropy(options):
    x, y = spoiled(3), torch.tensor([0, 1, -100, 2, 1, 0, -1, 7, 0, 0])
    for labels in (y, y.double().masked_fill(y == -100, NAN)):
        assert_same(fnn.masked_cross_entropy(x, labels, MASK, **options), F.cross_entropy(x[:6], y[:6], **options), x)
    soft = torch.rand(10, 3).double().softmax(1)
    soft[5] = NAN
    assert_same(fnn.masked_cross_entropy(x, soft, MASK, **options), F.cross_entropy(x[:5], soft[:5], **options), x)


@pytest.mark.parametrize("loss", [*ELEMENTWISE, fnn.masked_cross_entropy])
def test_losses_are_static_and_zero_without_labels(loss):
    x, y = spoiled(3), torch.rand(10, 3).double()
    assert find_dynamic_shape(loss, x, y, MASK) is None
    for value in (loss(x, y, MASK & False), loss(x, y * NAN, MASK)):
        assert value == 0 and not torch.autograd.grad(value, x)[0].any()


@pytest.mark.parametrize("weight", [None, torch.tensor([1.0, 2.0, 5.0]).double()])
def test_nll_loss_and_accuracy(weight):
    x, y = spoiled(3), torch.tensor([0, 1, -100, 2, 1, 0, -100, 7, 0, 0])
    assert_same(fnn.masked_nll_loss(x, y, MASK, weight), F.nll_loss(x[:6], y[:6], weight), x)
    hits = (x.argmax(1) == y)[[0, 1, 3, 4, 5]].double().mean()
    assert fnn.masked_accuracy(x, y, MASK) == hits
    assert fnn.masked_accuracy(x.argmax(1), y.double().masked_fill(y < 0, NAN), MASK) == hits.float()
    for measure in (fnn.masked_nll_loss, fnn.masked_accuracy):
        assert measure(x, y, MASK & False) == 0 and find_dynamic_shape(measure, x, y, MASK) is None
    with pytest.raises(ValueError, match="names no class"):
        fnn.masked_accuracy(x[:, 0], y, MASK)


@pytest.mark.parametrize("shape", [(), (1,), (3, 3)])
def test_energies_per_atom_and_labels_that_some_structures_lack(shape):
    x, y = spoiled(*shape), torch.rand(10, *shape, dtype=torch.float64)
    atoms, known = torch.tensor([3, 1, 5, 2, 8, 4, 0, 0, 0, 9]), [0, 1, 3, 4, 5]
    y[2] = NAN
    scaled = [(each[known].movedim(0, -1) / atoms[known]) for each in (x, y)]
    assert_same(fnn.masked_mse_loss(x, y, MASK, per_atom=atoms), F.mse_loss(*scaled), x)
    with pytest.raises(ValueError, match=r"ptr\.diff"):
        fnn.masked_l1_loss(x, y, MASK, per_atom=atoms[1:])


@pytest.mark.parametrize("real", [1, 6])
@pytest.mark.parametrize("options", [{}, {"affine": False, "track_running_stats": False}])
def test_the_masked_batch_norm_has_first_and_second_derivatives(real, options):
    layer, x = fnn.MaskedBatchNorm(3, momentum=0.0, **options).double(), torch.randn(10, 3).double().requires_grad_()

    def normed(x, *parameters):
        return torch.func.functional_call(
            layer, dict(zip(["weight", "bias"], parameters)), (x, torch.arange(10) < real)
        )

    inputs = (x, *(torch.randn_like(each).requires_grad_() for each in layer.parameters()))
    with fnn.masked_form():
        assert torch.autograd.gradcheck(normed, inputs) and torch.autograd.gradgradcheck(normed, inputs)


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match="view_as"):
        fnn.masked_mse_loss(torch.zeros(10, 1), torch.zeros(10), MASK)
    with pytest.raises(ValueError, match="rows, classes"):
        fnn.masked_cross_entropy(torch.zeros(10, 3), torch.zeros(10, 1), MASK)
    for mask in (MASK[1:], MASK.long()):
        with pytest.raises(ValueError, match="bool mask of the axis"):
            fnn.masked_mean(torch.zeros(10), mask)


@pytest.mark.parametrize("strategy", FixedSizeStrategy)
def test_collect_restores_the_datasets_order(strategy):
    graphs = random_graphs(50)
    loader, whole = FixedSizeDataLoader(graphs, 8, True, fixed_size_strategy=strategy), Batch.from_data_list(graphs)
    for key in ("y", "x", "edge_attr"):
        assert torch.equal(fnn.collect((batch, batch[key]) for batch in loader), whole[key])


def test_collect_takes_steps_of_micro_batches():
    options = SimpleNamespace(
        device_iterations=3,
        replication_factor=1,
        input_group_size=1,
        Training=SimpleNamespace(gradient_accumulation=1),
        Distributed=SimpleNamespace(processId=0, numProcesses=1),
        exists=lambda name: False,
    )
    graphs = random_graphs(50)
    loader, whole = FixedSizeDataLoader(graphs, 8, True, options=options), Batch.from_data_list(graphs)
    for key in ("y", "x"):
        assert torch.equal(fnn.collect((step, step[key]) for step in loader), whole[key])


@pytest.mark.skipif(not WITH_PYG_LIB, reason="neighbour sampling needs pyg-lib")
def test_neighbor_sampled_batches():
    data = graph(50, 300)
    loader = FixedSizeNeighborLoader(data, [2, 2], batch_size=8, shuffle=True)
    assert torch.equal(fnn.collect(((batch, batch.x) for batch in loader), "node"), data.x)
    model = GCN(3, 8, 2, norm="batch_norm")
    assert not fnn.check_model(model, loader).ok
    assert fnn.check_model(fnn.make_static(model, next(iter(loader))), loader).ok


def test_collect_by_type_and_with_equal_budgets():
    graphs = typed_graphs(20)
    loader, whole = FixedSizeDataLoader(graphs, None, True, FixedSizeOptions(50, 50, 5)), Batch.from_data_list(graphs)
    for axis, key in (("paper", "x"), (WRITES, "edge_attr")):
        assert torch.equal(fnn.collect(((batch, batch[axis][key]) for batch in loader), axis), whole[axis][key])
    with pytest.raises(ValueError, match="as axis="):
        fnn.collect((batch, batch["paper"].x) for batch in loader)


def test_collect_refuses_rows_that_would_not_line_up():
    graphs = random_graphs(20)
    loader = FixedSizeDataLoader(graphs, 4, sampler=[7, 2, 5, 0])
    with pytest.raises(ValueError, match="Item 1 of the dataset came 0 times"):
        fnn.collect((batch, batch.y) for batch in loader)
    ids, rows = fnn.collect(((batch, batch.y) for batch in loader), return_ids=True)
    assert ids.tolist() == [0, 2, 5, 7] and torch.equal(rows, torch.cat([graphs[at].y for at in ids]))
    loader = FixedSizeDataLoader(
        graphs, 2, False, FixedSizeOptions(10, 99), over_size_strategy=OverSizeStrategy.TrimNodes
    )
    with pytest.warns(OverSizeWarning), pytest.raises(ValueError, match="was trimmed"):
        fnn.collect((batch, batch.x) for batch in loader)
