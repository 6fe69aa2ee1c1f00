"""A dataset on a device. The kernel is the oracle, and the `meta` device holds no value to read back."""

import copy
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import ConcatDataset

from fixedbatch import (
    DataLoader,
    FixedSizeDataLoader,
    FixedSizeOptions,
    GraphStore,
    OverSizeError,
    OverSizeStrategy,
    SchemaError,
    micro_batches,
    unpad,
)
from fixedbatch.assembly.device import plan as plans
from fixedbatch.devices import CudaGraphStep, DeviceGather
from fixedbatch.ipu.emulator import Options
from fixedbatch.sources.nested.tensors import tensors_of
from fixedbatch.transforms import DropEdges

from .graphs import graph, in_memory, random_graphs, typed_graphs
from .laws import assert_same, assert_same_value, check_epoch, leaves, signature
from .schemas import datasets

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def shuffled(dataset, batch_size=8, **more):
    return FixedSizeDataLoader(dataset, batch_size, shuffle=True, generator=torch.Generator().manual_seed(0), **more)


def assert_same_tensors(one, other):
    ours, theirs = ({k: v for k, v in leaves(each).items() if torch.is_tensor(v)} for each in (one, other))
    assert list(ours) == list(theirs)
    for path, value in theirs.items():
        assert ours[path].is_contiguous()
        assert_same_value(ours[path].cpu(), value, path)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.seen.append((function, getattr(result, "shape", None)))
        return result


@settings(max_examples=40)
@given(graphs=datasets(), parts=st.integers(1, 2), repeats=st.integers(1, 2), slots=st.integers(2, 6))
def test_the_gather_equals_the_kernel(graphs, parts, repeats, slots):
    store = GraphStore.from_dataset(graphs)
    dataset = store if parts == 1 else ConcatDataset([store.shuffle()[:2], GraphStore.from_dataset(graphs)])
    options = Options().deviceIterations(repeats)
    more = {"follow_batch": ["x", "edge_attr", "vector", "face"], "options": options}
    gather = DeviceGather(shuffled(dataset, slots, **more))
    expected = list(shuffled(dataset, slots, **more))
    batches = list(map(gather, gather))
    assert len(batches) == len(expected) == len(gather)
    for batch, wanted in zip(batches, expected):
        assert_same_tensors(batch, wanted)
        for ours, theirs in zip(micro_batches(batch), micro_batches(wanted)):
            assert_same_tensors(unpad(ours), unpad(theirs))


def test_pad_values_are_the_kernels():
    graphs = [graph(n, 2 * n, n, pos=torch.rand(n, 3), cell=torch.rand(3, 3)) for n in range(4, 20)]
    options = FixedSizeOptions(90, 170, 5, 7, pad_values={"cell": torch.eye(3), "edge_attr": torch.tensor([1, 2])})
    make = lambda: FixedSizeDataLoader(in_memory(graphs), fixed_size_options=options)  # noqa: E731
    gather = DeviceGather(make())
    for ids, expected in zip(gather, make()):
        assert_same(gather(ids), expected)


@pytest.mark.parametrize("make", [random_graphs, typed_graphs])
def test_each_batch_takes_the_same_operations_and_the_plan_crosses_once(make, monkeypatch):
    store = GraphStore.from_dataset(make(60))
    on_host = shuffled(store).first()
    assert store.to("meta") is store
    loader, sent = shuffled(store), []
    assert {tensor.device.type for tensor in tensors_of(store[3])} == {"meta"}
    loader.first()
    monkeypatch.setattr(plans, "send", lambda array, device, send=plans.send: sent.append(1) or send(array, device))
    steps = []
    with Operations() as operations:
        for batch in loader:
            steps.append(operations.seen)
            operations.seen = []
            assert {tensor.device.type for tensor in tensors_of(batch)} == {"meta"}
            assert signature(batch) == signature(on_host)
    assert len(sent) == 3  # The ids, the bounds, and where to begin.
    assert len(steps) > 5
    assert all(step == steps[1] for step in steps[1:])
    assert not Counter(function for function, _ in steps[1])[torch.ops.aten.lift_fresh.default]
    assert unpad(batch).num_graphs == 60 % 7


def test_the_gather_is_static_under_fake_tensors():
    loader = shuffled(in_memory(typed_graphs(30)))
    gather = DeviceGather(loader)
    ids = next(iter(gather))
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        batch = DropEdges(0.5)(gather(mode.from_tensor(ids)))
    assert signature(batch) == signature(loader.first())


def test_a_step_can_hold_the_gather_and_resumes():
    store = GraphStore.from_dataset(random_graphs(50))
    loader, resumed = shuffled(store), shuffled(store)
    gather = DeviceGather(loader)
    step = CudaGraphStep(lambda ids: gather(ids).x.sum(), "cpu")
    epoch = iter(gather)
    sums = [step(next(epoch)) for _ in range(3)]
    resumed.load_state_dict(loader.state_dict())
    sums += map(step, DeviceGather(resumed))
    assert sums == [batch.x.sum() for batch in shuffled(store)]


def test_gradients_reach_a_dataset_and_its_updates_show_at_once():
    dataset = in_memory(random_graphs(30))
    x = dataset._data.x.requires_grad_()
    for batch in check_epoch(shuffled(dataset, fixed_size_options=FixedSizeOptions(150, 400, 8, 3.0)), dataset):
        batch.x.square().sum().backward()
    torch.testing.assert_close(x.grad, 2 * x.detach())
    epoch = iter(shuffled(ConcatDataset([dataset, dataset[:5]])))
    next(epoch)
    with torch.no_grad():
        x.zero_()
    assert not next(epoch).x.any()


def test_a_store_moves_as_its_selection_and_comes_back(tmp_path):
    graphs = random_graphs(20)
    for number, data in enumerate(graphs):
        data.update({"weight": number / 3, "name": f"g{number}", "z": torch.arange(data.num_nodes)})
    disk = GraphStore.write(graphs, tmp_path / "store")
    loader = FixedSizeDataLoader(disk, 8)
    moved = pickle.loads(pickle.dumps(disk[5:9].to("meta")))
    assert (len(moved), moved[0].name, moved[0].weight, moved[0].z.dtype) == (4, "g5", 5 / 3, torch.int64)
    assert sum(column.numel() for column in moved.columns.parts[0] if torch.is_tensor(column)) < 1000
    batch = DataLoader(moved, 4).first()
    assert (batch.x.device.type, batch.weight.dtype) == ("meta", torch.float32)
    check_epoch(shuffled(disk.cpu()), graphs)
    disk.to("meta")
    assert {tensor.device.type for tensor in tensors_of(loader.first())} == {"meta"}
    assert copy.deepcopy(loader).first().name[0].startswith("g")
    disk.verify()


def test_an_index_outside_its_graph_is_refused_on_a_device():
    graphs = random_graphs(20)
    graphs[11].edge_index[1, -1] = graphs[11].num_nodes
    store = GraphStore.from_dataset(graphs).to("meta")
    assert len(list(FixedSizeDataLoader(store[:11], 8))) == 2
    for steps in (FixedSizeDataLoader(store, 8), DeviceGather(FixedSizeDataLoader(store, 8))):
        with pytest.raises(SchemaError, match="In graph 11, 'edge_index' holds the index"):
            list(steps)


def test_a_batch_that_is_over_size_is_trimmed_on_a_device_but_not_inside_a_step():
    store = GraphStore.from_dataset(random_graphs(20))
    more = {"fixed_size_options": FixedSizeOptions(30, 50, 8), "over_size_strategy": OverSizeStrategy.TrimNodesAndEdges}
    with pytest.warns(UserWarning, match="trimmed"):
        expected, moved = (list(shuffled(each, **more)) for each in (store, copy.copy(store).to("meta")))
    assert [signature(unpad(batch)) for batch in moved] == [signature(unpad(batch)) for batch in expected]
    with pytest.raises(OverSizeError, match="DeviceGather cannot"):
        list(DeviceGather(shuffled(store, **more)))


def test_what_cannot_be_gathered_inside_a_step_is_refused():
    with pytest.raises(ValueError, match="without a transform"):
        DeviceGather(shuffled(random_graphs(10)))
    dataset = in_memory(random_graphs(10))
    gather = DeviceGather(shuffled(dataset))
    with pytest.raises(ValueError, match="8 graph ids"):
        gather(torch.zeros(3, dtype=torch.int64))
    dataset._data.x = dataset._data.x + 1
    with pytest.raises(RuntimeError, match="has been edited"):
        list(gather)


def test_bounds_that_are_no_slice_of_a_plan_are_sent_by_themselves():
    plan, ids = plans.DevicePlan(torch.device("cpu"), 3), np.arange(10, 20)
    table = np.array([[0, 2], [2, 3], [7, 9]])
    picked = [plan.step(ids, bounds, ids)[0].tolist() for bounds in (*table, table[:2, 1], np.array([4, 4]))]
    assert picked == [[[10, 11, -1]], [[12, -1, -1]], [[17, 18, -1]], [[12, -1, -1]], [[-1, -1, -1]]]


@needs_gpu
@pytest.mark.parametrize("make", [in_memory, GraphStore.from_dataset])
def test_on_a_gpu_batches_equal_the_hosts_and_a_cuda_graph_replays_the_gather(make):
    expected = list(shuffled(make(random_graphs(100))))
    dataset = make(random_graphs(100)).to("cuda")
    for batch, wanted in zip(shuffled(dataset), expected):
        assert_same_tensors(batch, wanted)
    gather = DeviceGather(shuffled(dataset))
    step = CudaGraphStep(lambda ids: (gather(ids).edge_index, DropEdges(0.5)(gather(ids)).edges_mask))
    for (edge_index, _), wanted in zip(map(step, gather), expected):
        assert torch.equal(edge_index.cpu(), wanted.edge_index)
