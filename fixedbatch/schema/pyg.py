"""Everything that leans on PyG's private names or copies one of its rules, for speed.

`tests/test_pyg.py` holds each function here against the public route, on the oldest and the newest PyG.
"""

from __future__ import annotations

import weakref
from typing import Any, Dict, Iterable, Mapping, Sequence

from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.data.data import BaseData
from torch_geometric.data.separate import separate
from torch_geometric.data.storage import E_KEYS, N_KEYS, BaseStorage, EdgeStorage, GlobalStorage, NodeStorage

from .axes import StoreKey

#: The users' own values in each store of a graph, by key.
Attributes = Dict[StoreKey, Dict[str, Any]]
#: The offsets of an `InMemoryDataset`, nested as its attributes are.
Slices = Dict[StoreKey, Any]
#: The keys from which PyG counts nodes and edges.
NODE_KEYS, EDGE_KEYS = frozenset(N_KEYS), frozenset(E_KEYS)


def stores(graph: BaseData) -> dict[StoreKey, BaseStorage]:
    """A graph's stores by type, in PyG's order."""
    state = graph.__dict__
    if "_store" in state:
        return {None: state["_store"]}
    return {None: state["_global_store"], **state["_node_store_dict"], **state["_edge_store_dict"]}


def stores_of_type(graphs: Sequence[BaseData], key: StoreKey) -> list[BaseStorage]:
    """One store from each graph of one class, or `None` where it lacks the type."""
    if key is None:
        name = "_store" if "_store" in graphs[0].__dict__ else "_global_store"
        return [graph.__dict__[name] for graph in graphs]
    name = "_node_store_dict" if isinstance(key, str) else "_edge_store_dict"
    return [graph.__dict__[name].get(key) for graph in graphs]


def count_types(graphs: Sequence[BaseData]) -> int:
    """The node and edge stores of heterogeneous graphs, added up."""
    return sum([len(g.__dict__["_node_store_dict"]) + len(g.__dict__["_edge_store_dict"]) for g in graphs])


def contents(group: Iterable[BaseStorage | None]) -> list[dict[str, Any]]:
    """The dict behind each store; an empty one for `None`."""
    return [{} if store is None else store.__dict__["_mapping"] for store in group]


def attributes(graph: BaseData) -> Attributes:
    """The dict behind each of a graph's stores, by type."""
    found = stores(graph)
    return dict(zip(found, contents(found.values())))


def counting_key(attributes: Mapping[str, Any]) -> str | None:
    """The tensor whose length PyG takes for the node count, where it takes one."""
    sized = [key for key, value in attributes.items() if isinstance(value, Tensor) or hasattr(value, "shape")]
    keys = [key for key in sized if key in NODE_KEYS] or [key for key in sized if "node" in key]
    return keys[0] if keys and isinstance(attributes[keys[0]], Tensor) and attributes[keys[0]].dim() else None


def stock_targets(cls: type, store: StoreKey, key: str) -> tuple[StoreKey, ...] | None:
    """The node types that `key` points into by PyG's own `__inc__`; `None` if only a call can tell."""
    base = HeteroData if issubclass(cls, HeteroData) else Data
    if "batch" in key or any(getattr(cls, n, None) is not getattr(base, n) for n in ("__inc__", "num_nodes")):
        return None
    if base is Data:
        return (None,) if "index" in key or key == "face" else ()
    return (store[0], store[2]) if isinstance(store, tuple) and "index" in key else ()


def blank_state(cls: type) -> dict[str, object]:
    """The instance dict of an empty graph of this class, made as PyG makes an empty batch."""
    return dict(Batch(_base_cls=cls).__dict__)


def new_graph(cls: type, blank: dict[str, Any], attributes: Attributes) -> BaseData:
    """An instance of `cls` that adopts the dicts in `attributes` as its stores."""
    graph: BaseData = object.__new__(cls)
    state, parent = graph.__dict__, weakref.ref(graph)
    state.update(blank)
    if "_store" in state:
        store = state["_store"] = object.__new__(GlobalStorage)
        store.__dict__.update(blank["_store"].__dict__, _mapping=attributes[None], _parent=parent)
        return graph
    nodes = state["_node_store_dict"] = {}
    edges = state["_edge_store_dict"] = {}
    for key, mapping in attributes.items():
        if key is None:
            store = state["_global_store"] = object.__new__(BaseStorage)
            store.__dict__.update(_mapping=mapping, _parent=parent)
            continue
        if isinstance(key, str):
            store = nodes[key] = object.__new__(NodeStorage)
        else:
            store = edges[key] = object.__new__(EdgeStorage)
        store.__dict__.update(_mapping=mapping, _parent=parent, _key=key)
    return graph


def make_separable(
    batch: Batch,
    count: int,
    slices: Attributes,
    increments: Attributes,
    node_counts: dict[StoreKey, list[int]],
) -> None:
    """Record on a batch what `to_data_list` needs to take it apart."""
    held = stores(batch)
    held[None].__dict__.update(_num_graphs=count, _slice_dict=_by_store(slices), _inc_dict=_by_store(increments))
    for key, counts in node_counts.items():
        held[key].__dict__["_num_nodes"] = counts


def _by_store(values: Attributes) -> Slices:
    merged: Slices = dict(values)
    return {**merged.pop(None), **merged}


def collated(dataset: object) -> tuple[BaseData, Slices] | None:
    """The one large graph inside an `InMemoryDataset`, and the offsets that cut it up."""
    state = vars(dataset) if isinstance(dataset, InMemoryDataset) else {}
    return (state["_data"], state["slices"]) if state.get("_data") is not None and state.get("slices") else None


def cut_out(whole: BaseData, slices: Slices, index: int) -> BaseData:
    """A graph of an `InMemoryDataset`, without its cache, which edits leave stale."""
    slices = {**{key: {} for key in stores(whole)}, **slices}  # A type may have nothing but `num_nodes`.
    return separate(cls=type(whole), batch=whole, idx=index, slice_dict=slices, decrement=False)


def stated_node_counts(store: BaseStorage) -> Sequence[int] | None:
    """Each graph's `num_nodes` in a collated store, where they were set by hand."""
    return store.__dict__.get("_num_nodes")
