"""Graphs of DGL and TorchDrug, against those libraries' own batching."""

import pytest
import torch

import fixedbatch
from fixedbatch import DataLoader, FixedSizeDataLoader, GraphStore, collate, unpad

from .graphs import WRITES, random_graphs, typed_graphs
from .laws import check_padding, ids_of

SMILES = ["CCO", "c1ccccc1", "CC(=O)O", "C", "N#N", "CCCCCC", "C1CC1"]


@pytest.fixture
def dgl():
    return pytest.importorskip("dgl")


def plain_graphs(dgl, idtype=torch.int64):
    graphs = []
    for data in random_graphs(20):
        graph = dgl.graph(tuple(data.edge_index), num_nodes=data.num_nodes, idtype=idtype)
        graph.ndata.update(
            {"feat": data.x, "atom_index": torch.arange(data.num_nodes) + 50, dgl.NID: data.x[:, 0].long()}
        )
        graph.edata.update({"feat": data.edge_attr, "batch_of": data.edge_attr[:, 0]})
        graphs.append(graph)
    return graphs


def typed_dgl_graphs(dgl):
    graphs = []
    for data in typed_graphs(20):
        counts = {key: data[key].num_nodes for key in data.node_types}
        graph = dgl.heterograph({key: tuple(index) for key, index in data.edge_index_dict.items()}, counts)
        graph.nodes["author"].data["h"], graph.edges[WRITES].data["h"] = data["author"].x, data[WRITES].edge_attr
        graphs.append(graph)
    return graphs


def assert_same_dgl(ours, theirs):
    assert ours.canonical_etypes == theirs.canonical_etypes
    for name in theirs.ntypes:
        assert ours.num_nodes(name) == theirs.num_nodes(name)
        assert all(torch.equal(ours.nodes[name].data[key], value) for key, value in theirs.nodes[name].data.items())
    for name in theirs.canonical_etypes:
        torch.testing.assert_close(ours.edges(etype=name), theirs.edges(etype=name))
        assert all(torch.equal(ours.edges[name].data[key], value) for key, value in theirs.edges[name].data.items())


@pytest.mark.parametrize("make", [plain_graphs, lambda dgl: plain_graphs(dgl, torch.int32), typed_dgl_graphs])
@pytest.mark.parametrize("source", ["list", "memory", "disk"])
def test_dgl_graphs_at_a_fixed_size(dgl, make, source, tmp_path):
    graphs = make(dgl)
    dataset = {"list": list, "memory": GraphStore.from_dataset, "disk": lambda g: GraphStore.write(g, tmp_path)}[
        source
    ](graphs)
    for batch in FixedSizeDataLoader(dataset, 8, shuffle=True):
        check_padding(batch)
        padded = fixedbatch.to_dgl(batch)
        assert (padded.batch_size, padded.num_nodes()) == (8, batch.num_nodes)
        assert all("nodes_mask" in padded.nodes[name].data for name in padded.ntypes)
        for ours, index in zip(dgl.unbatch(padded), ids_of(batch)):
            assert_same_dgl(ours, graphs[index])


def test_dgl_knows_its_axes_where_lengths_cannot_tell(dgl):
    ring = dgl.graph(([0, 1, 2], [1, 2, 0]))
    ring.ndata["a"], ring.edata["b"] = torch.ones(3), torch.ones(3)
    batch = FixedSizeDataLoader([ring] * 2, fixed_size_options=fixedbatch.FixedSizeOptions(9, 20, 3)).first()
    assert (len(batch.a), len(batch.b)) == (9, 20)


def test_dgl_batches_are_dgls_own(dgl):
    graphs = plain_graphs(dgl)
    samples = [(graph, data, 1.0) for graph, data in zip(graphs, random_graphs(20))]
    ours, pyg_batch, _ = DataLoader(samples, 5).first()
    assert_same_dgl(ours, dgl.batch(graphs[:5]))
    assert ours.batch_size == pyg_batch.num_graphs == 5
    padded, same, _ = FixedSizeDataLoader(samples, 5).first()
    assert torch.equal(padded.edge_index, same.edge_index)


def test_torchdrug_molecules():
    data = pytest.importorskip("torchdrug.data")
    molecules = [data.Molecule.from_smiles(smiles, mol_feature="ecfp") for smiles in SMILES]
    for molecule in molecules:
        with molecule.node(), molecule.node_reference():
            molecule.partner = torch.arange(molecule.num_node).flip(0)
        with molecule.edge(), molecule.edge_reference():
            molecule.reverse = torch.arange(molecule.num_edge) ^ 1
    samples = [{"graph": molecule, "logP": at / 2} for at, molecule in enumerate(molecules)]
    ours, theirs = collate(samples), data.dataloader.graph_collate(samples)
    assert type(ours["graph"]) is type(theirs["graph"])
    assert torch.equal(ours["graph"].edge_list, theirs["graph"].edge_list)
    assert torch.equal(ours["logP"], theirs["logP"])
    for dataset in (samples, fixedbatch.zip_datasets(GraphStore.from_dataset(molecules))):
        for batch in FixedSizeDataLoader(dataset, 4, shuffle=True):
            batch = batch["graph" if dataset is samples else 0]
            check_padding(batch)
            real, packed = unpad(batch), data.Molecule.pack([molecules[index] for index in ids_of(batch)])
            assert torch.equal(torch.cat([real.edge_index, real.edge_type[None]]).t(), packed.edge_list)
            for key, value in packed.data_dict.items():
                assert torch.equal(real[key], value), key
