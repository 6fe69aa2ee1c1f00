"""A stock PyG `Batch` around finished tensors, with what `to_data_list` needs to take it apart."""

from __future__ import annotations

from functools import lru_cache
from typing import Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from ...schema import paths, pyg
from ...schema.dtypes import numpy_dtype
from ...schema.fields import CAT, NOWHERE, Field, Schema
from ...schema.pyg import Attributes


def stock_batch(schema: Schema, fields: Sequence[Field], attributes: Attributes, offsets: np.ndarray) -> Batch:
    """`offsets` are by axis, with the graphs last, and one longer than there are graphs."""
    slices: Attributes = {key: {} for key in attributes}
    steps: Attributes = {key: {} for key in attributes}
    cuts: dict[tuple[int, int], Tensor] = {}
    for field in fields:
        if (key := (field.axis, field.unit)) not in cuts:
            cuts[key] = torch.from_numpy(offsets[field.axis] if field.unit == 1 else offsets[field.axis] * field.unit)
        paths.put(slices[field.store], field.path, cuts[key])
        paths.put(steps[field.store], field.path, _increments(field, offsets) if field.targets else None)
    node_counts = {}
    for store in schema.stores:
        if store.stated and store.nodes is not None and store.key in attributes:
            node_counts[store.key] = np.diff(offsets[store.nodes]).tolist()
            attributes[store.key]["num_nodes"] = sum(node_counts[store.key])
    blank = _blank(schema.data_class)
    batch = pyg.new_graph(type(blank), blank.__dict__, attributes)
    pyg.make_separable(batch, offsets.shape[1] - 1, slices, steps, node_counts)
    return batch


@lru_cache(maxsize=None)
def _blank(data_class: type) -> Batch:
    return Batch(_base_cls=data_class)


def _increments(field: Field, offsets: np.ndarray) -> Tensor:
    """What each graph's indices were shifted by, shaped to broadcast."""
    if len(set(field.targets)) == 1 and field.targets[0] != NOWHERE:
        return torch.from_numpy(offsets[field.targets[0], :-1].astype(numpy_dtype(field.dtype)))
    shifts = [offsets[0, :-1] * 0 if target == NOWHERE else offsets[target, :-1] for target in field.targets]
    shape = (*field.outer, 1, *field.inner) if field.form == CAT else field.inner
    return torch.from_numpy(np.stack(shifts, axis=1)).to(field.dtype).view(-1, *shape)
