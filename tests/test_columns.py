"""Narrow columns, recalled tensors, threads and shared memory: whatever makes a batch quick must not change it."""

import json
import multiprocessing
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torch_geometric.data import Batch, Data

from fixedbatch import DataLoader, FixedSizeDataLoader, FixedSizeOptions, GraphStore, SchemaError
from fixedbatch.assembly.kernel import threads
from fixedbatch.assembly.memory import buffers, shared
from fixedbatch.ipu import emulator
from fixedbatch.sources.columnar import recall
from fixedbatch.sources.columnar.reader import Reader

from .graphs import graph, in_memory, random_graphs
from .laws import assert_same, check_batch, check_epoch, ids_of
from .schemas import datasets

RANGES = {
    torch.uint8: (0, 255),
    torch.int8: (-128, 127),
    torch.int16: (-(2**15), 2**15 - 1),
    torch.int32: (-(2**31), 2**31 - 1),
}
WIDE = (torch.int16, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64)


def size_of(dtype):
    return torch.empty(0, dtype=dtype).element_size()


def dtypes_on_disk(path):
    body = json.loads((path / "manifest.json").read_text())
    files = {field["path"][0]: path / body["folder"] / f"{at}.npy" for at, field in enumerate(body["fields"])}
    return {key: torch.from_numpy(np.load(file)).dtype for key, file in files.items()}


def check_store(store, graphs):
    for ours, theirs in zip(store, graphs):
        assert_same(ours, theirs)
    check_epoch(FixedSizeDataLoader(store, 6, shuffle=True), graphs)
    assert_same(next(iter(DataLoader(store, len(graphs)))), Batch.from_data_list(graphs))


@pytest.mark.parametrize(("wide", "narrow"), [(w, n) for w in WIDE for n in RANGES if size_of(n) < size_of(w)], ids=str)
def test_whole_numbers_are_narrowed_and_come_back_bit_for_bit(wide, narrow, tmp_path):
    lengths = (1, 2, 7, 8, 9, 31, 32, 33, 64, 69)
    values = torch.linspace(*RANGES[narrow], 256, dtype=torch.float64).round()[torch.randperm(256)].to(wide)
    graphs = [Data(x=x) for x in values.split(lengths)]
    in_ram = GraphStore.from_dataset(graphs)
    for store in (in_ram, GraphStore.write(graphs, tmp_path)):
        check_store(store, graphs)
    assert dtypes_on_disk(tmp_path)["x"] == in_ram.columns.parts[0][0].dtype == narrow


@pytest.mark.parametrize("dtype", WIDE[3:], ids=str)
@pytest.mark.parametrize("odd", [-0.0, 0.5, float("nan"), float("inf"), -float("inf"), 2.0**31])
def test_one_odd_float_keeps_a_column_wide(odd, dtype, tmp_path):
    graphs = [Data(x=torch.tensor([value, 2, 3], dtype=dtype), number=value) for value in (1.0, odd)]
    for store in (GraphStore.from_dataset(graphs), GraphStore.write(graphs, tmp_path)):
        check_store(store, graphs)


def test_bools_bytes_and_python_numbers_keep_their_kind(tmp_path):
    graphs = [
        graph(
            3,
            2,
            flag=torch.tensor([n > 1]),
            byte=torch.tensor([250 + n], dtype=torch.uint8),
            count=-n,
            whole=n * 1e8,
            yes=True,
        )
        for n in range(4)
    ]
    for store in (GraphStore.from_dataset(graphs), GraphStore.write(graphs, tmp_path)):
        check_store(store, graphs)
        assert repr((store[1].count, store[1].whole, store[1].yes)) == "(-1, 100000000.0, True)"


def test_a_stream_widens_its_columns_as_larger_values_come(tmp_path, monkeypatch):
    monkeypatch.setattr("fixedbatch.store.npy._BLOCK_BYTES", 50)
    steps = [(100, 3)] * 4 + [(-5, 200)] * 16 + [(200, 300)] * 64 + [(2**20, 3)] * 256 + [(2**40, 3)]
    graphs = [
        graph(nodes, 5, at, whole=torch.tensor([value]), real=torch.tensor([value / (1 + 6 * (value > 2**30))]))
        for at, (value, nodes) in enumerate(steps)
    ]
    for count, expected in (
        (4, torch.uint8),
        (20, torch.int8),
        (84, torch.int16),
        (340, torch.int32),
        (341, torch.int64),
    ):
        store = GraphStore.write(iter(graphs[:count]), tmp_path / str(count))
        store.verify()
        assert_same(next(iter(DataLoader(store, count))), Batch.from_data_list(graphs[:count]))
        assert dtypes_on_disk(tmp_path / str(count))["whole"] == expected
    assert dtypes_on_disk(tmp_path / "341")["edge_index"] == torch.int16


def test_shards_of_different_widths_open_together(tmp_path):
    kinds = [(3, 1.0), (300, -1.0), (5, 999.0), (4, 0.25)]
    shards = [[graph(n + at, 40, z=torch.full((n + at,), z), words=["a"] * at) for at in range(3)] for n, z in kinds]
    for at, graphs in enumerate(shards):
        GraphStore.write(graphs, tmp_path / str(at))
    store, graphs = GraphStore.open(sorted(tmp_path.iterdir())), [data for shard in shards for data in shard]
    check_store(store, graphs)
    check_store(GraphStore.from_dataset(store[::-1]), graphs[::-1])


@pytest.mark.parametrize("bad", [-1, 9, 255, 256, -(2**20), 2**32])
@pytest.mark.parametrize("edges", [3, 20, 70])
def test_a_narrow_index_is_checked_too(bad, edges):
    graphs = [graph(9, edges, seed) for seed in range(3)]
    graphs[1].edge_index[1, -1] = bad
    with pytest.raises(SchemaError, match=f"In graph 1, 'edge_index' holds the index {bad},"):
        list(FixedSizeDataLoader(GraphStore.from_dataset(graphs), 4))


@pytest.mark.parametrize("source", ["list", "view", "store", "disk"])
def test_strings_come_back_and_no_container_is_shared(source, tmp_path):
    def make():
        texts = ["", "é,]", '"{\\', "\0\n", "\ud800"]
        return [
            graph(2, 1, name=text, words=texts[:at], deep=[[text]], pair=(at, text)) for at, text in enumerate(texts)
        ]

    sources = {"list": list, "view": in_memory, "store": GraphStore.from_dataset}
    loader = FixedSizeDataLoader(sources.get(source, lambda graphs: GraphStore.write(graphs, tmp_path))(make()), 4)
    for _ in range(2):
        for batch in check_epoch(loader, make()):
            for words, deep in zip(batch.words, batch.deep):
                words.append("edited")
                for inner in deep:
                    inner.clear()


def test_a_store_is_a_copy_and_so_are_its_graphs():
    dataset = in_memory(random_graphs(5))
    store = GraphStore.from_dataset(dataset)
    for data in (dataset[0], store[1]):
        data.x.zero_(), data.edge_index.zero_()
    check_store(store, random_graphs(5))


EDITS = {
    "values": lambda data: data.x.numpy().fill(7),
    "replaced": lambda data: setattr(data, "x", data.x + 1),
    "data": lambda data: setattr(data.x, "data", data.x + 1),
    "transposed": lambda data: data.x.t_(),
    "shorter": lambda data: setattr(data.edge_index, "data", data.edge_index.data[:, :2]),
    "shared": lambda data: data.x.share_memory_().add_(1),
    "swapped": lambda data: data.update({"x": data.pos, "pos": data.x}),
    "gradient": lambda data: data.x.requires_grad_(),
}


@pytest.mark.parametrize("edit", EDITS)
def test_any_edit_to_a_recalled_tensor_shows_at_once(edit):
    graphs = [Data(x=torch.rand(3, 3), pos=torch.rand(3, 3), edge_index=torch.randint(3, (5, 2)).t()) for _ in range(4)]
    reader, ids = Reader(FixedSizeOptions.from_dataset(graphs, 3).schema, (), scanned=True), np.arange(4)
    for edited in (False, False, True, False):
        if edited:
            EDITS[edit](graphs[2])
        columns = reader.read(graphs, ids, defer=True)
        for number, field in enumerate(reader.schema.fields):
            ours, expected = columns.gather(number, ids), torch.cat([data[field.name] for data in graphs], field.dim)
            assert torch.equal(ours, expected)
            assert ours.requires_grad == expected.requires_grad
    graphs[1].pos.data = graphs[1].pos.data.view(torch.int32)
    with pytest.raises(SchemaError, match="In graph 1, 'pos'"):
        reader.read(graphs, ids, defer=True)


def test_tensors_are_recalled_on_this_version_of_torch(monkeypatch):
    graphs = random_graphs(12)
    loader = FixedSizeDataLoader(graphs, 5, shuffle=True)
    check_epoch(loader, graphs)
    with monkeypatch.context() as patch:
        patch.setattr(recall.Recall, "keep", None)
        check_epoch(loader, graphs)
    monkeypatch.setattr(recall, "_words", lambda: None)
    check_epoch(loader, graphs)


@pytest.fixture(scope="module")
def on_threads():
    def batches(loader):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(threads, "THREAD_BYTES", 1)
            patch.setattr(torch, "get_num_threads", lambda: 3)
            return list(loader)

    return batches


@settings(max_examples=settings().max_examples // 2)
@given(graphs=datasets())
def test_threads_write_what_one_does(on_threads, graphs):
    for source in (graphs, GraphStore.from_dataset(graphs)):
        loader = FixedSizeDataLoader(source, 3, options=emulator.Options().deviceIterations(2))
        for ours, alone in zip(on_threads(loader), list(loader)):
            assert_same(ours, alone)


def test_threads_name_the_first_bad_graph_and_survive_a_fork(on_threads):
    graphs = [graph(9000, 50_000, seed) for seed in range(4)]
    loader = FixedSizeDataLoader(in_memory(graphs), 5)

    def check():
        for _ in range(5):
            check_batch(on_threads(loader)[0], graphs)

    check()
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    graphs[2].edge_index[0, -1] = graphs[3].edge_index[0, 0] = -1
    with pytest.raises(SchemaError, match="In graph 2,"):
        on_threads(FixedSizeDataLoader(graphs, 5))


def test_a_worker_uses_shared_memory_again_but_never_under_a_batch_that_is_kept(monkeypatch):
    made = multiprocessing.Value("i")

    class Counted(shared.SharedBlock):
        def __init__(self, size):
            super().__init__(size)
            made.value += 1

    monkeypatch.setattr(buffers, "SharedBlock", Counted)
    monkeypatch.setattr("fixedbatch.assembly.memory.transport.SHARED_BYTES", 1 << 16)
    graphs = [Data(x=torch.full((70, 1000), at + 0.5)) for at in range(60)]
    loader = FixedSizeDataLoader(graphs, 2, num_workers=1, multiprocessing_context="fork")
    kept = {ids_of(batch)[0]: batch.x[:70] for at, batch in enumerate(loader) if at % 10 == 0}
    assert all(torch.equal(x, graphs[at].x) for at, x in kept.items())
    assert len(kept) <= made.value < 20


def test_shared_memory_that_a_forked_process_may_hold_does_not_go_back():
    block = shared.SharedBlock(64)
    for forks in (False, True):
        view = shared.borrow(block.lend())[3:]
        if forks:
            os.waitpid(os.fork() or os._exit(0), 0)
        assert not block.is_back
        del view
        assert block.is_back != forks
