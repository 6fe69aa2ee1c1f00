"""Batches as jraph's `GraphsTuple`."""

from __future__ import annotations

from typing import Any, Collection

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..assembly.batch import EXTENTS, Extents
from ..assembly.layout import MASK, POINTER
from ..schema import paths
from ..schema.axes import EDGE, NODE
from ..schema.fields import GRAPHS, OBJECT
from .integers import check_fits_int32


def to_jraph(
    batch: Any,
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

    Example:
        >>> graph = to_jraph(next(iter(FixedSizeDataLoader(graphs, batch_size=8))), nodes="x")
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
    axes = {axis.kind: at for at, axis in enumerate(extents.layout.schema.axes)}
    links = _array(batch.edge_index, "edge_index") if "edge_index" in batch else np.zeros((2, 0), dtype=np.int32)
    node_features = _features(batch, extents, axes.get(NODE), "nodes", nodes)
    if node_features is None:  # jraph reads the number of node rows from a feature.
        node_features = np.zeros((batch.num_nodes or 0, 0), dtype=np.float32)
    return jraph.GraphsTuple(
        nodes=node_features,
        edges=_features(batch, extents, axes.get(EDGE), "edges", edges),
        senders=links[0],
        receivers=links[1],
        globals=_features(batch, extents, GRAPHS, "globals", globals),
        n_node=_counts(extents, axes.get(NODE)),
        n_edge=_counts(extents, axes.get(EDGE)),
    )


def _counts(extents: Extents, axis: int | None) -> np.ndarray:
    """Rows by graph slot. jraph wants the padding in the first free slot, where a batch has it in the last."""
    offsets, counts = extents.offsets(0), np.zeros(extents.layout.rows[GRAPHS], dtype=np.int32)
    if axis is not None:
        counts[:-1] = np.diff(offsets[axis])
        counts[offsets[GRAPHS, -1]] = extents.layout.rows[axis] - offsets[axis, -1]
    return counts


def _features(batch: Any, extents: Extents, axis: int | None, what: str, keys: str | Collection[str] | None) -> Any:
    fields = {
        field.name: field
        for role, field, _, _ in extents.layout.outputs
        if field.axis == axis and field.form != OBJECT and role != POINTER and field.path[0] in batch
    }

    def feature(key: str) -> Any:
        if key not in fields:
            raise KeyError(f"{what}={key!r} is no attribute of the {what}. Choose among {sorted(fields)}.")
        field = fields[key]
        tensor = paths.get(batch, field.path).movedim(field.dim, 0)
        return _array(tensor if field.unit == 1 else tensor.unflatten(0, (-1, field.unit)), key)

    if isinstance(keys, str):
        return feature(keys)
    if keys is None:  # What jraph says in its own way is left out.
        keys = [key for key, field in fields.items() if field.form != MASK and key not in ("edge_index", "batch")]
    return {key: feature(key) for key in keys} or None


def _array(tensor: Tensor, key: str) -> Any:
    tensor = tensor.detach()
    if jax.dtypes.canonicalize_dtype(np.int64) == np.int32:
        check_fits_int32(f"batch.{key}", tensor)
    if not tensor.is_cpu:
        return jnp.from_dlpack(tensor.contiguous())
    return tensor.view(torch.int16).numpy().view(jnp.bfloat16) if tensor.dtype == torch.bfloat16 else tensor.numpy()
