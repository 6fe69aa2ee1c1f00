"""Padding that physics ignores, and samples under the key names of the libraries of potentials."""

import math
import pickle
from collections import namedtuple

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, IterableDataset
from torch_geometric.data import Batch, Data

import fixedbatch
from fixedbatch import (
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    GraphFormat,
    GraphStore,
    OverSizeError,
    OverSizeWarning,
    SchemaError,
    collate,
    micro_batches,
    register_format,
    to_native,
    unpad,
)
from fixedbatch.devices import DeviceGather
from fixedbatch.ipu.emulator import Options
from fixedbatch.transforms import Compose, DropEdges, RandomRotate

from .graphs import in_memory, random_graphs
from .laws import assert_same
from .structures import as_fairchem, as_nequip, as_schnetpack, edge_vectors, structure, structures

DICTS = [as_nequip, as_schnetpack, as_fairchem]


class Stream(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)

    def __len__(self):
        return len(self.samples)


def pick(batch, *keys):
    return next(batch[key] for key in keys if key in batch)


def check_inert(batch, least=16):
    slots, real = pick(batch, "batch", "_idx_m"), batch["edges_mask"]
    atoms, lengths = slots.bincount(), edge_vectors(batch).norm(dim=1)
    assert len(atoms) == len(batch["graphs_mask"])
    assert atoms.min() >= 1
    assert (slots.diff() >= 0).all()
    assert torch.equal(batch["graphs_mask"][slots], batch["nodes_mask"])
    assert (lengths[~real] >= least).all()
    assert (lengths[~real, None] > lengths[real]).all()
    assert (pick(batch, "cell", "_cell").det() > 0).all()
    species = pick(batch, "atomic_numbers", "_atomic_numbers")
    assert set(species.tolist()) == set(species[batch["nodes_mask"]].tolist())
    sources, targets = batch["edge_index"] if "edge_index" in batch else (batch["_idx_i"], batch["_idx_j"])
    assert torch.equal(slots[sources], slots[targets])
    for key in ("natoms", "num_atoms", "_n_atoms"):
        assert key not in batch or torch.equal(batch[key], atoms)
    assert "ptr" not in batch or torch.equal(batch["ptr"].diff(), atoms)
    assert "nedges" not in batch or torch.equal(torch.repeat_interleave(batch["nedges"]), slots[sources])


@pytest.mark.parametrize("convert", DICTS)
@pytest.mark.parametrize("source", ["list", "workers", "stream", "memory", "disk", "stored graphs"])
def test_dicts_come_back_as_dicts(convert, source, tmp_path):
    graphs = structures()
    dataset = samples = list(map(convert, graphs))
    if source not in ("list", "workers", "stream"):
        dataset = GraphStore.write(samples, tmp_path) if source == "disk" else GraphStore.from_dataset(samples)
    dataset = Stream(samples) if source == "stream" else list(dataset) if source == "stored graphs" else dataset
    loader = FixedSizeDataLoader(dataset, 5, shuffle=source != "stream", num_workers=int(source == "workers"))
    seen = []
    for batch in [*loader, loader.first("cpu")]:
        assert type(batch) is dict
        check_inert(batch)
        ids = batch["graph_ids"][batch["graphs_mask"]].tolist()
        expected = Batch.from_data_list([graphs[at] for at in ids])
        torch.testing.assert_close(edge_vectors(batch)[batch["edges_mask"]], edge_vectors(expected))
        for key, value in collate([samples[at] for at in ids]).items():
            assert key == "num_nodes" or torch.equal(batch[key][tuple(map(slice, value.shape))], value), key
        seen.append(ids)
    assert sorted(at for ids in seen[:-1] for at in ids) == list(range(len(graphs)))


def test_native_batches_move_nest_and_split():
    samples = [{"structure": as_nequip(graph), "weight": 0.5} for graph in structures()]
    batch = FixedSizeDataLoader(samples, 4).first()
    check_inert(batch["structure"])
    assert FixedSizeDataLoader(samples, 4).first("meta")["structure"]["pos"].is_meta
    for step in FixedSizeDataLoader(samples, 4, options=Options().deviceIterations(2), drop_last=False):
        for micro in micro_batches(step):
            assert to_native(micro)["structure"]["num_atoms"].min() >= 1
    check_inert(FixedSizeCollater(None, True, grow=True)([each["structure"] for each in samples]))


@pytest.mark.parametrize("convert", DICTS)
@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("how", ["float64", "float32", "gradient", "integer shifts"])
def test_pad_edges_outreach_real_ones_in_any_unit(convert, scale, how):
    samples = [convert(graph) for graph in structures(scale=scale)]
    for sample in samples:
        for key, value in sample.items():
            if how == "float32" and value.is_floating_point():
                sample[key] = value.float()
            elif how == "integer shifts" and key in ("edge_cell_shift", "cell_offsets"):
                sample[key] = value.to(torch.int8)
    options = FixedSizeOptions(40, 400, 5, node_pad_value=-1, edge_pad_value=0, graph_pad_value=0)
    plain = list(FixedSizeDataLoader(GraphStore.from_dataset(samples), fixed_size_options=options))
    for sample in samples if how == "gradient" else ():
        pick(sample, "pos", "_positions").requires_grad_()
    for batch, expected in zip(FixedSizeDataLoader(samples, fixed_size_options=options), plain):
        check_inert(batch)
        torch.testing.assert_close(batch, expected, rtol=0, atol=0)
        assert edge_vectors(batch).norm(dim=1).max() <= max(16, 6 * scale)


@pytest.mark.parametrize("key", ["pos", "positions", "coords"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_stated_cutoff_spaces_all_pad_atoms(key, dtype):
    graph = Data(**{key: torch.eye(3).to(dtype)}, edge_index=torch.tensor([[0], [1]]), num_nodes=3)
    options = FixedSizeOptions.from_json(FixedSizeOptions(1000, 3000, cutoff=40).to_json())
    batch = FixedSizeCollater(options)([graph])
    points = batch[key].float()
    assert set((points[batch.edge_index[0]] - points[batch.edge_index[1]]).norm(dim=1)[1:].tolist()) == {64}
    assert torch.pdist(points[3:]).min() == 64
    for cutoff in (0, math.inf, "5"):
        with pytest.raises(ValueError, match="cutoff"):
            FixedSizeOptions(10, 10, cutoff=cutoff)


def test_names_alone_make_no_structure():
    graphs = random_graphs(4)
    for graph in graphs:
        graph.position, graph.num_atoms = torch.arange(graph.num_nodes), torch.tensor([77])
    batch = FixedSizeDataLoader(graphs, 8).first()
    assert batch.num_atoms.tolist() == [77] * 4 + [0] * 4
    assert not batch.position[~batch.nodes_mask].any()
    assert set(batch.batch[~batch.nodes_mask].tolist()) == {7}


@pytest.mark.parametrize("strategy", [None, *FixedSizeStrategy])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("shapes", [1, 3])
def test_every_plan_leaves_an_atom_for_each_slot(strategy, shuffle, shapes):
    graphs = structures([(1 + at * at % 9, None) for at in range(60)] + [(30, None)])
    loader = FixedSizeDataLoader(graphs, 7, shuffle, fixed_size_strategy=strategy, max_shapes=shapes)
    batches = list(loader)
    for batch in batches:
        check_inert(batch)
        real = [graphs[at] for at in batch.graph_ids if at >= 0]
        assert_same(unpad(batch), Batch.from_data_list(real))
        assert [each.num_nodes for each in batch.to_data_list()] == batch.ptr.diff().tolist()
    assert sum(int(batch.graphs_mask.sum()) for batch in batches) == len(graphs)
    assert loader.report().loads[:, 0].tolist() == [int(batch.nodes_mask.sum()) for batch in batches]


def test_only_free_slots_take_rows():
    graphs = structures([(3, None)] * 3 + [(8, None)])
    collater = FixedSizeCollater(FixedSizeOptions(11, 100, 4), add_masks_to_batch=True)
    check_inert(collater(graphs[:3]))
    check_inert(FixedSizeDataLoader(graphs[:3], fixed_size_options=FixedSizeOptions(11, 100, 4)).first())
    with pytest.raises(OverSizeError, match=r"(?s)has 8 nodes.*room for 7.*Raise num_nodes to 12"):
        collater(graphs[3:])
    with pytest.raises(OverSizeError, match=r"(?s)has 8 nodes.*room for 7.*Raise num_nodes to 12"):
        list(FixedSizeDataLoader(graphs, fixed_size_options=FixedSizeOptions(11, 100, 4)))


@pytest.mark.parametrize("atoms", [1, 2, 3])
def test_names_settle_the_axes_that_lengths_cannot(atoms):
    graph = structure(atoms, 4.0 if atoms == 2 else 2.9)
    graph.cell, graph.pbc, graph.stress, graph.charges = graph.cell[0], graph.pbc[0], torch.eye(3), torch.ones(atoms)
    batch = FixedSizeCollater(FixedSizeOptions(20, 200, 4))([graph, graph])
    assert (len(batch.cell), len(batch.pbc), len(batch.stress)) == (12, 12, 12)
    assert len(batch.forces) == len(batch.charges) == len(batch.atomic_numbers) == 20
    assert (batch.cell.view(4, 3, 3).det() > 0).all()


@pytest.mark.parametrize("source", ["list", "memory", "disk", "shards"])
@pytest.mark.parametrize("first", [0, 7])
def test_a_missing_label_is_nan(source, first, tmp_path):
    graphs = structures()
    for at in range(first, first + 3):
        graphs[at].stress, graphs[at].energy = torch.rand(3, 3), 0.5
        del graphs[at].forces
    dataset = graphs if source == "list" else GraphStore.from_dataset(graphs)
    if source == "disk":
        dataset = GraphStore.write(graphs, tmp_path)
    elif source == "shards":
        dataset = ConcatDataset([GraphStore.from_dataset(part) for part in (graphs[:3], graphs[3:7], graphs[7:])])
    for batch in FixedSizeDataLoader(dataset, 4, shuffle=True):
        for ours, at in zip(unpad(batch).to_data_list(), batch.graph_ids):
            for key, shape in (("stress", (3, 3)), ("forces", ours.pos.shape), ("energy", (1,))):
                expected = torch.as_tensor(graphs[at].get(key, math.nan), dtype=ours[key].dtype).expand(shape)
                torch.testing.assert_close(ours[key], expected, equal_nan=True)
    del graphs[5].cell
    with pytest.raises(SchemaError, match="'cell'"):
        FixedSizeDataLoader(graphs, 4)


@pytest.mark.parametrize("convert", DICTS)
@pytest.mark.parametrize("room", [(20, 30), (20, 61), (8, 60)])
def test_trimming_keeps_each_edge_with_its_image_and_mends_the_counts(convert, room):
    samples = [convert(graph) for graph in structures([(3, 2.0), (1, 1.6), (4, 2.2)])]
    with pytest.warns(OverSizeWarning):
        batch = FixedSizeCollater(FixedSizeOptions(*room, 5), True, True, True)(samples)
    check_inert(batch)
    vectors = edge_vectors(batch)[batch["edges_mask"]]
    assert room[0] < 20 or len(vectors) >= room[1] - 2
    assert torch.cdist(vectors, -vectors).min(dim=1).values.max() < 1e-6


@pytest.mark.parametrize("convert", DICTS)
def test_transforms_keep_the_padding_inert(convert):
    for batch in FixedSizeDataLoader(
        list(map(convert, structures())), 8, batch_transform=Compose([RandomRotate(), DropEdges(0.5)])
    ):
        check_inert(batch)


@pytest.mark.parametrize("convert", DICTS)
@pytest.mark.parametrize("scale", [1, 100])
def test_the_gather_on_a_device_pads_as_the_kernel_does(convert, scale):
    loader = FixedSizeDataLoader(GraphStore.from_dataset(list(map(convert, structures(scale=scale)))), 8)
    gather = DeviceGather(loader)
    torch.testing.assert_close([to_native(gather(ids)) for ids in gather], list(loader), rtol=0, atol=0)


def test_an_in_memory_dataset_and_its_options_keep_what_they_know():
    options = FixedSizeOptions.fit(in_memory(structures()), 4)
    for again in (FixedSizeOptions.from_json(options.to_json()), pickle.loads(pickle.dumps(options))):
        assert again.schema == options.schema
        check_inert(FixedSizeCollater(again, True)(structures()[:1]))
    with pytest.raises(ValueError, match="a count"):
        FixedSizeCollater(FixedSizeOptions(30, 300, 3, pad_values={"natoms": 0}))([as_fairchem(structure(2))])


def test_an_edge_index_is_never_a_sequence():
    graphs = random_graphs(6)
    batch = FixedSizeDataLoader([{"x": g.x.numpy(), "edge_index": g.edge_index.numpy()} for g in graphs], 7).first()
    assert torch.equal(batch["edge_index"][:, batch["edges_mask"]], Batch.from_data_list(graphs).edge_index)
    with pytest.raises(SchemaError, match="graph 0 cannot be read, since nothing among its keys"):
        FixedSizeDataLoader([{"features": g.x, "edge_index": g.edge_index} for g in graphs], 4)
    for keys in (["edge_index_s"], ["senders", "receivers"]):
        with pytest.raises(SchemaError, match="register_format"):
            FixedSizeDataLoader([{"x": g.x, **dict.fromkeys(keys, g.edge_index[0])} for g in graphs], 4).first()
    with pytest.raises(SchemaError, match="a batch of 2 graphs"):
        FixedSizeDataLoader([collate([as_nequip(graph) for graph in structures()[:2]])], 4)


Crystal = namedtuple("Crystal", "r kind basis a b image twin")


def test_a_format_of_the_users(tmp_path):
    def write(values):
        names = {"r": "pos", "kind": "atomic_numbers", "basis": "cell", "image": "edge_cell_shift", "size": "natoms"}
        return {names.get(key, key): value for key, value in values.items()} if "a" in values else None

    keys = {"coordinates": ["r"], "species": ["kind"], "cells": ["basis"], "cell_shifts": ["image"]}
    register_format(
        Crystal, GraphFormat(write=write, edges=("a", "b"), counts={"size": "node"}, indices={"twin": "edge"}, **keys)
    )
    samples = [
        Crystal(s.pos, s.atomic_numbers, s.cell, *s.edge_index, s.edge_cell_shift, torch.arange(s.num_edges))
        for s in structures(scale=50)
    ]
    GraphStore.write(samples, tmp_path)
    for batch in FixedSizeDataLoader(GraphStore.open(tmp_path), 8):
        check_inert({**batch, "edge_index": torch.stack([batch["a"], batch["b"]])})
        assert torch.equal(batch["twin"], torch.arange(len(batch["a"])))
    plain, turned = (FixedSizeDataLoader(samples, 8, batch_transform=each).first() for each in (None, RandomRotate()))
    vectors = [edge_vectors({**each, "edge_index": torch.stack([each["a"], each["b"]])}) for each in (plain, turned)]
    torch.testing.assert_close(*(each.norm(dim=1) for each in vectors))
    assert not torch.allclose(*vectors)
    for arguments in ({"cells": "basis"}, {"counts": {"size": "atoms"}}, {"edges": ("a",)}):
        with pytest.raises(ValueError, match=next(iter(arguments))):
            GraphFormat(**arguments)
    with pytest.raises(TypeError, match="PyG graph"):
        register_format(Data, GraphFormat())


@pytest.mark.parametrize("stored", [False, True])
def test_jraph_pads_as_jraph_does(stored, tmp_path):
    jraph = pytest.importorskip("jraph")
    import jax

    samples = [
        jraph.GraphsTuple(
            nodes={"h": graph.x.numpy(), "mol_index": jax.numpy.arange(graph.num_nodes) + 50},
            edges=graph.edge_attr.numpy(),
            senders=graph.edge_index[0].int().numpy(),
            receivers=graph.edge_index[1].int().numpy(),
            globals=None if stored else graph.y.float().numpy(),
            n_node=np.array([graph.num_nodes]),
            n_edge=np.array([graph.num_edges]),
        )
        for graph in random_graphs(8)
    ]
    dataset = GraphStore.write(samples, tmp_path) if stored else samples
    for ours, group in zip(
        FixedSizeDataLoader(dataset, fixed_size_options=FixedSizeOptions(200, 600, 6)), (samples[:5], samples[5:])
    ):
        theirs = jraph.pad_with_graphs(jraph.batch_np(group), 200, 600, 6)
        np.testing.assert_equal(
            ours._replace(senders=0, receivers=0)._asdict(), theirs._replace(senders=0, receivers=0)._asdict()
        )
        np.testing.assert_equal(jraph.unpad_with_graphs(ours)._asdict(), jraph.unpad_with_graphs(theirs)._asdict())
        assert not jraph.get_node_padding_mask(ours)[ours.senders[~jraph.get_edge_padding_mask(ours)]].any()
    assert isinstance(fixedbatch.collate(samples), jraph.GraphsTuple)
