"""Putting an epoch's outputs back in the dataset's order."""

from __future__ import annotations

from typing import Any, Hashable, Iterable

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ..assembly.batch import EXTENTS
from ..assembly.micro import micro_batches
from ..schema import pyg
from ..schema.fields import GRAPHS
from ..schema.sampled import SEEDS
from .stretch import layout_of


def collect(pairs: Iterable[tuple[BaseData, Tensor]], axis: Hashable = None, *, return_ids: bool = False) -> Any:
    """The real rows of each `(batch, output)`, detached and on the CPU, in the order of the dataset.

    Outputs by node or edge come as if the whole dataset were one batch. For neighbour-sampled batches, the
    result holds the seeds' rows, by node id. A step of micro-batches takes their outputs end to end.

    Args:
        pairs: Each batch of one epoch, with an output that runs along an axis in dimension 0.
        axis: `"graph"`, `"node"`, `"edge"`, a type, or a key of a further axis. By default, the one whose
            budget is the output's length.
        return_ids: Return `(ids, rows)`, with each row's graph or seed. Without it, an id that is missing
            between the others, or that comes twice, is an error.

    Examples:
        >>> import torch
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader
        >>> from fixedbatch.nn import collect
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> loader = FixedSizeDataLoader(graphs, batch_size=16, shuffle=True)
        >>> torch.equal(collect((batch, batch.x) for batch in loader), torch.cat([graph.x for graph in graphs]))
        True
    """
    owners, rows, items = [], [], []
    for step, output in pairs:
        layout_of(step)
        batches = micro_batches(step)
        along = _axis(step, axis, len(output) / len(batches))
        for batch, part in zip(batches, output.detach().cpu().tensor_split(len(batches))):
            ids, counts, real = _real_rows(batch, along, part)
            items.append(ids)
            owners.append(ids.repeat_interleave(counts))
            rows.append(real)
    if not rows:
        raise ValueError("There is nothing to collect.\nPass at least one (batch, output).")
    ids, order = torch.cat(owners).sort(stable=True)
    result = torch.cat(rows)[order]
    if return_ids:
        return ids, result
    times = torch.cat(items).bincount()
    for odd in (times != 1).nonzero()[:1].flatten().tolist():
        raise ValueError(
            f"Item {odd} of the dataset came {int(times[odd])} times, so rows would not line up with it.\n"
            "Collect one whole epoch, without drop_last, Skip or a sampler, or pass return_ids=True."
        )
    return result


def _axis(batch: BaseData, wanted: Hashable, length: float) -> int:
    layout = layout_of(batch)
    names: dict[int, list[object]] = {GRAPHS: ["graph"]}
    for at, axis in enumerate(layout.schema.axes):
        names[at] = [axis.kind] if axis.store is None and not axis.keys else []
        names[at] += axis.names
    found = [at for at in names if layout.rows[at] == length and (wanted is None or wanted in names[at])]
    if len(found) != 1:
        budgets = {names[at][0]: layout.rows[at] for at in names}
        raise ValueError(
            f"The output has {length:g} rows for each batch and axis={wanted!r}, but the budgets are {budgets}.\n"
            "Pass the output with its padding, and as axis= the one that it runs along."
        )
    return found[0]


def _real_rows(batch: BaseData, along: int, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The batch's graphs or seeds, the rows that each has, and those rows."""
    extents = batch.__dict__[EXTENTS]
    for store in extents.layout.schema.stores:
        held = pyg.stores(batch)[store.key]
        if store.nodes == along and SEEDS in held and "n_id" in held:
            seeds = held[SEEDS].cpu()
            return held["n_id"].cpu()[seeds], torch.tensor(1), output[seeds]
    if not hasattr(batch, "graph_ids"):
        raise ValueError("The batch has no graph_ids, so its order is unknown.\nLoad it with a FixedSizeDataLoader.")
    if along != GRAPHS and extents.losses and extents.losses.rows[along]:
        raise ValueError(
            f"Graph {extents.losses.trimmed[0]} was trimmed, so its rows do not line up with the dataset's.\n"
            "Predict with a budget that every graph fits."
        )
    offsets = torch.tensor(extents.offsets(0))
    count = int(offsets[GRAPHS, -1])
    return batch.graph_ids[:count].cpu(), offsets[along, : count + 1].diff(), output[: int(offsets[along, -1])]
