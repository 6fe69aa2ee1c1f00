"""A store on disk."""

import errno
import json
import multiprocessing
import os
import pickle
import shutil
import signal
import tempfile
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torch.utils.data import ConcatDataset, random_split
from torch_geometric.data import Data, HeteroData

from fixedbatch import FixedSizeDataLoader, GraphStore, SchemaError, StoreError

from .graphs import CITES, WRITES, graph, in_memory, random_graphs, typed_graphs
from .laws import assert_same, check_epoch
from .schemas import Rich, datasets

STORES = Path(__file__).parent / "stores"
GRAPHS = [graph(2 + at % 7, at % 5, at, name=f"naïve {at}") for at in range(40)]


def version_1_graphs():
    """What `stores/version_1` holds. That folder is never written again."""
    graphs = []
    for n in (2, 4, 1):
        data = HeteroData(y=n / 4, name=f"é{n}", notes={"pair": [torch.full((1, 2), n)] * 2}, array=np.arange(n))
        data["author"].x = torch.arange(3 * n).view(n, 3).to(torch.bfloat16)
        data["paper"].num_nodes = n + 1
        data[WRITES].edge_index = torch.stack([torch.arange(n), torch.arange(n) + 1])
        data[WRITES].edge_label_index = torch.zeros(2, 5 - n, dtype=torch.long)
        data[WRITES].first = torch.arange(n) == 0
        graphs.append(data)
    return graphs


def version_2_graphs():
    """What `stores/version_2` holds: a column of each narrow dtype, and two that cannot be narrowed."""
    graphs = version_1_graphs()
    for n, data in enumerate(graphs, 1):
        data.small, data.medium, data.large = torch.tensor([-n]), torch.tensor([300.0 * n]), 70_000 * n
        data.huge, data.zero = torch.tensor([n << 40]), torch.tensor([-0.0])
    return graphs


def assert_holds(store, graphs):
    assert len(store) == len(graphs)
    for ours, theirs in zip(store, graphs):
        assert_same(ours, theirs)


@pytest.fixture
def path(tmp_path):
    GraphStore.write(GRAPHS, tmp_path / "store")
    return tmp_path / "store"


def files_of(path):
    return sorted(path.glob("*/*.npy"))


@pytest.mark.parametrize(("version", "graphs"), [(1, version_1_graphs()), (2, version_2_graphs())])
def test_every_version_opens(version, graphs):
    store = GraphStore.open(STORES / f"version_{version}")
    store.verify()
    assert_holds(store, graphs)
    check_epoch(FixedSizeDataLoader(store, 3), graphs)


def test_versions_open_together(tmp_path):
    GraphStore.write(version_1_graphs(), tmp_path)
    store = GraphStore.open([STORES / "version_1", tmp_path])
    check_epoch(FixedSizeDataLoader(store, 5, shuffle=True), version_1_graphs() * 2)


@settings(max_examples=settings().max_examples // 2)
@given(datasets())
def test_any_schema_comes_back(graphs):
    with tempfile.TemporaryDirectory() as folder:
        stores = [GraphStore.write(source(graphs), Path(folder, source.__name__)) for source in (iter, in_memory)]
        for store in stores:
            check_epoch(FixedSizeDataLoader(store, 4, shuffle=True), graphs)
        assert_holds(stores[0], GraphStore.from_dataset(graphs))


def test_it_is_a_dataset_like_any_other(path):
    store = GraphStore.open(str(path))
    assert_holds(store, GRAPHS)
    assert_holds(store[10:20][[3, -1]], [GRAPHS[13], GRAPHS[19]])
    assert_holds(store[torch.arange(40) < 3], GRAPHS[:3])
    split = random_split(store.shuffle(), [30, 10])[0]
    check_epoch(FixedSizeDataLoader(split, 8, shuffle=True), list(split))
    assert len(pickle.dumps(store[5:])) < 3000
    assert_holds(pickle.loads(pickle.dumps(store[5:])), GRAPHS[5:])
    store[0].x.zero_()
    assert_same(store[0], GRAPHS[0])
    assert not GraphStore.open(path, transform=lambda data: Data(x=data.x * 0))[3].x.any()


def test_numpy_reads_the_columns(path):
    fields = json.loads((path / "manifest.json").read_text())["fields"]
    number = [field["path"] for field in fields].index(["edge_index"])
    (file,) = path.glob(f"*/{number}.npy")
    assert np.array_equal(np.load(file), torch.cat([data.edge_index for data in GRAPHS], dim=1))


def test_shards_open_as_one(tmp_path):
    paths = [tmp_path / str(at) for at in range(4)]
    for at, each in enumerate(paths):
        GraphStore.write(GRAPHS[10 * at : 10 * at + 10], each)
    descriptors = len(os.listdir("/dev/fd"))
    store = GraphStore.open(paths * 50)[:40]
    assert len(os.listdir("/dev/fd")) <= descriptors
    check_epoch(FixedSizeDataLoader(pickle.loads(pickle.dumps(store)), 8, shuffle=True), GRAPHS)
    assert_holds(GraphStore.write(ConcatDataset([store[::-1], store]), tmp_path / "joined"), GRAPHS[::-1] + GRAPHS)
    GraphStore.write(random_graphs(5), tmp_path / "other")
    with pytest.raises(StoreError, match=r"other and .* of one kind.\n.*'name'"):
        GraphStore.open([paths[0], tmp_path / "other"])


def test_a_large_file_is_mapped_read_only(path, monkeypatch):
    monkeypatch.setattr("fixedbatch.store.read._MAPPED_BYTES", 0)
    monkeypatch.setattr(torch, "from_file", mock.Mock(side_effect=RuntimeError("unable to mmap")))
    store = GraphStore.open(path)
    store[0].x.zero_()
    check_epoch(FixedSizeDataLoader(store, 8, shuffle=True), GRAPHS)


def test_writing_holds_a_bounded_number_of_graphs(tmp_path):
    def peak(count):
        tracemalloc.start()
        GraphStore.write((GRAPHS[at % 40] for at in range(count)), tmp_path / str(count))
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(60_000) < 1.5 * peak(10_000) + 2**24  # Checking the offsets reads a block of this size.


def test_a_type_that_comes_late(tmp_path):
    graphs = typed_graphs(2)
    del graphs[0][CITES]
    graphs = [graphs[0]] * 2000 + graphs[1:]
    assert_same(GraphStore.write(graphs, tmp_path / "list")[-1], graphs[-1])
    with pytest.raises(SchemaError, match="graph 2000 has 'edge_index' of"):
        GraphStore.write(iter(graphs), tmp_path / "stream")
    assert not (tmp_path / "stream").exists()


def test_no_class_is_imported_and_nothing_is_pickled(tmp_path):
    GraphStore.write([Rich(**data.to_dict()) for data in GRAPHS], tmp_path / "rich")
    with pytest.raises(StoreError, match="Pass that class as data_class"):
        GraphStore.open(tmp_path / "rich")
    assert type(GraphStore.open(tmp_path / "rich", data_class=Rich)[0]) is Rich
    with pytest.raises(SchemaError, match="In graph 1, 'thing' holds a set"):
        GraphStore.write([graph(3, 2, thing=[1]), graph(2, 1, thing=[{1}])], tmp_path / "set")
    with pytest.raises(ValueError, match="no graphs"):
        GraphStore.write([], tmp_path / "empty")


def test_nothing_is_overwritten_unasked(path):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        GraphStore.write(GRAPHS[:3], path)
    for occupied in (path.parent, path / "manifest.json"):
        with pytest.raises(FileExistsError, match="is no store"):
            GraphStore.write(GRAPHS[:3], occupied, overwrite=True)
    old = GraphStore.open(path)
    assert_holds(GraphStore.write(old[:3], path, overwrite=True), GRAPHS[:3])
    assert_holds(old, GRAPHS)
    assert len(list(path.glob("columns-*"))) == 1
    with pytest.raises(StoreError, match="written again"):
        pickle.loads(pickle.dumps(old))


def test_two_writers_do_not_share_a_path(tmp_path):
    def graphs():
        with pytest.raises(FileExistsError, match="Another process"):
            GraphStore.write(GRAPHS[:3], tmp_path / "store")
        yield from GRAPHS

    assert_holds(GraphStore.write(graphs(), tmp_path / "store"), GRAPHS)


def write_until(path, failure):
    import resource

    def graphs():
        yield from GRAPHS * 100
        os.kill(os.getpid(), signal.SIGKILL)

    if failure == "full":
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    try:
        GraphStore.write(graphs(), path, overwrite=True)
    except OSError as error:
        os._exit(error.errno)


@pytest.mark.parametrize(("failure", "code"), [("killed", -signal.SIGKILL), ("full", errno.EFBIG)])
def test_a_failed_write_leaves_what_was_there(path, failure, code):
    for target in (path, path.with_name("new")):
        process = multiprocessing.get_context("fork").Process(target=write_until, args=(target, failure))
        process.start()
        process.join()
        assert process.exitcode == code
    GraphStore.open(path).verify()
    assert_holds(GraphStore.open(path), GRAPHS)
    with pytest.raises(FileNotFoundError, match="no store"):
        GraphStore.open(target)
    assert_holds(GraphStore.write(GRAPHS, target), GRAPHS)


def test_a_write_first_clears_what_killed_ones_left(path):
    for _ in range(3):
        process = multiprocessing.get_context("fork").Process(target=write_until, args=(path, "killed"))
        process.start()
        process.join()
        assert len(list(path.glob("columns-*"))) == 2
    assert_holds(GraphStore.open(path), GRAPHS)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="Only Linux limits mappings.")
def test_shards_take_no_more_mappings_than_there_is_room_for(tmp_path, monkeypatch):
    graphs = [graph(3, 2, at, wide=torch.rand(3, 2000), wider=torch.rand(3, 3000)) for at in range(2)]
    GraphStore.write(graphs, tmp_path)
    monkeypatch.setattr("fixedbatch.store.read._free_mappings", lambda: 120)
    store = GraphStore.open([tmp_path] * 50)
    assert Path("/proc/self/maps").read_text().count(str(tmp_path)) == 50
    check_epoch(FixedSizeDataLoader(store[-6:], 4), graphs * 3)
    monkeypatch.setattr(os, "sysconf", lambda _: 100)
    with pytest.raises(StoreError, match=r"room for 60 mappings.*\n.*max_map_count"):
        GraphStore.open([tmp_path] * 50)


def test_any_damage_is_found_and_named(path):
    for file in [path / "manifest.json", *files_of(path)]:
        whole = file.read_bytes()
        for at in (0, 30, 257, len(whole) // 2, len(whole) - 1):
            for spoilt in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
                file.write_bytes(spoilt)
                with pytest.raises(StoreError, match=file.name):
                    store = GraphStore.open(path)
                    assert len(spoilt) == len(whole)
                    assert "offsets" not in file.name
                    store.verify()
        file.write_bytes(whole)
    shutil.rmtree(files_of(path)[0].parent)
    with pytest.raises(StoreError, match="it is missing"):
        GraphStore.open(path)


def test_a_later_version_is_refused(path):
    file = path / "manifest.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "version": 3}))
    with pytest.raises(StoreError, match=r"manifest.json has format version 3"):
        GraphStore.open(path)


def test_python_values_come_back_exactly(tmp_path):
    graphs = [graph(3, 2, when=1_700_000_001.5 + at, exact=np.float64(0.1), pair=(at, "a")) for at in range(3)]
    for store in (GraphStore.from_dataset(graphs), GraphStore.write(graphs, tmp_path)):
        assert [repr((d.when, d.exact, d.pair)) for d in store] == [repr((d.when, d.exact, d.pair)) for d in graphs]
        check_epoch(FixedSizeDataLoader(store, 3), graphs)


def test_shards_may_have_found_other_schemas(tmp_path):
    typed = typed_graphs(6)
    for data in typed[:2]:
        del data[CITES]
    crystals = [
        graph(nodes, 4, cell=torch.rand(3, 3), count=count) for nodes, count in ((3, 1), (3, 2), (5, 0.5), (6, 1))
    ]
    crystals[2] = Data(**dict(reversed(crystals[2].to_dict().items())))
    for name, graphs in (("typed", typed), ("crystals", crystals)):
        paths = [tmp_path / f"{name}{at}" for at in range(2)]
        for part, each in zip((graphs[:2], graphs[2:]), paths):
            GraphStore.write(part, each)
        for ours, theirs in zip(FixedSizeDataLoader(GraphStore.open(paths), 4), FixedSizeDataLoader(graphs, 4)):
            assert_same(ours, theirs)
