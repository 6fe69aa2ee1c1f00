"""Batches on real torch_xla. `.ci/side xla` runs these."""

import copy
import itertools
import pickle

import pytest
import torch
from torch_geometric.loader import DataLoader

from benchmarks.suites.compilation import Gcn, train, xla_compilations
from examples.synthetic import Net, squared_error
from fixedbatch import FixedSizeDataLoader, FixedSizeOptions, OverSizeError, unpad
from fixedbatch.nn import make_static
from fixedbatch.sources.nested.tensors import tensors_of
from tests.graphs import graph, random_graphs, typed_graphs
from tests.test_devices_compile import assert_losses_fall
from tests.test_examples import run_example

torch_xla = pytest.importorskip("torch_xla")


def shuffled():
    return FixedSizeDataLoader(random_graphs(50), 16, shuffle=True, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("make", [random_graphs, typed_graphs])
@pytest.mark.parametrize("workers", [0, 1])
def test_batches_pass_through_mp_device_loader(make, workers):
    from torch_xla.distributed.parallel_loader import MpDeviceLoader

    graphs = make(20)
    for number, each in enumerate(graphs):
        each.name = f"graph {number}"
    loader = FixedSizeDataLoader(graphs, 8, num_workers=workers)
    moved = list(MpDeviceLoader(loader, torch_xla.device()))
    for batch, expected in zip(moved, loader, strict=True):
        assert type(batch) is type(expected)
        assert {tensor.device.type for tensor in tensors_of(batch)} == {"xla"}
        torch.testing.assert_close(tensors_of(batch.cpu()), tensors_of(expected), rtol=0, atol=0)
    assert [name for batch in moved for name in unpad(batch).name] == [each.name for each in graphs]


def test_an_error_in_the_loader_reaches_the_loop_after_the_batches_before_it():
    from torch_xla.distributed.parallel_loader import MpDeviceLoader

    graphs, seen = [graph(2, 2)] * 6 + [graph(30, 2)], []
    sizes = {"num_nodes": [2] * 7, "num_edges": [2] * 7}
    loader = FixedSizeDataLoader(graphs, 3, False, FixedSizeOptions(9, 9, 3), sizes=sizes)
    with pytest.raises(OverSizeError):
        seen.extend(MpDeviceLoader(loader, torch_xla.device()))
    assert len(seen) == 3


@pytest.mark.parametrize("taken", [1, 3, 4])
def test_a_state_saved_under_mp_device_loader_counts_delivered_batches(taken):
    from torch_xla.distributed.parallel_loader import MpDeviceLoader

    loader, resumed, plain = shuffled(), shuffled(), shuffled()
    expected = [batch.graph_ids.tolist() for _ in range(2) for batch in plain]
    list(itertools.islice(MpDeviceLoader(loader, torch_xla.device()), taken))
    resumed.load_state_dict(loader.state_dict())
    rest = [batch.graph_ids.tolist() for batch in MpDeviceLoader(resumed, torch_xla.device())]
    assert rest == (expected[taken:4] or expected[4:])


def test_the_wrapper_leaves_a_batch_a_pyg_batch():
    batch = next(iter(shuffled()))
    assert torch.equal(pickle.loads(pickle.dumps(batch)).x, batch.x)
    assert type(batch)(x=batch.x).x is batch.x


@pytest.mark.parametrize("convert", [False, True], ids=["GINE", "GCN after make_static"])
def test_training_compiles_once_and_learns_what_the_cpu_does(convert):
    model = Gcn(3) if convert else Net()
    cpu = copy.deepcopy(model)
    if convert:
        model = make_static(model, next(iter(shuffled())))
    assert xla_compilations(model, shuffled()) == (1, [])
    train(cpu, lambda batch: squared_error(cpu(unpad(batch)), unpad(batch)), shuffled())
    torch.testing.assert_close([p.cpu() for p in model.parameters()], list(cpu.parameters()))


def test_unpadded_batches_and_default_gcn_compile_again():
    assert xla_compilations(Net(), DataLoader(random_graphs(5), 2))[0] == 3
    count, fallbacks = xla_compilations(Gcn(3), FixedSizeDataLoader(random_graphs(5), 3))
    assert count > 1
    assert "aten::nonzero" in fallbacks


def test_the_example():
    output = run_example("train_xla")
    assert_losses_fall(output)
    assert "compilations: 1\n" in output


def test_there_are_as_many_compilations_as_shapes():
    from torch_xla.debug import metrics

    loader = FixedSizeDataLoader([*random_graphs(100), graph(60, 100), graph(400, 900)], 4, True, max_shapes=3)
    torch_xla.sync(wait=True)
    metrics.clear_all()
    for batch in [*loader, *loader]:
        moved = batch.to(torch_xla.device())
        assert moved.x[moved.edge_index[0]].sum().cpu().isfinite()
    assert metrics.metric_data("CompileTime")[0] == len(loader.examples()) == 3
