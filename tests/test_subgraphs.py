"""Sampled subgraphs. Most of these need pyg-lib, and run in the `samplers` side environment."""

import numpy as np
import pytest
import torch
from torch_geometric import loader as loaders
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import AddSelfLoops, ToUndirected
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE
from torch_geometric.utils import barabasi_albert_graph, stochastic_blockmodel_graph

from fixedbatch import (
    FixedSizeClusterLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    OverSizeError,
    OverSizeStrategy,
    OverSizeWarning,
    PaddedLoader,
    unpad,
)
from fixedbatch.sources.seeding import seeded

from .graphs import graph, public_file, random_graphs
from .laws import assert_same_value, check_batch, check_padding, leaves, signature

needs_samplers = pytest.mark.skipif(not (WITH_PYG_LIB and WITH_TORCH_SPARSE), reason="needs pyg-lib and torch-sparse")


@pytest.fixture(scope="module", params=["cora", "made up"])
def network(request):
    torch.manual_seed(0)
    if request.param == "made up":
        x, edge_index = (
            torch.randn(2708, 8),
            ToUndirected()(Data(edge_index=torch.randint(2708, (2, 5000)), num_nodes=2708)).edge_index,
        )
        return Data(x=x, edge_index=edge_index, y=torch.randint(7, (2708,)), train_mask=torch.arange(2708) < 140)
    with np.load(public_file("cora")) as file:
        x, edge_index, y, mask = (torch.from_numpy(file[key]) for key in ("x", "edge_index", "y", "train_mask"))
    return Data(x=x.float(), edge_index=edge_index.long(), y=y.long(), train_mask=mask.bool())


@pytest.fixture(scope="module")
def shop():
    torch.manual_seed(0)
    data = HeteroData()
    data["user"].x, data["item"].x, data["tag"].num_nodes = torch.randn(50, 3), torch.randn(80, 40), 5
    data["user", "buys", "item"].edge_index = torch.stack([torch.randint(50, (400,)), torch.randint(80, (400,))])
    data["buys"].edge_attr = torch.randn(400, 20)
    data["tag", "on", "item"].edge_index = torch.tensor([[0, 1], [5, 6]])
    return ToUndirected()(data)


def sample_again(loader):
    """What PyG's loader makes of the seeds of each step of the next epoch, from the same random numbers."""
    inner = loader.inner
    for step in loader._epochs.upcoming().steps():
        with seeded(step.seed):
            sample = inner.collate_fn([inner.dataset[at] for at in step.own_ids.tolist()])
            yield sample if getattr(inner, "filter_per_worker", True) else inner.filter_fn(sample)


def sample_seeds_of(batch, inner):
    sample = inner.collate_fn(batch.input_id[batch.input_id_mask].tolist())
    return sample if inner.filter_per_worker else inner.filter_fn(sample)


def check_is_part_of(part, whole):
    for store in part.node_stores if whole is not None else ():
        if "x" in store and "n_id" in store:
            assert torch.equal(store.x, (whole if store._key is None else whole[store._key]).x[store.n_id])


def check_against_inner(loader, exhaustive=False):
    """Each padded batch begins with what the inner loader gives. An exhaustive sample follows from its seeds."""
    for _ in range(2):
        expected, batches, moved = list(sample_again(loader)), [], False
        for batch in loader:
            batches.append(batch)
            moved |= "moved" in loader.state_dict()
        if exhaustive:
            expected = [sample_seeds_of(batch, loader.loader) for batch in batches]
        assert len(batches) == len(expected) == len(loader)
        for batch, sample in zip(batches, expected):
            assert signature(batch) == signature(batches[0])
            check_padding(batch)
            real = leaves(unpad(batch))
            if moved and not exhaustive:  # The seeds were sampled anew, so only the whole graph can vouch for them.
                check_is_part_of(unpad(batch), getattr(loader.inner, "data", None))
                continue
            for path, value in leaves(sample).items():
                if isinstance(value, torch.Tensor):
                    assert_same_value(real[path], value, path)
    return batches


@needs_samplers
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"replace": True},
        {"disjoint": True},
        {"subgraph_type": "bidirectional"},
        {"subgraph_type": "induced"},
        {"transform": AddSelfLoops()},
    ],
)
@pytest.mark.parametrize("fans", [[5, 3], [-1]])
def test_neighbor_sampling_loses_nothing(network, fans, arguments):
    loader = FixedSizeNeighborLoader(network, fans, network.train_mask, batch_size=32, shuffle=True, **arguments)
    batches = check_against_inner(loader, exhaustive=fans == [-1])
    assert sorted(torch.cat([batch.n_id[batch.seeds_mask] for batch in batches]).tolist()) == list(range(140))
    for batch in batches:
        assert batch.seeds_mask[: batch.input_id_mask.sum()].all()
        assert not batch.train_mask[~batch.nodes_mask].any()
    assert not loader.report().trimmed


@needs_samplers
def test_the_default_budget_holds_for_the_worst_seeds(network):
    hubs = torch.bincount(network.edge_index[1]).topk(4).indices
    for seeds in (hubs, hubs[:1].repeat(4)):
        check_against_inner(FixedSizeNeighborLoader(network, [-1, 4], seeds, batch_size=4))


@needs_samplers
def test_counts_that_vary_cannot_be_read(network):
    def first(**arguments):
        return next(iter(FixedSizeNeighborLoader(network, [3], network.train_mask, **arguments)))

    assert first(batch_size=20).batch_size == 20
    assert first(batch_size=32, drop_last=True).clone().batch_size == 32
    assert first(batch_size=200).batch_size == 140
    for name in ("batch_size", "num_sampled_nodes", "num_sampled_edges"):
        with pytest.raises(RuntimeError, match="seeds_mask"):
            getattr(first(batch_size=32).to("cpu"), name, None)


@needs_samplers
def test_trimming_keeps_the_seeds(network):
    arguments = {"input_nodes": network.train_mask, "batch_size": 32, "fixed_size_options": FixedSizeOptions(60, 50)}
    with pytest.raises(OverSizeError):
        list(FixedSizeNeighborLoader(network, [5, 5], **arguments))
    loader = FixedSizeNeighborLoader(
        network, [5, 5], over_size_strategy=OverSizeStrategy.TrimNodesAndEdges, **arguments
    )
    with pytest.warns(OverSizeWarning):
        batches = list(map(unpad, loader))
    assert torch.cat([batch.n_id[batch.seeds_mask] for batch in batches]).tolist() == list(range(140))
    for batch in batches:
        assert torch.equal(batch.n_id[batch.edge_index], network.edge_index[:, batch.e_id])
        assert torch.equal(batch.x, network.x[batch.n_id])


@needs_samplers
@pytest.mark.parametrize("arguments", [{}, {"disjoint": True}, {"num_workers": 1}])
def test_heterogeneous_neighbors(shop, arguments):
    batch = check_against_inner(FixedSizeNeighborLoader(shop, [3, 2], "user", batch_size=10, **arguments))[0]
    assert batch["user"].batch_size == batch["user"].seeds_mask.sum() == 10
    with pytest.raises(RuntimeError, match="seeds_mask"):
        _ = next(iter(FixedSizeNeighborLoader(shop, [3], "user", batch_size=16)))["user"].batch_size


@needs_samplers
@pytest.mark.parametrize("negatives", [None, {"mode": "binary", "amount": 1.5}, {"mode": "triplet", "amount": 3}])
def test_link_sampling(network, shop, negatives):
    for data, links in ((network, network.edge_index[:, :100]), (shop, ("user", "buys", "item"))):
        inner = loaders.LinkNeighborLoader(data, [3, 2], links, neg_sampling=negatives, batch_size=48)
        last = check_against_inner(PaddedLoader(inner))[-1]
        nodes = last if data is network else last["item"]
        links = last if data is network else last["buys"]
        if "dst_neg_index" in nodes:
            assert torch.equal(nodes.seeds_mask[nodes.dst_neg_index].all(dim=1), nodes.dst_neg_index_mask)
        else:
            assert torch.equal(nodes.seeds_mask[links.edge_label_index[1]], links.edge_label_index_mask)


@needs_samplers
def test_clusters(network):
    loader = FixedSizeClusterLoader(loaders.ClusterData(network, 16, log=False), batch_size=3, shuffle=True)
    assert sum(int(batch.nodes_mask.sum()) for batch in check_against_inner(loader)) == 2708
    assert loader.fixed_size_options.num_nodes < 600


@needs_samplers
def test_graph_saint(network):
    inner = loaders.GraphSAINTRandomWalkSampler(network, 20, 3, num_steps=6, sample_coverage=1, log=False)
    assert PaddedLoader(inner).fixed_size_options.num_nodes <= 81  # 20 walks of 4 nodes and a pad node
    check_against_inner(PaddedLoader(inner))


@needs_samplers
def test_a_budget_from_the_loader(network):
    inner = loaders.NeighborLoader(network, [-1], batch_size=100)
    loader = PaddedLoader(inner, FixedSizeOptions.from_loader(inner, 28))
    assert min(int((~batch.nodes_mask).sum()) for batch in check_against_inner(loader)) == 1


def test_random_nodes(network, shop):
    for data in (network, shop):
        check_against_inner(PaddedLoader(loaders.RandomNodeLoader(data, 7, shuffle=True)))


def test_batches_lists_and_iterators():
    graphs = random_graphs(20)
    groups = [graphs[at : at + 6] for at in range(0, 20, 6)]
    for loader in (
        PaddedLoader(loaders.DataLoader(graphs, 6)),
        PaddedLoader(groups),
        PaddedLoader(iter(groups), FixedSizeOptions(130, 400, 7)),
    ):
        batches = list(loader)
        assert len(batches) == 4
        for batch, group in zip(batches, groups):
            check_batch(batch, group)
    with pytest.raises(ValueError, match="only once"):
        PaddedLoader(iter([graph(2, 2)]))


@needs_samplers
def test_a_skipped_sample_claims_no_seeds(network):
    padding = {"fixed_size_options": FixedSizeOptions(30, 30), "over_size_strategy": "Skip"}
    loader = FixedSizeNeighborLoader(network, [3, 3], network.train_mask, batch_size=20, **padding)
    with pytest.warns(OverSizeWarning), pytest.raises(RuntimeError, match="seeds_mask"):
        _ = next(iter(loader)).batch_size


@needs_samplers
def test_set_epoch_reaches_the_sampler(network):
    sampler = torch.utils.data.DistributedSampler(range(2708), 2, 0)
    FixedSizeNeighborLoader(network, [], batch_size=20, sampler=sampler).set_epoch(3)
    assert sampler.epoch == 3


@needs_samplers
def test_a_few_clusters_a_batch_keep_the_epochs_length():
    torch.manual_seed(0)
    edges = stochastic_blockmodel_graph([500] * 4, 0.001 + 0.015 * torch.eye(4))
    clusters = loaders.ClusterData(Data(x=torch.randn(2000, 4), edge_index=edges), num_parts=32, log=False)
    loader = FixedSizeClusterLoader(clusters, batch_size=4, shuffle=True)
    for _ in range(40):
        nodes = [int(batch.nodes_mask.sum()) for batch in loader]
        assert (len(nodes), sum(nodes)) == (8, 2000)


@needs_samplers
@pytest.mark.parametrize("seeds", [2, 8, 64])
def test_seeds_move_to_other_batches_and_none_is_lost(seeds):
    torch.manual_seed(0)
    data = Data(x=torch.randn(400, 4), edge_index=barabasi_albert_graph(400, 2))
    loader = FixedSizeNeighborLoader(data, [20, 20], batch_size=seeds, shuffle=True)
    for _ in range(3):
        batches = [batch.n_id[batch.seeds_mask] for batch in loader]
        assert len(batches) == -(-400 // seeds)
        assert sorted(torch.cat(batches).tolist()) == list(range(400))


@needs_samplers
def test_the_seeds_that_a_hub_crowds_out_find_room():
    torch.manual_seed(0)
    spokes = torch.stack([torch.arange(1, 500), torch.zeros(499, dtype=torch.long)])
    data = Data(x=torch.randn(2000, 1), edge_index=torch.cat([torch.randint(2000, (2, 8000)), spokes], dim=1))
    loader = FixedSizeNeighborLoader(data, [-1], batch_size=64, shuffle=True)
    for _ in range(20):
        seeds = [batch.n_id[batch.seeds_mask] for batch in loader]
        assert (len(seeds), sorted(torch.cat(seeds).tolist())) == (32, list(range(2000)))
