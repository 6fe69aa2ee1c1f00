"""From a padded batch back to an ordinary one."""

from __future__ import annotations

from torch import Tensor
from torch_geometric.data import Batch

from ..schema import paths, pyg
from ..schema.fields import CAT, GRAPHS, OBJECT, Field
from ..schema.pyg import Attributes
from .batch import EXTENTS, Extents
from .layout import GRAPH_IDS, MASK, POINTER, VALUE
from .unpadded.separable import stock_batch


def unpad(batch: Batch) -> Batch:
    """What `Batch.from_data_list` gives for the real graphs of a padded batch.

    Masks and `graph_ids` are left out. A tensor that you added is cut too, if its length is the budget of
    just one axis. The result may share memory with `batch`.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader, unpad
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> batch = FixedSizeDataLoader(graphs, batch_size=8, shuffle=True).first()
        >>> batch.num_graphs, unpad(batch).num_graphs
        (8, 7)
    """
    return as_pyg(batch, padded=False)


def extents_of(batch: object) -> Extents:
    """Those of one padded batch."""
    extents: Extents | None = getattr(batch, "__dict__", {}).get(EXTENTS)
    if extents is None:
        raise TypeError(f"Expected a batch from a fixed-size loader or collater, but got a {type(batch).__name__}.")
    if len(extents.tables) > 1:
        raise ValueError(
            f"This is a step of {len(extents.tables)} micro-batches.\nSplit it with micro_batches(step) first."
        )
    return extents


def as_pyg(batch: Batch, padded: bool) -> Batch:
    """A stock `Batch` that PyG can take apart, of the real graphs or, if `padded`, of every slot."""
    extents = extents_of(batch)
    layout, offsets = extents.layout, extents.offsets(0)
    offsets = extents.padded_offsets() if padded else offsets[:, : offsets[GRAPHS, -1] + 1].copy()
    held, totals = pyg.attributes(batch), offsets[:, -1].tolist()
    attributes: Attributes = {key: {} for key in held}
    fields = []
    for role, field, _, _ in layout.outputs:
        if role != MASK and role != GRAPH_IDS and field.path[0] in held.get(field.store, ()):
            value = paths.get(held[field.store], field.path)
            rows = offsets.shape[1] if role == POINTER else totals[field.axis] * field.unit
            value = value.narrow(field.dim, 0, rows) if field.outer else value[:rows]
            paths.put(attributes[field.store], field.path, value if field.form == OBJECT else value.contiguous())
            if role == VALUE:
                fields.append(field)

    for key, values in held.items():
        ours = layout.keys.get(key, ())
        for name in [name for name in values if name not in ours and name != "num_nodes"]:
            value = values[name]
            if isinstance(value, Tensor) and value.dim():
                dim = batch.__cat_dim__(name, value, pyg.stores(batch)[key]) or 0
                axes = [at for at, axis in enumerate(layout.schema.axes) if axis.store == key] + [GRAPHS]
                along = [axis for axis in axes if layout.rows[axis] == value.size(dim)]
                if len(along) == 1:
                    value = value.narrow(dim, 0, totals[along[0]]).contiguous()
                    fields.append(Field(key, (name,), CAT, axis=along[0]))
            attributes[key][name] = value
    return stock_batch(layout.schema, fields, attributes, offsets)
