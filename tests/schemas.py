"""A Hypothesis strategy for whole datasets: types, further axes, dtypes, nesting and empty graphs."""

import numpy as np
import torch
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData

DTYPES = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.float16, torch.bfloat16, torch.float32]
DTYPES += [torch.float64, torch.complex64]
INDEX_DTYPES = [torch.int64, torch.int32, torch.int16]


class Rich(Data):
    """Uses every freedom that `__inc__` and `__cat_dim__` give."""

    def __inc__(self, key, value, *args, **kwargs):
        if key == "triplets":
            return self.edge_index.size(1)
        if key == "owner":
            return torch.tensor([self.num_nodes, 0, self.parts.size(0)], dtype=value.dtype)
        return super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key, value, *args, **kwargs):
        return {"stacked": None, "columns": 1}.get(key, super().__cat_dim__(key, value, *args, **kwargs))


def _values(rng, shape, dtype):
    tensor = torch.from_numpy(
        rng.integers(0, 100, shape[::-1]).T if rng.random() < 0.3 else rng.integers(0, 100, shape)
    )
    return tensor % 2 == 0 if dtype == torch.bool else tensor.to(dtype)


def _index(rng, limits, count, dtype):
    return torch.from_numpy(np.stack([rng.integers(0, max(limit, 1), count) for limit in limits])).to(dtype)


_tensor_kinds = st.tuples(st.sampled_from([(), (1,), (3,), (2, 2), (0,)]), st.sampled_from(DTYPES))
_GRAPH_LEVEL = {
    "y": lambda rng, shape, dtype: _values(rng, (1, *shape), dtype),
    "vector": lambda rng, shape, dtype: _values(rng, (17, *shape), dtype),
    "scalar": lambda rng, shape, dtype: torch.tensor(rng.integers(9)).to(dtype),
    "number": lambda rng, shape, dtype: float(rng.random()),
    "flag": lambda rng, shape, dtype: bool(rng.random() < 0.5),
    "name": lambda rng, shape, dtype: f"g{rng.integers(1000)}",
    "array": lambda rng, shape, dtype: rng.random(rng.integers(1, 4)),
    "nest": lambda rng, shape, dtype: {"a": _values(rng, (1, *shape), dtype), "b": [_values(rng, (1, 2), dtype)] * 2},
}


def _some(draw, names):
    return draw(st.dictionaries(st.sampled_from(list(names)), _tensor_kinds, max_size=3))


def _add_nodes(store, rng, count, kinds, stated):
    for key, (shape, dtype) in kinds.items():
        store[key] = torch.from_numpy(rng.random((count, 3))) if key == "pos" else _values(rng, (count, *shape), dtype)
    if stated or not kinds.keys() & {"x", "pos"}:
        store.num_nodes = count


def _add_edges(store, rng, count, ends, kinds, index_dtype):
    count *= min(ends) > 0
    store.edge_index = _index(rng, ends, count, index_dtype)
    for key, (shape, dtype) in kinds.items():
        store[key] = _values(rng, (count, *shape), dtype)
    return count


@st.composite
def datasets(draw):
    """A list of graphs. The first three have unlike sizes on every axis, so that no axis is ambiguous."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    graph_level, stated = _some(draw, _GRAPH_LEVEL), draw(st.booleans())
    sizes = [(5, 9, 2), (7, 3, 11), (4, 6, 1), *draw(st.lists(st.tuples(*[st.integers(0, 9)] * 3), max_size=14))]
    typed = draw(st.booleans())
    node_kinds = [_some(draw, ["x", "pos", "charge", "edge_count"]) for _ in range(1 + 2 * typed)]
    edge_kinds = [_some(draw, ["edge_attr", "bond", "node_pair"]) for _ in range(1 + 2 * typed)]
    index_dtype = torch.int64 if typed else draw(st.sampled_from(INDEX_DTYPES))  # PyG widens typed indices.
    extras = draw(st.sets(st.sampled_from(["face", "labels", "root_index", "triplets", "owner", "stacked", "columns"])))
    cls = HeteroData if typed else Rich if extras & {"triplets", "owner", "stacked", "columns"} else Data
    graphs = []
    for nodes, edges, more in sizes:
        data = cls()
        if typed:
            counts = dict(zip("abc", (nodes, more, nodes + more)))
            for (key, count), kinds in zip(counts.items(), node_kinds):
                _add_nodes(data[key], rng, count, kinds, stated)
            for (source, target), kinds in zip(("ab", "ba", "cc"), edge_kinds):
                store, ends = data[source, "to", target], (counts[source], counts[target])
                _add_edges(store, rng, edges, ends, kinds, index_dtype)
        else:
            nodes = max(nodes, int("root_index" in extras))
            _add_nodes(data, rng, nodes, node_kinds[0], stated)
            store, ends = data, (nodes, nodes)
            edges = _add_edges(data, rng, edges, ends, edge_kinds[0], index_dtype)
            _add_extras(data, rng, extras, (nodes, edges, more), index_dtype)
        if "labels" in extras:
            count = (more + 1) * (min(ends) > 0)
            store.edge_label_index = _index(rng, ends, count, index_dtype)
            store.edge_label = _values(rng, (count,), torch.float32)
        for key, kind in graph_level.items():
            data[key] = _GRAPH_LEVEL[key](rng, *kind)
        graphs.append(data)
    return [graphs[at] for at in rng.permutation(len(graphs))]


def _add_extras(data, rng, extras, sizes, dtype):
    nodes, edges, more = sizes
    if "face" in extras:
        data.face = _index(rng, [nodes] * 3, more * (nodes > 0), dtype)
    if "root_index" in extras:
        data.root_index = _index(rng, [nodes], 1, dtype)[0]
    if "triplets" in extras:
        data.triplets = _index(rng, [edges] * 2, 2 * more * (edges > 0), dtype).t()
    if "owner" in extras:
        data.parts = _values(rng, (more + 3, 2), torch.float32)
        data.owner = _index(rng, [nodes, 50, more + 3], nodes, dtype).t()
    if "stacked" in extras:
        data.stacked = _values(rng, (3, 3), torch.float32)
    if "columns" in extras:
        data.columns = _values(rng, (2, nodes, 3), torch.float64)
