"""`knn_graph` and `radius_graph`, against a loop over the nodes."""

import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import SAGEConv

from fixedbatch import FixedSizeCollater, FixedSizeOptions
from fixedbatch.nn import check_model, knn_graph, make_static, neighbors, radius_graph
from fixedbatch.nn.shapes import find_dynamic_shape
from tests.test_nn_static import Net


def clouds(width=3, nodes=30):
    graphs = [Data(pos=torch.randn(count, width, dtype=torch.float64)) for count in (7, 1, 3, 9)]
    batch = FixedSizeCollater(FixedSizeOptions(nodes, num_graphs=7), add_masks_to_batch=True)(graphs)
    batch.pos[~batch.nodes_mask] = batch.pos[0].clone()  # As near to a real node as can be.
    return Batch.from_data_list(graphs), batch


def expected(pos, batch, k, r=torch.inf, loop=False, cosine=False):
    edges = []
    for target, here in enumerate(pos):
        distances = 1 - torch.cosine_similarity(pos, here[None]) if cosine else (pos - here).norm(dim=1)
        near = [at for at in distances.argsort().tolist() if batch[at] == batch[target] and distances[at] < r]
        edges += [[source, target] for source in near if loop or source != target][:k] if near else []
    return edges


def real_edges(edge_index, batch):
    real = batch.nodes_mask[edge_index]
    assert torch.equal(real[0], real[1])
    return edge_index[:, real[0]].t().tolist()


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize(("width", "nodes", "k"), [(3, 30, 4), (8, 22, 2), (1, 22, 40)])
def test_real_nodes_get_their_own_neighbours(width, nodes, k, loop, masked, monkeypatch):
    monkeypatch.setattr(neighbors, "_BLOCK", 200)
    plain, batch = clouds(width, nodes)
    mask = batch.nodes_mask if masked else None
    nearest = knn_graph(batch.pos, k, batch.batch, loop, mask=mask)
    within = radius_graph(batch.pos, 0.9 * width**0.5, batch.batch, loop, k, mask=mask)
    assert nearest.shape == within.shape == (2, nodes * k)
    assert real_edges(nearest, batch) == expected(plain.pos, plain.batch, k, loop=loop)
    assert real_edges(within, batch) == expected(plain.pos, plain.batch, k, 0.9 * width**0.5, loop)


def test_flow_cosine_and_a_mask_without_batch():
    plain, batch = clouds()
    turned = knn_graph(batch.pos, 2, batch.batch, flow="target_to_source", cosine=True)
    assert real_edges(turned.flip(0), batch) == expected(plain.pos, plain.batch, 2, cosine=True)
    assert real_edges(knn_graph(batch.pos, 2, mask=batch.nodes_mask), batch) == expected(plain.pos, plain.batch * 0, 2)
    unpadded = knn_graph(plain.pos, 4, plain.batch, mask=torch.ones(20, dtype=torch.bool))
    assert unpadded.t().tolist() == expected(plain.pos, plain.batch, 4)


def test_shapes_are_static_and_surplus_edges_have_two_ends():
    _, batch = clouds()
    assert find_dynamic_shape(radius_graph, batch.pos, 1.0, batch.batch, mask=batch.nodes_mask) is None
    source, target = radius_graph(batch.pos, 1.0, batch.batch)
    assert (source != target).all()


def test_a_model_that_calls_them_passes_the_check():
    _, batch = clouds()
    model = Net(lambda net, b: net.conv(b.pos, knn_graph(b.pos, 12, b.batch)), conv=SAGEConv(3, 4)).double()
    for each in (model, make_static(model, batch)):
        result = check_model(each, [batch])
        assert result.ok, str(result)


def test_bad_arguments_are_refused():
    x = torch.randn(5, 3)
    for words, call in [
        ("at least 1", lambda: knn_graph(x, 0)),
        ("each of the 5 points", lambda: knn_graph(x, 2, torch.zeros(4, dtype=torch.long))),
        ("flow", lambda: radius_graph(x, 1.0, flow="both")),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
