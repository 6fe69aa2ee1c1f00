"""A padded batch as DGL's."""

from __future__ import annotations

import dgl
import torch
from torch_geometric.data import Batch

from ..assembly.layout import MASK, VALUE
from ..assembly.unpad import extents_of
from ..schema import paths, pyg
from ..schema.axes import EDGE, NODE
from ..schema.fields import CAT, GRAPHS


def to_dgl(batch: Batch) -> dgl.DGLGraph:
    """A batched `DGLGraph` of fixed size, with one graph for each slot, that shares the batch's features.

    Node and edge attributes and their masks become `ndata` and `edata`. Graph-level ones stay on `batch`.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader, to_dgl
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> to_dgl(FixedSizeDataLoader(graphs, batch_size=8).first()).batch_size
        8
    """
    extents = extents_of(batch)
    layout = extents.layout
    axes, held = layout.schema.axes, pyg.attributes(batch)
    names = {at: axis.store or ("_N" if axis.kind == NODE else ("_N", "_E", "_N")) for at, axis in enumerate(axes)}
    nodes, edges = ([at for at, axis in enumerate(axes) if axis.kind == kind] for kind in (NODE, EDGE))
    if not nodes or not edges or any("edge_index" not in held[axes[at].store] for at in edges):
        raise ValueError("A DGL graph needs nodes and an edge_index, which this batch lacks.")
    ends = {names[at]: tuple(held[axes[at].store]["edge_index"]) for at in edges}
    graph = dgl.heterograph(ends, {names[at]: layout.rows[at] for at in nodes})

    for role, field, _, _ in layout.outputs:
        along = field.axis != GRAPHS and field.axis in (*nodes, *edges) and field.path[0] in held[field.store]
        if along and (role == MASK or (role == VALUE and field.form == CAT and field.name != "edge_index")):
            name, value = field.name, paths.get(held[field.store], field.path).movedim(field.dim, 0)
            if field.axis in edges and name.startswith("edge_") and name[5:] in held[field.store]:
                name = name[5:]  # It was prefixed on the way in, beside a node feature of that name.
            (graph.nodes if field.axis in nodes else graph.edges)[names[field.axis]].data[name] = value
    counts = torch.from_numpy(extents.padded_offsets()).diff().to(graph.device, graph.idtype)
    graph.set_batch_num_nodes({names[at]: counts[at] for at in nodes})
    graph.set_batch_num_edges({names[at]: counts[at] for at in edges})
    return graph
