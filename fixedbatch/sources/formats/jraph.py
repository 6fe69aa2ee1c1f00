"""jraph's `GraphsTuple`."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ...schema.axes import EDGE, GRAPH, NODE
from ..nested.walk import walk
from .format import GraphFormat, require_one_graph


def _read(graph: Any) -> dict[str, object]:
    require_one_graph(graph, len(graph.n_node))
    return {**graph._asdict(), "num_nodes": int(graph.n_node[0]), "is_real": True}


def _write(values: dict[str, Any]) -> object:
    """jraph's masks find the padding in the first free slot, with every later slot empty."""
    cls, real = sys.modules["jraph"].GraphsTuple, int(values["is_real"].sum())
    arrays = walk({key: values.get(key) for key in cls._fields}, _as_array)
    for key in ("n_node", "n_edge"):
        counts = arrays[key]
        arrays[key] = np.pad(counts[:real], (0, len(counts) - real))
        arrays[key][real] = counts[real:].sum()
    return cls(**arrays)


def _as_array(value: Any, _: object) -> object:
    return value if value is None else value.detach().cpu().numpy()


CLASS = "jraph.GraphsTuple"
FORMAT = GraphFormat(
    _read,
    _write,
    edges=("senders", "receivers"),
    counts={"n_node": NODE, "n_edge": EDGE},
    axes={"nodes": NODE, "edges": EDGE, "globals": GRAPH},
    collate=lambda graphs: sys.modules["jraph"].batch_np(graphs),
    name="jraph",
)
