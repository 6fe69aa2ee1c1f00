"""Transforms of a whole padded batch, against PyG's per-graph ones and against physics."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
import torch_geometric.transforms as pyg_transforms
from hypothesis import given, settings
from torch._subclasses import FakeTensorMode
from torch_geometric.data import Data
from torch_geometric.utils import is_undirected, to_undirected

from fixedbatch import (
    CombinedBatchingCollater,
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeNeighborLoader,
    FixedSizeOptions,
    GraphStore,
    micro_batches,
    unpad,
)
from fixedbatch.sources.nested.tensors import map_tensors, tensors_of
from fixedbatch.transforms import Compose, DropEdges, MaskFeatures, RandomJitter, RandomRotate
from fixedbatch.transforms import draft as drafts
from fixedbatch.transforms.noise import Noise

from .graphs import CITES, WRITES, graph, random_graphs, typed_graphs
from .laws import assert_same, check_padding, signature
from .schemas import Rich, datasets
from .test_subgraphs import needs_samplers

ALL = Compose([RandomRotate(), RandomJitter(0.1), DropEdges(0.3), MaskFeatures(0.3)])


@pytest.fixture(params=["host", "static"])
def route(request, monkeypatch):
    """The second is what runs on a device."""
    if request.param == "static":
        monkeypatch.setattr(drafts, "is_readable", lambda tensor: False)


def molecules(count=30, dimensions=3, dtype=torch.float32):
    graphs = random_graphs(count)
    for data in graphs:
        data.edge_index, data.edge_attr = to_undirected(data.edge_index, data.edge_attr, data.num_nodes, "max")
        data.pos = torch.randn(data.num_nodes, dimensions, dtype=dtype)
    return graphs


def padded(graphs, follow_batch=None, masks=True, **more):
    fitted = FixedSizeOptions.from_dataset(graphs, len(graphs) + 3)
    options = copy.copy(fitted)
    vars(options).update(more)
    return FixedSizeCollater(options, masks, follow_batch=follow_batch)(graphs), options


def seeded(transform, batch, seed=0):
    torch.manual_seed(seed)
    return transform(batch)


def crystal(rng, nodes):
    """Every pair of atoms, through every neighbouring image, with a quadratic energy's forces and stress."""
    cell = torch.eye(3, dtype=torch.float64) * 3 + torch.from_numpy(rng.random((3, 3)))
    pos = torch.from_numpy(rng.random((nodes, 3))) @ cell
    rows = itertools.product(range(nodes), range(nodes), *[(-1, 0, 1)] * 3)
    rows = torch.tensor([row for row in rows if row[0] != row[1] or any(row[2:])])
    return pos, cell, rows[:, :2].t().contiguous(), rows[:, 2:].double()


def physics(pos, cell, edge_index, images):
    vectors = pos[edge_index[1]] - pos[edge_index[0]] + images @ cell
    pulls = vectors * (-vectors.square().sum(1, keepdim=True)).exp()
    return torch.zeros_like(pos).index_add(0, edge_index[0], pulls), vectors.t() @ pulls


#: The keys of positions, cell, shifts in cells and shifts as lengths; and the shapes of cell and stress.
LIBRARIES = {
    "mace": ("positions", "cell", "unit_shifts", "shifts", (3, 3), (1, 3, 3)),
    "nequip": ("pos", "cell", "edge_cell_shift", None, (1, 3, 3), (1, 3, 3)),
    "fairchem": ("pos", "cell", "cell_offsets", None, (1, 3, 3), (1, 9)),
    "schnetpack": ("_positions", "_cell", None, "_offsets", (1, 3, 3), (3, 3)),
    "voigt": ("pos", "cell", "unit_shifts", None, (3, 3), (6,)),
}


def crystals(library):
    positions, cells, in_cells, lengths, cell_shape, stress_shape = LIBRARIES[library]
    rng, graphs = np.random.default_rng(0), []
    for nodes in (1, 2, 4, 5):
        pos, cell, edge_index, images = crystal(rng, nodes)
        forces, stress = physics(pos, cell, edge_index, images)
        stress = stress.flatten()[[0, 4, 8, 5, 2, 1]] if stress_shape == (6,) else stress.view(stress_shape)
        data = Data(edge_index=edge_index, forces=forces, stress=stress, edge_image=images, num_nodes=nodes)
        for key, value in {
            positions: pos,
            cells: cell.view(cell_shape),
            in_cells: images,
            lengths: images @ cell,
        }.items():
            if key:
                data[key] = value
        data.nedges = torch.tensor([edge_index.size(1)])
        graphs.append(data)
    return graphs


def test_noise_is_even_and_independent():
    draws = torch.stack([Noise(torch.device("cpu")).uniform(4096) for _ in range(64)]).double()
    assert (draws.histc(16, -1, 1) / draws.numel() * 16 - 1).abs().max() < 0.03
    pairs = [(draws[1:], draws[:-1]), *((draws[:, lag:], draws[:, :-lag]) for lag in (1, 2, 3, 4, 128, 256, 1024))]
    for one, other in pairs:
        cells = ((one + 1) * 4).floor().clamp(max=7) * 8 + ((other + 1) * 4).floor().clamp(max=7)
        counts = cells.long().flatten().bincount().double()
        assert ((counts - counts.mean()).square() / counts.mean()).sum() < 110  # Chi-squared, with 63 degrees.


@pytest.mark.parametrize("transform", ALL.transforms, ids=lambda each: type(each).__name__)
def test_a_transform_keeps_the_promises_and_follows_one_draw(transform, route):
    batch, _ = padded(molecules())
    before = batch.clone()
    changed = seeded(transform, batch)
    state = torch.get_rng_state()
    assert_same(batch, before)
    assert type(changed) is type(batch)
    assert signature(changed) == signature(batch)
    check_padding(changed)
    for key in ("x", "pos"):
        assert torch.equal(changed[key][~batch.nodes_mask], batch[key][~batch.nodes_mask])
    assert_same(seeded(pickle.loads(pickle.dumps(transform)), pickle.loads(pickle.dumps(batch))), changed)
    assert not all(map(torch.equal, tensors_of(seeded(transform, batch, 1)), tensors_of(changed)))
    seeded(lambda _: torch.randint(2**63 - 1, (1,)), None)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_result_is_the_same_by_either_route_and_without_masks(monkeypatch):
    graphs = molecules()
    host = seeded(ALL, padded(graphs)[0])
    assert_same(unpad(seeded(ALL, padded(graphs, masks=False)[0])), unpad(host))
    monkeypatch.setattr(drafts, "is_readable", lambda tensor: False)
    static = seeded(ALL, padded(graphs)[0])
    torch.testing.assert_close(static.pos, host.pos)
    static.pos = host.pos
    assert_same(static, host)
    assert_same(unpad(static), unpad(host))


@pytest.mark.parametrize("make", [molecules, lambda: crystals("mace")])
def test_no_value_is_read(make):
    batch, transform = padded(make())[0], Compose([*ALL.transforms[:3], DropEdges(0.1)])
    assert signature(transform(copy.copy(batch).to("meta"))) == signature(batch)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert signature(transform(map_tensors(batch, mode.from_tensor))) == signature(batch)
    check_padding(transform(batch))


@pytest.mark.parametrize(("dimensions", "axis"), [(3, None), (3, 0), (3, 1), (3, 2), (2, None)])
def test_a_rotation_by_an_angle_is_pygs(dimensions, axis, route):
    graphs = molecules(5, dimensions)
    ours = unpad(RandomRotate((40, 40), axis)(padded(graphs)[0]))
    theirs = [pyg_transforms.RandomRotate((40, 40), axis or 0)(data).pos for data in graphs]
    torch.testing.assert_close(ours.pos, torch.cat(theirs))


def test_each_graph_gets_a_proper_rotation_and_all_are_equally_likely():
    batch, _ = padded([Data(pos=torch.eye(3, dtype=torch.float64))] * 3000)
    matrices = unpad(RandomRotate()(batch)).pos.view(-1, 3, 3)
    torch.testing.assert_close(matrices @ matrices.transpose(1, 2), torch.eye(3).double().expand(3000, 3, 3))
    torch.testing.assert_close(matrices.det(), torch.ones(3000).double())
    # By Archimedes, each coordinate of a point on a sphere is spread evenly.
    assert (matrices.flatten(1).sort(0).values - torch.linspace(-1, 1, 3000)[:, None]).abs().max() < 0.08
    angles = unpad(RandomRotate(30, 2)(batch)).pos[::3, 1].asin().rad2deg()
    assert (angles.sort().values - torch.linspace(-30, 30, 3000)).abs().max() < 2.5


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_turned_crystal_has_the_forces_and_stress_of_its_positions(library, route):
    positions, cells, in_cells, lengths, _, _ = LIBRARIES[library]
    graphs = crystals(library)
    with torch.autocast("cpu"):
        turned = unpad(RandomRotate()(padded(graphs)[0])).to_data_list()
    for data, before in zip(turned, graphs):
        cell = data[cells].view(3, 3)
        forces, stress = physics(data[positions], cell, data.edge_index, before.edge_image)
        assert not torch.allclose(cell, before[cells].view(3, 3))
        torch.testing.assert_close(data.forces, forces)
        torch.testing.assert_close(
            data.stress.flatten(), stress.flatten()[[0, 4, 8, 5, 2, 1] if library == "voigt" else ...]
        )
        assert not in_cells or torch.equal(data[in_cells], before[in_cells])
        assert not lengths or torch.allclose(data[lengths], before.edge_image @ cell)


def test_the_types_of_a_graph_turn_together_and_gradients_pass():
    graphs = typed_graphs(6)
    for data in graphs:
        for store in data.node_stores:
            store.pos = torch.randn(store.num_nodes, 3, requires_grad=True)
    turned = unpad(RandomRotate()(padded(graphs)[0]))
    for data, before in zip(turned.to_data_list(), graphs):
        torch.testing.assert_close(*(each["author"].pos @ each["paper"].pos.t() for each in (data, before)))
    turned["paper"].pos.square().sum().backward()
    torch.testing.assert_close(graphs[0]["paper"].pos.grad, 2 * graphs[0]["paper"].pos)


def test_further_keys_turn_or_stay_as_told():
    graphs = molecules(5)
    for data in graphs:
        data.update({"props": {"wind": data.pos.clone()}, "forces": data.pos.clone(), "norm": data.pos[:, 0].clone()})
    batch, _ = padded(graphs)
    batch.node_copy, wind = batch.pos.clone(), batch.props["wind"]
    turned = unpad(RandomRotate(vectors=["props.wind", "node_copy"], fixed=["forces"])(batch))
    assert batch.props["wind"] is wind
    assert torch.equal(turned.props["wind"], turned.pos)
    assert torch.equal(turned.node_copy, turned.pos)
    assert torch.equal(turned.forces, unpad(batch).pos)
    assert torch.equal(turned.norm, unpad(batch).norm)


@pytest.mark.parametrize("translate", [0.5, (0.5, 0, 2)])
def test_jitter_is_even_within_its_limits(translate):
    batch, _ = padded(molecules(200))
    moves, limits = unpad(RandomJitter(translate)(batch)).pos - unpad(batch).pos, torch.tensor(translate)
    assert ((moves.sort(0).values - torch.linspace(-1, 1, len(moves))[:, None] * limits).abs() <= 0.1 * limits).all()
    assert (moves.abs() <= limits + 1e-6).all()


@pytest.mark.parametrize("mode", ["col", "row", "all"])
def test_masking_hits_columns_of_a_graph_or_rows_or_entries(mode):
    batch, _ = padded(molecules(300))
    masked = MaskFeatures(0.3, mode, 7, keys=["x", "edge_attr"])(batch)
    for key in ("x", "edge_attr"):
        assert torch.equal(masked[key] != batch[key], masked[key] == 7)
        hits = [data[key] == 7 for data in unpad(masked).to_data_list()]
        assert torch.cat(hits).float().mean() == pytest.approx(0.3, abs=0.05)
        assert all((hit == hit[0]).all() for hit in hits) == (mode == "col")
        assert all((hit == hit[:, :1]).all() for hit in hits) == (mode == "row")


@pytest.mark.parametrize(("shape", "dtype"), [((), torch.int64), ((40,), torch.float32), ((2, 3), torch.int64)])
def test_columns_are_masked_alike_by_either_route(shape, dtype, monkeypatch):
    batch, _ = padded([Data(x=torch.randint(1, 9, (nodes, *shape)).to(dtype)) for nodes in range(2, 20)])
    host = seeded(MaskFeatures(0.4, fill_value=-1), batch)
    monkeypatch.setattr(drafts, "is_readable", lambda tensor: False)
    assert_same(seeded(MaskFeatures(0.4, fill_value=-1), batch), host)
    assert (host.x == -1).any()


def without_edges(data, stays):
    """The oracle: one graph, less some edges and the triplets that name them."""
    data = copy.copy(data)
    for store in data.edge_stores:
        keep = stays[store._key]
        for key in {"edge_attr", "bond", "node_pair", "edge_serial"} & set(store):
            store[key] = store[key][keep]
        store.edge_index = store.edge_index[:, keep]
        if "triplets" in store:
            whole = store.triplets[keep[store.triplets.long()].all(1)]
            store.triplets = (keep.cumsum(0) - 1)[whole.long()].to(whole.dtype)
    return data


@settings(max_examples=30)
@given(graphs=datasets())
def test_dropping_edges_gives_the_batch_of_the_graphs_without_them(graphs):
    graphs, serials = [copy.copy(data) for data in graphs], itertools.count(1)
    for store in (store for data in graphs for store in data.edge_stores):
        store.edge_serial = torch.tensor([next(serials) for _ in range(store.edge_index.size(1))], dtype=torch.int64)
    follow = ["edge_attr", "edge_serial", "triplets"]
    batch, options = padded(graphs, follow, edge_pad_value=0, pad_values={"edge_serial": -5})
    for readable in (drafts.is_readable, lambda tensor: False):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(drafts, "is_readable", readable)
            dropped = DropEdges(0.4)(batch)
        left = torch.cat([store.edge_serial for store in dropped.edge_stores])
        stays = [{store._key: torch.isin(store.edge_serial, left) for store in data.edge_stores} for data in graphs]
        expected = FixedSizeCollater(options, True, follow_batch=follow)(list(map(without_edges, graphs, stays)))
        assert_same(dropped, expected)
        assert_same(unpad(dropped), unpad(expected))


@pytest.mark.parametrize("p", [0, 0.25, 1])
def test_both_directions_go_together_and_edges_stay_sorted(p, route):
    batch, _ = padded(molecules(200))
    dropped = DropEdges(p)(batch)
    assert dropped.edges_mask.sum() / batch.edges_mask.sum() == pytest.approx(1 - p, abs=0.03 * (0 < p < 1))
    assert p == 1 or is_undirected(unpad(dropped).edge_index, unpad(dropped).edge_attr)
    assert (dropped.edge_index[0].diff() >= 0).all()


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_periodic_edge_goes_with_its_true_reverse_alone(library):
    batch, _ = padded(crystals(library))
    dropped = Compose([RandomRotate(), DropEdges(0.5)])(batch)
    real = unpad(dropped)
    edges = set(map(tuple, torch.cat([real.edge_index.t(), real.edge_image.long()], 1).tolist()))
    assert edges == {(j, i, -a, -b, -c) for i, j, a, b, c in edges}
    images = np.unique([edge[:2] for edge in edges], axis=0, return_counts=True)[1]
    assert (len(images), images.max() < 25) == (1 + 4 + 16 + 25, True)
    assert any((i, j, -a, -b, -c) not in edges for i, j, a, b, c in edges)
    assert real.nedges.tolist() == [data.num_edges for data in real.to_data_list()]
    assert dropped.nedges.sum() == batch.nedges.sum()


def test_an_edge_type_goes_with_its_reverse_type_and_others_can_be_spared():
    graphs = typed_graphs(40)
    for data in graphs:
        data["paper", "by", "author"].edge_index = data[WRITES].edge_index.flip(0)
    batch, _ = padded(graphs)
    dropped = unpad(DropEdges(0.5, [WRITES, ("paper", "by", "author")])(batch))
    assert 0 < dropped[WRITES].num_edges < batch[WRITES].edges_mask.sum()
    assert torch.equal(dropped["paper", "by", "author"].edge_index, dropped[WRITES].edge_index.flip(0))
    assert torch.equal(dropped[CITES].edge_index, unpad(batch)[CITES].edge_index)


class Linked(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return self.num_edges if key in ("edge_rev", "root") else super().__inc__(key, value, *args, **kwargs)


def linked(**more):
    pairs = [torch.combinations(torch.arange(nodes)).t() for nodes in (4, 5, 6)]
    return [
        Linked(
            edge_index=torch.cat([each, each.flip(0)], 1),
            edge_rev=torch.arange(each.numel()).roll(each.size(1)),
            num_nodes=int(each.max()) + 1,
            **more,
        )
        for each in pairs
    ]


def test_reverse_pointers_and_added_tensors_follow_their_edges(route):
    batch, _ = padded(linked())
    batch.edge_sum = batch.edge_index.sum(0)
    dropped = unpad(DropEdges(0.5)(batch))
    assert 0 < dropped.num_edges < unpad(batch).num_edges
    assert torch.equal(dropped.edge_index[:, dropped.edge_rev], dropped.edge_index.flip(0))
    assert torch.equal(dropped.edge_sum, dropped.edge_index.sum(0))


def test_micro_batches_are_joined_and_split_without_reading_back(route):
    graphs = molecules(8)
    collater = FixedSizeCollater(FixedSizeOptions.from_dataset(graphs, 5), True)
    made = []

    def augmented(some):
        made.append(DropEdges(0.5)(collater(some)) if made else collater(some))
        return made[-1]

    for micro, alone in zip(micro_batches(CombinedBatchingCollater(augmented, 4)(graphs)), made):
        assert_same(unpad(micro), unpad(alone))
    step = CombinedBatchingCollater(lambda some: DropEdges(0.5)(collater(some).to("meta")), 4)(graphs)
    assert len(micro_batches(step)) == 2


def test_each_graph_of_a_nested_batch_is_transformed_by_itself():
    one, other, label = ALL(FixedSizeDataLoader([(data, data, 1.0) for data in molecules()], 8).first())
    assert not torch.equal(one.pos, other.pos)
    assert label[:7].tolist() == [1] * 7


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DropEdges(1.5), "p must be a probability"),
        (lambda: MaskFeatures(mode="column"), "mode must be"),
        (lambda: MaskFeatures(keys="x"), "keys must be a list"),
        (lambda: RandomJitter("far"), "translate must be"),
        (lambda: RandomRotate(axis=3), "axis must be"),
        (lambda: RandomRotate((1, 2, 3)), "degrees must be"),
        (lambda: Compose([3]), "needs functions"),
        (lambda: DropEdges()(molecules(1)[0]), "Pass it as batch_transform"),
        (lambda: RandomRotate()(padded(random_graphs(3))[0]), "found none of .*'pos'"),
        (lambda: RandomRotate(vectors=["wind"])(padded(molecules(3))[0]), "found none of .'wind'"),
        (lambda: RandomRotate()(padded([Data(pos=torch.ones(2, 3), cell=torch.ones(1, 3))])[0]), "fixed=.'cell'"),
        (lambda: RandomJitter(1)(padded([Data(pos=torch.ones(2, 3).long())])[0]), "Make it a float"),
        (lambda: RandomJitter((1, 2))(padded(molecules(3))[0]), "has 3 dimensions"),
        (lambda: MaskFeatures(keys=["edge_index"])(padded(molecules(3))[0]), "no feature"),
        (lambda: MaskFeatures(fill_value=0.5)(padded([Data(x=torch.ones(2, 3).long())])[0]), "cannot hold"),
        (lambda: DropEdges(edge_types=[("a", "b", "c")])(padded(typed_graphs(3))[0]), "Choose among"),
        (lambda: DropEdges()(padded([Rich(x=torch.ones(2, 3))])[0]), "no edges"),
        (lambda: DropEdges()(padded(linked(root=torch.tensor([1])))[0]), "'root' points at edges"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_loader_repeats_its_augmented_epoch_in_a_worker_and_after_a_resume():
    store = GraphStore.from_dataset(molecules(40))

    def make(**more):
        generator = torch.Generator().manual_seed(0)
        return FixedSizeDataLoader(store, 8, shuffle=True, generator=generator, batch_transform=ALL, **more)

    loader, resumed = make(), make()
    epoch = iter(loader)
    expected = [next(epoch), next(epoch)]
    resumed.load_state_dict(loader.state_dict())
    expected += epoch
    for batches in (list(make(num_workers=1)), [*expected[:2], *resumed]):
        assert len(batches) == len(expected)
        for batch, wanted in zip(batches, expected):
            assert_same(batch, wanted)
            assert_same(unpad(batch), unpad(wanted))
    check_padding(DropEdges()(next(iter(make(num_workers=1)))))


@needs_samplers
def test_sampled_neighbors_keep_their_seeds_and_their_edge_ids():
    data = graph(60, 400)
    data.y = torch.zeros(60)
    batch = FixedSizeNeighborLoader(data, [4, 4], batch_size=8, batch_transform=DropEdges(0.5)).first()
    real = unpad(batch)
    assert batch.seeds_mask.sum() == 8
    assert torch.equal(real.n_id[real.edge_index], data.edge_index[:, real.e_id])
