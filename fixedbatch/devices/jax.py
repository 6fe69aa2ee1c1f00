"""Batches as jraph's `GraphsTuple`."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Collection, Union

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..assembly.batch import EXTENTS, Extents
from ..assembly.layout import MASK, POINTER, Layout
from ..ipu.integers import check_fits_int32
from ..schema import paths, pyg
from ..schema.axes import EDGE, NODE
from ..schema.fields import GRAPHS, OBJECT, Field

Array = Union[np.ndarray, jax.Array]


def to_jraph(
    batch: Data,
    nodes: str | Collection[str] | None = None,
    edges: str | Collection[str] | None = None,
    globals: str | Collection[str] | None = None,
) -> jraph.GraphsTuple:
    """A padded `GraphsTuple` on which jraph's mask functions and `unpad_with_graphs` are right.

    Its features are NumPy views of the batch's tensors, not copies, with rows along the first dimension.

    Args:
        batch: A homogeneous batch from a fixed-size loader or collater.
        nodes: One key, for that array, or several, for a dict. By default, a dict of every node attribute.
        edges: Likewise for the edges.
        globals: Likewise for the graphs.

    Examples:
        >>> import jraph
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader, to_jraph
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> graph = to_jraph(FixedSizeDataLoader(graphs, batch_size=8, shuffle=True).first(), nodes="x")
        >>> int(jraph.get_graph_padding_mask(graph).sum()), sorted(graph.globals)
        (7, ['graph_ids', 'y'])
    """
    extents: Extents | None = vars(batch).get(EXTENTS) if isinstance(batch, Data) else None
    if extents is None:
        raise TypeError(
            f"to_jraph takes a homogeneous batch from a fixed-size loader or collater, not a {type(batch).__name__}.\n"
            "jraph has no node or edge types: convert heterogeneous graphs with to_homogeneous() before loading."
        )
    if len(extents.tables) > 1:
        raise ValueError("A GraphsTuple holds one batch, and this is a step.\nSplit it with micro_batches(step).")
    node_axis, edge_axis, fields = _recipe(extents.layout)
    held, narrows = pyg.attributes(batch)[None], jax.dtypes.canonicalize_dtype(np.int64) == np.int32
    # Indices point at rows of the batch, so they fit 32 bits.
    links = _array(held["edge_index"]) if "edge_index" in held else np.zeros((2, 0), dtype=np.int32)
    node_features = _features(held, fields.get(node_axis, {}), "nodes", nodes, narrows)
    if node_features is None:  # jraph reads the number of node rows from a feature.
        node_features = np.zeros((batch.num_nodes or 0, 0), dtype=np.float32)
    counts = _counts(extents)
    return jraph.GraphsTuple(
        nodes=node_features,
        edges=_features(held, fields.get(edge_axis, {}), "edges", edges, narrows),
        senders=links[0],
        receivers=links[1],
        globals=_features(held, fields.get(GRAPHS, {}), "globals", globals, narrows),
        n_node=np.zeros_like(counts[0]) if node_axis is None else counts[node_axis],
        n_edge=np.zeros_like(counts[0]) if edge_axis is None else counts[edge_axis],
    )


@lru_cache(maxsize=16)
def _recipe(layout: Layout) -> tuple[int | None, int | None, dict[int | None, dict[str, Field]]]:
    """The node axis, the edge axis, and the fields along each axis by name."""
    axes = {axis.kind: at for at, axis in enumerate(layout.schema.axes)}
    fields: dict[int | None, dict[str, Field]] = {}
    for role, field, _, _ in layout.outputs:
        if field.form != OBJECT and role != POINTER:
            fields.setdefault(field.axis, {})[field.name] = field
    return axes.get(NODE), axes.get(EDGE), fields


def _counts(extents: Extents) -> np.ndarray:
    """Axes by graph slots. jraph wants the padding in the first free slot, where a batch has it in the last."""
    offsets, rows = extents.offsets(0), extents.layout.rows
    counts = np.zeros((len(rows), rows[GRAPHS]), dtype=np.int32)
    counts[:, :-1] = offsets[:, 1:] - offsets[:, :-1]
    counts[:, offsets[GRAPHS, -1]] = rows - offsets[:, -1]
    return counts


def _features(
    held: dict[str, Any], fields: dict[str, Field], what: str, keys: str | Collection[str] | None, narrows: bool
) -> Array | dict[str, Array] | None:
    present = [key for key, field in fields.items() if field.path[0] in held]

    def feature(key: str) -> Array:
        if key not in present:
            raise KeyError(f"{what}={key!r} is no attribute of the {what}. Choose among {sorted(present)}.")
        field = fields[key]
        tensor = paths.get(held, field.path)
        if narrows:
            check_fits_int32(f"batch.{key}", tensor)
        tensor = tensor.movedim(field.dim, 0) if field.dim else tensor
        return _array(tensor if field.unit == 1 else tensor.unflatten(0, (-1, field.unit)))

    if isinstance(keys, str):
        return feature(keys)
    if keys is None:  # What jraph says in its own way is left out.
        keys = [key for key in present if fields[key].form != MASK and key not in ("edge_index", "batch")]
    return {key: feature(key) for key in keys} or None


def _array(tensor: Tensor) -> Array:
    tensor = tensor.detach() if tensor.requires_grad else tensor
    if not tensor.is_cpu:
        return jnp.from_dlpack(tensor.contiguous())
    return tensor.view(torch.int16).numpy().view(jnp.bfloat16) if tensor.dtype == torch.bfloat16 else tensor.numpy()
