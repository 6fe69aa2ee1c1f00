"""A loader's gather as a function of graph ids, so that a CUDA graph can hold it together with the step."""

from __future__ import annotations

from typing import Iterator, cast

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch

from ..assembly.assemble import BatchBuilder
from ..assembly.batch import Extents, extents_in
from ..assembly.collator import PaddedCollator
from ..assembly.device.gather import TorchGather
from ..assembly.device.pads import PaddedLayout
from ..assembly.device.plan import DevicePlan
from ..assembly.device.tables import DeviceTables
from ..assembly.inert import InertPadding
from ..loaders.base import Loader
from ..planning.budget import name_graphs
from ..planning.plan import NO_IDS
from ..planning.steps import Step
from ..schema.fields import OBJECT
from ..sources.opening import ViewSource


class DeviceGather:
    """Splits a loader in two. Iterating gives each step's `graph_ids` on the device, and calling makes their batch.

    The call is a fixed series of torch operations of static shape, and reads nothing back. Its batch has the loader's
    tensors, without strings and other Python objects. Iterating moves the loader, whose `state_dict` stays right.

    Args:
        loader: A `FixedSizeDataLoader` of one shape, on a `GraphStore` or an `InMemoryDataset` without a transform.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader, GraphStore
        >>> from fixedbatch.devices import CudaGraphStep, DeviceGather
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> gather = DeviceGather(FixedSizeDataLoader(GraphStore.from_dataset(graphs), batch_size=8))
        >>> count = CudaGraphStep(lambda ids: gather(ids).graphs_mask.sum(), "cpu")
        >>> int(sum(map(count, gather)))
        100
    """

    def __init__(self, loader: Loader) -> None:
        pipeline = loader._epochs.current() if isinstance(loader, Loader) else None
        source, collator = (pipeline.source, pipeline.collator) if pipeline else (None, None)
        if not (isinstance(source, ViewSource) and isinstance(collator, PaddedCollator)):
            raise ValueError(
                "DeviceGather needs a FixedSizeDataLoader on a GraphStore or an InMemoryDataset, without a transform.\n"
                "Make one with GraphStore.from_dataset(dataset).to(device)."
            )
        if not collator.calm or len(collator.budgets) > 1:
            raise ValueError(
                "DeviceGather takes neither a batch_transform nor several shapes.\n"
                "Call the transform on what it returns, and leave max_shapes at 1."
            )
        self.loader, self._source, self._repeats = loader, source, collator.padding.repeats
        empty = Step.of(NO_IDS, self._repeats)
        layout = self._layout = cast(PaddedLayout, extents_in(collator.collate(source, empty))[0].layout)
        outputs = [output for output in layout.outputs if output.field.form != OBJECT]
        self.device = layout.outputs[-1].field.device
        self._gather = TorchGather(layout, outputs, source.columns, self.device)
        self._plan = DevicePlan(self.device, layout.budget.num_graphs)
        self._inert = InertPadding(layout, outputs, collator.options)
        self._builder = BatchBuilder(layout, [output.field for output in outputs])

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Tensor]:
        if self.loader._epochs.current().source is not self._source:
            raise RuntimeError("The dataset has been edited or moved.\nMake a new DeviceGather, and a new step.")
        budget, columns = self._layout.budget, self._source.columns
        for step in self.loader._epochs.steps():
            for low, high in zip(step.bounds, step.bounds[1:]):
                ids = step.ids[low:high]
                budget.check_count(len(ids), "the batch")
                if ((load := columns.loads(ids) - budget.per_slot * len(ids)) > budget.capacity).any():
                    advice = "use the loader itself, since DeviceGather cannot trim"
                    raise budget.error(name_graphs(ids), load, advice, np.ones(len(load), dtype=bool), len(ids))
                self._gather.check(ids, ids)
            yield self._plan.step(step.ids, step.bounds, step.ids)[0].flatten()

    def __call__(self, graph_ids: Tensor) -> Batch:
        """The batch of a tensor that iterating gave. Its values cannot be checked here."""
        count = self._repeats * self._layout.budget.num_graphs
        if graph_ids.shape != (count,):
            raise ValueError(f"Expected {count} graph ids, but got the shape {list(graph_ids.shape)}.")
        ids = graph_ids.view(self._repeats, -1)
        values, offsets = self._gather(ids, ids)
        self._inert.by_torch(values, offsets)
        return self._builder.build(values, Extents(self._layout, cast(np.ndarray, DeviceTables(offsets))))
