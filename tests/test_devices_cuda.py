"""The prefetcher and the CUDA-graph step. Each test runs on the CPU, and on a GPU where there is one."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data._utils.pin_memory import pin_memory
from torch_geometric.loader import DataLoader

from benchmarks.suites.cuda_graphs import contenders
from examples.synthetic import Net, squared_error
from fixedbatch import FixedSizeDataLoader, unpad
from fixedbatch.devices import CudaGraphStep, DevicePrefetcher
from fixedbatch.sources.nested.tensors import tensors_of
from tests.graphs import graph, random_graphs, typed_graphs
from tests.test_devices_compile import assert_losses_fall
from tests.test_examples import run_example

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])


class Counter:
    """A loader whose state is the number of batches that it has given."""

    def __init__(self):
        self.given = 0

    def __iter__(self):
        while self.given < 5:
            self.given += 1
            yield graph(self.given, 1)
        self.given = 0

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.given = state["given"]


@devices
@pytest.mark.parametrize("ahead", [0, 1, 9])
@pytest.mark.parametrize("make", [random_graphs, typed_graphs])
def test_the_prefetcher_yields_the_loaders_batches(device, ahead, make):
    loader = FixedSizeDataLoader(make(30), 8)
    prefetcher = DevicePrefetcher(loader, device, ahead)
    batches = list(prefetcher)
    assert len(batches) == len(prefetcher) == 5
    for batch, expected in zip(batches, loader):
        assert {tensor.device.type for tensor in tensors_of(batch)} == {device}
        torch.testing.assert_close(tensors_of(unpad(batch.cpu())), tensors_of(unpad(expected)), rtol=0, atol=0)


def test_a_batch_crosses_in_one_transfer():
    moves = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten._to_copy.default:
                moves.append(args[0].dtype)
            return func(*args, **(kwargs or {}))

    batches = list(FixedSizeDataLoader(typed_graphs(30), 8))
    with Watch():
        assert all(batch["paper"].x.is_meta for batch in DevicePrefetcher(batches, "meta"))
    assert moves == [torch.uint8] * 5


@devices
def test_gradients_survive_the_prefetcher(device):
    graphs = random_graphs(3)
    graphs[0].x.requires_grad_()
    (batch,) = DevicePrefetcher(DataLoader(graphs, 3), device)
    loss = (batch.x[: len(graphs[0].x)] * batch.y[0]).sum()
    batch.edge_attr.zero_()  # In the same block as `y`, which the backward pass needs.
    loss.backward()
    assert torch.equal(graphs[0].x.grad, graphs[0].y.expand_as(graphs[0].x))


def test_the_prefetchers_state_leaves_out_what_it_read_ahead():
    prefetcher, resumed = DevicePrefetcher(Counter(), "cpu", ahead=2), DevicePrefetcher(Counter(), "cpu")
    for batch in prefetcher:
        if batch.num_nodes == 2:
            break
    resumed.load_state_dict(prefetcher.state_dict())
    assert [batch.num_nodes for batch in resumed] == [3, 4, 5]
    assert resumed.state_dict() == {"given": 0}


def test_the_prefetcher_names_what_it_cannot_move():
    with pytest.raises(TypeError, match="gave a tuple"):
        list(DevicePrefetcher([(1, 2)], "cpu"))


def test_torchs_pinning_reaches_every_tensor(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.to("meta"))
    batch = pin_memory(next(iter(FixedSizeDataLoader(typed_graphs(9), 4))))
    assert all(tensor.is_meta for tensor in tensors_of(batch))
    assert batch.num_graphs == 4


@gpu
@pytest.mark.parametrize("workers", [0, 2])
def test_pin_memory(workers):
    batches = list(FixedSizeDataLoader(random_graphs(30), 8, pin_memory=True, num_workers=workers))
    assert all(tensor.is_pinned() for batch in batches for tensor in tensors_of(batch))
    assert sum(unpad(batch).num_graphs for batch in batches) == 30


@devices
def test_a_graphed_step_trains_as_a_plain_loop_does(device):
    def trainer(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.5)

        def train(batch):
            optimizer.zero_grad(set_to_none=True)
            loss = squared_error(model(batch), batch)
            loss.backward()
            optimizer.step()
            return {"loss": loss, "ids": batch.get("graph_ids")}

        return train

    plain, graphs = Net(), random_graphs(60)
    model = copy.deepcopy(plain).to(device)
    step = CudaGraphStep(trainer(model), device)
    results = [step(batch) for batch in DevicePrefetcher(FixedSizeDataLoader(graphs, 8), device)]
    expected = [result["loss"].detach() for result in map(trainer(plain), DataLoader(graphs, 7))]
    torch.testing.assert_close([result["loss"].cpu() for result in results], expected, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(model.cpu().state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)
    assert [at for result in results for at in result["ids"].tolist() if at >= 0] == list(range(60))


def test_a_graphed_step_reads_fixed_addresses_and_refuses_other_shapes():
    addresses = set()
    step = CudaGraphStep(lambda batch: addresses.add(batch.x.data_ptr()), "cpu")
    for batch in list(FixedSizeDataLoader(random_graphs(30), 8)):
        step(batch)
    assert len(addresses) == 1
    with pytest.raises(ValueError, match=r"batch\.x was .* and is now"):
        step(next(iter(FixedSizeDataLoader(random_graphs(30), 4))))


@devices
def test_the_benchmarks_contenders_do_the_same_work(device):
    losses = [[job() for _ in range(5)] for job in contenders(random_graphs(40), device, workers=0).values()]
    for other in losses[1:]:
        torch.testing.assert_close(other, losses[0], rtol=1e-3, atol=1e-4)


def test_the_example():
    assert_losses_fall(run_example("train_cuda_graphs"))
