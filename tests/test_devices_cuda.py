"""The prefetcher and the CUDA-graph step. Each test runs on the CPU, and on a GPU where there is one."""

import contextlib
import copy
import dataclasses
import itertools
import types
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data._utils.pin_memory import pin_memory
from torch_geometric.loader import DataLoader

from benchmarks.suites.cuda_graphs import contenders
from examples.synthetic import Net, squared_error
from fixedbatch import FixedSizeDataLoader, FixedSizeStrategy, unpad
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
    assert len(batches) == len(prefetcher) == len(loader) >= 5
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
    assert moves == [torch.uint8] * len(batches)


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


@pytest.mark.parametrize("taken", [1, 3, 4, 5])
def test_a_state_saved_under_the_prefetcher_resumes_with_the_unseen_graphs(taken):
    first, second = (DevicePrefetcher(FixedSizeDataLoader(random_graphs(30), 8, True), "cpu", 2) for _ in range(2))
    seen = list(itertools.islice(first, taken))
    second.load_state_dict(first.state_dict())
    rest = list(second)
    assert len(rest) == (5 - taken or 5)
    assert sorted(at for batch in (seen + rest)[:5] for at in batch.graph_ids.tolist() if at >= 0) == list(range(30))


def test_the_prefetcher_gives_the_batches_before_an_error():
    def failing():
        yield from (graph(2, 1), graph(3, 1))
        raise OSError("unreadable")

    batches = iter(DevicePrefetcher(failing(), "cpu", ahead=5))
    assert [next(batches).num_nodes for _ in range(2)] == [2, 3]
    with pytest.raises(OSError, match="unreadable"):
        next(batches)


def test_the_prefetcher_moves_tensors_of_any_kind_and_nesting_whatever_the_default_device():
    square = torch.arange(12).view(3, 4)
    odd = [square.T, square[:, 1], square[:0], square[1, 2], square.bfloat16(), square > 4, (square * 1j).conj()]
    batch = {"odd": odd, "sparse": square.to_sparse(), "pair": (graph(3, 2), "name")}
    with torch.device("meta"):
        (moved,) = DevicePrefetcher([batch], "cpu")
    torch.testing.assert_close(tensors_of(moved), tensors_of(batch), rtol=0, atol=0)
    assert moved["pair"][1] == "name"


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
    in_sevens = FixedSizeDataLoader(graphs, 8, fixed_size_strategy=FixedSizeStrategy.PadToMax)
    step = CudaGraphStep(trainer(model), device, warmup=3)
    results = [step(batch) for batch in DevicePrefetcher(in_sevens, device)]
    expected = [result["loss"].detach() for result in map(trainer(plain), DataLoader(graphs, 7))]
    torch.testing.assert_close([result["loss"].cpu() for result in results], expected, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(model.cpu().state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)
    assert [at for result in results for at in result["ids"].tolist() if at >= 0] == list(range(60))


def test_a_graphed_step_reads_fixed_addresses_for_each_of_a_few_budgets():
    addresses, graphs = set(), random_graphs(30)
    step = CudaGraphStep(lambda batch: addresses.add(batch.x.data_ptr()), "cpu", max_shapes=2)
    for batch in [batch for slots in (8, 4, 8) for batch in FixedSizeDataLoader(graphs, slots)]:
        step(batch)
    assert len(addresses) == 2
    with pytest.raises(ValueError, match=r"(?s)after 2 others: batch\.x was .* max_shapes"):
        step(next(iter(FixedSizeDataLoader(graphs, 3))))


def test_a_graphed_step_has_fixed_inputs_for_each_shape_of_a_loader():
    graphs, seen = [*random_graphs(60), graph(90, 200)], set()
    loader = FixedSizeDataLoader(graphs, 8, shuffle=True, max_shapes=3)
    step = CudaGraphStep(lambda batch: seen.add(batch.x.data_ptr()) or batch.graph_ids, "cpu")
    assert sorted(at for batch in loader for at in step(batch).tolist() if at >= 0) == list(range(61))
    assert len(seen) == len({(batch.num_nodes, batch.num_edges) for batch in loader}) > 1


def test_a_graphed_step_refuses_unpadded_batches_of_another_shape():
    step, (first, second) = CudaGraphStep(lambda batch: batch.x, "cpu"), DataLoader(random_graphs(4), 2)
    step(first)
    with pytest.raises(ValueError, match=r"batch\.x was .* and is now"):
        step(second)


@devices
def test_a_graphed_step_starts_without_gradients_and_returns_copies(device):
    result = dataclasses.make_dataclass("Result", ["forces", "batch"])

    def forces(batch):
        batch.x.requires_grad_().square().sum().backward()
        return result(batch.x.grad, batch)

    batches, step = list(FixedSizeDataLoader(random_graphs(40), 8)), CudaGraphStep(forces, device, warmup=2)
    for kept, batch in zip(list(map(step, batches)), batches):
        torch.testing.assert_close([kept.forces.cpu(), kept.batch.y.cpu()], [2 * batch.x, batch.y])
    with pytest.raises(TypeError, match=r"result\[1\] is a SimpleNamespace"):
        CudaGraphStep(lambda batch: (1, types.SimpleNamespace(x=batch.x)), device)(batches[0])


def test_each_budget_warms_up_and_is_captured_once_beside_other_threads(monkeypatch):
    """Streams and graphs are mocks here, so this shows only the order of the calls."""
    events, cuda = [], mock.MagicMock()
    cuda.CUDAGraph.side_effect = lambda: mock.Mock(replay=lambda: events.append("replay"))
    cuda.graph.side_effect = lambda *args, **kwargs: events.append("capture") or contextlib.nullcontext()
    step = CudaGraphStep(lambda batch: events.append(batch.num_graphs), "cpu", warmup=1)
    step.stream, (small, large) = cuda.Stream(), (next(iter(FixedSizeDataLoader(random_graphs(9), n))) for n in (3, 4))
    for name in ("CUDAGraph", "graph", "stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, getattr(cuda, name))
    for batch in (small, small, large, small, large, large):
        step(batch)
    assert events == [3, "capture", 3, "replay", 4, "replay", "capture", 4, "replay", "replay"]
    mode = "thread_local" if torch.__version__ >= "2.1" else None
    assert cuda.graph.call_args.kwargs.get("capture_error_mode") == mode


@devices
def test_the_benchmarks_contenders_do_the_same_work(device):
    losses = [[job() for _ in range(5)] for job in contenders(random_graphs(40), device, workers=0).values()]
    for other in losses[1:]:
        torch.testing.assert_close(other, losses[0], rtol=1e-3, atol=1e-4)


def test_the_example():
    assert_losses_fall(run_example("train_cuda_graphs"))
