"""From a padded batch back to an ordinary one."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from .. import pyg
from ..data import paths
from ..data.schema import CAT, GRAPHS, NOWHERE, OBJECT, Field
from .batch import EXTENTS, Extents
from .layout import GRAPH_IDS, MASK, POINTER, VALUE


def unpad(batch: Any) -> Any:
    """What `Batch.from_data_list` gives for the real graphs of a padded batch.

    Masks and `graph_ids` are left out. A tensor that you added is cut too, if its length is the budget of
    just one axis. The result may share memory with `batch`.

    Example:
        >>> batch = next(iter(FixedSizeDataLoader(graphs, batch_size=8)))
        >>> batch.num_graphs, unpad(batch).num_graphs
        (8, 7)
    """
    return as_pyg(batch, padded=False)


def as_pyg(batch: Any, padded: bool) -> Any:
    """A stock `Batch` that PyG can take apart, of the real graphs or, if `padded`, of every slot."""
    extents: Extents | None = getattr(batch, "__dict__", {}).get(EXTENTS)
    if extents is None:
        raise TypeError(f"Expected a batch from a fixed-size loader or collater, but got a {type(batch).__name__}.")
    if len(extents.tables) > 1:
        raise ValueError(
            f"This is a step of {len(extents.tables)} micro-batches.\nSplit it with micro_batches(step) first."
        )
    layout, offsets = extents.layout, extents.offsets(0)
    if padded:
        offsets = np.column_stack([offsets, layout.rows])
        offsets[GRAPHS] = np.arange(offsets.shape[1])
    else:
        offsets = offsets[:, : offsets[GRAPHS, -1] + 1]
    count = offsets.shape[1] - 1

    stores = pyg.stores(batch)
    held = dict(zip(stores, pyg.contents(stores.values())))
    attributes: dict[Any, dict[str, Any]] = {key: {} for key in stores}
    slices: dict[Any, dict[str, Any]] = {key: {} for key in stores}
    steps: dict[Any, dict[str, Any]] = {key: {} for key in stores}
    for role, field, _, _ in layout.outputs:
        if role in (MASK, GRAPH_IDS) or field.path[0] not in held.get(field.store, ()):
            continue
        value = paths.get(held[field.store], field.path)
        rows = count + 1 if role == POINTER else int(offsets[field.axis, -1]) * field.unit
        value = value[:rows] if field.form == OBJECT else value.narrow(field.dim, 0, rows).contiguous()
        paths.put(attributes[field.store], field.path, value)
        if role == VALUE:
            paths.put(slices[field.store], field.path, torch.from_numpy(offsets[field.axis] * field.unit))
            paths.put(steps[field.store], field.path, _increments(field, offsets))

    node_counts = {}
    for store in layout.schema.stores:
        if store.stated and store.nodes is not None and store.key in stores:
            node_counts[store.key] = np.diff(offsets[store.nodes]).tolist()
            attributes[store.key]["num_nodes"] = sum(node_counts[store.key])
    ours = {(output.field.store, output.field.path[0]) for output in layout.outputs}
    for key, store in stores.items():
        axes = [at for at, axis in enumerate(layout.schema.axes) if axis.store == key] + [GRAPHS]
        for name, value in held[key].items():
            if (key, name) in ours or name in attributes[key]:
                continue
            if isinstance(value, Tensor) and value.dim():
                dim = batch.__cat_dim__(name, value, store) or 0
                along = [axis for axis in axes if layout.rows[axis] == value.size(dim)]
                if len(along) == 1:
                    value = value.narrow(dim, 0, int(offsets[along[0], -1])).contiguous()
                    slices[key][name], steps[key][name] = torch.from_numpy(offsets[along[0]].copy()), None
            attributes[key][name] = value

    blank = Batch(_base_cls=layout.schema.data_class)
    result = pyg.new_graph(type(blank), blank.__dict__, attributes)
    pyg.make_separable(result, count, slices, steps, node_counts)
    return result


def _increments(field: Field, offsets: np.ndarray) -> Tensor | None:
    """What each graph's indices were shifted by, shaped to broadcast."""
    if not field.targets:
        return None
    shifts = [offsets[0, :-1] * 0 if target == NOWHERE else offsets[target, :-1] for target in field.targets]
    if len(set(field.targets)) == 1:
        return torch.tensor(shifts[0], dtype=field.dtype)
    shape = (*field.outer, 1, *field.inner) if field.form == CAT else field.inner
    return torch.tensor(np.stack(shifts, axis=1), dtype=field.dtype).view(-1, *shape)
